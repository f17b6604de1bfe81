import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from qdgf_jax.data.words import to_bio
from qdgf_jax.models.crf import best_path, bio_grammar, sequence_losses

TAGS = ("O", "B-X", "I-X", "B-Y", "I-Y")
GRAMMAR = bio_grammar(TAGS)


def scores_of_valid_paths(emissions, transitions, cut=False):
    """A path is valid if repairing it changes nothing. A cut one may go on with a span that began earlier."""
    scores = {}
    for path in itertools.product(range(len(TAGS)), repeat=len(emissions)):
        tags = tuple(TAGS[tag] for tag in path)
        tags = (tags[0].replace("I-", "B-"), *tags) if cut else tags
        if to_bio(tags) == tags:
            scores[path] = emissions[range(len(path)), path].sum() + transitions[path[:-1], path[1:]].sum()
    return scores


def test_losses_of_packed_sequences_equal_brute_force():
    random = np.random.default_rng(0)
    emissions, transitions = random.normal(0, 3, (2, 10, 5)), random.normal(0, 2, (2, 5, 5))
    tags = np.array([[-1, 1, -1, 2, 0, 3, -1, 3, 4, -1], [4, 0, -1, 1, -1, -1, 0, -1, -1, -1]])
    segments = np.array([[1, 1, 1, 1, 1, 1, 2, 2, 2, 0], [1, 1, 1, 1, 2, 2, 3, 0, 0, 0]])
    heads, cut = segments % 2, (segments == 1) & [[False], [True]]

    def total(emissions, transitions):
        terms = sequence_losses(emissions, transitions, GRAMMAR, tags=tags, segments=segments, heads=heads, cut=cut)
        return terms.sum(), terms

    gradients, terms = jax.jit(jax.grad(total, argnums=(0, 1), has_aux=True))(emissions, transitions)
    for pack, segment in [(0, 1), (0, 2), (1, 1), (1, 3)]:
        words = np.flatnonzero((segments[pack] == segment) & (tags[pack] >= 0))
        scores = scores_of_valid_paths(emissions[pack, words], transitions[segment % 2], cut[pack, words[0]])
        expected = logsumexp(list(scores.values())) - scores[tuple(tags[pack, words])]
        assert np.asarray(terms)[pack, segments[pack] == segment].sum() == pytest.approx(expected, abs=1e-4)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not np.asarray(gradients[0])[tags < 0].any()


@pytest.mark.parametrize("seed", range(8))
def test_best_path_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    # Inside tags are favoured, so that the best path without the grammar is invalid.
    emissions = random.normal(size=(1 + seed % 4, 5)) + np.array([0, 0, 2, 0, 2])
    transitions = random.normal(size=(5, 5))
    scores = scores_of_valid_paths(emissions, transitions)
    assert tuple(best_path(emissions, transitions, GRAMMAR)) == max(scores, key=scores.get)
