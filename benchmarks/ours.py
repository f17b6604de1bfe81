"""qdgf's own step and prediction, at their default settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.workload import Workload, serve
from qdgf_jax import jobs
from qdgf_jax.data.rows import NO_LANGUAGE, Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.models.source import ModelSource
from qdgf_jax.settings import resolve_settings
from qdgf_jax.trained import build_classifier
from qdgf_jax.training.loop import Job
from qdgf_jax.training.step import compile_step, initial_state


def _prepare(work: Workload, main_only: bool = False) -> tuple[Any, ...]:
    given = {"Model.name": work.model, "Model.max_length": work.max_length, "Training.batch_size": work.batch_size}
    settings, spec = resolve_settings(given | {"Training.epochs": 1}), Spec.model_validate_json(work.spec)
    if main_only:
        spec = spec.model_copy(update={"tasks": {task.name: task for task in spec.main_tasks}})
    count = len(work.texts)
    rows = Rows([tuple(fields) for fields in work.texts], [NO_LANGUAGE] * count, [None] * count, work.labels)
    placement = jobs.start(settings)
    classifier = build_classifier(ModelSource(work.model), settings, spec, rows)
    return settings, placement, classifier, classifier.params_of(classifier.load_weights(0)), rows


def train(work: Workload, main_only: bool = False) -> Callable[[], None]:
    settings, placement, classifier, params, rows = _prepare(work, main_only)
    feed, ones = jobs.make_feed(classifier.examples(rows), settings), np.ones(len(classifier.objective.task_names))
    job = Job(classifier.objective, feed, ones, ones, lambda _: {}, print, settings.training, settings.optimizer, placement)
    state = initial_state(params, settings.optimizer, placement)
    step = compile_step(classifier.objective, settings.optimizer, placement, state)

    def one_pass() -> None:
        nonlocal state
        for index in range(len(feed.steps)):
            state, outcome = step(state, *job.inputs(index))
            jax.block_until_ready(outcome)

    return one_pass


def predict(work: Workload) -> Callable[[], object]:
    _, placement, classifier, params, rows = _prepare(work)
    return partial(classifier.predict, placement.put(params), rows, placement)


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first pass shows a whole compilation
    serve({"train": train, "train-main": partial(train, main_only=True), "predict": predict})
