"""Gin files and bindings as a plain mapping.

Gin's own parser reads them, but nothing is registered with gin, so a program's own gin configuration is untouched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

from gin import config_parser

from qdgf_jax.errors import UserError

_MOST_NESTED = 20


@dataclass(frozen=True)
class Reference:
    """`@name` or `@name()`."""

    name: str


@dataclass(frozen=True)
class _Macro:
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name)

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def shipped_folder() -> Path:
    """`gin/` lies inside an installed package, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "gin" if (package / "gin").is_dir() else package.parent / "gin"


def find_gin_file(name: str | Path, folders: Sequence[Path] = ()) -> Path:
    """Looks in `folders`, the working folder, and then among the shipped files, with or without a leading `gin/`."""
    shipped = shipped_folder()
    for folder in (*folders, Path(), shipped, shipped.parent):
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"There is no gin file {name}, here or among the shipped ones in {shipped}.")


def _statements(text: str, origin: str, folders: Sequence[Path], depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > _MOST_NESTED:
        raise UserError(f"{origin} includes itself.")
    try:
        statements = list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, TokenError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and "\n" in text.strip() else ""
        raise UserError(f"{origin}{line} is not valid gin: {error.args[0]} Text needs quotes.") from error
    for statement in statements:
        if isinstance(statement, config_parser.IncludeStatement):
            yield from _file_statements(find_gin_file(statement.filename, folders), folders, depth + 1)
        elif isinstance(statement, config_parser.BindingStatement):
            name = ".".join(filter(None, (statement.selector, statement.arg_name)))
            yield "/".join(filter(None, (statement.scope, name))), statement.value


def _file_statements(path: Path, folders: Sequence[Path], depth: int = 0) -> Iterator[tuple[str, Any]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    return _statements(text, str(path), (path.parent, *folders), depth)


def read_gin(
    files: Sequence[str | Path], bindings: Sequence[str] = (), folders: Sequence[Path] = ()
) -> tuple[dict[str, Any], set[str]]:
    """Values by name, later ones winning and macros filled in; and the macros that other values use."""
    values = dict(item for name in files for item in _file_statements(find_gin_file(name, folders), folders))
    values |= (item for binding in bindings for item in _statements(binding, f"The binding `{binding}`", folders))
    used: set[str] = set()

    def filled(value: Any, depth: int = 0) -> Any:
        if isinstance(value, _Macro):
            if value.name == "gin.REQUIRED":
                return Reference(value.name)
            if value.name not in values or depth > _MOST_NESTED:
                raise UserError(f"The gin macro %{value.name} has no value.")
            used.add(value.name)
            return filled(values[value.name], depth + 1)
        if isinstance(value, dict):
            return {key: filled(item, depth) for key, item in value.items()}
        return type(value)(filled(item, depth) for item in value) if isinstance(value, list | tuple) else value

    return {name: filled(value) for name, value in values.items()}, used
