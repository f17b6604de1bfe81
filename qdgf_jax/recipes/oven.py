"""Oven settings and the four questions derived from them (Toma et al., sections 4.2 and 4.3.1)."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from qdgf_jax.data.extraction import cells_of
from qdgf_jax.data.names import find_column, listing, quote
from qdgf_jax.data.tables import row_name, source_name
from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)

COLUMN = "oven_settings"
QUESTIONS = ("multistep", "temperature", "time", "program")
MAX_STEPS = 5
NOT_SURE = "Not sure"

_MISSING = {"", "null", "none"}
_NEUTRAL = {"not known", "not sure", "unknown"}
_TRIPLET = re.compile(r"T\s*:([^:]*),\s*t\s*:([^:]*),\s*P\s*:([^:,()]*)")
_AMOUNT = r"(\d+(?:\.\d+)?(?: ?- ?\d+(?:\.\d+)?)?)"  # a number or a range
_TEMPERATURE = re.compile(rf"{_AMOUNT} ?[°º]? ?([CF])", re.IGNORECASE)
_TIME = re.compile(rf"{_AMOUNT} ?(?:mins?|minutes?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Setting:
    """One (T, t, P) triplet in its normal spelling. `None` is a missing value."""

    temperature: str | None
    minutes: str | None
    program: str | None

    @property
    def complete(self) -> bool:
        return None not in (self.temperature, self.minutes, self.program) and self.program != NOT_SURE

    def __str__(self) -> str:
        time = f"{self.minutes}min" if self.minutes else "null"
        return f"T: {self.temperature or 'null'}, t: {time}, P: {self.program or 'null'}"


def parse_steps(text: str) -> list[Setting]:
    """One setting for each step joined by AND: its first complete alternative, or else its first (table 1)."""
    steps = []
    for step in _operands(" ".join(text.split()), "AND"):
        alternatives = [_parse_setting(alternative) for alternative in _operands(step, "OR")]
        steps.append(next((setting for setting in alternatives if setting.complete), alternatives[0]))
    return steps


def oven_answers(steps: Sequence[Setting]) -> dict[str, str | None]:
    """The normalised settings and the answers to the four questions, from the first five steps."""
    kept = steps[:MAX_STEPS]
    programs = [step.program for step in kept if step.program]
    return {
        COLUMN: " AND ".join(map(str, kept)),
        "multistep": str(len(kept) > 1),
        "temperature": _list_known(step.temperature for step in kept),
        "time": _list_known(step.minutes for step in kept),
        # The question takes one option, so the first step that names a program speaks for the recipe.
        "program": min(programs, key=lambda program: program == NOT_SURE, default=None),
    }


def prepare_oven_settings(table: pa.Table) -> pa.Table:
    """Normalises the `oven_settings` column and adds one column for each of `QUESTIONS`."""
    column = find_column(COLUMN, table.column_names)
    if column is None:
        return table  # side columns may be absent from a dev or test file
    if taken := [name for name in QUESTIONS if find_column(name, table.column_names)]:
        raise UserError(
            f"{source_name(table)} already has {listing(taken)}, which `data.prepare` derives from {quote(column)}. "
            "Rename that in the table, or remove `prepare` from the spec."
        )
    answers: list[dict[str, str | None]] = []
    shortened = 0
    for index, cell in enumerate(cells_of(table, column)):
        if not cell or cell.isspace():
            answers.append({})
            continue
        try:
            steps = parse_steps(cell)
        except UserError as error:
            raise UserError(f"{row_name(table, index)}, column {quote(column)}: {error}") from None
        shortened += len(steps) > MAX_STEPS
        answers.append(oven_answers(steps))
    if shortened:
        _log.warning("Kept only the first %d oven steps in %d of %d rows.", MAX_STEPS, shortened, len(table))

    table = table.drop_columns(column)
    for name in (COLUMN, *QUESTIONS):
        table = table.append_column(name, pa.array([row.get(name) for row in answers], pa.string()))
    return table


def _operands(text: str, operator: str) -> list[str]:
    # Brackets go only where they enclose a whole operand; any other grouping is refused, not reinterpreted.
    return [re.sub(r"^\(([^()]*)\)$", r"\1", part.strip()) for part in re.split(rf"\b{operator}\b", text)]


def _parse_setting(text: str) -> Setting:
    triplet = _TRIPLET.fullmatch(text.strip())
    if not triplet:
        raise UserError(
            f"{quote(text)} is not an oven setting. Write 'T: 200°C, t: 25min, P: Fan', with null for a missing value, "
            "AND between steps and OR between the alternatives of one step."
        )
    temperature, time, program = (value.strip() for value in triplet.groups())
    return Setting(
        temperature=_measure(temperature, _TEMPERATURE, "a temperature with its unit, such as 200°C or 390°F"),
        minutes=_measure(time, _TIME, "a time in minutes, such as 25min"),
        program=_program(program),
    )


def _measure(text: str, pattern: re.Pattern[str], expected: str) -> str | None:
    if text.lower() in _MISSING | _NEUTRAL:
        return None
    match = pattern.fullmatch(text)
    if not match:
        raise UserError(f"cannot read {quote(text)}. Write {expected}, or null.")
    return "°".join(match.groups()).replace(" ", "").upper()


def _program(text: str) -> str | None:
    if text.lower() in _MISSING:
        return None
    return NOT_SURE if text.lower() in _NEUTRAL else text.capitalize()


def _list_known(values: Iterable[str | None]) -> str | None:
    return ", ".join(value for value in values if value) or None
