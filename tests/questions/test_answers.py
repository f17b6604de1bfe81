"""Scores and losses of both layouts, against Transformers + PyTorch asked one question and one option at a time."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
import torch
import transformers

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.encoding.packing import collate
from qdgf_jax.encoding.questions import Questions
from qdgf_jax.errors import UserError
from qdgf_jax.families.classifier import Model
from qdgf_jax.families.questions.classifier import QuestionsClassifier
from qdgf_jax.models.source import ModelSource
from qdgf_jax.training.sharding import Placement

OPTIONS = {
    "crust": ["thin", "thin crust", "thin crust pizza", "thick crust", "none"],
    "meat": ["yes", "no"],
    "meat cut": ["chicken", "chicken legs", "beef"],
}
ROWS = Rows(
    texts=[
        ("Pizza", "Bake the dough on a hot stone."),
        ("Soup", "Boil."),
        ("Hähnchen", "Im Ofen braten und servieren."),
    ],
    languages=["en", "en", "de"],
    ids=[None] * 3,
    labels={
        "crust": ["thin crust", None, "none"],
        "meat": ["no", "no", "yes"],
        "meat cut": [None, None, "chicken legs"],
        "time": ["12 min", None, "45 min in the oven"],
    },
)
END = 1


@pytest.fixture(scope="module")
def build(tiny_t5):
    def classifier(names=tuple(OPTIONS), max_length=128, **settings):
        tasks = {
            name: {"name": name, "column": name, "role": "main"}
            | ({"options": [{"label": label} for label in OPTIONS[name]]} if name in OPTIONS else {"type": "text"})
            for name in names
        }
        spec = Spec.model_validate({"data": {"path": "x.csv", "text": ["title", "steps"]}, "tasks": tasks})
        model = Model(dtype="float32", max_length=max_length)
        return QuestionsClassifier(ModelSource(str(tiny_t5)), model, spec, Questions(**settings), ROWS)

    return classifier


def predict(classifier, rows=ROWS):
    return classifier.predict(classifier.params_of(classifier.load_weights(0)), rows, Placement.one_device())


@pytest.fixture(scope="module")
def reference(tiny_t5):
    import sentencepiece

    model = transformers.MT5ForConditionalGeneration.from_pretrained(tiny_t5).eval()

    class Reference:
        encode = sentencepiece.SentencePieceProcessor(model_file=str(tiny_t5 / "spiece.model")).encode

        def text(self, row):
            return [*self.encode(". ".join(ROWS.texts[row])), END]

        @staticmethod
        @cache
        @torch.no_grad()
        def logits(text, said):
            return model(torch.tensor([text]), decoder_input_ids=torch.tensor([[0, *said]])).logits[0, -1].double()

        def probability(self, text, before, answer, allowed):
            """`allowed` gives the tokens that may follow a prefix of the answer."""
            total = 1.0
            for depth, token in enumerate(answer):
                tokens = sorted(allowed(answer[:depth]))
                total *= self.logits(tuple(text), (*before, *answer[:depth]))[tokens].softmax(0)[tokens.index(token)]
            return float(total)

        def options(self, text, before, task):
            options = [[*self.encode(label), END] for label in OPTIONS[task]]

            def children(prefix):
                return {option[len(prefix)] for option in options if option[: len(prefix)] == prefix}

            return np.array([self.probability(text, before, option, children) for option in options])

        def greedy(self, text, before, allowed, longest):
            answer = []
            while len(answer) < longest - 1:
                token = allowed[self.logits(tuple(text), (*before, *answer))[allowed].argmax()]
                if token == END:
                    break
                answer.append(token)
            return answer

    return Reference()


def test_trie_scores_equal_each_option_scored_alone_and_sum_to_one(build, reference):
    found = predict(build())
    for task, labels in OPTIONS.items():
        expected = np.array([reference.options(reference.text(row), reference.encode(task), task) for row in range(3)])
        np.testing.assert_allclose(found[task].probabilities, expected, atol=1e-5)
        np.testing.assert_allclose(found[task].probabilities.sum(axis=1), 1, atol=1e-12)
        assert found[task].labels == [labels[index] for index in expected.argmax(axis=1)]
        assert np.ptp(expected, axis=0).max() > 1e-3, "the text must matter, or this test shows little"


@pytest.mark.parametrize("prompt", ["short", "full"])
def test_scores_ignore_other_questions_their_order_and_the_batch(build, prompt):
    together = predict(build(prompt=prompt))["crust"].probabilities
    alone = predict(build(["crust"], prompt=prompt))["crust"].probabilities
    reordered = predict(build(["meat cut", "meat", "crust"], prompt=prompt))["crust"].probabilities
    single_row = predict(build(prompt=prompt), ROWS.take([2]))["crust"].probabilities
    crowded = predict(build(prompt=prompt), ROWS.take([1, 2, 0] * 40))["crust"].probabilities
    for other, rows in ((alone, [0, 1, 2]), (reordered, [0, 1, 2]), (single_row, [2]), (crowded, [1, 2, 0] * 40)):
        np.testing.assert_allclose(other, together[rows], atol=1e-5)


def losses(classifier, rows):
    examples = classifier.examples(rows)
    packed = [examples.get(index, 0) for index in range(len(examples.rows))]
    batch = collate([packed, []], (384, 48), packed[0])
    params = classifier.params_of(classifier.load_weights(0))
    sums = jax.jit(classifier.objective.losses)(params, batch, None)
    return np.asarray(sums), np.asarray(classifier.objective.counts(batch))


def test_the_loss_is_that_of_the_predicted_distribution_whatever_the_other_gold_answers(build):
    classifier = build()
    found, (sums, counts) = predict(classifier), losses(classifier, ROWS)
    assert counts.tolist() == [2, 3, 1]
    for index, (task, options) in enumerate(OPTIONS.items()):
        gold = [(row, options.index(label)) for row, label in enumerate(ROWS.labels[task]) if label]
        assert sums[index] == pytest.approx(-sum(np.log(found[task].probabilities[cell]) for cell in gold), abs=1e-4)

    changed = replace(ROWS, labels={**ROWS.labels, "meat": ["yes", None, None], "meat cut": ["beef", "beef", None]})
    other_sums, _ = losses(classifier, changed)
    assert other_sums[0] == pytest.approx(sums[0], abs=1e-5)
    assert other_sums[1] != pytest.approx(sums[1], abs=1e-2)


def test_a_chain_continues_from_the_models_own_answers(build, reference):
    classifier = build(["crust", "time", "meat"], chain=("meat", "time", "crust"))
    found, encode = predict(classifier), reference.encode
    times = [[*encode(label), END] for label in ROWS.labels["time"] if label]
    for row in range(3):
        text, said = reference.text(row), encode("meat")
        np.testing.assert_allclose(found["meat"].probabilities[row], reference.options(text, said, "meat"), atol=1e-5)
        said += [*encode(found["meat"].labels[row]), END, *encode("time")]
        time = reference.greedy(text, said, sorted({*times[0], *times[1]}), max(map(len, times)))
        assert found["time"].labels[row] == classifier.tokenizer.decode(time)
        said += [*time, END, *encode("crust")]
        np.testing.assert_allclose(found["crust"].probabilities[row], reference.options(text, said, "crust"), atol=1e-5)


def test_in_training_a_chain_follows_gold_answers_and_skips_blank_ones(build, reference):
    sums, _ = losses(build(["crust", "meat"], chain=("*",)), ROWS)
    encode, expected = reference.encode, 0
    for row, (crust, meat) in enumerate(zip(ROWS.labels["crust"], ROWS.labels["meat"], strict=True)):
        before = [*encode("crust"), *encode(crust), END] if crust else []
        probabilities = reference.options(reference.text(row), before + encode("meat"), "meat")
        expected -= np.log(probabilities[OPTIONS["meat"].index(meat)])
    assert sums[1] == pytest.approx(expected, abs=1e-4)


def paper_text(reference, row, *questions):
    context = reference.encode(f"Context: {'. '.join(ROWS.texts[row])}")
    return [*context, END, *reference.encode(" ".join(questions)), END]


MEAT = "Question: What is the meat? Options: yes, no"
CRUST = "Question: What is the crust? Options: thin, thin crust, thin crust pizza, thick crust, none"


def test_the_papers_layout_has_its_prompt_and_a_full_vocabulary_loss(build, reference):
    classifier = build(["crust", "meat"], layout="paper")
    found, (sums, counts) = predict(classifier), losses(classifier, ROWS)
    assert counts.tolist() == [2, 3] and classifier.examples(ROWS).rows.tolist() == [0, 0, 1, 2, 2]
    expected = 0
    for row, label in enumerate(ROWS.labels["meat"]):
        text = paper_text(reference, row, MEAT)
        np.testing.assert_allclose(found["meat"].probabilities[row], reference.options(text, [], "meat"), atol=1e-5)
        expected -= np.log(reference.probability(text, [], [*reference.encode(label), END], lambda _: range(1536)))
    assert sums[1] == pytest.approx(expected, abs=1e-3)


def test_the_papers_joint_model_asks_a_chain_in_one_pass(build, reference):
    found = predict(build(["meat", "crust"], layout="paper", chain=("*",)))
    for row in range(3):
        before = [*reference.encode(found["meat"].labels[row]), END]
        expected = reference.options(paper_text(reference, row, MEAT, CRUST), before, "crust")
        np.testing.assert_allclose(found["crust"].probabilities[row], expected, atol=1e-5)


def test_open_answers_in_the_papers_layout_use_the_whole_vocabulary(build, reference):
    classifier = build(["time"], layout="paper")
    found, longest = predict(classifier), len(reference.encode("45 min in the oven")) + 1
    for row in range(3):
        text = paper_text(reference, row, "Question: What is the time?")
        assert found["time"].labels[row] == classifier.tokenizer.decode(
            reference.greedy(text, [], range(1536), longest)
        )


def test_only_the_text_is_cut(build, reference):
    rows = replace(ROWS, texts=[("Pizza", "Bake it. " * 200)] * 3)
    tokens = build(["meat"], layout="paper", max_length=48).examples(rows).get(0, 0)[0].tokens.tolist()
    ending = [END, *reference.encode(MEAT), END]
    assert len(tokens) == 48 and tokens[-len(ending) :] == ending
    with pytest.raises(UserError, match="no room for the text"):
        build(["crust"], layout="paper", max_length=16)
