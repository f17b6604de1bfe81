"""`qdgf train`."""

from qdgf_jax.cli import options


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
) -> None:
    """Fine-tune a classifier, score it, and write its report. The same command resumes a stopped run."""
    from rich.console import Console

    from qdgf_jax import fitting
    from qdgf_jax.reports.terminal import print_results
    from qdgf_jax.runs import REPORT
    from qdgf_jax.settings import user_bindings
    from qdgf_jax.training.sharding import is_writer

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length, seed=seed)
    trained = fitting.train(spec, out, data_dir=data_dir, bindings=given)
    if is_writer():
        for results in list(trained.results.values())[-1:]:
            print_results(results, Console(), details=False)
        print(f"Report: {out / REPORT}")
