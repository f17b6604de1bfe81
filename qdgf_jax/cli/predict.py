"""`qdgf predict`."""

from pathlib import Path
from typing import Annotated

import typer

from qdgf_jax.cli import options


def predict(
    run: options.RunArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with the text columns, or saved recipe pages.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .jsonl, .csv, .tsv, .parquet or .xlsx file to write.")
    ] = None,
    encoding: options.Encoding = None,
) -> None:
    """Label each row, with a probability for every option. Prints JSON Lines unless --out is given."""
    from qdgf_jax.trained import load

    load(run).predict_file(file, out, encoding)
