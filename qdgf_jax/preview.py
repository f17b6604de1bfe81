"""How a model will read a data set, before any training."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.encoding.mixing import restrict
from qdgf_jax.errors import ModelUnavailable
from qdgf_jax.families.classifier import Classifier
from qdgf_jax.models.source import ModelSource
from qdgf_jax.reports.tables import Table, Value
from qdgf_jax.settings import Settings, resolve_settings
from qdgf_jax.trained import build_classifier

_MOST_SAMPLED = 20_000
_MANY_CUT, _MANY_UNKNOWN = 0.5, 0.02


@dataclass(frozen=True)
class Preview:
    tokens: Table | None = None
    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def token_figures(classifier: Classifier, dataset: Dataset, settings: Settings) -> Preview:
    """Lengths and unknown tokens per language, over all splits. A large table is sampled at even steps."""
    by_language: dict[str, list[tuple[int, int]]] = defaultdict(list)
    stride = -(-sum(map(len, dataset.splits.values())) // _MOST_SAMPLED)
    for split in dataset.splits.values():
        rows = split.take(range(0, len(split), stride))
        for language, figures in zip(rows.languages, classifier.tokens(rows), strict=True):
            by_language[language].append(figures)

    limit, warnings = settings.model.max_length, []
    lines: list[list[Value]] = []
    for language, found in by_language.items():
        lengths, unknown = np.array(found).T
        cut, unknown_rate = np.mean(lengths > limit), unknown.sum() / lengths.sum()
        count = f"{'about ' * (stride > 1)}{stride * np.sum(lengths > limit):,} ({cut:.0%})"
        lines.append([language, f"{np.median(lengths):.0f}", f"{lengths.max():,}", count, f"{unknown_rate:.1%}"])
        if cut > _MANY_CUT:
            warnings.append(f"{cut:.0%} of the texts in {language} are cut at --max-length {limit}.")
        if unknown_rate > _MANY_UNKNOWN:
            warnings.append(f"{unknown_rate:.1%} of the tokens in {language} are unknown to {settings.model.name}.")
    columns = ["language", "median", "longest", f"cut at {limit}", "unknown"]
    return Preview(Table(f"Tokens, for {settings.model.name}", columns, lines), [], warnings)


def preview(dataset: Dataset, given: Mapping[str, Any]) -> Preview:
    try:
        settings = resolve_settings(given)
        dataset = restrict(dataset, settings.mixing)
        classifier = build_classifier(ModelSource(settings.model.name), settings, dataset.spec, dataset.train)
    except ModelUnavailable as error:
        return Preview(lines=[f"The tokenizer cannot be loaded, so the token figures are left out. {error}"])
    figures = token_figures(classifier, dataset, settings)
    lines = ["The first training row, as the model sees it:", classifier.show(dataset.train), ""]
    lines += [_estimate(classifier, dataset, settings)]
    return Preview(figures.tokens, [line for text in lines for line in text.splitlines()], figures.warnings)


def _estimate(classifier: Classifier, dataset: Dataset, settings: Settings) -> str:
    from qdgf_jax import jobs
    from qdgf_jax.training.estimate import estimate

    sample = dataset.train.take(range(0, len(dataset.train), -(-len(dataset.train) // _MOST_SAMPLED)))
    placement, lengths = jobs.start(settings), classifier.examples(sample).lengths
    passes = settings.training.epochs * len(dataset.train) / len(sample)
    if settings.training.steps:
        passes = settings.training.steps * settings.training.batch_size / len(lengths)
    hours, gigabytes = estimate(classifier.model_config(), lengths, passes, settings.model.dtype, placement.mesh.size)
    time = f"{hours:.1f} hours" if hours > 1.5 else f"{max(1, round(60 * hours))} min"
    return f"A rough estimate for training on this machine: {time}, and {gigabytes:.0f} GB of memory."
