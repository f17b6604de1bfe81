"""`qdgf pretrain`."""

from pathlib import Path
from typing import Annotated

import typer

from qdgf_jax.buckets import local_path
from qdgf_jax.cli import options


def pretrain(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table, or saved recipe pages.")],
    text: Annotated[str, typer.Option(metavar="COL[,COL]", help="The columns to learn from.")],
    out: options.Out,
    model: options.Model = None,
    epochs: options.Epochs = None,
    max_length: options.MaxLength = None,
    seed: options.Seed = None,
    data_dir: options.DataDir = None,
    encoding: Annotated[str, typer.Option(help="The table's encoding.")] = "utf-8",
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
) -> None:
    """Specialise a T5 or mT5 model on unlabelled text, by span corruption. The run is a --model for `train`."""
    from qdgf_jax import pretraining
    from qdgf_jax.runs import REPORT
    from qdgf_jax.settings import user_bindings

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length, seed=seed)
    pretraining.pretrain(data, options.column_names(text), out, data_dir=data_dir, encoding=encoding, bindings=given)
    print(f"Report: {local_path(out) / REPORT}")
