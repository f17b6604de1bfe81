"""How well a model's tokenizer and length limit suit a data set."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.families.classifier import Classifier
from qdgf_jax.reports.tables import Table, Value

_MANY_CUT, _MANY_UNKNOWN = 0.5, 0.02


class TokenFigures(NamedTuple):
    table: Table
    warnings: list[str]


def token_figures(classifier: Classifier, dataset: Dataset, model: str, most_rows: int) -> TokenFigures:
    """Lengths and unknown tokens per language, over all splits. A large table is sampled at even steps."""
    by_language: dict[str, list[tuple[int, int]]] = defaultdict(list)
    stride = -(-sum(map(len, dataset.splits.values())) // most_rows)
    for split in dataset.splits.values():
        rows = split.take(range(0, len(split), stride))
        for language, figures in zip(rows.languages, classifier.tokens(rows), strict=True):
            by_language[language].append(figures)

    limit, warnings = classifier.max_length, []
    lines: list[list[Value]] = []
    for language, found in by_language.items():
        lengths, unknown = np.array(found).T
        cut, unknown_rate = np.mean(lengths > limit), unknown.sum() / max(lengths.sum(), 1)
        count = f"{'about ' * (stride > 1)}{stride * np.sum(lengths > limit):,} ({cut:.0%})"
        lines.append([language, f"{np.median(lengths):.0f}", f"{lengths.max():,}", count, f"{unknown_rate:.1%}"])
        if cut > _MANY_CUT:
            warnings.append(f"{cut:.0%} of the texts in {language} are cut at {limit} tokens.")
        if unknown_rate > _MANY_UNKNOWN:
            warnings.append(f"{unknown_rate:.1%} of the tokens in {language} are unknown to {model}.")
    columns = ["language", "median", "longest", f"cut at {limit}", "unknown"]
    return TokenFigures(Table(f"Tokens, for {model}", columns, lines), warnings)
