"""What the trainer needs to know of a model and its loss."""

from collections.abc import Sequence
from typing import Protocol

from jax import Array

from qdgf_jax.encoding.packing import Batch
from qdgf_jax.models.layers import Params


class Objective(Protocol):
    """Pure functions of a batch.

    In every stream of the batch, a field named `tokens` indexes the embedding table, and nothing else reads the
    table. The trainer relies on that to pass `losses` only the rows that the batch uses, renumbered.
    """

    @property
    def task_names(self) -> Sequence[str]: ...

    def counts(self, batch: Batch) -> Array:
        """[tasks]: the number of labels."""

    def losses(self, params: Params, batch: Batch, key: Array) -> Array:
        """[tasks]: the loss, summed over labels. `key` is for dropout."""
