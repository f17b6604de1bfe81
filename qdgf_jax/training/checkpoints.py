"""The newest state of a run, in Orbax's format. A save replaces the last one only once it is complete."""

import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import jax
import orbax.checkpoint as ocp

from qdgf_jax.buckets import is_copy, publish, remove
from qdgf_jax.errors import UserError
from qdgf_jax.training.sharding import all_hosts_arrive, fetch, is_writer
from qdgf_jax.training.step import State

_log = logging.getLogger(__name__)
_WHOLE = "whole"  # a bucket has no atomic rename, so this file follows the rest of a checkpoint


@dataclass
class Progress:
    step: int = 0
    best: float | None = None  # the dev score of the kept weights
    best_step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder, self._is_copy = folder, is_copy(folder)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        if self._is_copy:  # hosts may share no disk, so the writer saves everything, and each reads its own copy
            for step in folder.glob("*"):
                if not (step / _WHOLE).exists():
                    _log.warning("The checkpoint %s was not uploaded to its end, and is dropped.", step)
                    remove(step)
            folder.mkdir(parents=True, exist_ok=True)
            me = jax.process_index()
            alone = ocp.options.MultiprocessingOptions(me, {me}, f"host{me}")
            options = replace(options, create=False, multiprocessing_options=alone)
            all_hosts_arrive()
        # Weights hardly compress, and trying takes most of a save's time.
        registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
        handler = ocp.PyTreeCheckpointHandler(
            use_compression=False, multiprocessing_options=options.multiprocessing_options
        )
        for arguments in (ocp.args.PyTreeSave, ocp.args.PyTreeRestore):
            registry.add("state", arguments, handler)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options, handler_registry=registry)

    def save(self, state: State, progress: Progress) -> None:
        earlier, step = list(self._folder.glob("*")), self._folder / str(progress.step)
        state = fetch(state) if self._is_copy else state
        if is_writer() or not self._is_copy:
            self._write(state, progress)
        if is_writer():
            publish(step)
            (step / _WHOLE).touch()
            publish(self._folder.parent)
            for old in set(earlier) - {step}:
                remove(old)
        all_hosts_arrive()

    def _write(self, state: State, progress: Progress) -> None:
        items = {"state": ocp.args.PyTreeSave(jax.tree.leaves(state)), "progress": ocp.args.JsonSave(asdict(progress))}
        try:
            self._manager.save(progress.step, args=ocp.args.Composite(**items))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            raise UserError(
                f"A checkpoint could not be written to {self._folder}: {str(error).splitlines()[0][:300]}. "
                "The last one is intact; the same command resumes from it."
            ) from error

    def restore(self, state: State) -> tuple[State, Progress]:
        """The newest checkpoint, laid out like `state`; or `state` itself where there is none."""
        step = self._manager.latest_step()
        if step is None:
            return state, Progress()
        leaves, structure = jax.tree.flatten(state)
        like = ocp.args.PyTreeRestore(leaves, restore_args=ocp.checkpoint_utils.construct_restore_args(leaves))
        try:
            found = self._manager.restore(step, args=ocp.args.Composite(state=like, progress=ocp.args.JsonRestore()))
        except Exception as error:  # Orbax wraps read errors in a plain Exception
            raise UserError(
                f"The checkpoint {self._folder / str(step)} is damaged ({str(error).splitlines()[0][:300]}). "
                "Delete it to train from the start."
            ) from error
        return jax.tree.unflatten(structure, found["state"]), Progress(**found["progress"])

    def close(self) -> None:
        self._manager.close()
