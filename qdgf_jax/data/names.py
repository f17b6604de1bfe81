"""Matching names as people type them, and showing them in messages."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from qdgf_jax.errors import UserError


def fold(name: str) -> str:
    """The name without case, with `_`, `-` and runs of spaces as one space."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def quote(value: str) -> str:
    return repr(value if len(value) <= 60 else value[:57] + "...")


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing where no known name is close."""
    folded = {fold(candidate)[:100]: candidate for candidate in known}
    close = difflib.get_close_matches(fold(name)[:100], folded, n=1)
    return f" Did you mean {quote(folded[close[0]])}?" if close else ""


def find_column(name: str, header: Sequence[str]) -> str | None:
    """The header's own spelling of `name`. An exact match wins."""
    if name in header and header.count(name) == 1:
        return name
    matches = [column for column in header if fold(column) == fold(name)]
    if len(matches) > 1:
        raise UserError(f"Several columns could be {quote(name)}: {listing(matches)}. Rename all but one.")
    return matches[0] if matches else None


def require_column(name: str, header: Sequence[str], source: str, key: str | None = None) -> str:
    found = find_column(name, header)
    if found is None:
        origin = f" (`{key}` in the spec)" if key else ""
        raise UserError(
            f"{source} has no column {quote(name)}{origin}.{suggestion(name, header)} "
            f"Its columns are {listing(header, 30)}."
        )
    return found


def claim_name(name: str, taken: set[str]) -> str:
    """`name`, numbered if need be. `taken` holds folded names, and gains this one."""
    candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(taken) + 2))
    free = next(candidate for candidate in candidates if fold(candidate) not in taken)
    taken.add(fold(free))
    return free
