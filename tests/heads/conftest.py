"""A synthetic table in which every task type follows a simple rule."""

import json

import numpy as np
import pytest

COLOURS = ["red", "green", "blue"]

SPEC = """
[data]
path = "rows.jsonl"
text = "text"
language = "language"
split = "split"

[tasks]
colour = { role = "main" }
swapped = { role = "main", heads = "language" }
pets = { role = "main", type = "multilabel" }
pets_joined = { role = "main", type = "multilabel", form = "joined", column = "pets" }
pets_separate = { role = "main", type = "multilabel", form = "separate", column = "pets" }
price = { role = "main", type = "regression" }
votes = { role = "main", type = "distribution", options = ["no", "yes"] }
kinds = { role = "main", type = "tags" }
names = { role = "main", type = "spans" }
names_crf = { role = "main", type = "spans", crf = true, column = "names", heads = "language" }
minutes = { role = "auxiliary", type = "text" }
remark = { role = "auxiliary", type = "text" }
"""


def toy_row(random, language, phrases=3):
    colour = str(random.choice(COLOURS))
    choices = ["cat", "dogs", "new york", "new york city", "and", "in the"]
    words = [colour, *" ".join(random.choice(choices, phrases)).split()]
    names = {"new": "B-LOC", "york": "I-LOC", "city": "I-LOC", "cat": "B-PET", "dogs": "B-PET"}
    return {
        "text": " ".join(words),
        "language": language,
        "colour": colour,
        "swapped": "yes" if (colour == "red") == (language == "en") else "no",
        "pets": [pet for pet in ("cat", "dogs") if pet in words],
        "price": 1000 + 100 * COLOURS.index(colour),
        "votes": [1, 3] if colour == "red" else [4, 1],
        "kinds": ["colour" if word == colour else "noun" if word in names else "other" for word in words],
        "names": [names.get(word, "O") for word in words],
        "minutes": str(10 * len(colour)),
        "remark": f"remark {random.integers(10**9)}",
    }


@pytest.fixture(scope="session")
def make_row():
    return toy_row


@pytest.fixture(scope="session")
def toy_spec(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("toy"), np.random.default_rng(0)
    splits = ["train"] * 320 + ["dev"] * 40
    # Every tenth row is longer than the tiny model's 24 positions.
    rows = [
        toy_row(random, ("en", "de")[i % 2], 3 if i % 10 else 20) | {"split": split} for i, split in enumerate(splits)
    ]
    for row in rows[::10]:
        row |= {"pets": None}
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "spec.toml").write_text(SPEC)
    return folder / "spec.toml"


@pytest.fixture(scope="session")
def toy_run(tiny_bert, toy_spec, tmp_path_factory):
    """Tests must not change its folder."""
    import qdgf_jax

    bindings = {"Optimizer.learning_rate": 4e-3, "Training.evaluate_every": 1000}
    out = tmp_path_factory.mktemp("runs") / "toy"
    qdgf_jax.train(toy_spec, out, model=tiny_bert, epochs=25, bindings=bindings)
    return out
