"""Bucket URLs. Each has a copy on this machine, so the rest of the program sees only local paths.

A copy's path spells out its URL: `gs://bucket/run` is at `CACHE/buckets/gs/bucket/run`. A file that is the same on both
sides has the bucket's time of change, so only what differs is moved.
"""

import logging
import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from qdgf_jax.errors import UserError

_log = logging.getLogger(__name__)
SCHEMES = ("gs", "s3", "file")
LOCK = ".lock"  # whoever holds it in a folder is writing there
_NEVER_MOVED = (LOCK, ".*.partial", "..")
_moved: dict[Path, tuple[int, int]] = {}  # the size and time of each file that this process has fetched or published


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "qdgf"


def _copies() -> Path:
    return (cache_folder() / "buckets").resolve()


def local_path(location: str | Path) -> Path:
    """The path itself, or the place of a URL's copy. `Path` drops one of a URL's slashes, so one is enough."""
    if not (url := re.fullmatch(r"([a-z]\w+):/+(.*)", Path(location).as_posix())):
        return Path(os.path.expanduser(location))  # noqa: PTH111  (Path's own fails on a name such as ~$book.xlsx)
    if url[1] not in SCHEMES:
        raise UserError(f"A URL must start with gs://, s3:// or file://, not with {url[1]}://. Download it first.")
    name = unquote(url[2]) if url[1] == "file" else url[2]
    return _copies() / url[1] / posixpath.normpath(f"/{name}").lstrip("/")


def is_copy(path: Path) -> bool:
    return path.is_relative_to(_copies())


def original(path: Path) -> Path:
    """The file behind the copy of a `file://` URL; any other path itself."""
    mounted = _copies() / "file"
    return "/" / path.relative_to(mounted) if path.is_relative_to(mounted) else path


def url_of(path: Path) -> str:
    """What `local_path` turns into `path` on any machine."""
    if not is_copy(path):
        return str(path)
    scheme, *parts = path.relative_to(_copies()).parts
    return f"file:///{quote('/'.join(parts))}" if scheme == "file" else f"{scheme}://{'/'.join(parts)}"


def with_urls(message: str) -> str:
    """The message, with each copy called by its URL."""
    pattern = rf"{re.escape(str(_copies()))}/({'|'.join(SCHEMES)})/"
    return re.sub(pattern, lambda found: f"{found[1]}://" + "/" * (found[1] == "file"), message)


@contextmanager
def _connected(path: Path, action: str) -> Iterator[tuple[Any, str]]:
    """The file system that a copy mirrors, and its name there. A machine's processes take turns at a bucket."""
    import fsspec
    from filelock import FileLock

    scheme, *parts = path.relative_to(_copies()).parts
    options = {"auto_mkdir": True} if scheme == "file" else {}
    try:
        system = fsspec.filesystem(scheme, use_listings_cache=False, **options)
        with FileLock(_copies() / f".{scheme}-{''.join(parts[:1])}"):
            yield system, system.root_marker + "/".join(parts)
    except ImportError as error:
        raise UserError(f"{scheme}:// needs the extra `buckets`: pip install '.[buckets]'.") from error
    except Exception as error:  # each cloud's client has exceptions of its own
        raise UserError(f"{url_of(path)} could not be {action}: {str(error) or type(error).__name__}") from error


def _objects(system: Any, name: str) -> dict[str, Mapping[str, Any]]:
    """The object of this name, or those in this folder. Buckets list by prefix, and `run/1` is not `run/10`."""
    return {
        found: about for found, about in system.find(name, detail=True).items() if f"{found}/".startswith(f"{name}/")
    }


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _stamp_there(about: Mapping[str, Any]) -> tuple[int, int]:
    """S3 gives an object's time in whole seconds, though its listings may be finer."""
    changed = about["mtime"] if "mtime" in about else about["LastModified"].replace(microsecond=0)
    return about["size"], round(1e6 * (changed if isinstance(changed, float) else changed.timestamp())) * 1000


def _is_moved(file: Path, root: Path, skip: Sequence[str] = ()) -> bool:
    parts = file.relative_to(root).parts
    return not any(fnmatch(part, pattern) for part in parts for pattern in (*_NEVER_MOVED, *skip))


def _entries(root: Path, skip: Sequence[str] = ()) -> list[Path]:
    """A folder's contents come before it."""
    return sorted((entry for entry in (root, *root.rglob("*")) if _is_moved(entry, root, skip)), reverse=True)


def _is_being_written(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        for lock in (*(folder / LOCK for folder in path.parents), *path.rglob(LOCK)):
            if is_copy(lock) and lock.exists():
                with FileLock(lock, timeout=0):
                    pass
    except Timeout:
        return True
    return False


def names_in(path: Path) -> list[str]:
    """What a folder holds, without fetching it. A file holds its own name."""
    if not is_copy(path):
        return [entry.name for entry in (path.iterdir() if path.is_dir() else [path] * path.exists())]
    with _connected(path, "read") as (system, name):
        listed = system.ls(name, detail=False) if system.exists(name) else []
        return [posixpath.basename(found) for found in listed if not found.endswith("/")]


def fetched(location: str | Path, skip: Sequence[str] = ()) -> Path:
    """`local_path`, with a copy made equal to its bucket, apart from names that match a pattern in `skip`."""
    path = local_path(location)
    if not is_copy(path):
        return path
    path = local_path(url_of(path))  # without any ".."
    with _connected(path, "read") as (system, name):
        if _is_being_written(path):  # then the copy is ahead of the bucket
            return path
        wanted = {
            file: (found, _stamp_there(about))
            for found, about in _objects(system, name).items()
            if not found.endswith("/")  # consoles mark a folder with such an object
            and _is_moved(file := path / found[len(name) :].lstrip("/"), path, skip)
        }
        for entry in _entries(path, skip):
            if entry.is_file() and entry not in wanted:
                entry.unlink()
            elif entry.is_dir() and not any(entry.iterdir()):
                entry.rmdir()
        missing = {file: x for file, x in wanted.items() if not file.exists() or _stamp(file) != x[1]}
        if megabytes := sum(size for _, (size, _) in missing.values()) // 10**6:
            _log.info("Fetching %s MB from %s", f"{megabytes:,}", url_of(path))
        for file, (found, (_, changed)) in missing.items():
            partial = file.with_name(f".{file.name}.partial")
            file.parent.mkdir(parents=True, exist_ok=True)
            system.get_file(found, str(partial))
            os.utime(partial, ns=(changed, changed))
            partial.replace(file)
        _moved.update({file: stamp for file, (_, stamp) in wanted.items()})
    return path


def publish(path: Path) -> None:
    """Sends what has changed in a copy to its bucket, in the order of writing. It deletes nothing."""
    if not is_copy(path):
        return
    with _connected(path, "written") as (system, root):
        for file in sorted(filter(Path.is_file, _entries(path)), key=lambda file: _stamp(file)[1]):
            if _moved.get(file) == _stamp(file):
                continue
            name = "/".join([root, *file.relative_to(path).parts])
            if original(file) == file:  # an object appears whole by itself
                system.put_file(str(file), name)
            else:
                system.put_file(str(file), partial := posixpath.join(posixpath.dirname(name), f".{file.name}.partial"))
                system.mv(partial, name)
            _moved[file] = _, changed = _stamp_there(system.info(name))
            os.utime(file, ns=(changed, changed))


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there; of a copy, also in its bucket."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
    if is_copy(path):
        with _connected(path, "deleted") as (system, name), suppress(FileNotFoundError):
            # Named one by one, since `rm` would take a bracket or a star in a name for a pattern.
            for found in _objects(system, name):
                system.rm_file(found)
        if original(path) != path:
            shutil.rmtree(original(path), ignore_errors=True)
