"""`qdgf questions`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from qdgf_jax.buckets import local_path
from qdgf_jax.cli import options
from qdgf_jax.errors import UserError


def questions(
    spec: options.SpecArgument,
    select: Annotated[bool, typer.Option("--select", help="Train to find the questions that help.")] = False,
    budget: Annotated[float | None, typer.Option(metavar="MINUTES", help="The time that --select may take.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Where --select leaves the better model.")] = None,
    model: options.Model = None,
    epochs: options.Epochs = None,
    max_length: options.MaxLength = None,
    seed: options.Seed = None,
    data_dir: options.DataDir = None,
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
) -> None:
    """Show each side column's coverage and its association with the main tasks. With --select, choose among them."""
    if not select:
        if any(given is not None for given in (budget, out, model, epochs, max_length, seed)) or gin_files or bindings:
            raise UserError("Without --select nothing is trained. Add it, or give no option but --data-dir.")
        _survey(spec, data_dir)
        return
    if budget is None or out is None:
        raise UserError("--select needs --budget MINUTES and --out RUN.")
    from qdgf_jax.settings import user_bindings

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length, seed=seed)
    _select(spec, out, budget, data_dir, given)


def _survey(spec: Path, data_dir: Path | None) -> None:
    from rich.console import Console

    from qdgf_jax.data.spec import load_spec
    from qdgf_jax.evaluation.association import survey_questions
    from qdgf_jax.reports.questions import print_questions
    from qdgf_jax.sources import open_dataset

    dataset = open_dataset(load_spec(spec, data_dir))
    print_questions(survey_questions(dataset.spec, dataset.train), Console())


def _select(spec: Path, out: Path, minutes: float, data_dir: Path | None, given: dict[str, Any]) -> None:
    from rich.console import Console

    from qdgf_jax.reports.tables import Table, terminal_text
    from qdgf_jax.reports.terminal import print_tables
    from qdgf_jax.runs import REPORT
    from qdgf_jax.studies.selection import select_questions
    from qdgf_jax.studies.selection_report import selection_section

    selection, console = select_questions(spec, out, minutes, data_dir=data_dir, bindings=given), Console()
    verdict, *blocks = selection_section(selection).blocks
    print_tables((block for block in blocks if isinstance(block, Table)), console)
    for sentence in (block for block in blocks if isinstance(block, str)):
        console.print(terminal_text(sentence))
    console.print(terminal_text(str(verdict), "bold"))
    print(f"Report: {local_path(out) / REPORT}")
