"""`qdgf study`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qdgf_jax.buckets import local_path
from qdgf_jax.cli import options


def study(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The TOML file that says what to compare.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, or that of the same study to go on.")],
    split: Annotated[Literal["dev", "test"] | None, typer.Option(help="The rows to report on.")] = None,
    model: options.Model = None,
    epochs: options.Epochs = None,
    max_length: options.MaxLength = None,
    seed: options.Seed = None,
    data_dir: options.DataDir = None,
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
) -> None:
    """Train a grid of runs and compare them in tables. Finished runs are skipped; options win over the file."""
    from dataclasses import replace

    from rich.console import Console

    from qdgf_jax.reports.tables import Table
    from qdgf_jax.reports.terminal import print_tables
    from qdgf_jax.runs import REPORT
    from qdgf_jax.settings import user_bindings
    from qdgf_jax.studies.study import run_study

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length, seed=seed)
    for section in run_study(file, out, split=split, data_dir=data_dir, bindings=given):
        summary = next(block for block in section.blocks if isinstance(block, Table))
        print_tables([replace(summary, title=f"{summary.title} ({section.title})")], Console())
    print(f"Report: {local_path(out) / REPORT}")
