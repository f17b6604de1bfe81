from importlib.resources import files

import pytest

from qdgf_jax.data.dataset import load_dataset, stream_inputs
from qdgf_jax.data.spec import load_spec

TASKS = files("qdgf_jax.tasks")
LANGUAGES = {"en", "de", "nl", "fr", "it", "sv"}


@pytest.fixture(scope="module")
def demo():
    return load_dataset(load_spec(TASKS / "demo/recipes.toml"))


def test_every_split_has_every_language_and_main_label(demo):
    for rows in demo.splits.values():
        assert set(rows.languages) == LANGUAGES
        for task in demo.spec.main_tasks:
            assert set(rows.labels[task.name]) == set(task.labels)


def test_side_labels_are_sparse_and_agree_with_the_main_ones(demo):
    labels = demo.train.labels
    for name in ("protein", "dish_type", "served"):
        assert 0.3 < labels[name].count(None) / len(demo.train) < 0.8
    pairs = {pair for pair in zip(labels["protein"], labels["meat"], strict=True) if pair[0]}
    assert pairs == {("meat", "yes"), ("poultry", "yes"), ("fish", "no"), ("vegetarian", "no")}


def test_no_dish_occurs_twice_or_among_the_new_recipes(demo):
    [(_, new)] = stream_inputs(TASKS / "demo/new.jsonl", demo.spec)
    assert sorted(new.languages) == sorted(LANGUAGES)
    titles = [title for rows in (*demo.splits.values(), new) for title, _ in rows.texts]
    assert len(set(titles)) == len(titles)


@pytest.mark.parametrize(("name", "main", "total"), [("recipes", 3, 10), ("massive", 1, 9)])
def test_the_specs_of_public_data_are_valid(name, main, total):
    spec = load_spec(TASKS / f"{name}.toml")
    assert (len(spec.main_tasks), len(spec.tasks)) == (main, total)
