"""What a run shows while it trains: a progress bar, TensorBoard events, and the history for its report."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from qdgf_jax.training.checkpoints import Progress
from qdgf_jax.training.sharding import is_writer
from qdgf_jax.training.step import Outcome

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 30


class _Events:
    """Written at once, so that a checkpoint is never ahead of its curves. A full disk is the checkpoint's to report."""

    def __init__(self, folder: Path, done: int) -> None:
        folder.mkdir(exist_ok=True)
        self._file = EventsWriter(str(folder / "events"), f".{done:09}")
        # This hides what a killed run logged after its last checkpoint.
        self._file.write_event(Event(step=done + 1, session_log=SessionLog(status=SessionLog.START)))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])
        with suppress(OSError):
            self._file.write_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._file.flush()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class Monitor:
    def __init__(
        self, folder: Path, progress: Progress, task_names: Sequence[str], steps: int, steps_per_epoch: int
    ) -> None:
        self._progress, self._task_names = progress, task_names
        self._steps, self._steps_per_epoch = steps, steps_per_epoch
        self._events = _Events(folder, progress.step) if is_writer() else None
        console = Console(stderr=True)
        self._is_live = console.is_terminal and is_writer()
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"
        self._bar = Bar(*columns, console=console, disable=not self._is_live, speed_estimate_period=300)
        self._task = self._bar.add_task("Compiling", total=steps, completed=progress.step)
        self._bar.start()
        self._pending: list[tuple[Outcome, float, float]] = []
        self._is_compiling, self._last_line = True, time.monotonic()

    def step_done(self, outcome: Outcome, rows: float, seconds: float) -> None:
        self._pending.append((outcome, rows, seconds))
        self._bar.update(self._task, completed=self._progress.step)

    def record_training(self, learning_rate: float) -> None:
        """One point of each curve, from the steps since the last."""
        outcomes, rows, seconds = zip(*self._pending, strict=True)
        losses, counts = np.sum(outcomes, axis=0)
        loss, speed = losses.sum() / max(counts.sum(), 1), sum(rows) / sum(seconds)
        by_task = {f"loss/{name}": losses[i] / counts[i] for i, name in enumerate(self._task_names) if counts[i]}
        self._record({"loss": loss, **by_task, "learning_rate": learning_rate, "rows_per_second": speed})
        self._pending.clear()

        status = f"loss {loss:.3f}, {speed:.1f} rows/s"
        self._bar.update(self._task, description=status)
        if self._is_compiling:  # its time says nothing about the rest
            self._is_compiling, self._last_line = False, time.monotonic() - _SECONDS_BETWEEN_LINES + 5
        elif not self._is_live and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            minutes = np.median(seconds) * (self._steps - self._progress.step) / 60
            _log.info("Step %d of %d: %s, %d min left", self._progress.step, self._steps, status, np.ceil(minutes))
            self._last_line = time.monotonic()

    def record_dev(self, scalars: Mapping[str, float], is_best: bool) -> None:
        self._record({f"dev/{name}": value for name, value in scalars.items()})
        name = "loss" if "loss" in scalars else "selection"
        figure = f"dev {'loss' if name == 'loss' else 'score'} {scalars[name]:.4f}"
        _log.info("Step %d of %d: %s%s", self._progress.step, self._steps, figure, " (best so far)" * is_best)

    def _record(self, scalars: Mapping[str, float]) -> None:
        step, values = self._progress.step, {name: float(value) for name, value in scalars.items()}
        self._progress.history.append({"step": step, "epoch": step / self._steps_per_epoch, **values})
        if self._events is not None:
            self._events.write(step, values)

    def close(self) -> None:
        if self._is_live:
            self._bar.stop()
        if self._events is not None:
            self._events.close()
