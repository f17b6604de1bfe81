import numpy as np
import pytest
from pytest import approx
from scipy import stats

from qdgf_jax.data.rows import Prediction
from qdgf_jax.evaluation.intervals import paired_difference
from qdgf_jax.evaluation.scores import score

TASK = {"options": ("a", "b")}


def answers(right, name="y"):
    return {name: Prediction(["a" if hit else "b" for hit in right])}


@pytest.mark.parametrize("count", [400, 20_000])
def test_an_interval_equals_the_binomial_one_with_and_without_blocks(make, count):
    right = np.arange(count) < 0.8 * count  # sorted, so blocks of neighbours would be far too wide
    low, high = score(make.spec(y=TASK), make.rows(y=["a"] * count), answers(right)).tasks["y"].intervals["accuracy"]
    exact = stats.binomtest(int(right.sum()), count).proportion_ci(method="wilson")
    assert (low, high) == approx(tuple(exact), abs=0.08 * (exact.high - exact.low))


def test_a_paired_interval_equals_scipys_bootstrap_and_is_seeded(make):
    random = np.random.default_rng(0)
    theirs = random.random(600) < 0.6
    ours = np.where(random.random(600) < 0.15, random.random(600) < 0.9, theirs)
    arguments = (make.spec(y=TASK), make.rows(y=["a"] * 600), answers(ours), answers(theirs))
    found = paired_difference(*arguments)
    expected = stats.bootstrap([1.0 * ours - theirs], np.mean, n_resamples=2000, method="percentile", rng=random)
    assert (found.system, found.reference) == approx((ours.mean(), theirs.mean()))
    assert (found.low, found.high) == approx(tuple(expected.confidence_interval), abs=0.005)
    assert found.verdict == "better"
    assert found == paired_difference(*arguments)


def test_equal_systems_and_a_handful_of_rows_give_no_verdict(make):
    spec, same = make.spec(y=TASK), answers(np.arange(100) % 2)
    assert paired_difference(spec, make.rows(y=["a"] * 100), same, same).verdict == "unclear"
    assert paired_difference(spec, make.rows(y=["a"] * 3), answers([1] * 3), answers([0] * 3)).verdict == "unclear"


def test_disagreeing_seeds_widen_the_interval(make):
    spec, rows = make.spec(y=TASK), make.rows(y=["a"] * 1000)
    run = {percent: answers(np.arange(1000) < 10 * percent) for percent in (60, 70, 75, 90)}
    steady = paired_difference(spec, rows, [run[75], run[75]], run[70])
    erratic = paired_difference(spec, rows, [run[60], run[90]], run[70])
    assert steady.gain == approx(0.05) == erratic.gain
    assert (steady.verdict, erratic.verdict) == ("better", "unclear")


def test_a_lower_distance_is_a_gain(make):
    spec, rows = make.spec(y={"type": "regression"}), make.rows(y=[0.0] * 40)
    near, far = ({"y": Prediction([value] * 40)} for value in (1.0, 3.0))
    found = paired_difference(spec, rows, near, far, metric="mean_distance")
    assert (found.system, found.reference, found.gain, found.verdict) == (1, 3, 2, "better")


def test_the_mean_is_over_the_tasks_that_the_languages_have(make):
    spec = make.spec(y=TASK, z=TASK)
    rows = make.rows(y=["a"] * 80, z=["a"] * 40 + [None] * 40, languages=["en"] * 40 + ["fr"] * 40)
    ours, theirs = answers([1] * 80) | answers([0] * 80, "z"), answers([0] * 80) | answers([0] * 80, "z")
    assert paired_difference(spec, rows, ours, theirs).gain == 0.5
    assert paired_difference(spec, rows, ours, theirs, languages=["fr"]).gain == 1
    assert paired_difference(spec, rows, ours, theirs, tasks="z").rows == 40
    assert paired_difference(spec, rows, ours, theirs, tasks="z", languages="fr") is None
