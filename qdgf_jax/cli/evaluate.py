"""`qdgf evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from qdgf_jax.cli import options
from qdgf_jax.errors import UserError


def evaluate(
    run: options.RunArgument,
    split: Annotated[str | None, typer.Option(metavar="train|dev|test", help="Rows of the run's data (test).")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Another labelled table.")] = None,
    encoding: options.Encoding = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Score a run per task, language and class, beside the majority class and a TF-IDF model."""
    from rich.console import Console

    from qdgf_jax.reports.terminal import print_results
    from qdgf_jax.trained import load

    if split and data:
        raise UserError("Give --split or --data, not both.")
    results = load(run).evaluate(split or "test", data, encoding)
    if as_json:
        print(json.dumps(results.to_json()))
    else:
        print_results(results, Console())
