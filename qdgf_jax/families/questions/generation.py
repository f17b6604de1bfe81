"""Greedy decoding of open answers, several to a pack, with cached keys and values."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from qdgf_jax.encoding.packing import Packed
from qdgf_jax.encoding.tokenizer import END
from qdgf_jax.families.questions.objective import ancestors
from qdgf_jax.models.layers import Params, bind
from qdgf_jax.models.t5 import T5, Cache, Memory


class _Decoding(NamedTuple):
    step: Array
    answers: Array  # [packs, answers, length]
    logits: Array  # [packs, answers, columns]
    is_done: Array  # [packs, answers]
    caches: list[Cache]


def generate(
    network: T5,
    length: int,
    params: Params,
    memory: Memory,
    trees: Packed,
    starts: Array,
    columns: Array,
    allowed: Array,
) -> Array:
    """[packs, answers, length] tokens, filled up with the end token.

    Each answer continues the tree from its node in `starts` [packs, answers], where -1 stands for none. `columns`
    gives the token of each output column, and `allowed` those that an answer may use.
    """
    tree, (packs, count), nodes = trees.values, starts.shape, trees.segments.shape[1]
    is_unused, starts = starts < 0, jnp.maximum(starts, 0)

    def at_starts(x: Array) -> Array:
        return x[jnp.arange(packs)[:, None], starts]

    # The cache holds the tree, and then one slot per answer for each step.
    slot_step, slot_answer = jnp.divmod(jnp.arange(length * count), count)
    key_positions = jnp.concatenate([tree.positions, at_starts(tree.positions)[:, slot_answer] + slot_step + 1], axis=1)
    lineage = ancestors(tree.sizes)

    def decode(**inputs: Any) -> tuple[Array, list[Cache]]:
        return bind(network, params).decode(memory, key_positions=key_positions, **inputs)

    def advance(state: _Decoding) -> _Decoding:
        tokens = jnp.where(state.is_done, END, columns[jnp.where(allowed, state.logits, -jnp.inf).argmax(axis=-1)])
        own = (slot_answer == jnp.arange(count)[:, None]) & (slot_step <= state.step)
        logits, caches = decode(
            tokens=tokens,
            segments=at_starts(trees.segments),
            positions=at_starts(tree.positions) + state.step + 1,
            visible=jnp.concatenate([at_starts(lineage), jnp.broadcast_to(own, (packs, *own.shape))], axis=-1),
            caches=state.caches,
        )
        return _Decoding(state.step + 1, state.answers.at[:, :, state.step].set(tokens), logits, tokens == END, caches)

    logits, caches = decode(
        tokens=tree.tokens,
        segments=trees.segments,
        positions=tree.positions,
        visible=jnp.pad(lineage, ((0, 0), (0, 0), (0, length * count))),
        caches=network.empty_caches(packs, nodes + length * count),
    )
    first = _Decoding(jnp.int32(0), jnp.full((packs, count, length), END), at_starts(logits), is_unused, caches)
    # The last place is kept for the end token.
    return jax.lax.while_loop(lambda state: (state.step < length - 1) & ~state.is_done.all(), advance, first).answers
