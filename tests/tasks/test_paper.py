from importlib.resources import files

import pytest

from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec
from qdgf_jax.errors import UserError
from qdgf_jax.recipes.preparations import PREPARATIONS

SPEC = files("qdgf_jax.tasks") / "paper.toml"

# The number of options in B.1 to B.18 of the paper; 0 is an open answer.
APPENDIX_B = [2, 2, 4, 4, 2, 2, 2, 3, 2, 0, 2, 5, 2, 4, 2, 0, 0, 16]


@pytest.fixture(scope="module")
def paper():
    return load_dataset(load_spec(SPEC), PREPARATIONS)


def test_the_table_answers_the_chain_and_all_18_questions(paper):
    tasks = list(paper.spec.tasks.values())  # a task without training labels would be missing here
    assert [task.name for task in tasks[:4]] == ["oven_settings", "meat", "surface", "dehydration"]
    assert paper.spec.main_tasks == tuple(tasks[1:4])
    assert [len(task.options) for task in tasks[4:]] == APPENDIX_B
    assert all(task.question and (task.options or task.hint) for task in tasks)


def test_numeric_classes_keep_their_labels_beside_their_names(paper):
    assert [(option.label, option.name) for option in paper.spec.tasks["surface"].options] == [
        ("1", "Maillard"),
        ("2", "Caramelization"),
    ]
    assert set(paper.train.labels["dehydration"]) == set("12345")


def test_oven_settings_arrive_normalised_with_their_questions(paper):
    labels = paper.train.labels
    assert " OR " in SPEC.with_name("paper_synthetic.csv").read_text("utf-8")
    assert set(labels["multistep"]) == {"True", "False", None}
    for settings, multistep, time in zip(labels["oven_settings"], labels["multistep"], labels["time"], strict=True):
        if settings is None:
            assert multistep is time is None
        else:
            assert " OR " not in settings
            assert multistep == str(" AND " in settings) == str("," in time)


def test_a_bad_setting_names_its_file_and_row(tmp_path):
    table = SPEC.with_name("paper_synthetic.csv").read_text("utf-8")
    (tmp_path / "paper_synthetic.csv").write_text(table.replace("T: 190°C", "T: hot", 1), "utf-8")
    with pytest.raises(UserError, match=r"paper_synthetic\.csv, line 4, column 'oven_settings'.*'hot'"):
        load_dataset(load_spec(SPEC, tmp_path), PREPARATIONS)
