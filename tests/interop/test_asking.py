"""The traced predictor that T5X calls, against the built-in one."""

import jax
import numpy as np

from qdgf_jax.encoding.packing import collate
from qdgf_jax.encoding.tokenizer import END, tokenize_fields
from qdgf_jax.interop.asking import main_questions, shared_answers, text_answers


def test_it_answers_as_the_built_in_predictor_does(untrained):
    classifier, weights, rows, expected = untrained
    network, layout = classifier.network, classifier.layout
    questions, fields = main_questions(layout), list(tokenize_fields(layout.tokenizer, rows.texts))
    asked = [[]] if layout.is_shared else [[(question,)] for question in questions]
    packs = [[(layout.text(row, chains),)] for chains in asked for row in fields]
    (text,) = collate(packs, (layout.max_length + 3,), packs[0][0])
    if layout.is_shared:
        tokens, shares = jax.jit(lambda params, text: shared_answers(network, layout, params, text))(weights, text)
        tokens = tokens.reshape(len(rows), len(questions), -1).swapaxes(0, 1)
        for name in ("course", "meat", "method"):
            np.testing.assert_allclose(shares[f"{name}_probabilities"], expected[name].probabilities, atol=1e-4)
    else:
        length = questions[-1].open.longest
        tokens = jax.jit(lambda params, text: text_answers(network, layout, params, text, length))(weights, text)
        tokens = tokens.reshape(len(questions), len(rows), -1)

    for question, answers in zip(questions, tokens.tolist(), strict=True):
        said, labels = [tuple(row[: row.index(END) + 1]) for row in answers], expected[question.task.name].labels
        if question.open:
            assert [layout.tokenizer.decode(answer[:-1]) for answer in said] == labels
        else:
            assert said == [question.options[label] for label in labels]
