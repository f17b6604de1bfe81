"""A data set's findings in the terminal."""

from collections.abc import Iterable, Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qdgf_jax.data.checks import Findings, TaskFindings

MOST_ROWS = 16  # a table of labels that is much longer shows its commonest and its rarest


def _plain(value: str) -> Text:
    """Users' text, with no markup read and no control character passed on."""
    return Text("".join(character if character.isprintable() else repr(character)[1:-1] for character in value))


def _table(headers: Iterable[str], rows: Iterable[Iterable[str]], text_columns: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for i, header in enumerate(headers):
        table.add_column(_plain(header), justify="left" if i < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _count_rows(counts: Mapping[str, Mapping[str, int]]) -> list[list[str]]:
    return [[name, *(f"{count:,}" for count in by_split.values())] for name, by_split in counts.items()]


def _coverage(found: TaskFindings, rows: Mapping[str, int]) -> list[str]:
    task = found.task
    share = f"{found.labelled['train'] / rows['train']:.0%}"
    return [task.name, task.role, task.type, share, *(f"{count:,}" for count in found.labelled.values())]


def _label_table(found: TaskFindings) -> Table:
    rows = _count_rows(dict(sorted(found.labels.items(), key=lambda item: -item[1]["train"])))
    if len(rows) > MOST_ROWS + 4:
        rows[MOST_ROWS // 2 : -MOST_ROWS // 2] = [[f"({len(rows) - MOST_ROWS:,} more)"]]
    return _table([found.task.name, *found.labelled], rows)


def print_findings(findings: Findings, console: Console, *, warnings: bool = True) -> None:
    """`warnings=False` leaves them to a later `print_warnings`, so that other figures can come between."""
    parts = [f"{count:,} {split}" for split, count in findings.rows.items()]
    parts += [f"{findings.left_out:,} left out for lack of text"] if findings.left_out else []
    console.print(Text(f"{findings.total} rows: {', '.join(parts)}", style="bold"))
    for kind, counts in (("data set", findings.datasets), ("language", findings.languages)):
        if counts:
            console.print(_table([kind, *findings.rows], _count_rows(counts)))
    coverage = [_coverage(found, findings.rows) for found in findings.tasks.values()]
    console.print(_table(["task", "role", "type", "coverage", *findings.rows], coverage, text_columns=3))
    if 1 < len(findings.languages) <= 8:
        by_language = {
            name: {language: found.languages.get(language, 0) for language in findings.languages}
            for name, found in findings.tasks.items()
        }
        console.print(_table(["labelled in training", *findings.languages], _count_rows(by_language)))
    for found in findings.tasks.values():
        if found.labels:
            console.print(_label_table(found))
    if warnings:
        print_warnings(findings.warnings, console)


def print_warnings(warnings: Iterable[str], console: Console) -> None:
    for warning in warnings:
        console.print(Text.assemble(("Warning: ", "yellow"), _plain(warning)), soft_wrap=True)
