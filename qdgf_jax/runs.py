"""A run's folder: what it holds, who may write to it, and writes that are whole or absent."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qdgf_jax.buckets import LOCK, fetched, is_copy, local_path, names_in, publish
from qdgf_jax.data.rows import Rows
from qdgf_jax.errors import UserError
from qdgf_jax.models.source import RUN_SUBFOLDER, ModelSource
from qdgf_jax.models.tensor_files import OWN_WEIGHTS, Tensors, write_safetensors
from qdgf_jax.settings import Settings

FORMAT = 1
MANIFEST, MEMO, CALIBRATION, RESULTS, REPORT = (
    "run.json",
    "memo.json",
    "calibration.json",
    "results.json",
    "report.html",
)
SEEN, SELECTION = "seen.json", "selection.json"

# These change a result only through rounding and dropout's masks, so a run may resume with other values.
_FREE_SETTINGS = (
    "Mesh.",
    "Training.accumulation",
    "Training.checkpoint_seconds",
    "Model.dtype",
    "Model.rematerialise",
    "Model.fused_attention",
)


def fingerprint(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]


def rows_fingerprint(rows: Rows) -> str:
    return fingerprint(zip(rows.texts, rows.languages, *rows.labels.values(), strict=True))


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A path to write, which takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"{path} could not be written: {error.strerror or error}. What was saved before is intact."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()
    publish(path)


def _require_empty(path: Path) -> None:
    if path.is_file() or any(not name.startswith(".") for name in names_in(path)):
        raise UserError(f"{path} exists and is not a run. Give --out a new or empty folder.")


def out_folder(location: str | Path) -> Path:
    """Where a run is to be written or resumed. A mistyped URL is refused before all that it holds is fetched."""
    if is_copy(path := local_path(location)) and not {MANIFEST, SELECTION} & set(names_in(path)):
        _require_empty(path)
    return fetched(path)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def write(self, name: str, content: str | Mapping[str, Any]) -> None:
        text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        with _replacing(self.path / name) as partial:
            partial.write_text(text, "utf-8")

    def read(self, name: str, parse: Callable[[Any], Any] = lambda stored: stored) -> Any:
        try:
            return parse(json.loads((self.path / name).read_bytes()))
        except (OSError, ValueError) as error:
            raise UserError(
                f"The run {self.path} is damaged: {name} cannot be read ({str(error).splitlines()[0]})."
            ) from error

    def manifest(self) -> dict[str, Any]:
        if not self.has(MANIFEST):
            raise UserError(f"{self.path} is not a run: it has no {MANIFEST}. Give the folder that `--out` named.")
        manifest = self.read(MANIFEST)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
            raise UserError(f"The run {self.path} is damaged: {MANIFEST} gives no format.")
        if manifest["format"] > FORMAT:
            raise UserError(f"The run {self.path} has format {manifest['format']}, and needs a newer qdgf.")
        return manifest

    @property
    def model(self) -> ModelSource:
        if not self.has(f"{RUN_SUBFOLDER}/{OWN_WEIGHTS}"):
            raise UserError(f"The run {self.path} has no weights yet. Its training command resumes it.")
        return ModelSource(str(self.path))

    def write_model(self, source: ModelSource, config: Mapping[str, Any], weights: Tensors) -> None:
        """The weights come last, so that a folder with weights is a whole model."""
        folder = self.path / RUN_SUBFOLDER
        if not (folder / OWN_WEIGHTS).exists():
            for name, original in source.tokenizer_files().items():
                with _replacing(folder / name) as partial:
                    shutil.copyfile(original, partial)
            self.write(f"{RUN_SUBFOLDER}/config.json", config)
        with _replacing(folder / OWN_WEIGHTS) as partial:
            write_safetensors(weights, partial)

    def require_free_for(self, manifest: Mapping[str, Any]) -> None:
        """The folder must be new, empty, or hold this very run."""
        if self.has(MANIFEST):
            stored = self.manifest()
            if "settings" in stored:  # one that came after the run had its plain value
                stored["settings"] = Settings().bindings() | stored["settings"]
            if differences := _differences(stored, {"format": FORMAT, **manifest}):
                more = f"; and {len(differences) - 4} more" if len(differences) > 4 else ""
                raise UserError(
                    f"{self.path} holds another run: {'; '.join(differences[:4])}{more}. "
                    "Choose another --out, or delete that folder."
                )
        else:
            _require_empty(self.path)

    @contextmanager
    def claim(self, manifest: Mapping[str, Any]) -> Iterator[None]:
        """Holds the folder for this process, for a new run or to resume the same one."""
        from filelock import FileLock, Timeout

        self.require_free_for(manifest)
        lock = FileLock(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written: {error.strerror}.") from error
        try:
            self.require_free_for(manifest)  # another run may have come and gone before the lock was ours
            self.write(MANIFEST, {"format": FORMAT, **manifest})
            yield
            publish(self.path)
        finally:
            lock.release()


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Where a stored manifest and a new one differ in a way that matters. Files may move if their rows are equal."""
    is_about_files = key.startswith(("spec.data.", "spec.datasets.")) and not key.endswith(".text")
    if is_about_files or key.startswith(("given_spec", *_FREE_SETTINGS)):
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        prefix = "" if key in ("", "settings") else f"{key}."
        return [found for name in old | new for found in _differences(old.get(name), new.get(name), prefix + name)]
    if old == new:
        return []
    return [
        f"the {key.removeprefix('rows.')} rows differ"
        if key.startswith("rows.")
        else f"{key} was {old!r:.60}, now {new!r:.60}"
    ]
