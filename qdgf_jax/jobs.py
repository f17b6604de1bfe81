"""What training and pretraining share: from a learner and its examples to stored weights."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from qdgf_jax import runtime
from qdgf_jax.encoding.feed import Examples, Feed, RowOrder
from qdgf_jax.errors import UserError, is_out_of_memory
from qdgf_jax.families.classifier import Learner
from qdgf_jax.models.layers import Params
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.tensor_files import Tensors
from qdgf_jax.runs import RunFolder
from qdgf_jax.settings import Settings
from qdgf_jax.training.checkpoints import Progress
from qdgf_jax.training.loop import Job, fit
from qdgf_jax.training.sharding import Placement, fetch, is_writer, join_hosts

_log = logging.getLogger(__name__)


def start(settings: Settings) -> Placement:
    join_hosts(settings.mesh)
    runtime.start()
    return Placement(settings.mesh)


def claim(run: RunFolder, manifest: Mapping[str, Any]) -> AbstractContextManager[None]:
    return run.claim(manifest) if is_writer() else nullcontext()


def make_feed(examples: Examples, settings: Settings, row_order: RowOrder | None = None) -> Feed:
    training = settings.training
    return Feed(
        examples,
        batch_size=training.batch_size,
        max_length=settings.model.max_length,
        seed=training.seed,
        epochs=training.epochs,
        steps=training.steps,
        row_order=row_order,
    )


def run_job(
    run: RunFolder,
    learner: Learner,
    weights: Tensors,
    feed: Feed,
    *,
    settings: Settings,
    placement: Placement,
    evaluate: Callable[[Params], Mapping[str, float]],
    task_weights: Iterable[float] = (1.0,),
    is_main: Iterable[bool] = (True,),
) -> Progress:
    """Trains from `weights`, or from the folder's checkpoint, and stores the best weights in the folder."""
    source = ModelSource(settings.model.name)

    def keep(params: Params) -> None:
        params = fetch(params)
        if is_writer():
            run.write_model(source, learner.model_config(), learner.weights_with(weights, params))

    job = Job(
        objective=learner.objective,
        feed=feed,
        task_weights=np.fromiter(task_weights, float),
        is_main=np.fromiter(is_main, bool),
        evaluate=evaluate,
        keep=keep,
        training=settings.training,
        optimizer=settings.optimizer,
        placement=placement,
    )
    devices = f"{placement.mesh.size} {jax.default_backend().upper()} device{'s' * (placement.mesh.size > 1)}"
    _log.info("Training %s for %d steps on %s", settings.model.name, len(feed.steps), devices)
    try:
        return fit(job, learner.params_of(weights), run.path)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "Training ran out of memory. Raise Training.accumulation, or set Model.rematerialise or "
            "Mesh.fully_sharded; or, in a new folder, lower --max-length or Training.batch_size."
        ) from error


def report_facts(settings: Settings, progress: Progress) -> dict[str, str]:
    return {
        "Model": settings.model.name,
        "Steps": f"{progress.step}, of which the weights after {progress.best_step} are kept",
        "Time in steps": f"{progress.seconds / 60:.1f} min",
        "Model.max_length": str(settings.model.max_length),
        "Seed": str(settings.training.seed),
    }
