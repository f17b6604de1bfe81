"""`qdgf check`."""

from qdgf_jax.cli import options


def check(
    spec: options.SpecArgument,
    model: options.Model = None,
    epochs: options.Epochs = None,
    max_length: options.MaxLength = None,
    data_dir: options.DataDir = None,
    gin_files: options.GinFiles = None,
    bindings: options.GinBindings = None,
) -> None:
    """Show what the data holds, what looks wrong in it, and how the model will read it."""
    from rich.console import Console

    from qdgf_jax.data.checks import check_dataset
    from qdgf_jax.data.spec import load_spec
    from qdgf_jax.evaluation.metrics import check_metrics
    from qdgf_jax.preview import preview
    from qdgf_jax.reports.findings import print_findings, print_warnings
    from qdgf_jax.reports.tables import terminal_text
    from qdgf_jax.reports.terminal import print_tables
    from qdgf_jax.settings import user_bindings
    from qdgf_jax.sources import open_dataset

    given = user_bindings(gin_files or (), bindings or (), model=model, epochs=epochs, max_length=max_length)
    dataset, console = open_dataset(load_spec(spec, data_dir)), Console()
    check_metrics(dataset.spec)
    findings = check_dataset(dataset)
    print_findings(findings, console, warnings=False)
    seen = preview(dataset, given)
    print_tables([seen.tokens], console)
    for line in seen.lines:
        console.print(terminal_text(line))
    print_warnings([*findings.warnings, *seen.warnings], console)
