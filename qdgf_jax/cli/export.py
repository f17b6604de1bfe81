"""`qdgf export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run, or any T5 model that --model takes.")],
    format: Annotated[Literal["hf", "t5x"], typer.Option(metavar="hf|t5x", help="For Transformers or for T5X.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder.")],
) -> None:
    """Write a run's model, with its tokenizer and shapes, for Transformers or T5X."""
    from qdgf_jax import exporting
    from qdgf_jax.buckets import url_of

    print(f"Exported: {url_of(exporting.export(run, out, format))}")
