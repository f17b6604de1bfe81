"""T5's pretraining objective (Raffel et al. 2020): hide spans of a text behind sentinels, and answer with the spans."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from qdgf_jax.errors import UserError

MIN_TOKENS = 2  # one to hide, one to keep


def corrupt(
    tokens: Sequence[int] | np.ndarray,
    sentinels: Sequence[int] | np.ndarray,
    end_token: int,
    rng: np.random.Generator,
    noise_density: float = 0.15,
    mean_span: float = 3.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The encoder's inputs and the decoder's targets, both int32 and closed by `end_token`.

    `sentinels` starts with `<extra_id_0>`. Where they are too few, the spans grow longer and the density stays.
    """
    text = np.asarray(tokens, np.int32)
    noise, spans = _noise_and_spans(len(text), len(sentinels), noise_density, mean_span)
    hidden = _draw_mask(len(text), noise, spans, rng)
    starts = hidden & ~np.r_[False, hidden[:-1]]
    marks = np.asarray(sentinels[:spans], np.int32)

    marked = text.copy()
    marked[starts] = marks
    inputs = marked[starts | ~hidden]
    targets = np.insert(text[hidden], np.flatnonzero(starts[hidden]), marks)
    return np.append(inputs, np.int32(end_token)), np.append(targets, np.int32(end_token))


def corrupted_lengths(
    n: int, sentinel_count: int, noise_density: float = 0.15, mean_span: float = 3.0
) -> tuple[int, int]:
    """The lengths of the inputs and targets that `corrupt` makes of any `n` tokens, end tokens included."""
    noise, spans = _noise_and_spans(n, sentinel_count, noise_density, mean_span)
    return n - noise + spans + 1, noise + spans + 1


def longest_text(
    max_input_length: int, sentinel_count: int, noise_density: float = 0.15, mean_span: float = 3.0
) -> int:
    """The most tokens whose corrupted inputs fit in `max_input_length`."""

    def input_length(n: int) -> int:
        return corrupted_lengths(n, sentinel_count, noise_density, mean_span)[0]

    if max_input_length < (shortest := input_length(MIN_TOKENS)):
        raise UserError(f"Span corruption needs a maximum length of at least {shortest}, not {max_input_length}.")
    lengths = range(MIN_TOKENS, int(max_input_length / (1 - noise_density)) + 1)
    return lengths[bisect_right(lengths, max_input_length, key=input_length) - 1]


def _noise_and_spans(n: int, sentinel_count: int, noise_density: float, mean_span: float) -> tuple[int, int]:
    if not 0 < noise_density < 1:
        raise UserError(f"noise_density is {noise_density}; give a share above 0 and below 1, such as 0.15.")
    if mean_span < 1:
        raise UserError(f"mean_span is {mean_span}; give a length of at least 1 token, such as 3.")
    if sentinel_count < 1:
        raise UserError("Span corruption needs sentinel tokens such as <extra_id_0>; use a T5 or mT5 model.")
    if n < MIN_TOKENS:
        raise ValueError(f"Span corruption needs at least {MIN_TOKENS} tokens, got {n}.")
    noise = min(max(round(n * noise_density), 1), n - 1)
    return noise, min(max(round(noise / mean_span), 1), n - noise, sentinel_count)


def _draw_mask(n: int, noise: int, spans: int, rng: np.random.Generator) -> np.ndarray:
    """Lays spans and gaps round a ring and cuts it open at a random point.

    T5 lays them on a line that ends in a span, so a text with one span only ever loses its end. Here a cut that
    would split a span moves to that span's nearer edge, which keeps the number of spans, and so the lengths, fixed.
    """
    lengths = np.stack([_partition(noise, spans, rng), _partition(n - noise, spans, rng)], axis=1)
    ring = np.repeat(np.tile([True, False], spans), lengths.ravel())
    cuts = np.append(np.flatnonzero(~(ring & np.roll(ring, 1))), n)
    return np.roll(ring, -cuts[np.abs(cuts - rng.uniform(0, n)).argmin()])


def _partition(total: int, parts: int, rng: np.random.Generator) -> np.ndarray:
    """Positive lengths that sum to `total`, each such sequence being equally likely."""
    edges = np.sort(rng.choice(total - 1, parts - 1, replace=False)) + 1
    return np.diff(edges, prepend=0, append=total)
