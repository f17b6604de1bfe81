"""How many steps a run would take, known before it trains."""

from pathlib import Path
from typing import NamedTuple

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.fitting import new_members, training_feed
from qdgf_jax.runs import RunFolder
from qdgf_jax.settings import Settings


class Schedule(NamedTuple):
    """Runs that share one take equally many steps, and choose their weights among equally many evaluations."""

    steps: int
    evaluate_every: int

    @property
    def bindings(self) -> dict[str, int]:
        return {"Training.steps": self.steps, "Training.evaluate_every": self.evaluate_every}

    @property
    def evaluations(self) -> int:
        return -(-self.steps // self.evaluate_every)


def schedule_of(dataset: Dataset, settings: Settings) -> Schedule:
    """`dataset` is already restricted. With separate models, this is the schedule of the longest."""
    schedules = []
    for _, classifier, _ in new_members(RunFolder(Path()), dataset, settings):
        feed = training_feed(classifier, dataset.train, settings)
        schedules.append(Schedule(len(feed.steps), settings.training.evaluate_every or feed.steps_per_epoch))
    return max(schedules)
