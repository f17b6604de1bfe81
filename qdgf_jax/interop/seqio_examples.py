"""Any registered text-to-text task or mixture, as examples for the built-in trainer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qdgf_jax.data.names import suggestion
from qdgf_jax.encoding.feed import Examples
from qdgf_jax.encoding.packing import Example
from qdgf_jax.encoding.trees import Text, line_of
from qdgf_jax.errors import UserError
from qdgf_jax.interop.seqio_vocabularies import ModelVocabulary
from qdgf_jax.interop.stack import seqio, tf
from qdgf_jax.models.source import ModelSource

_MOST_HELD_OUT = 500


def registered(name: str) -> Any:
    known = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    if name not in known:
        hint = suggestion(name, known) or " Name the module that registers it."
        raise UserError(f"No SeqIO task or mixture is registered as {name!r}.{hint}")
    return seqio.get_mixture_or_task(name)


def text_to_text_task(name: str, source: ModelSource) -> Any:
    """The registered task or mixture, if the model can learn it."""
    provider, vocabulary = registered(name), ModelVocabulary(source)
    for key in ("inputs", "targets"):
        if (feature := provider.output_features.get(key)) is None or feature.rank != 1:
            raise UserError(f"{name} is not text-to-text: its feature {key!r} must be a line of tokens.")
        if vocabulary != feature.vocabulary:
            raise UserError(f"The {key} of {name} use another vocabulary than {source.name}. Use its spiece.model.")
    return provider


def _read(task: Any, split: str, lengths: Mapping[str, int], seed: int, most: int | None) -> list[Example]:
    dataset = task.get_dataset(lengths, split, use_cached=task.requires_caching, shuffle=most is not None, seed=seed)
    if most is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UserError(f"The task {task.name} never ends, so it has no epochs. Set Training.steps.")
    pairs = ((example["inputs"], example["targets"]) for example in dataset.take(most or -1).as_numpy_iterator())
    return [(Text(inputs), line_of(targets.tolist())) for inputs, targets in pairs if len(inputs) and len(targets)]


def _tasks(provider: Any, split: str) -> list[Any]:
    return [task for task in seqio.get_subtasks(provider) if split in task.splits]


def training_examples(
    provider: Any, lengths: Mapping[str, int], seed: int, most: int | None
) -> tuple[Examples, Callable[[np.random.Generator], np.ndarray]]:
    """Up to `most` examples of each task, and what draws an epoch from them at the mixture's rates."""
    read = {
        task: examples for task in _tasks(provider, "train") if (examples := _read(task, "train", lengths, seed, most))
    }
    if not read:
        raise UserError(f"{provider.name} has no examples in a split named 'train'.")
    rates = np.array([provider.get_rate(task) if isinstance(provider, seqio.Mixture) else 1.0 for task in read])
    examples = [example for part in read.values() for example in part]
    members = np.split(np.arange(len(examples)), np.cumsum([len(part) for part in read.values()])[:-1])

    def epoch(random: np.random.Generator) -> np.ndarray:
        quotas = random.multinomial(len(examples), rates / rates.sum())
        return np.concatenate(
            [np.resize(random.permutation(m), quota) for m, quota in zip(members, quotas, strict=True)]
        )

    return Examples.fixed(examples, range(len(examples))), epoch


def validation_examples(provider: Any, lengths: Mapping[str, int]) -> Examples | None:
    tasks = _tasks(provider, "validation")
    most = -(-_MOST_HELD_OUT // max(1, len(tasks)))
    examples = [example for task in tasks for example in _read(task, "validation", lengths, 0, most)]
    return Examples.fixed(examples, range(len(examples))) if examples else None
