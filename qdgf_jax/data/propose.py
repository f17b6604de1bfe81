"""A first spec for a table, with the reason for each choice in a comment."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from qdgf_jax.buckets import is_copy, local_path, url_of
from qdgf_jax.data.conll import LINES_COLUMN
from qdgf_jax.data.extraction import split_cell
from qdgf_jax.data.labels import looks_blank
from qdgf_jax.data.limits import MAX_TASKS
from qdgf_jax.data.names import claim_name, fold, listing, quote, require_column
from qdgf_jax.data.options import distinct_labels
from qdgf_jax.data.profiles import Profile, gives_language_away, guess_type
from qdgf_jax.data.spec import NOTE_KEY, TaskType
from qdgf_jax.data.splits import split_name
from qdgf_jax.data.tables import read_table
from qdgf_jax.errors import UserError

MOST_LISTED_OPTIONS = 20
MOST_SIDE_CLASSES = 200


def _string(value: str) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(_string, values))}]"


def _path_from(folder: Path, file: Path) -> str:
    """Relative where the two share a folder, so that they can move together."""
    if is_copy(file):
        return url_of(file)
    file = file.parent.resolve() / file.name
    related = file.parts[:2] == folder.parts[:2] and not is_copy(folder)
    return Path(os.path.relpath(file, folder) if related else file).as_posix()


def _task_name(column: str, taken: set[str]) -> str:
    name = re.sub(r"\W+", "_", column).strip("_") or "task"
    return claim_name(f"{name}_task" if name.endswith("_probabilities") else name, taken)


def _task_lines(profile: Profile, name: str, role: str, type: TaskType, offsets: bool) -> Iterator[str]:
    yield f"[tasks.{name if name.isascii() else _string(name)}]"
    if name != profile.name:
        yield f"column = {_string(profile.name)}"
    yield f"role = {_string(role)}"
    if type != "class":
        yield f"type = {_string(type)}"
    if offsets:
        yield "offsets = true"
    if type in ("class", "text"):
        yield f"# question = {_string(f'What is the {fold(profile.name)}?')}"
    blanks = sorted(filter(looks_blank, profile.counts))
    if type == "class" and len(options := distinct_labels(profile.counts)) <= MOST_LISTED_OPTIONS:
        yield f"options = {_list(options)}"
    if blanks and type == "class":
        yield f"# missing = {_list(blanks)}  # if that means blank; then it is no option"
    elif blanks:
        yield f"missing = {_list(blanks)}"


def _why_no_task(profile: Profile, type: TaskType, language: Profile | None) -> str | None:
    if not profile.counts:
        return "it is empty"
    if profile.is_id or (profile.is_running_number and type in ("class", "regression")):
        return "it is an identifier"
    if len(profile.counts) == 1:
        return "it has only one value"
    if type == "text":
        if profile.is_wordy:
            return "it is free text; add it to `text` if it is known when you predict"
        return "its values are too varied for classes; if it identifies a row, name it as `id` in [data]"
    if type == "class" and len(profile.counts) > MOST_SIDE_CLASSES:
        return f"it has {len(profile.counts):,} different values, too many for a side question"
    if type == "class" and language and gives_language_away(profile, language):
        return "its values follow the language, so it would teach nothing else"
    return None


def _data_lines(
    path: str, text: Sequence[str], found: dict[str, Profile | None], encoding: str, sheet: str | None
) -> Iterator[str]:
    yield from (
        "[data]",
        f"path = {_string(path)}  # a relative path starts at this file's folder",
        f"text = {_list(text)}",
    )
    if encoding != "utf-8":
        yield f"encoding = {_string(encoding)}"
    if sheet:
        yield f"sheet = {_string(sheet)}"
    if row_id := found["id"]:
        yield f"id = {_string(row_id.name)}  # an identifier: copied to predictions, never learned from"
    if language := found["language"]:
        yield f"language = {_string(language.name)}  # {listing(language.counts)}"
    else:
        yield "# No column seems to hold a language. Name one with `language` to get scores per language."
    if split := found["split"]:
        counts = ", ".join(f"{count:,} {split_name(value)}" for value, count in split.counts.most_common())
        yield f"split = {_string(split.name)}  # {counts}"
    else:
        yield "# No column holds train, dev and test, so a tenth of the rows each is set aside as dev and as test."


def propose_spec(
    data_path: str | Path,
    text: Sequence[str],
    main: Sequence[str],
    out: str | Path,
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> str:
    """The TOML of a spec that is to be saved as `out`."""
    if not text or not main:
        raise UserError("Name at least one text column and one main column.")
    table = read_table(data_path, encoding, [*text, *main], sheet=sheet)
    text, main = (
        list(dict.fromkeys(require_column(name, table.column_names, str(data_path)) for name in names))
        for names in (text, main)
    )
    if both := [name for name in main if name in text]:
        raise UserError(f"{listing(both)} cannot be both text and a main task: the model would read the answer.")
    repeated = sorted({name for name in table.column_names if table.column_names.count(name) > 1})
    profiles = {
        name: Profile.of(name, table[name].to_pylist())
        for name in table.column_names
        if name not in (*text, *repeated, LINES_COLUMN)
    }
    if empty := [name for name in main if not profiles[name].counts]:
        raise UserError(f"The main column {listing(empty)} of {data_path} is empty. Label some rows first.")
    side = [profile for name, profile in profiles.items() if name not in main]
    found = {
        "id": min((p for p in side if p.is_id), key=lambda p: fold(p.name) != "id", default=None),
        "language": next((p for p in side if p.is_language), None),
        "split": next((p for p in side if p.is_split), None),
    }
    side = [profile for profile in side if not any(profile is used for used in found.values())]
    words = [len(split_cell(cell, fine=False)) for cell in table[text[0]].to_pylist()] if len(text) == 1 else []
    path = _path_from(local_path(out).parent.resolve(), local_path(data_path))
    lines = [
        f"# Proposed from {len(table):,} rows. Read it, correct it, then run `qdgf check` on it.",
        "# Main tasks are predicted. Auxiliary tasks are side questions, asked only in training.",
        "",
        *_data_lines(path, text, found, encoding, sheet),
    ]
    left_out = dict.fromkeys(repeated, "several columns have this name")
    taken = {"id", fold(NOTE_KEY)}
    for number, profile in enumerate([*(profiles[name] for name in main), *side]):
        is_main = number < len(main)
        type, offsets = guess_type(profile, words)
        reason = "a spec holds no more tasks" if len(taken) - 2 >= MAX_TASKS else None
        if not is_main and (reason := _why_no_task(profile, type, found["language"]) or reason):
            left_out[profile.name] = reason
            continue
        role = "main" if is_main else "auxiliary"
        task = list(_task_lines(profile, _task_name(profile.name, taken), role, type, offsets))
        lines += ["", f"# Filled in {profile.filled:,} rows, with {len(profile.counts):,} different values."]
        if type not in ("class", "text"):
            lines.append("# This type needs a model with heads, such as --model FacebookAI/xlm-roberta-base.")
            task = task if is_main else [f"# {line}" for line in task]
        lines += task
    if left_out:
        lines += ["", "# Left out:", *(f"#   {quote(name)}: {reason}." for name, reason in left_out.items())]
    return "\n".join(lines) + "\n"
