import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdgf_jax.errors import UserError
from qdgf_jax.recipes.oven import oven_answers, parse_steps
from qdgf_jax.recipes.preparations import PREPARATIONS

prepare = PREPARATIONS["oven_settings"]

A = "T: 200°C, t: 25min, P: Not known"
B = "T: 100°C, t: 25min, P: Gas"
C = "T: 212°F, t: 25min, P: Grill"
D = "T: null, t: 25min, P: Gas"


def answers(text):
    return oven_answers(parse_steps(text))


def normalise(text):
    return answers(text)["oven_settings"]


@pytest.mark.parametrize(("first", "second", "kept"), [(A, B, B), (D, B, B), (C, B, C), (D, A, D)])
def test_table_1(first, second, kept):
    assert normalise(f"{first} OR {second}") == kept


def test_the_four_questions():
    assert answers(f"({A} OR {D}) AND {D} AND {C}") == {
        "oven_settings": f"T: 200°C, t: 25min, P: Not sure AND {D} AND {C}",
        "multistep": "True",
        "temperature": "200°C, 212°F",
        "time": "25, 25, 25",
        "program": "Gas",
    }


def test_alternatives_are_not_steps():
    assert answers(f"{B} OR {C}")["multistep"] == "False"


def test_a_missing_value_is_a_blank_answer_and_a_neutral_program_is_not_sure():
    assert answers(A)["program"] == "Not sure"
    blank = answers("T: null, t: , P: None")
    assert blank["temperature"] is blank["time"] is blank["program"] is None


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("T:100 c,t:25,P:GAS", B),
        ("(T: 100\N{NO-BREAK SPACE}ºC,\nt: 25 minutes, P: gas) ", B),
        ("T: 180 - 200 °C, t: 7.5 min, P: hot  AIR", "T: 180-200°C, t: 7.5min, P: Hot air"),
    ],
)
def test_spellings_are_normalised(written, normal):
    assert normalise(written) == normal


triplets = st.tuples(
    st.sampled_from(["null", "180°C", "425°F"]),
    st.sampled_from(["null", "5min", "90min"]),
    st.sampled_from(["null", "Not sure", "Fan", "Top heat"]),
).map(lambda values: "T: {}, t: {}, P: {}".format(*values))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(triplets, min_size=1, max_size=4), min_size=1, max_size=8))
def test_any_settings_keep_five_steps_and_the_first_complete_alternative(steps):
    normal = normalise(" AND ".join(" OR ".join(step) for step in steps))

    expected = [sorted(step, key=lambda text: "null" in text or "Not sure" in text)[0] for step in steps[:5]]
    assert normal.split(" AND ") == expected
    assert normalise(normal) == normal


def test_a_table_gains_the_questions_and_keeps_its_blanks(caplog):
    cells = [f"{A} OR {B}", None, " ", " AND ".join([C] * 6)]
    table = prepare(pa.table({"title": list("abcd"), "oven_settings": cells}))
    assert table.to_pydict() == {
        "title": list("abcd"),
        "oven_settings": [B, None, None, " AND ".join([C] * 5)],
        "multistep": ["False", None, None, "True"],
        "temperature": ["100°C", None, None, ", ".join(["212°F"] * 5)],
        "time": ["25", None, None, "25, 25, 25, 25, 25"],
        "program": ["Gas", None, None, "Grill"],
    }
    assert "first 5 oven steps in 1 of 4 rows" in caplog.text


def test_a_table_without_settings_is_left_alone():
    table = pa.table({"title": ["a"]})
    assert prepare(table) == table


def test_a_column_of_the_user_is_not_overwritten():
    with pytest.raises(UserError, match="already has 'time'"):
        prepare(pa.table({"oven_settings": [B], "Time": ["noon"]}))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("hot", "not an oven setting"),
        (f"{B} AND", "not an oven setting"),
        (f"{B} and {C}", "not an oven setting"),
        (f"({B} AND {C}) OR {D}", "not an oven setting"),
        ("T: 200, t: 25min, P: Gas", "'200'.*its unit"),
        ("T: 200°C, t: 1h, P: Gas", "'1h'.*in minutes"),
    ],
)
def test_errors_name_the_row(cell, cause):
    with pytest.raises(UserError, match=rf"row 2, column 'Oven Settings'.*{cause}"):
        prepare(pa.table({"Oven Settings": [B, cell]}))
