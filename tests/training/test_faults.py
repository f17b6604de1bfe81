"""Kills, full disks, second processes and diverging losses."""

import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import qdgf_jax
from qdgf_jax import UserError
from qdgf_jax.training.optimizer import Optimizer

COMMAND = Path(sys.executable).with_name("qdgf")
ROWS = [{"title": "Tomato soup", "instructions": "Simmer."}, {"title": "Kuchen", "instructions": "Im Ofen backen."}]
STEPS = 60


def saved_step(run):
    return max((int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit()), default=0)


def signal_after_progress(arguments, run, number, delay):
    before = saved_step(run)
    with subprocess.Popen([COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        while saved_step(run) <= before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(delay)
        process.send_signal(number)
        return process.wait(), process.stderr.read()


@pytest.mark.parametrize("model", ["tiny_t5", "tiny_bert"])
def test_a_run_that_is_killed_again_and_again_ends_like_an_unbroken_one(qdgf, demo_spec, tmp_path, request, model):
    options = "--model", request.getfixturevalue(model), "--max-length", 24, f"--gin.Training.steps={STEPS}"
    arguments = "train", demo_spec, *options, "--gin.Model.dropout=0.1", "--gin.Training.evaluate_every=7"
    assert qdgf(*arguments, "--out", tmp_path / "unbroken")[0] == 0

    # With a save after every step, most kills land inside one.
    run, draw = tmp_path / "broken", random.Random(0)
    hurried = *arguments, "--out", run, "--gin.Training.checkpoint_seconds=0"
    for _ in range(request.config.getoption("kills")):
        assert signal_after_progress(hurried, run, signal.SIGKILL, draw.uniform(0, 0.4))[0] == -signal.SIGKILL
    status, messages = signal_after_progress(hurried, run, signal.SIGINT, 0)
    assert status == 130 and f"saved after step {saved_step(run)} " in messages and "Traceback" not in messages
    assert 0 < saved_step(run) < STEPS
    assert "Resuming after step" in qdgf(*arguments, "--out", run)[2]

    assert qdgf_jax.load(run).predict(ROWS) == qdgf_jax.load(tmp_path / "unbroken").predict(ROWS)
    assert [path.name for path in (run / "checkpoints").iterdir()] == [str(STEPS)]
    losses = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in losses] == sorted({event.step for event in losses})
    assert "already trained" in qdgf(*arguments, "--out", run)[2]


@pytest.fixture
def train(tiny_t5, demo_spec, tmp_path):
    bindings = {
        "Training.steps": 6,
        "Training.evaluate_every": 2,
        "Training.checkpoint_seconds": 0,
        "Model.dropout": 0.1,
    }
    return lambda: qdgf_jax.train(demo_spec, tmp_path, model=tiny_t5, max_length=64, bindings=bindings)


def at_step(monkeypatch, step, act):
    """Runs `act` when the trainer asks for that step's learning rate, and uses its result, if any, as the rate."""
    rate = Optimizer.rate
    monkeypatch.setattr(Optimizer, "rate", lambda self, now, *rest: (now == step and act()) or rate(self, now, *rest))


@pytest.mark.parametrize("last_good", [2, 3])  # the next write is a checkpoint, or the best weights
def test_a_write_that_fails_leaves_the_last_checkpoint(train, tmp_path, monkeypatch, last_good):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    at_step(monkeypatch, last_good + 1, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, limits[1])))
    try:
        with pytest.raises(UserError, match="could not be written"):
            train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    monkeypatch.undo()
    assert saved_step(tmp_path) == last_good
    assert qdgf_jax.load(tmp_path).predict(ROWS)[0]["course"]
    train()
    assert saved_step(tmp_path) == 6


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best_weights(train, tmp_path, monkeypatch):
    at_step(monkeypatch, 3, lambda: float("inf"))
    with pytest.raises(UserError, match=r"not finite.*of step 2, are kept"):
        train()
    assert sum(qdgf_jax.load(tmp_path).predict(ROWS)[0]["meat_probabilities"].values()) == pytest.approx(1, abs=1e-4)


def test_a_second_process_is_refused(train, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another process"):
        train()


def test_changed_rows_are_refused_by_name(tiny_t5, demo_spec, trained, tmp_path):
    (table,) = demo_spec.parent.glob("*.csv")
    (tmp_path / table.name).write_text(table.read_text("utf-8").replace(" the ", " a "), "utf-8")
    with pytest.raises(UserError, match="the train rows differ"):
        qdgf_jax.train(demo_spec, trained.run.path, data_dir=tmp_path, bindings=trained.settings.bindings())
