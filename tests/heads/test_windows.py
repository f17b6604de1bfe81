"""What the encoder reads."""

import numpy as np
import pytest

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.encoding.windows import Reader
from qdgf_jax.errors import UserError
from qdgf_jax.families.heads.encoders import open_encoder
from qdgf_jax.models.layers import Numerics
from qdgf_jax.models.source import ModelSource


def reader(model, max_length, fields=1, task_type="class"):
    task = {"name": "y", "column": "y", "role": "main", "type": task_type}
    spec = Spec.model_validate({"data": {"text": [f"text{i}" for i in range(fields)]}, "tasks": {"y": task}})
    encoder = open_encoder(ModelSource(str(model)), Numerics())
    return Reader(spec, encoder.tokenizer, max_length, encoder.types)


def test_fields_have_separators_and_alternating_types_and_the_longest_is_cut(tiny_bert):
    three = reader(tiny_bert, 10, fields=3)
    cut, blank = three.windows(Rows([("red " * 20, "cats", "dog"), ("red", "", "dog")], ["en"] * 2, [None] * 2))
    assert three.tokenizer.plain.decode(cut.tokens) == "[CLS] red red red [SEP] cats [SEP] dog [SEP]"
    assert cut.types.tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 0, 0]
    assert three.tokenizer.plain.decode(blank.tokens) == "[CLS] red [SEP] [SEP] dog [SEP]"


def test_too_many_fields_for_the_length_are_refused(tiny_bert):
    with pytest.raises(UserError, match="--max-length of at least 9"):
        reader(tiny_bert, 8, fields=4)


@pytest.mark.parametrize("max_length", [8, 13, 24])
def test_each_word_is_tagged_in_exactly_one_window(tiny_bert, max_length):
    # The tokenizer erases the third word, and makes 31 tokens of the fourth.
    first_pieces = {"red": "red", "cats": "cat", "\u200b": "[UNK]", "dog" + "s" * 30: "dog"}
    words = tuple(np.random.default_rng(0).choice(list(first_pieces), 60, p=[0.4, 0.4, 0.1, 0.1]))
    tagging = reader(tiny_bert, max_length, task_type="tags")
    windows = tagging.windows(Rows([(" ".join(words),)], ["en"], [None], words=[words]))
    tagged = [tagging.tokenizer.plain.decode([token]) for w in windows for token in w.tokens[w.word_places]]
    assert tagged == [first_pieces[word] for word in words]
    assert [w.first_word for w in windows] == np.cumsum([0, *(len(w.word_places) for w in windows[:-1])]).tolist()
    assert max(len(w.tokens) for w in windows) <= max_length
