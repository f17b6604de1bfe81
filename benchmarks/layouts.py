"""Accuracy of the shared layout against the paper's, on a small slice: `python -m benchmarks.layouts --help`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from qdgf_jax.data.dataset import Dataset, load_dataset
from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import load_spec
from qdgf_jax.encoding.tokenizer import Tokenizer, cut_fields, load_tokenizer, tokenize_fields
from qdgf_jax.evaluation.intervals import paired_difference
from qdgf_jax.evaluation.results import describe_difference
from qdgf_jax.evaluation.scores import score
from qdgf_jax.fitting import train_on
from qdgf_jax.models.source import ModelSource
from qdgf_jax.settings import resolve_settings

MODEL, LANGUAGES, TEXT_TOKENS = "google/flan-t5-small", ("en", "de"), 64
SETTINGS = {
    "Model.name": MODEL,
    "Model.max_length": 160,  # room for the cut text and any question
    "Mixing.max_rows": 1200,
    "Mixing.questions": ["protein", "dish_type", "cuisine", "difficulty", "cost"],
    "Training.epochs": 2,
}


def cut_rows(rows: Rows, tokenizer: Tokenizer) -> Rows:
    """The texts are cut beforehand, so that both layouts read the same words."""
    rows = rows.take(index for index, language in enumerate(rows.languages) if language in LANGUAGES)
    fields = (cut_fields(row, TEXT_TOKENS) for row in tokenize_fields(tokenizer, rows.texts))
    return replace(rows, texts=[(tokenizer.decode([token for field in row for token in field]), "") for row in fields])


def main(
    data_dir: Annotated[Path, typer.Argument(help="The folder of labelled.jsonl.gz.")],
    out: Annotated[Path, typer.Argument(help="For the runs. Finished ones are not trained again.")],
    seeds: str = "0,1",
) -> None:
    whole = load_dataset(load_spec(Path(__file__).parents[1] / "tasks" / "recipes.toml", data_dir))
    tokenizer = load_tokenizer(ModelSource(MODEL).file, MODEL)
    # With no dev rows the last weights are kept, so nothing is chosen.
    dataset = Dataset(whole.spec, cut_rows(whole.train, tokenizer), whole.dev.take([]), cut_rows(whole.test, tokenizer))
    answers: dict[str, list] = {"shared": [], "paper": []}
    for layout, found in answers.items():
        for seed in map(int, seeds.split(",")):
            given = {"Questions.layout": layout, "Training.seed": seed, "Training.score_test": False}
            model = train_on(dataset, resolve_settings(SETTINGS | given), out / f"{layout}-{seed}")
            found.append(model.answers(dataset.test))
            accuracy = score(model.spec, dataset.test, found[-1], intervals=False).selection
            print(f"{layout}, seed {seed}: mean test accuracy {100 * accuracy:.1f}", flush=True)
    if difference := paired_difference(whole.spec, dataset.test, answers["shared"], answers["paper"]):
        print(describe_difference(difference, "the shared layout", "the paper's"))


if __name__ == "__main__":
    typer.run(main)
