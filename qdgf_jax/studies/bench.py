"""What a study's runs share: where their files are, and the settings that the command line gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qdgf_jax.buckets import fetched
from qdgf_jax.data.dataset import Dataset
from qdgf_jax.errors import UserError
from qdgf_jax.gin_files import find_gin_file
from qdgf_jax.settings import Settings, resolve_settings, user_bindings
from qdgf_jax.studies.answers import require_one_host
from qdgf_jax.studies.files import Comparison, Split, Transfer, require_distinct_folders, slug

_DEFAULT_MODEL = Settings().model.name


@dataclass(frozen=True)
class Bench:
    study: Comparison | Transfer
    folder: Path  # of the study file; its paths start here
    out: Path
    split: Split
    data_dir: Path | None
    overrides: Mapping[str, Any]

    @property
    def models(self) -> dict[str, str]:
        """By the name that tables and folders use."""
        listed = [
            str(self.folder / name) if fetched(self.folder / name).is_dir() else name for name in self.study.models
        ]
        given = self.overrides.get("Model.name")
        names = [str(given)] if given else listed or [self.read_gin(self.study.gin).get("Model.name", _DEFAULT_MODEL)]
        require_distinct_folders(Path(name).name for name in names)
        return {Path(name).name: name for name in names}

    def seeds(self, own: Sequence[int] | None = None) -> Sequence[int]:
        return [self.overrides["Training.seed"]] if "Training.seed" in self.overrides else own or self.study.seeds

    def read_gin(self, names: Sequence[str]) -> dict[str, Any]:
        for name in names:
            fetched(self.folder / name)
        return user_bindings([find_gin_file(name, [self.folder]) for name in names])

    def settings(self, model: str, *layers: Mapping[str, Any]) -> Settings:
        """The study's settings, then `layers`, then the command line's. The seed is left to each run."""
        given = self.read_gin(self.study.gin)
        for layer in (self.study.settings, *layers, self.overrides):
            given |= layer
        settings = resolve_settings(given | {"Model.name": model, "Training.seed": 0})
        require_one_host(settings)
        return settings

    def run_path(self, *names: str, seed: int) -> Path:
        return self.out.joinpath("runs", *(slug(name) for name in names if name), f"seed-{seed}")

    def require_rows(self, dataset: Dataset, name: str) -> None:
        if not len(dataset.splits[self.split]):
            raise UserError(f"{name} has no {self.split} rows to report on. Choose another `split`.")
