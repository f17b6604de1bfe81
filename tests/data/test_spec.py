import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdgf_jax.data.spec import Data, Option, Spec, Task, load_spec
from qdgf_jax.errors import UserError

DATA = '[data]\npath = "rows.csv"\ntext = "text"\n'
MAIN = '[tasks.course]\nrole = "main"\n'


def test_defaults_options_and_round_trip(write_file, tmp_path):
    options = 'options = ["main", 2, true, { label = "side", name = "side dish", explanation = "small" }]'
    spec = load_spec(write_file("spec.toml", "\ufeff" + (DATA + MAIN + options).replace("\n", "\r\n")))
    task = spec.tasks["course"]
    assert (spec.data.path, spec.data.text, task.column) == (str(tmp_path / "rows.csv"), ("text",), "course")
    assert task.labels == ("main", "2", "true", "side")
    assert task.options[3] == Option(label="side", name="side dish", explanation="small")
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


def test_data_dir_replaces_the_specs_folder(write_file, tmp_path):
    spec = load_spec(write_file("spec.toml", DATA + MAIN), tmp_path / "elsewhere")
    assert spec.data.files("path") == (tmp_path / "elsewhere" / "rows.csv",)


def test_data_sets_inherit_shared_keys(write_file):
    text = '[data]\nlanguage = "lang"\n[datasets.a]\npath = "a.csv"\ntext = "x"\n'
    text += '[datasets.b]\npath = "b.csv"\ntext = "y"\n'
    spec = load_spec(write_file("spec.toml", text + MAIN))
    assert [(data.text, data.language) for data in spec.datasets.values()] == [(("x",), "lang"), (("y",), "lang")]
    assert Spec.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA + MAIN + 'optoins = ["a"]', "`tasks.course`: there is no key 'optoins'. Did you mean 'options'?"),
        (DATA + '[task.course]\nrole = "main"', "Did you mean 'tasks'?"),
        (DATA + '[tasks.course]\nrole = "auxilary"', "Did you mean 'auxiliary'?"),
        (DATA + "[tasks.course]", "`tasks.course.role` is missing"),
        (DATA + '[tasks.course]\nrole = "auxiliary"', 'role = "main"'),
        (DATA + MAIN + "weight = -1", "`tasks.course.weight`"),
        (DATA + MAIN + "weight = nan", "`tasks.course.weight`"),
        (DATA + MAIN + 'options = "a, b"', "`tasks.course.options` must be a list"),
        (DATA + MAIN + 'options = ["a", "a"]', "repeats 'a'"),
        (DATA + MAIN + 'options = ["a", { label = "b", name = "a" }]', "repeats 'a'"),
        (DATA + MAIN + f"options = {list(range(10_001))}", "more than 10,000"),
        (DATA + MAIN + "crf = true", "`crf` is for the types 'spans'"),
        (DATA + MAIN + 'column = "Text"', "would read the answer"),
        (DATA + MAIN + 'heads = "language"', "`tasks.course.heads`"),
        (DATA + MAIN + 'datasets = ["a"]', "no `[datasets.a]`"),
        (DATA + '[tasks.id]\nrole = "main"', "`tasks.id`"),
        (DATA + MAIN + '[tasks.course_probabilities]\nrole = "main"', "`tasks.course_probabilities`"),
        (DATA + "".join(f'[tasks.t{n}]\nrole = "main"\n' for n in range(257)), "more than 256"),
        (DATA + 'train = "a.csv"\n' + MAIN, "either `path`, or `train`"),
        ('[data]\ntext = "text"\n' + MAIN, "needs `path` or `train`"),
        ('[data]\ntext = "text"\npath = 3\n' + MAIN, "`data.path`"),
        ('[data]\npath = "C:\\Users\\rows.csv"\n', "Write paths with /"),
        ("[data]\npath = “rows.csv”\n", "\\u201c"),
        (b"# caf\xe9", "not UTF-8"),
    ],
    ids=range(24),
)
def test_mistakes_are_named(write_file, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_spec(write_file("spec.toml", text))


_VALUES = st.sampled_from(["", "x", "main", "spans", "language", ",", 0, -1, 1.5, True, [], ["x"], ["a", "b"], [[1]]])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.dictionaries(st.sampled_from(list(Data.model_fields)), _VALUES, max_size=1),
    st.dictionaries(st.sampled_from(list(Task.model_fields)), _VALUES, max_size=2),
)
def test_any_values_give_a_spec_that_round_trips_or_a_message(data, task):
    tables = {"data": {"path": "rows.csv", "text": "text"} | data, "tasks.t": {"role": "main"} | task}
    text = "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.toml")
        path.write_text(text)
        try:
            spec = load_spec(path)
        except UserError as error:
            assert "`" in str(error)
        else:
            assert Spec.model_validate_json(spec.model_dump_json()) == spec
