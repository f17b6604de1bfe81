"""Every task type, from a spec through training to a reloaded run's predictions."""

import logging

import numpy as np
import pytest

import qdgf_jax


@pytest.fixture(scope="module")
def model(toy_run):
    return qdgf_jax.load(toy_run)


@pytest.fixture(scope="module")
def answered(model, make_row):
    """New rows and their predictions. The last two take several windows, and the very last has no head."""
    random = np.random.default_rng(1)
    rows = [make_row(random, ("en", "de")[i % 2]) for i in range(30)]
    rows += [make_row(random, "en", 60), make_row(random, "sv", 60)]
    return rows, model.predict([{"text": row["text"], "language": row["language"]} for row in rows])


@pytest.mark.parametrize(
    ("task", "column"),
    [
        ("colour", "colour"),
        ("swapped", "swapped"),
        ("pets", "pets"),
        ("pets_joined", "pets"),
        ("pets_separate", "pets"),
        ("kinds", "kinds"),
        ("names", "names"),
        ("names_crf", "names"),
    ],
)
def test_learns_its_rule(answered, task, column):
    rows, predictions = (part[:30] for part in answered)
    assert [prediction[task] for prediction in predictions] == [row[column] for row in rows]


def test_numbers_come_back_on_their_own_scale(answered):
    rows, predictions = (part[:30] for part in answered)
    assert [p["price"] for p in predictions] == pytest.approx([row["price"] for row in rows], abs=25)
    shares = [row["votes"][1] / sum(row["votes"]) for row in rows]
    assert [p["votes"]["yes"] for p in predictions] == pytest.approx(shares, abs=0.08)


def test_joined_labels_have_a_probability_each(answered):
    for row, prediction in list(zip(*answered, strict=True))[:30]:
        expected = {pet: float(pet in row["pets"]) for pet in ("cat", "dogs")}
        assert prediction["pets_joined_probabilities"] == pytest.approx(expected, abs=0.2)


def test_words_past_the_length_limit_get_their_tags(answered):
    for row, prediction in list(zip(*answered, strict=True))[30:]:
        assert len(row["kinds"]) > 3 * 24
        assert prediction["kinds"] == row["kinds"]
        assert prediction["names"] == prediction["names_crf"] == row["names"]


def test_an_unseen_language_gets_the_mean_of_the_heads(model, caplog):
    with caplog.at_level(logging.WARNING):
        found = model.predict([{"text": "red cat", "language": language} for language in ("en", "de", "fi")])
    en, de, fi = (np.log(p["swapped_probabilities"]["yes"] / p["swapped_probabilities"]["no"]) for p in found)
    assert en > 1 > -1 > de
    assert fi == pytest.approx((en + de) / 2, abs=0.05)
    assert "no head for the language" in caplog.text


def test_auxiliary_text_is_a_class_where_answers_recur_and_else_skipped(model):
    heads = {head.task: head for head in model.members[0].classifier.heads}
    assert heads["minutes"].labels == ("30", "40", "50")
    assert "remark" not in heads


def test_a_row_without_text_gets_no_answer(model):
    (found,) = model.predict([{"text": " "}])
    assert found["colour"] is found["price"] is found["names_crf"] is None
