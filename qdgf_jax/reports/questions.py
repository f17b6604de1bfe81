"""The survey of the side columns, as tables."""

from rich.console import Console

from qdgf_jax.evaluation.association import Association, Flag, FlagKind, Survey
from qdgf_jax.reports.tables import Cell, Table, Value, terminal_text
from qdgf_jax.reports.terminal import print_tables

MOST_LANGUAGE_COLUMNS = 8

_FLAG_TEXTS: dict[FlagKind, str] = {
    "nearly empty": "is nearly empty, so it can teach little.",
    "constant": "has one value only, so it teaches nothing.",
    "identifier": "looks like an identifier: almost every value is different. Remove it from the spec.",
    "copy": "is a copy of {task}, perhaps under other names. It adds only the rows where {task} is blank.",
    "determines": "determines {task}. A gain on {task} may only mean that it brings more {task} labels.",
    "follows": "follows from {task}. It groups the classes of {task}, and says nothing else about a row that has both.",
    "language": "gives the language away. It may describe where a row came from, not its text.",
}


def describe_flag(column: str, flag: Flag) -> str:
    return f"{column} {_FLAG_TEXTS[flag.kind].format(task=flag.task)}"


def question_tables(survey: Survey) -> list[Table]:
    """Coverage, then each main task's associations, the strongest first."""
    return [*_coverage_tables(survey), *(_association_table(survey, main) for main in survey.main_tasks)]


def print_questions(survey: Survey, console: Console) -> None:
    if not survey.columns:
        console.print(terminal_text('The spec has no side column. Add a task with role = "auxiliary".'))
        return
    print_tables(question_tables(survey), console)
    legend = (
        "Cramér's V and Theil's U (the share of the main label's entropy that the column explains) run from 0 to 1 "
        "and are corrected for chance. Pearson's r numbers the classes in the order of their options. "
        "An association is a hint: only training shows whether a column helps."
    )
    console.print(terminal_text(legend, "dim"))
    for name, column in survey.columns.items():
        for flag in column.flags:
            console.print(terminal_text(describe_flag(name, flag), "yellow"))


def _share(count: int, total: int) -> Cell:
    text = "–" if not count else "<1%" if count < total / 100 else f"{count / total:.0%}"
    return Cell(text, shade=count / total if count else 0.0)


def _coverage_tables(survey: Survey) -> list[Table]:
    languages = list(survey.languages) if len(survey.languages) > 1 else []
    tables = []
    for start in range(0, max(len(languages), 1), MOST_LANGUAGE_COLUMNS):
        shown = languages[start : start + MOST_LANGUAGE_COLUMNS]
        rows: list[list[Value]] = [
            [
                name,
                column.rows,
                column.distinct,
                _share(column.rows, survey.rows),
                *(_share(column.languages.get(language, 0), survey.languages[language]) for language in shown),
            ]
            for name, column in survey.columns.items()
        ]
        title = f"Coverage of the {survey.rows:,} training rows{', continued' if start else ''}"
        tables.append(Table(title, ["column", "rows", "values", "all", *shown], rows))
    return tables


def _association_table(survey: Survey, main: str) -> Table:
    def line(name: str, found: Association) -> list[Value]:
        measures = (found.cramers_v, found.main_explained, found.pearson)
        return [name, found.rows, *(None if x is None else Cell(f"{x:z.2f}", shade=x) for x in measures)]

    found = {name: column.associations[main] for name, column in survey.columns.items()}
    rows = [line(name, found[name]) for name in sorted(found, key=lambda name: -(found[name].cramers_v or 0))]
    return Table(f"Association with {main}", ["column", "rows with both", "Cramér's V", "Theil's U", "Pearson"], rows)
