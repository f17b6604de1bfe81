"""`qdgf questions`."""

from qdgf_jax.cli import options


def questions(spec: options.SpecArgument, data_dir: options.DataDir = None) -> None:
    """Show each side column's coverage and its association with the main tasks."""
    from rich.console import Console

    from qdgf_jax.data.dataset import load_dataset
    from qdgf_jax.data.spec import load_spec
    from qdgf_jax.evaluation.association import survey_questions
    from qdgf_jax.recipes.preparations import PREPARATIONS
    from qdgf_jax.reports.questions import print_questions

    dataset = load_dataset(load_spec(spec, data_dir), PREPARATIONS)
    print_questions(survey_questions(dataset.spec, dataset.train), Console())
