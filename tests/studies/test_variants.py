from pathlib import Path

import pytest

import qdgf_jax
from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec
from qdgf_jax.encoding.mixing import restrict
from qdgf_jax.models.source import ModelSource
from qdgf_jax.recipes.preparations import PREPARATIONS
from qdgf_jax.settings import resolve_settings, user_bindings
from qdgf_jax.trained import build_classifier

MAIN = ["meat", "surface", "dehydration"]
# By variant: its side questions on the paper's spec, its longest chain, and whether it renames.
VARIANTS = {
    "baseline": (0, ["meat"], False),
    "joint": (0, MAIN, False),
    "oven_settings": (1, ["oven_settings", *MAIN], False),
    "qdgf": (14, ["meat"], False),
    "qdgf_joint": (14, MAIN, False),
    "qdgf_oven_settings": (18, MAIN, False),
    "qdgf_renamed": (14, ["meat"], True),
    "qdgf_joint_renamed": (14, MAIN, True),
}
FOR_ANY_SPEC = [name for name in [*VARIANTS, "main_only"] if "oven" not in name]
BRIEFLY = {"Training.steps": 2, "Training.score_test": False, "Model.dtype": "float32", "Model.dropout": 0.0}


def test_every_shipped_variant_is_tested():
    shipped = {path.stem for path in (Path(__file__).parents[2] / "gin" / "variants").glob("*.gin")}
    assert shipped == {*VARIANTS, "main_only", "without_oven_settings"}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_trains_and_predicts(name, tiny_t5, paper_spec, tmp_path):
    questions, chain, renames = VARIANTS[name]
    files = [f"variants/{name}.gin", *(["variants/without_oven_settings.gin"] if questions == 14 else [])]
    start = tiny_t5
    if name == "qdgf_joint":
        table = paper_spec.with_name("paper_synthetic.csv")
        start = qdgf_jax.pretrain(table, ["title"], tmp_path / "pt", model=tiny_t5, max_length=16, bindings=BRIEFLY)
    bindings = BRIEFLY | {"Questions.max_answer_length": 8}
    model = qdgf_jax.train(paper_spec, tmp_path / "run", model=start, max_length=16, gin_files=files, bindings=bindings)

    assert len(model.spec.tasks) == len(MAIN) + questions
    assert len(model.members) == (3 if name == "baseline" else 1)
    assert [question.task.name for question in model.members[0].classifier.layout.chains[0]] == chain
    layout = model.members[-1].classifier.layout
    answer = layout.tokenizer.decode(next(x for x in layout.questions if x.task.name == "dehydration").options["5"])
    assert ("Crispy bottom" in answer) == renames
    rows = model.dataset().dev.texts  # their shapes are compiled already
    predictions = model.predict([{"title": title, "instructions": text} for title, text in rows])
    assert len(predictions) == len(rows)
    assert all(row[task] in model.spec.tasks[task].labels for row in predictions for task in MAIN)


@pytest.mark.parametrize("layout", ["shared", "paper"])
@pytest.mark.parametrize("name", FOR_ANY_SPEC)
def test_a_variant_without_oven_settings_suits_another_spec(name, layout, tiny_t5, demo_spec):
    settings = resolve_settings(user_bindings([f"variants/{name}.gin"], {"Questions.layout": layout}, model=tiny_t5))
    dataset = restrict(load_dataset(load_spec(demo_spec), PREPARATIONS), settings.mixing)
    rows = dataset.train.take(range(8))
    classifier = build_classifier(ModelSource(str(tiny_t5)), settings, dataset.spec, rows)
    assert len(dataset.spec.tasks) == (6 if name.startswith("qdgf") else 3)
    assert len(classifier.layout.chains[0]) == (3 if "joint" in name else 1)
    assert set(classifier.examples(rows).rows) == set(range(8))
