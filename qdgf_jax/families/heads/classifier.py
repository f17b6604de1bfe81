"""The heads family as the trainer and the Python API see it."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qdgf_jax.data.names import listing, quote
from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.encoding.feed import Examples
from qdgf_jax.encoding.head_examples import head_examples
from qdgf_jax.encoding.heads import Head, Heads, plan_heads
from qdgf_jax.encoding.windows import Reader
from qdgf_jax.families.classifier import Model
from qdgf_jax.families.heads.answering import answer
from qdgf_jax.families.heads.encoders import open_encoder
from qdgf_jax.families.heads.objective import HeadsObjective
from qdgf_jax.families.heads.stored import describe_heads, described_heads, read_model
from qdgf_jax.models.heads import head_shapes, new_head, of_group, parameter_name
from qdgf_jax.models.layers import Params
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.tensor_files import Tensors
from qdgf_jax.training.sharding import Placement

_log = logging.getLogger(__name__)


class HeadsClassifier:
    def __init__(
        self, source: ModelSource, model: Model, spec: Spec, settings: Heads, learnt: Rows | Mapping[str, Any]
    ) -> None:
        """`learnt` is the training rows, or the memo of a classifier that was made from them."""
        self.source, self.spec, self._settings = source, spec, settings
        self._is_new = isinstance(learnt, Rows)
        self.heads = plan_heads(spec, learnt) if isinstance(learnt, Rows) else described_heads(learnt, source.name)
        self.encoder = encoder = open_encoder(source, model.numerics)
        self.max_length = max_length = min(model.max_length, encoder.max_length or model.max_length)
        if self._is_new and max_length < model.max_length:
            _log.warning("%s reads at most %d tokens, so that is the length limit.", source.name, max_length)
        self.reader = Reader(spec, encoder.tokenizer, max_length, encoder.types)
        self.objective = HeadsObjective(encoder.network, self.heads, tuple(spec.tasks), settings.pooling)
        self._noticed: set[tuple[str, str]] = set()

    def memo(self) -> dict[str, Any]:
        return describe_heads(self.heads)

    def model_config(self) -> dict[str, Any]:
        return self.encoder.network.config.to_json() | self.memo()

    def load_weights(self, seed: int) -> Tensors:
        """A head of an earlier run is kept where its task has the same name, type and options."""
        earlier, stored = read_model(self.source, self.encoder)
        weights, kept = {name: stored[name] for name in self.encoder.shapes}, []
        for head in self.heads:
            parts = new_head(head, self.encoder.width, np.random.default_rng([seed, head.number]))
            if old := next(filter(head.has_outputs_of, earlier), None):
                kept.append(head.task)
                for part in parts.keys() & head_shapes(old, self.encoder.width).keys():
                    stacked = stored[parameter_name(old, part)]
                    parts[part] = np.stack([of_group(stacked, group) for group in old.group_indices(head.groups)])
            weights |= {parameter_name(head, part): x for part, x in parts.items()}
        if earlier and self._is_new:
            new = [head.task for head in self.heads if head.task not in kept]
            _log.info("Heads kept from the run: %s. New heads: %s.", listing(kept) or "none", listing(new) or "none")
        return weights

    def params_of(self, weights: Tensors) -> Params:
        return dict(weights)

    def weights_with(self, weights: Tensors, params: Params) -> Tensors:
        return dict(params)

    def examples(self, rows: Rows) -> Examples:
        examples = head_examples(self.heads, self.reader.windows(rows), rows)
        if self._settings.batches == "mixed" or rows.datasets is None:
            return examples
        return replace(examples, sources=np.unique(rows.datasets, return_inverse=True)[1][examples.rows])

    def predict(self, params: Params, rows: Rows, placement: Placement) -> dict[str, Prediction]:
        mains = tuple(head for head in self.heads if self.spec.tasks[head.task].role == "main")
        for head in mains:
            self._notice_unseen_languages(head, rows)
        return answer(replace(self.objective, heads=mains), self.reader, params, rows, placement)

    def _notice_unseen_languages(self, head: Head, rows: Rows) -> None:
        if head.by != "language":
            return
        datasets = self.spec.tasks[head.task].datasets
        pairs = zip(rows.languages, rows.datasets or [""] * len(rows), strict=True)
        asked = {language for language, dataset in pairs if not datasets or dataset in datasets}
        if unseen := sorted(x for x in asked - set(head.groups) if (head.task, x) not in self._noticed):
            self._noticed |= {(head.task, language) for language in unseen}
            message = "The task %s has no head for the language %s, so the mean of its heads answers."
            _log.warning(message, quote(head.task), listing(unseen))

    def tokens(self, rows: Rows) -> Iterator[tuple[int, int]]:
        tokenizer = self.encoder.tokenizer
        for pieces, are_words in self.reader.pieces(rows):
            frame = tokenizer.frame_length(1 if are_words else len(pieces))
            yield frame + sum(map(len, pieces)), sum(piece.count(tokenizer.unknown) for piece in pieces)

    def show(self, rows: Rows) -> str:
        decode = self.encoder.tokenizer.plain.decode
        lines = [f"Encoder: {decode(window.tokens.tolist())}" for window in self.reader.windows(rows.take([0]))]
        for head in self.heads:
            if (label := rows.labels[head.task][0]) is not None:
                shown = " ".join(map(str, label)) if isinstance(label, tuple) else label
                lines.append(f"Head: {head.task} → {shown}")
        return "\n".join(lines)
