"""Synthetic rows and predictions for every task type."""

import numpy as np
import pytest

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Data, Spec, Task


class Make:
    @staticmethod
    def spec(**tasks):
        """Each keyword names a task and gives its settings; the role is main unless they say otherwise."""
        tasks = {name: Task(**{"name": name, "column": name, "role": "main", **more}) for name, more in tasks.items()}
        return Spec(data=Data(text=("text",), path="rows.csv"), tasks=tasks)

    @staticmethod
    def rows(*, languages=None, texts=None, words=None, datasets=None, **labels):
        count = len(next(iter(labels.values())))
        texts = texts or [f"text {row}" for row in range(count)]
        ids = [f"row{row}" for row in range(count)]
        return Rows([(text,) for text in texts], languages or ["en"] * count, ids, labels, datasets, words)

    @staticmethod
    def classes(options, count, *, sharpness=1.0, seed=0):
        """Gold labels, and a prediction that is calibrated once its logits are divided by `sharpness`."""
        random = np.random.default_rng(seed)
        logits = 2 * random.normal(size=(count, len(options))) - np.arange(len(options))
        gold = [options[i] for i in (logits + random.gumbel(size=logits.shape)).argmax(axis=1)]
        probabilities = np.exp(sharpness * logits)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return gold, Prediction([options[i] for i in logits.argmax(axis=1)], probabilities)


@pytest.fixture
def make():
    return Make
