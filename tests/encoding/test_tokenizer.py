import pytest
import transformers

from qdgf_jax.encoding.questions import distinct_tokens
from qdgf_jax.encoding.tokenizer import END, TokenizerJson, cut_fields, load_tokenizer, tokenize_fields
from qdgf_jax.models.source import ModelSource

TEXTS = ["Bake at 180 °C for 20 min.", "Crème brûlée, Käsespätzle", "räksmörgås med ägg"]


def tokenizer_of(name):
    return load_tokenizer(ModelSource(str(name)).file, str(name))


@pytest.mark.hub
def test_flan_t5s_ids_and_sentinels_equal_transformers():
    reference = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")
    from_json = TokenizerJson(ModelSource("google/flan-t5-small").file("tokenizer.json"))
    for tokenizer in (tokenizer_of("google/flan-t5-small"), from_json):
        assert tokenizer.encode(TEXTS) == reference(TEXTS, add_special_tokens=False).input_ids
        assert tokenizer.sentinels() == reference.convert_tokens_to_ids([f"<extra_id_{i}>" for i in range(100)])


@pytest.mark.hub
def test_options_that_become_unknown_tokens_stay_apart():
    tokenizer = tokenizer_of("google/flan-t5-small")
    options = ["甜", "咸", "酸 1", "sweet", " "]
    assert tokenizer.encode(options)[0] == tokenizer.encode(options)[1]
    distinct = distinct_tokens(options, tokenizer)
    assert len(set(distinct)) == 5 and all(distinct)
    assert list(distinct[3]) == tokenizer.encode(["sweet"])[0]


def test_sentinels_inside_the_pieces_are_looked_up(tiny_t5):
    tokenizer = tokenizer_of(tiny_t5)
    assert [tokenizer.decode([token]) for token in tokenizer.sentinels()] == [f"<extra_id_{i}>" for i in range(100)]


def test_bytes_survive_and_text_cannot_end_a_sequence(tiny_t5):
    tokenizer = tokenizer_of(tiny_t5)
    (tokens,) = tokenizer.encode(["豆腐 </s> soup"])
    assert END not in tokens
    assert tokenizer.decode(tokens) == "豆腐 </s> soup"


def test_fields_are_joined_as_in_the_paper(tiny_t5):
    tokenizer = tokenizer_of(tiny_t5)
    rows = tokenize_fields(tokenizer, [("Soup", "Boil it"), ("", "Boil it"), ("Soup!", "Boil it")])
    joined = [tokenizer.decode([token for field in row for token in field]) for row in rows]
    assert joined == ["Soup. Boil it", "Boil it", "Soup! Boil it"]


def test_the_longest_field_is_cut_first():
    assert [len(field) for field in cut_fields([range(100), range(3), range(50)], 23)] == [10, 3, 10]
    assert [len(field) for field in cut_fields([range(4), range(3)], 23)] == [4, 3]
