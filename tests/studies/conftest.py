"""Small synthetic tables whose side columns have known worth."""

import csv

import jax
import numpy as np
import pytest

FOODS = {"chicken": "meat", "beef": "meat", "apple": "sweet", "sugar": "sweet", "potato": "plant", "onion": "plant"}
FILLERS = ["bake", "the", "with", "salt", "butter", "oven", "and", "for", "minutes", "oil"]


def write_table(folder, name, tasks, rows=320, seed=0):
    """`kind` follows from a word of the text, `food` is that word, and `noise` is drawn at random."""
    random = np.random.default_rng(seed)
    with (folder / f"{name}.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "language", "split", "kind", "food", "salted", "noise"])
        for row in range(rows):
            food, words = random.choice(list(FOODS)), list(random.choice(FILLERS, 4))
            split = ["train", "train", "dev", "test"][row % 4]
            language = "en" if row % 12 < 8 else "de"
            labels = [FOODS[food], food, "yes" if "salt" in words else "no", random.choice(["a", "b", "c"])]
            writer.writerow([" ".join([food, *words]), language, split, *labels])
    tables = "".join(f'[tasks.{task}]\nrole = "{role}"\n' for task, role in tasks.items())
    data = f'[data]\npath = "{name}.csv"\ntext = ["text"]\nlanguage = "language"\nsplit = "split"\n'
    (folder / f"{name}.toml").write_text(data + tables)
    return folder / f"{name}.toml"


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These tests compile many shapes and run each for a few steps."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def table():
    return write_table


@pytest.fixture(scope="session")
def quick(tiny_t5):
    """Settings for a run of a second or so."""
    return {
        "Model.name": str(tiny_t5),
        "Model.max_length": 16,
        "Model.dtype": "float32",
        "Model.dropout": 0.0,
        "Optimizer.learning_rate": 2e-2,
        "Training.epochs": 1,
    }
