"""A split's results in the terminal."""

from collections.abc import Iterable

from rich.console import Console

from qdgf_jax.evaluation.results import Results
from qdgf_jax.reports.score_tables import class_table, group_tables, language_mean_table, overview_table
from qdgf_jax.reports.tables import Table, terminal_text

MOST_CLASSES = 10


def print_tables(tables: Iterable[Table | None], console: Console) -> None:
    for table in filter(None, tables):
        console.print(table)
        console.print()


def print_results(results: Results, console: Console, *, details: bool = True) -> None:
    """The details come first, so that the overview and the verdict are what stays on the screen."""
    for name in results.tasks if details else ():
        print_tables([*group_tables(results, name), class_table(results, name, most=MOST_CLASSES)], console)
    print_tables([language_mean_table(results), overview_table(results)], console)
    verdict = results.comparison.overall.verdict if results.comparison else "unclear"
    style = {"better": "bold green", "worse": "bold red", "unclear": "bold"}[verdict]
    console.print(terminal_text(results.verdict, style))
