"""Linear heads on an encoder's states.

A task has one head, or one for each language or data set. Its parameters hold them along their first axis.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from qdgf_jax.encoding.heads import Head
from qdgf_jax.models.products import matmul, same_segment

HEADS = "heads/"  # how the name of every head's parameter starts


def parameter_name(head: Head, part: str) -> str:
    return f"{HEADS}{head.number}/{part}"


def head_shapes(head: Head, model: int) -> dict[str, tuple[int, ...]]:
    """By part."""
    groups, width = len(head.groups), head.width
    transitions = {"transitions": (groups, width, width)} if head.crf else {}
    return {"kernel": (groups, model, width), "bias": (groups, width), **transitions}


def new_head(head: Head, model: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """A task's heads start alike, so that they differ only by what they learn."""
    parts = {part: np.zeros(shape, np.float32) for part, shape in head_shapes(head, model).items()}
    parts["kernel"][:] = random.normal(0, 0.02, (model, head.width))
    return parts


def of_group(stacked: np.ndarray, group: int) -> np.ndarray:
    """One head's parameter. The group past the last, for which no head was trained, gets their mean."""
    return stacked[group] if group < len(stacked) else stacked.mean(axis=0)


def pool(states: Array, segments: Array, slots: Array, counted: Array) -> Array:
    """[packs, slots, model]: for the segment number in each slot, the mean state of its `counted` positions."""
    members = same_segment(slots, segments) & counted[:, None]
    shares = members / jnp.maximum(members.sum(axis=-1, keepdims=True), 1)
    return matmul(shares, states.astype(jnp.float32), jnp.float32)


def head_logits(params: Mapping[str, Any], head: Head, x: Array, groups: Array, dtype: DTypeLike) -> Array:
    """[..., width] from `x` [..., model], by the head that `groups` [...] names, as in `of_group`."""
    kernel, bias = params[parameter_name(head, "kernel")], params[parameter_name(head, "bias")]
    count, model, width = kernel.shape
    every = matmul(x, kernel.swapaxes(0, 1).reshape(model, -1), dtype).reshape(*x.shape[:-1], count, width) + bias
    shares = jax.nn.one_hot(groups, count) + (groups == count)[..., None] / count
    return (every * shares[..., None]).sum(axis=-2)


def head_losses(head: Head, logits: Array, targets: Array) -> Array:
    """[...] from logits and targets [..., width]."""
    if head.type == "regression":
        return ((logits - targets) ** 2).sum(axis=-1)
    if head.scores_each_label:
        return (jax.nn.softplus(logits) - targets * logits).sum(axis=-1)
    return -(targets * jax.nn.log_softmax(logits)).sum(axis=-1)
