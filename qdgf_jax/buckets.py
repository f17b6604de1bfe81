"""Bucket URLs. Each has a copy on this machine, so the rest of the program sees only local paths.

A copy's path spells out its URL: `gs://bucket/run` is at `CACHE/buckets/gs/bucket/run`. A file that is the same on both
sides has the bucket's time of change, so only what differs is moved.
"""

import logging
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)
SCHEMES = ("gs", "s3", "file")
LOCK = ".lock"  # whoever holds it in a folder is writing there
_NEVER_MOVED = (LOCK, ".*.partial")
# The size and time of each file that this process has fetched or published. It deletes no other object.
_moved: dict[Path, tuple[int, int]] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "qdgf"


def _copies() -> Path:
    return cache_folder() / "buckets"


def local_path(location: str | Path) -> Path:
    """The path itself, or the place of a URL's copy. `Path` drops one of a URL's slashes, so one is enough."""
    if not (url := re.fullmatch(r"([a-z]\w+):/+(.*)", Path(location).as_posix())):
        return Path(os.path.expanduser(location))  # noqa: PTH111  (Path's own fails on a name such as ~$book.xlsx)
    if url[1] not in SCHEMES:
        raise UserError(f"A URL must start with gs://, s3:// or file://, not with {url[1]}://. Download it first.")
    return _copies() / url[1] / posixpath.normpath(f"/{url[2]}").lstrip("/")


def is_copy(path: Path) -> bool:
    return path.is_relative_to(_copies())


def with_urls(text: str | Path) -> str:
    """The text, with each copy called by its URL."""
    pattern = rf"{re.escape(str(_copies()))}/({'|'.join(SCHEMES)})/"
    return re.sub(pattern, lambda found: f"{found[1]}://" + "/" * (found[1] == "file"), str(text))


@contextmanager
def _connected(path: Path, action: str) -> Iterator[tuple[Any, str]]:
    """The file system that a copy mirrors, and its name there. One process of a machine moves files at a time."""
    import fsspec
    from filelock import FileLock

    scheme, *parts = path.relative_to(_copies()).parts
    options = {"auto_mkdir": True} if scheme == "file" else {}
    try:
        system = fsspec.filesystem(scheme, use_listings_cache=False, **options)
        with FileLock(_copies() / ".moving"):
            yield system, system.root_marker + "/".join(parts)
    except ImportError as error:
        raise UserError(f"{scheme}:// needs the extra `buckets`: pip install '.[buckets]'.") from error
    except Exception as error:  # each cloud's client has exceptions of its own
        raise UserError(f"{with_urls(path)} could not be {action}: {str(error) or type(error).__name__}") from error


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _changed_at(system: Any, name: str) -> int:
    return round(system.modified(name).timestamp() * 1e6) * 1000


def _is_moved(file: Path, root: Path, skip: Sequence[str] = ()) -> bool:
    parts = file.relative_to(root).parts
    return not any(fnmatch(part, pattern) for part in parts for pattern in (*_NEVER_MOVED, *skip)) and ".." not in parts


def _files(root: Path, skip: Sequence[str] = ()) -> list[Path]:
    return [file for file in (root, *root.rglob("*")) if file.is_file() and _is_moved(file, root, skip)]


def _gone(root: Path) -> list[Path]:
    return [file for file in _moved if file.is_relative_to(root) and not file.exists()]


def _is_being_written(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        for lock in (folder / LOCK for folder in (path, *path.parents)):
            if is_copy(lock) and lock.exists():
                FileLock(lock).acquire(timeout=0).lock.release()
    except Timeout:
        return True
    return False


def fetched(location: str | Path, skip: Sequence[str] = ()) -> Path:
    """`local_path`, with a copy made equal to its bucket, apart from names that match a pattern in `skip`."""
    path = local_path(location)
    if not is_copy(path):
        return path
    path = local_path(with_urls(path))  # without any ".."
    with _connected(path, "read") as (system, name):
        if _is_being_written(path):  # then the copy is ahead of the bucket
            return path
        wanted = {
            file: (found, (about["size"], _changed_at(system, found)))
            for found, about in system.find(name, detail=True).items()
            if not found.endswith("/")  # consoles mark a folder with such an object
            and _is_moved(file := path / found[len(name) :].lstrip("/"), path, skip)
        }
        for stale in set(_files(path, skip)) - wanted.keys():
            stale.unlink()
        for folder in sorted((path, *path.rglob("*")), reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        missing = {file: x for file, x in wanted.items() if not file.exists() or _stamp(file) != x[1]}
        if megabytes := sum(size for _, (size, _) in missing.values()) // 10**6:
            _log.info("Fetching %s MB from %s", f"{megabytes:,}", with_urls(path))
        for file, (found, (_, changed)) in missing.items():
            partial = file.with_name(f".{file.name}.partial")
            file.parent.mkdir(parents=True, exist_ok=True)
            system.get_file(found, str(partial))
            os.utime(partial, ns=(changed, changed))
            partial.replace(file)
        for file in _gone(path):
            del _moved[file]
        _moved.update({file: stamp for file, (_, stamp) in wanted.items()})
    return path


def publish(path: Path) -> None:
    """Sends what has changed in a copy to its bucket, in the order of writing, and only then deletes what is gone."""
    if not is_copy(path):
        return
    with _connected(path, "written") as (system, name):

        def name_of(file: Path) -> str:
            return "/".join([name, *file.relative_to(path).parts])

        for file in sorted(_files(path), key=lambda file: _stamp(file)[1]):
            if _moved.get(file) != (stamp := _stamp(file)):
                system.put_file(str(file), name_of(file))
                changed = _changed_at(system, name_of(file))
                os.utime(file, ns=(changed, changed))
                _moved[file] = stamp[0], changed
        # If someone has emptied the cache, the lock is gone too, and the bucket keeps its files.
        for file in _gone(path) if _is_being_written(path) else ():
            system.rm_file(name_of(file))
            del _moved[file]
