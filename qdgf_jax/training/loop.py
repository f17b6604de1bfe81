"""The training loop, for every objective."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np

from qdgf_jax.encoding.feed import Feed
from qdgf_jax.errors import UserError
from qdgf_jax.models.layers import Params
from qdgf_jax.training.checkpoints import Checkpoints, Progress
from qdgf_jax.training.monitor import Monitor
from qdgf_jax.training.objective import Objective
from qdgf_jax.training.optimizer import Optimizer
from qdgf_jax.training.settings import Training, microbatch_tokens
from qdgf_jax.training.sharding import Placement, any_host, fetch
from qdgf_jax.training.step import Controls, State, compile_step, initial_state

_log = logging.getLogger(__name__)
_CURVE_POINTS, _MOST_STEPS_PER_POINT = 100, 50


@dataclass(frozen=True)
class Job:
    objective: Objective
    feed: Feed
    task_weights: np.ndarray
    is_main: np.ndarray  # [tasks]
    evaluate: Callable[[Params], Mapping[str, float]]  # dev scores; "selection" picks the best, and none means the last
    keep: Callable[[Params], None]  # stores the best weights so far
    training: Training
    optimizer: Optimizer
    placement: Placement

    @property
    def frozen_steps(self) -> int:
        return round(self.optimizer.frozen_epochs * self.feed.steps_per_epoch)

    def rate(self, step: int) -> float:
        return self.optimizer.rate(step, len(self.feed.steps), self.frozen_steps)

    def controls(self, step: int) -> Controls:
        in_tail = step >= self.training.tail_start(len(self.feed.steps))
        weights = self.task_weights * self.is_main if in_tail else self.task_weights
        return Controls.of(self.rate(step), self.optimizer, weights, self.training.seed, step, step < self.frozen_steps)

    def inputs(self, step: int) -> tuple:
        devices = self.placement.data_size
        accumulation = self.training.accumulation or self._usual_accumulation()
        packs = -(-self.feed.packs_per_step // (accumulation * devices)) * devices
        return self.placement.put_batch(partial(self.feed.batch, step), packs, accumulation), self.controls(step)

    def _usual_accumulation(self) -> int:
        """The fewest equal microbatches that keep a device's share of each small."""
        packs = -(-self.feed.packs_per_step // self.placement.data_size)
        most = microbatch_tokens(jax.default_backend()) // self.feed.shape[0]
        return next(count for count in range(1, packs + 1) if packs % count == 0 and packs // count <= max(most, 1))

    def is_evaluated(self, done: int) -> bool:
        steps = self.feed.steps
        if done == len(steps):
            return True
        every = self.training.evaluate_every
        return done % every == 0 if every else steps[done].epoch != steps[done - 1].epoch


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a request, so that the run can save. A second one acts at once."""
    requested = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main_thread}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def request(*_: object) -> None:
        requested.set()
        restore()

    for number in before:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()


def fit(job: Job, params: Params, folder: Path) -> Progress:
    """Trains to the last step, from the folder's checkpoint if it has one."""
    steps = len(job.feed.steps)
    with closing(Checkpoints(folder / "checkpoints")) as checkpoints:
        state, progress = checkpoints.restore(initial_state(params, job.optimizer, job.placement))
        if progress.step:
            _log.info("Resuming after step %d of %d", progress.step, steps)
        monitor = Monitor(folder / "tensorboard", progress, job.objective.task_names, steps, job.feed.steps_per_epoch)
        with closing(monitor), _stop_requests() as stop:
            _run(job, state, progress, checkpoints, monitor, stop)
    return progress


def _run(
    job: Job, state: State, progress: Progress, checkpoints: Checkpoints, monitor: Monitor, stop: threading.Event
) -> None:
    steps = len(job.feed.steps)
    train_step = compile_step(job.objective, job.optimizer, job.placement, state)
    record_every = min(_MOST_STEPS_PER_POINT, -(-steps // _CURVE_POINTS))
    saved_at, inputs = time.monotonic(), job.inputs(min(progress.step, steps - 1))
    for step in range(progress.step, steps):
        started = time.monotonic()
        state, outcome = train_step(state, *inputs)
        inputs = job.inputs(min(step + 1, steps - 1))  # while the devices work
        outcome = fetch(outcome)
        _require_finite(outcome.losses, progress)
        progress.step, seconds = step + 1, time.monotonic() - started
        progress.seconds += seconds
        monitor.step_done(outcome, job.feed.rows(step), seconds)
        if progress.step % record_every == 0 or progress.step == steps:
            monitor.record_training(job.rate(step))

        if job.is_evaluated(progress.step):
            _evaluate(job, state.params, progress, monitor)
        is_old = time.monotonic() - saved_at >= job.training.checkpoint_seconds
        is_due, is_stopping = any_host([is_old, stop.is_set()])
        if is_due or is_stopping or progress.step == steps:
            checkpoints.save(state, progress)
            saved_at = time.monotonic()
        if is_stopping:
            _log.warning("Stopped and saved after step %d of %d. The same command resumes.", progress.step, steps)
            raise KeyboardInterrupt


def _evaluate(job: Job, params: Params, progress: Progress, monitor: Monitor) -> None:
    # The last update may have broken the weights although the loss before it was finite.
    _require_finite(fetch(_total_size(params)), progress)
    scalars = job.evaluate(params)
    score = scalars.get("selection")
    # On a tie the later weights win: they have trained at a lower rate.
    is_best = score is None or progress.best is None or score >= progress.best
    if is_best:
        job.keep(params)
        progress.best, progress.best_step = score, progress.step
    if scalars:
        monitor.record_dev(scalars, is_best)


@jax.jit
def _total_size(params: Params) -> jax.Array:
    return sum((abs(x).mean() for x in params.values()), start=jax.numpy.float32(0))


def _require_finite(values: np.ndarray, progress: Progress) -> None:
    if not np.isfinite(values).all():
        kept = f"The best weights, of step {progress.best_step}, are kept. " if progress.best_step else ""
        raise UserError(
            f"The loss is not finite at step {progress.step + 1}, so training stopped. {kept}"
            "Lower Optimizer.learning_rate and train into a new folder."
        )
