"""How long a run trains, and in what steps."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt


def microbatch_tokens(backend: str) -> int:
    """A device's share of a microbatch, unless `Training.accumulation` is set."""
    return 2048 if backend == "cpu" else 8192


@dataclass(frozen=True)
class Training:
    epochs: PositiveFloat = 3
    steps: PositiveInt | None = None  # replaces epochs
    batch_size: PositiveInt = 16  # examples in a step, on average, over all devices and microbatches
    accumulation: PositiveInt | None = None  # microbatches in a step, which save memory; by default, by their tokens
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    main_only_tail: Annotated[float, Field(ge=0, le=1)] = 0.0  # the last share of steps leaves side questions out
    evaluate_every: PositiveInt | None = None  # steps; by default, once an epoch
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 240
    separate_models: bool = False  # a model for each main task, and no side questions: the paper's baseline
    # At 1, predictions treat all classes as equally common. "dev" takes what is best there, for each class task.
    logit_adjustment: Annotated[float, Field(ge=0)] | Literal["dev"] = 0.0
    score_test: bool = True  # whether the report also scores the test rows

    def tail_start(self, steps: int) -> int:
        return steps - round(self.main_only_tail * steps)


@dataclass(frozen=True)
class Pretraining:
    """Span corruption, with T5's defaults."""

    noise_density: Annotated[float, Field(gt=0, lt=1)] = 0.15
    mean_span: Annotated[float, Field(ge=1)] = 3.0
    held_out: Annotated[float, Field(gt=0, lt=1)] = 0.05  # share of the texts, up to 500 of them
