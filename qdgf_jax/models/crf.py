"""A linear-chain CRF (Lafferty et al. 2001) over the tag sequences that a grammar allows.

A sequence's score is the sum of its words' emissions and of `transitions[previous, next]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_FORBIDDEN, _TINY = -1e9, 1e-30


class Grammar(NamedTuple):
    opens: np.ndarray  # [tags]: may begin a sequence
    follows: np.ndarray  # [previous, next]


def bio_grammar(tags: Sequence[str]) -> Grammar:
    """I-X comes only after B-X or I-X."""
    opens = np.array([tag[0] != "I" for tag in tags])
    kinds = np.array([tag[1:] for tag in tags])
    in_span = np.array([tag[0] != "O" for tag in tags])
    return Grammar(opens, opens | (in_span[:, None] & (kinds[:, None] == kinds)))


def sequence_losses(
    emissions: Array, transitions: Array, grammar: Grammar, *, tags: Array, segments: Array, heads: Array, cut: Array
) -> Array:
    """[packs, length]: terms whose sum over a segment is its log partition function less its gold score.

    `emissions` is [packs, length, tags], `transitions` [heads, tags, tags], and the rest [packs, length]. Positions
    whose tag is negative are passed over. A segment that is `cut` from a longer sequence may begin with any tag.
    """
    is_word, places = tags >= 0, jnp.arange(tags.shape[1])
    latest = jax.lax.cummax(jnp.where(is_word, places, -1), axis=1)
    previous = jnp.pad(latest[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
    is_first = (previous < 0) | (jnp.take_along_axis(segments, previous, axis=1) != segments)
    opening = jnp.where(grammar.opens | cut[..., None], 0.0, _FORBIDDEN)
    factors = jnp.where(grammar.follows, jnp.exp(transitions), 0.0)

    # The forward algorithm on normalised probabilities: a step is one product, and stores no [tags, tags] array.
    def advance(belief: Array, position: tuple[Array, ...]) -> tuple[Array, Array]:
        emission, opening, head, is_first, is_word = position
        reach = jnp.einsum("pi,hij->phj", belief, factors, precision="highest")[jnp.arange(len(head)), head]
        scores = emission + jnp.where(is_first[:, None], opening, jnp.log(jnp.maximum(reach, _TINY)))
        growth = jax.nn.logsumexp(scores, axis=-1)
        return jnp.where(is_word[:, None], jnp.exp(scores - growth[:, None]), belief), growth

    by_position = tuple(x.swapaxes(0, 1) for x in (emissions, opening, heads, is_first, is_word))
    _, growth = jax.lax.scan(advance, jnp.ones_like(emissions[:, 0]), by_position)
    moves = jnp.where(is_first, 0.0, transitions[heads, jnp.take_along_axis(tags, previous, axis=1), tags])
    gold = jnp.take_along_axis(emissions, tags[..., None], axis=-1)[..., 0] + moves
    return jnp.where(is_word, growth.T - gold, 0.0)


def best_path(emissions: np.ndarray, transitions: np.ndarray, grammar: Grammar) -> list[int]:
    """Viterbi on one sequence's [words, tags]. It runs on the host, where a row's windows are joined again."""
    moves = np.where(grammar.follows, transitions, -np.inf)
    scores, pointers = np.where(grammar.opens, emissions[0], -np.inf), []
    for emission in emissions[1:]:
        candidates = scores[:, None] + moves
        pointers.append(candidates.argmax(axis=0))
        scores = candidates.max(axis=0) + emission
    path = [int(scores.argmax())]
    for pointer in reversed(pointers):
        path.append(int(pointer[path[-1]]))
    return path[::-1]
