"""Runs whose answers are stored, so that comparing them row by row never needs a second prediction."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qdgf_jax.buckets import remove
from qdgf_jax.data.dataset import Dataset
from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.errors import UserError
from qdgf_jax.evaluation.intervals import Predictions
from qdgf_jax.fitting import train_on
from qdgf_jax.models.source import RUN_SUBFOLDER
from qdgf_jax.runs import RunFolder
from qdgf_jax.settings import Settings
from qdgf_jax.trained import TrainedModel, member_folders
from qdgf_jax.training.checkpoints import Progress

_log = logging.getLogger(__name__)
TRAINING = "training.json"


def write_answers(folder: RunFolder, name: str, answers: Predictions) -> None:
    stored = {
        task: {"labels": list(x.labels), "probabilities": None if x.probabilities is None else x.probabilities.tolist()}
        for task, x in answers.items()
    }
    folder.write(f"answers/{name}.json", json.dumps(stored))


def read_answers(folder: RunFolder, name: str) -> dict[str, Prediction] | None:
    if not folder.has(f"answers/{name}.json"):
        return None
    return {
        task: Prediction(
            [tuple(label) if isinstance(label, list) else label for label in stored["labels"]],
            None if stored["probabilities"] is None else np.array(stored["probabilities"]),
        )
        for task, stored in folder.read(f"answers/{name}.json").items()
    }


def take_answers(answers: Predictions, rows: Sequence[int]) -> Predictions:
    return {
        task: Prediction([x.labels[i] for i in rows], None if x.probabilities is None else x.probabilities[list(rows)])
        for task, x in answers.items()
    }


def drop_checkpoints(run: Path) -> None:
    """They only serve to resume, and are larger than the weights."""
    remove(run / "checkpoints")


@dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder

    @property
    def progress(self) -> Progress:
        return Progress(**self.folder.read(TRAINING)["progress"])

    @property
    def facts(self) -> dict[str, Any]:
        return self.folder.read(TRAINING)["facts"]

    @property
    def members(self) -> list[RunFolder]:
        model = TrainedModel(self.folder)
        return [folder for folder, _ in member_folders(self.folder, model.spec, model.settings)]

    def answers(self, split: str, rows: Rows) -> Predictions:
        """Calibrated. `rows` are those of the split, and are read only the first time."""
        answers = read_answers(self.folder, split)
        if answers is None:
            if not all((member.path / RUN_SUBFOLDER).is_dir() for member in self.members):
                raise UserError(
                    f"The weights of {self.folder.path} were not kept, and are needed to score the {split} rows. "
                    "Delete that folder to train it again."
                )
            _log.info("Scoring the %s rows with %s", split, self.folder.path)
            answers = TrainedModel(self.folder).answers(rows)
            write_answers(self.folder, split, answers)
        return answers

    def drop_weights(self) -> None:
        for member in self.members:
            remove(member.path / RUN_SUBFOLDER)


def finish_run(dataset: Dataset, settings: Settings, out: Path) -> FinishedRun:
    """Trains, resumes or skips a run. It does not look at the test rows until `answers` asks for them."""
    folder = RunFolder(out)

    def witness(answers: Mapping[str, Predictions], progress: Progress, facts: Mapping[str, str]) -> None:
        for split, found in answers.items():
            write_answers(folder, split, found)
        folder.write(TRAINING, {"progress": asdict(progress), "facts": facts})

    train_on(dataset, settings.changed({"Training.score_test": False}), out, witness)
    run = FinishedRun(folder)
    for member in run.members:
        drop_checkpoints(member.path)
    return run


def require_one_host(settings: Settings) -> None:
    if settings.mesh.has_several_hosts:
        raise UserError("Studies and question selection run on one host. Unset Mesh.distributed and Mesh.coordinator.")
