import numpy as np
import pytest

from qdgf_jax.data.spec import load_spec
from qdgf_jax.errors import UserError
from qdgf_jax.sources import open_dataset

tfds = pytest.importorskip("tensorflow_datasets")


def test_a_built_recipe_table_gives_the_rows_of_its_file(demo_spec, tmp_path):
    from qdgf_jax.tasks.recipe_table import RecipeTable

    RecipeTable(demo_spec.with_name("synthetic_recipes.csv"), data_dir=tmp_path / "built").download_and_prepare()
    source = 'tfds = "recipe_table/synthetic_recipes"\ntfds_dir = "built"'
    text = demo_spec.read_text().replace('path = "synthetic_recipes.csv"', source).replace('split = "split"', "")
    (tmp_path / "spec.toml").write_text(text)
    assert open_dataset(load_spec(tmp_path / "spec.toml")).splits == open_dataset(load_spec(demo_spec)).splits


def write_spec(folder, name):
    (folder / "spec.toml").write_text(
        f'[data]\ntfds = "{name}"\ntfds_dir = "."\ntext = "review/text"\n[tasks]\nmood = {{ role = "main" }}\n'
        'stars = { role = "main" }\ntopics = { role = "main", type = "multilabel" }'
    )
    return load_spec(folder / "spec.toml")


def test_class_labels_become_their_names_and_minus_one_a_blank(tmp_path):
    kinds = tfds.features
    features = {
        "review": {"text": kinds.Text()},
        "mood": kinds.ClassLabel(names=["sad", "glad"]),
        "stars": kinds.Scalar(np.int32),
        "topics": kinds.Sequence(kinds.ClassLabel(names=["food", "price"])),
    }
    rows = [
        (i, {"review": {"text": f"süß {i}"}, "mood": i - 1, "stars": i, "topics": [0, 1][: i + 1]}) for i in range(3)
    ]
    splits = {"train": rows, "validation": rows}
    tfds.dataset_builders.store_as_tfds_dataset(
        "reviews", "1.0.0", kinds.FeaturesDict(features), splits, data_dir=tmp_path, disable_shuffling=True
    )
    train = open_dataset(write_spec(tmp_path, "reviews")).train
    assert train.texts == [("süß 0",), ("süß 1",), ("süß 2",)]
    both = ("food", "price")
    assert train.labels == {"mood": [None, "sad", "glad"], "stars": ["0", "1", "2"], "topics": [("food",), both, both]}


def test_a_data_set_that_is_not_prepared_is_named(tmp_path):
    with pytest.raises(UserError, match="'no_such_table' is not prepared"):
        open_dataset(write_spec(tmp_path, "no_such_table"))
