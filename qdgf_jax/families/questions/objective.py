"""The loss of T5 on trees of answers, and so also on plain text-to-text pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qdgf_jax.encoding.packing import Batch, Packed
from qdgf_jax.models.layers import Params, bind
from qdgf_jax.models.t5 import T5, Memory


def ancestors(sizes: Array) -> Array:
    """[packs, nodes, nodes]: whether the second node is the first or one of its ancestors."""
    index = jnp.arange(sizes.shape[1])
    return (index[None, :] <= index[:, None]) & (index[:, None] < index + sizes[:, None, :])


def encode(network: Any, text: Packed) -> Memory:
    return network.encode(text.values.tokens, text.segments)


def tree_logits(network: Any, memory: Memory, trees: Packed) -> Array:
    """`network` is bound to its weights."""
    tree = trees.values
    return network.decode(
        memory, tokens=tree.tokens, segments=trees.segments, positions=tree.positions, visible=ancestors(tree.sizes)
    )[0]


@dataclass(frozen=True)
class TreeObjective:
    network: T5
    task_names: Sequence[str]
    allowed: np.ndarray | None = None  # [choices, output columns]; without it the softmax is over all columns

    def counts(self, batch: Batch) -> Array:
        return self._by_task(batch[1], batch[1].values.firsts)

    def losses(self, params: Params, batch: Batch, key: Array | None) -> Array:
        text, trees = batch
        network, tree = bind(self.network, params, key), trees.values
        logits = tree_logits(network, encode(network, text), trees)
        if self.allowed is not None:
            logits = jnp.where(jnp.asarray(self.allowed)[tree.choices], logits, -1e9)
        is_target = tree.targets[..., None] == jnp.arange(logits.shape[-1])
        surprise = jax.nn.logsumexp(logits, axis=-1) - jnp.where(is_target, logits, 0).sum(axis=-1)
        return self._by_task(trees, jnp.where(tree.choices > 0, surprise, 0))

    def _by_task(self, trees: Packed, values: Array) -> Array:
        return jnp.zeros(len(self.task_names)).at[trees.values.tasks].add(values.astype(jnp.float32))
