"""The `t5x` command: T5X where it is installed, and the built-in trainer elsewhere."""

import importlib.util
import logging
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from qdgf_jax.cli import options
from qdgf_jax.cli.main import run
from qdgf_jax.errors import UserError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def has_t5x() -> bool:
    found = importlib.util.find_spec("t5x")
    return found is not None and found.origin is not None  # any folder named t5x is found too, but has no origin


@app.command(no_args_is_help=True, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def t5x(
    context: typer.Context,
    command: Annotated[Literal["train", "eval", "infer"], typer.Argument(metavar="train|eval|infer")],
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
    search_paths: Annotated[str, typer.Option("--gin_search_paths", metavar="FOLDER[,FOLDER]")] = ".",
    tfds_data_dir: Annotated[str | None, typer.Option("--tfds_data_dir", metavar="FOLDER")] = None,
) -> None:
    """Run a gin file, such as gin/t5x/finetune.gin, on T5X or else on the built-in trainer."""
    from qdgf_jax.gin_files import shipped_folder

    if not gin_files:
        raise UserError("Give --gin_file, such as --gin_file=gin/t5x/finetune.gin.")
    folders = [Path(folder) for folder in search_paths.split(",")]
    if tfds_data_dir:
        os.environ["TFDS_DATA_DIR"] = tfds_data_dir
    if has_t5x():
        searched = ",".join(map(str, [*folders, shipped_folder(), shipped_folder().parent]))
        flags = [
            *(f"--gin_file={name}" for name in gin_files),
            *(f"--gin_bindings={binding}" for binding in bindings or ()),
            f"--gin_search_paths={searched}",
            *([f"--tfds_data_dir={tfds_data_dir}"] if tfds_data_dir else []),
        ]
        # As `python -m t5x.train` would, which also imports from the working folder.
        sys.argv[1:], sys.path[:] = [*flags, *context.args], [*sys.path, ""]
        runpy.run_module(f"t5x.{command}", run_name="__main__", alter_sys=True)
        return

    from qdgf_jax.t5x.fallback import run_without_t5x

    logging.getLogger(__name__).info("T5X is not installed, so the built-in trainer runs this.")
    if context.args:
        raise UserError(f"Without T5X, {context.args[0]} cannot be honoured. Remove it, or install T5X.")
    print(run_without_t5x(command, gin_files, bindings or (), folders))


def main(arguments: Sequence[str] | None = None) -> None:
    run(app, arguments)
