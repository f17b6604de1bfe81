"""`qdgf train`."""

from typing import Annotated

import typer

from qdgf_jax.buckets import local_path
from qdgf_jax.cli import options
from qdgf_jax.errors import UserError


def train(
    spec: options.SpecArgument,
    out: options.Out,
    model: options.Model = None,
    epochs: options.Epochs = None,
    max_length: options.MaxLength = None,
    seed: options.Seed = None,
    data_dir: options.DataDir = None,
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
    seqio: Annotated[
        str | None, typer.Option(metavar="MODULE", help="SPEC is a text-to-text task or mixture that MODULE registers.")
    ] = None,
) -> None:
    """Fine-tune a classifier, score it, and write its report. The same command resumes a stopped run."""
    from rich.console import Console

    from qdgf_jax import fitting
    from qdgf_jax.reports.terminal import print_results
    from qdgf_jax.runs import REPORT
    from qdgf_jax.settings import user_bindings
    from qdgf_jax.training.sharding import is_writer

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length, seed=seed)
    if seqio:
        from qdgf_jax import mixtures

        if data_dir:
            raise UserError("--data-dir is for a spec's files; a SeqIO task finds its own.")
        mixtures.import_tasks(seqio)
        print(f"Report: {mixtures.train_on_task(str(spec), out, bindings=given) / REPORT}")
        return
    trained = fitting.train(spec, out, data_dir=data_dir, bindings=given)
    if is_writer():
        for results in list(trained.results.values())[-1:]:
            print_results(results, Console(), details=False)
        print(f"Report: {local_path(out) / REPORT}")
