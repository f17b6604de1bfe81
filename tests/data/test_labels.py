import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdgf_jax.data.words import spans_to_tags, split_words, tags_to_spans, to_bio
from qdgf_jax.errors import UserError


@pytest.fixture
def labels_of(load_table):
    def labels(cells, task, text="Anna saw Rome"):
        return load_table([{"text": text, "label": cell} for cell in cells], task).train.labels["label"]

    return labels


def test_multilabel_cells(labels_of):
    cells = [["b", "a"], "b; a", "['a', 'b']", "['a' 'b']", "a|a", [], None]
    assert labels_of(cells, 'type = "multilabel"') == [("a", "b")] * 4 + [("a",), (), None]
    assert labels_of(["x, y/z"], 'type = "multilabel"\nseparator = "/"') == [("x, y", "z")]


def test_multilabel_columns(load_table):
    task = 'type = "multilabel"\ncolumns = ["hot", "cheap"]'
    data = load_table("text,cheap,hot\na,1,1.0\nb,0,FALSE\nc,x,\nd,,\n", task)
    assert data.train.labels["label"] == [("hot", "cheap"), (), ("cheap",), None]
    with pytest.raises(UserError, match=r"line 2.*'2' in 'cheap'"):
        load_table("text,cheap,hot\na,2,1\n", task)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "1.234,5", "1,234", "−2"], [1.5, 1234.5, 1.234, -2]),
        (["1.5", "1,234", "1e3"], [1.5, 1234, 1000]),
        (["1.234", "1 000"], [1.234, 1000]),
        (["0,125", "3"], [0.125, 3]),
    ],
)
def test_a_column_settles_its_decimal_mark(labels_of, cells, numbers):
    assert labels_of(cells, 'type = "regression"') == numbers


@pytest.mark.parametrize(("content", "with_comma"), [('text,label\na,"1,234"', 1.234), ("text;label\na;1.234", 1234)])
def test_an_ambiguous_number_is_not_guessed(load_table, content, with_comma):
    with pytest.raises(UserError, match=r"could be 1\.234 or 1234.*`decimal`"):
        load_table(content, 'type = "regression"')
    assert load_table(content, 'type = "regression"\ndecimal = ","').train.labels["label"] == [with_comma]


def test_distributions(labels_of, load_table):
    task = 'type = "distribution"\noptions = ["no", "yes"]'
    assert labels_of([{"yes": 3, "no": 1}, [0.5, 0.5], "yes", {"no": 0}], task) == [
        (0.25, 0.75),
        (0.5, 0.5),
        (0, 1),
        None,
    ]
    assert labels_of([{"b": 1}, {"a": 1}], 'type = "distribution"') == [(0, 1), (1, 0)]
    data = load_table("text;a;b\nx;0,25;0,75\n", 'type = "distribution"\ncolumns = ["a", "b"]')
    assert data.train.labels["label"] == [(0.25, 0.75)]


def test_tags_and_bio_spans(labels_of, load_table):
    assert labels_of(["N V N", ["N", "V", "X"]], 'type = "tags"') == [("N", "V", "N"), ("N", "V", "X")]
    data = load_table([{"text": ["New York", "x"], "label": ["I-LOC", "S-PER"]}], 'type = "spans"')
    assert (data.train.texts, data.train.words) == ([("New York x",)], [("New York", "x")])
    assert data.train.labels["label"] == [("B-LOC", "B-PER")]
    assert data.spec.tasks["label"].labels == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


def test_character_spans_are_fitted_to_words(labels_of, caplog):
    cells = [[[0, 8, "PER"], {"start": 10, "end": 14, "label": "LOC"}], [[1, 6, "PER"], [5, 8, "LOC"]], []]
    task = 'type = "spans"\noffsets = true\noptions = ["PER", "LOC"]'
    assert labels_of(cells, task, "Anna Lee, Rome.") == [
        ("B-PER", "I-PER", "O", "B-LOC", "O"),
        ("B-PER", "I-PER", "O", "O", "O"),
        ("O",) * 5,
    ]
    assert "in 1 rows spans overlap" in caplog.text


@pytest.mark.parametrize(
    ("cell", "task", "message"),
    [
        ("n/a", 'type = "regression"', "not a number"),
        ("1,2,3", 'type = "regression"', "not a number"),
        ("N V", 'type = "tags"', "2 tags for 3 words"),
        ("N V N", 'type = "spans"', "no BIO tag"),
        ([[0, 4, "PER"]], 'type = "spans"', "offsets = true"),
        ([[0, 40, "PER"]], 'type = "spans"\noffsets = true', "outside a text of 13"),
        ({"a": -1}, 'type = "distribution"', "negative"),
        (["a", "b"], "", 'type = "multilabel"'),
    ],
)
def test_faults_are_named(labels_of, cell, task, message):
    with pytest.raises(UserError, match=f"row 1.*{message}"):
        labels_of([cell], task)


def test_other_tag_schemes():
    assert to_bio(["B-A", "E-A", "I-A", "L-A", "U-A", "I-B"]) == ("B-A", "I-A", "B-A", "I-A", "B-A", "B-B")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text("ab. \n中e\u0301", max_size=20), st.data())
def test_tags_survive_the_way_through_character_spans(text, data):
    words = split_words(text)
    tags = to_bio(data.draw(st.sampled_from(["O", "B-X", "I-X", "I-Y"])) for _ in words)
    assert "".join(words) == "".join(text.split())
    assert spans_to_tags(text, words, tags_to_spans(text, words, tags)) == tags
