"""The `qdgf` command. Each subcommand imports the library only when it runs."""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from qdgf_jax.buckets import with_urls
from qdgf_jax.cli.check import check
from qdgf_jax.cli.evaluate import evaluate
from qdgf_jax.cli.export import export
from qdgf_jax.cli.init import init
from qdgf_jax.cli.options import with_gin_bindings
from qdgf_jax.cli.predict import predict
from qdgf_jax.cli.pretrain import pretrain
from qdgf_jax.cli.questions import questions
from qdgf_jax.cli.study import study
from qdgf_jax.cli.train import train
from qdgf_jax.errors import UserError, is_out_of_memory

app = typer.Typer(
    help="Train one multilingual classifier from a table with main labels and sparse side columns.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, check, train, pretrain, evaluate, predict, export, questions, study):
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"qdgf {version('qdgf')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


class _Notices(logging.Handler):
    """Looks up standard error at each message, because the progress bar redirects it to stay below them."""

    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        print(label + with_urls(record.getMessage()), file=sys.stderr)


def run(application: typer.Typer, arguments: Sequence[str] | None) -> None:
    """A user's mistake is one message and exit status 2."""
    logger = logging.getLogger("qdgf_jax")
    handler, logger.propagate = _Notices(), False
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        application(list(with_gin_bindings(sys.argv[1:] if arguments is None else arguments)))
    except UserError as error:
        print(f"Error: {with_urls(str(error))}", file=sys.stderr)
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:  # training has advice of its own; this is any other work
        if not is_out_of_memory(error):
            raise
        print("Error: Memory ran out. Use a smaller --model or --max-length, or fewer rows.", file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def main(arguments: Sequence[str] | None = None) -> None:
    run(app, arguments)
