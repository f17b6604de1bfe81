"""Opening a data file, gzipped or not, within the limits."""

import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from qdgf_jax.data.limits import MAX_EXPANSION, MAX_LINE_CHARACTERS, MAX_UNPACKED_BYTES
from qdgf_jax.errors import UserError


@dataclass(frozen=True)
class Source:
    """A file and how to read it."""

    path: Path
    encoding: str = "utf-8"
    expected: tuple[str, ...] = ()  # column names, by which the header and the sheet are found
    sheet: str | None = None


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_suffix(path: Path) -> str:
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a complete gzip file: {error}.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are read out of order, which a gzip stream would do in quadratic time."""
    with open_bytes(path) as stream:
        if not is_gzipped(path):
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


@contextmanager
def open_text(source: Source) -> Iterator[IO[str]]:
    encoding = "utf-8-sig" if source.encoding.lower() in ("utf-8", "utf8") else source.encoding
    try:
        with open_bytes(source.path) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield text
    except LookupError:
        raise UserError(f'The `encoding` {encoding!r} is unknown. Try "utf-8", "cp1252" or "utf-16".') from None
    except UnicodeError:
        raise UserError(
            f"{source.path} is not {source.encoding} text. Save it as UTF-8, or name its encoding, such as cp1252 or "
            "utf-16: with --encoding for a file on the command line, and with `encoding` in [data] for a spec's files."
        ) from None


def read_lines(source: Source) -> Iterator[str]:
    """The lines, with their line ends."""
    with open_text(source) as text:
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise UserError(f"{source.path} has a line above the limit of {MAX_LINE_CHARACTERS:,} characters.")
            yield line


def check_unpacked_size(path: Path, size: int) -> None:
    limit = max(MAX_UNPACKED_BYTES, MAX_EXPANSION * path.stat().st_size)
    if size > limit:
        raise UserError(
            f"{path} unpacks to more than {limit:,} bytes, the limit for a file of its size. "
            "If that is real data, save it uncompressed."
        )


def check_file(path: Path) -> None:
    """Refuses a missing file, and a gzip file that is cut short or unpacks too far, before anything parses it."""
    with open_bytes(path) as stream:
        size = 0
        while is_gzipped(path) and (block := stream.read(2**22)):
            size += len(block)
            check_unpacked_size(path, size)
