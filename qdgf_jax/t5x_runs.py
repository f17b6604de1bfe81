"""A run that T5X trained: its weights are T5X's checkpoints, and the rest is as in any run."""

from dataclasses import dataclass
from pathlib import Path

from qdgf_jax.errors import UserError
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5x_checkpoints import find_checkpoint
from qdgf_jax.runs import RunFolder


@dataclass(frozen=True)
class T5XRun(RunFolder):
    checkpoint: Path

    @property
    def model(self) -> ModelSource:
        if self.checkpoint.name == "checkpoint_0":  # T5X saves it before the first step
            raise UserError(f"{self.checkpoint} holds no trained weights. The run's training command resumes it.")
        return ModelSource(str(self.checkpoint))


def open_run(location: str | Path) -> RunFolder:
    """Any run. For one of T5X's, give a checkpoint, or its folder, which stands for the latest checkpoint."""
    path = ModelSource(str(location)).path
    checkpoint = find_checkpoint(path)
    return RunFolder(path) if checkpoint is None else T5XRun(checkpoint.absolute().parent, checkpoint)
