from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qdgf_jax.encoding.span_corruption import corrupt, corrupted_lengths, longest_text
from qdgf_jax.errors import UserError

END = 1
SENTINELS = list(range(9099, 8999, -1))

seeded = settings(derandomize=True, deadline=None, database=None)
noise_settings = {
    "sentinel_count": st.integers(1, 100),
    "density": st.floats(0.01, 0.95),
    "mean_span": st.floats(1, 20),
}


def restore(inputs, targets):
    spans = {}
    for token in targets[:-1]:
        if token in SENTINELS:
            span = spans[token] = []
        else:
            span.append(token)
    assert all(spans.values())
    return [restored for token in inputs[:-1] for restored in spans.get(token, [token])]


def hidden_shares(n, draws):
    rng = np.random.default_rng(0)
    text = np.arange(2, n + 2)
    return np.mean([np.isin(text, corrupt(text, SENTINELS, END, rng)[1]) for _ in range(draws)], axis=0)


@seeded
@given(n=st.integers(2, 600), seed=st.integers(0, 999), **noise_settings)
def test_targets_restore_the_text_at_the_promised_lengths(n, seed, sentinel_count, density, mean_span):
    rng = np.random.default_rng(seed)
    text = rng.integers(END, 50, n).tolist()  # packed texts hold end tokens too
    inputs, targets = corrupt(text, SENTINELS[:sentinel_count], END, rng, density, mean_span)

    assert restore(inputs, targets) == text
    assert (len(inputs), len(targets)) == corrupted_lengths(n, sentinel_count, density, mean_span)
    assert inputs[-1] == targets[-1] == END
    assert inputs.dtype == targets.dtype == np.int32
    used = [token for token in inputs if token in SENTINELS]
    assert used == [token for token in targets if token in SENTINELS] == SENTINELS[: len(used)]
    assert len(used) == sum(is_sentinel for is_sentinel, _ in groupby(np.isin(inputs, SENTINELS)))
    assert abs(len(targets) - 1 - len(used) - n * density) <= 1


def test_lengths_are_those_of_t5():
    assert longest_text(512, 100) == 568
    assert corrupted_lengths(568, 100) == (512, 114)


def test_too_few_sentinels_lengthen_the_spans():
    assert corrupted_lengths(1000, 100) == (850 + 50 + 1, 150 + 50 + 1)
    assert corrupted_lengths(1000, 4) == (850 + 4 + 1, 150 + 4 + 1)


@seeded
@given(limit=st.integers(3, 600), **noise_settings)
def test_longest_text_fits_and_one_more_token_does_not(limit, sentinel_count, density, mean_span):
    noise = (sentinel_count, density, mean_span)
    n = longest_text(limit, *noise)
    assert corrupted_lengths(n, *noise)[0] <= limit < corrupted_lengths(n + 1, *noise)[0]


@pytest.mark.parametrize("n", [7, 20, 60])
def test_every_position_is_hidden_about_equally_often(n):
    shares = hidden_shares(n, draws=3000)
    assert shares == pytest.approx(shares[::-1], abs=0.04)
    assert shares == pytest.approx(0.15, abs=0.07)  # whole spans cannot cover the edges exactly evenly
    assert shares[3:-3] == pytest.approx(0.15, abs=0.03)


def test_the_generator_decides_the_spans():
    text = range(2, 200)
    first, again, other = (corrupt(text, SENTINELS, END, np.random.default_rng(seed))[0] for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((64, 100, 15), "noise_density"),
        ((64, 100, 1), "noise_density"),
        ((64, 100, 0.15, 0), "mean_span"),
        ((64, 0), "sentinel"),
        ((2, 100), "at least 3"),
    ],
)
def test_impossible_settings_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        longest_text(*arguments)
