"""Every head's logits and loss, from one pass of the encoder."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from qdgf_jax.encoding.head_examples import target_starts
from qdgf_jax.encoding.heads import Head
from qdgf_jax.encoding.packing import Batch
from qdgf_jax.families.heads.encoders import Network, encode
from qdgf_jax.models.crf import bio_grammar, sequence_losses
from qdgf_jax.models.heads import head_logits, head_losses, parameter_name, pool
from qdgf_jax.models.layers import Params


def _by_token(values: Array, segments: Array) -> Array:
    """From a value per example [packs, slots] to that value at each of its tokens."""
    return jnp.take_along_axis(values, jnp.maximum(segments - 1, 0), axis=1)


@dataclass(frozen=True)
class HeadsObjective:
    """A label is one row's answer, or one word's tag."""

    network: Network
    heads: tuple[Head, ...]
    task_names: tuple[str, ...]
    pooling: Literal["mean", "first"] = "mean"

    def logits(self, params: Params, batch: Batch, key: Array | None = None) -> list[Array]:
        """Per head: [packs, length, width] if it tags words, else [packs, slots, width]."""
        text, answers = batch
        states, positions = encode(self.network, params, text, key), text.values.positions
        pooled = pool(states, text.segments, answers.segments, (positions == 0) | (self.pooling == "mean"))
        return [
            head_logits(params, head, states, _by_token(groups, text.segments), self.network.numerics.dtype)
            if head.labels_words
            else head_logits(params, head, pooled, groups, jnp.float32)
            for head, groups in zip(self.heads, jnp.moveaxis(answers.values.groups, -1, 0), strict=True)
        ]

    def counts(self, batch: Batch) -> Array:
        text, answers = batch
        counts = answers.values.known.sum(axis=(0, 1)) + (text.values.tags > 0).sum(axis=(0, 1))
        return jnp.zeros(len(self.task_names)).at[jnp.array([head.number for head in self.heads])].set(counts)

    def losses(self, params: Params, batch: Batch, key: Array | None) -> Array:
        text, answers = batch
        totals, starts = [jnp.zeros(())] * len(self.task_names), target_starts(self.heads)
        for index, (head, logits) in enumerate(zip(self.heads, self.logits(params, batch, key), strict=True)):
            tags = text.values.tags[..., index] - 1
            if head.crf:
                losses = sequence_losses(
                    logits,
                    params[parameter_name(head, "transitions")],
                    bio_grammar(head.labels),
                    tags=tags,
                    segments=text.segments,
                    heads=_by_token(answers.values.groups[..., index], text.segments),
                    cut=_by_token(answers.values.is_cut, text.segments),
                )
            elif head.labels_words:  # where there is no tag the target is all zeros, and so is the loss
                losses = head_losses(head, logits, jax.nn.one_hot(tags, head.width))
            else:
                targets = answers.values.targets[..., starts[index] : starts[index + 1]]
                losses = jnp.where(answers.values.known[..., index], head_losses(head, logits, targets), 0.0)
            totals[head.number] = losses.sum()
        return jnp.stack(totals)
