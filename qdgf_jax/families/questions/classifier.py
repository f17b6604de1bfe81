"""The questions family as the trainer and the Python API see it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Spec
from qdgf_jax.encoding.feed import Examples
from qdgf_jax.encoding.layout import Chain, Layout
from qdgf_jax.encoding.questions import OpenVocabulary, Questions, open_vocabulary
from qdgf_jax.encoding.tokenizer import UNKNOWN, Tokenizer, load_tokenizer, tokenize_fields
from qdgf_jax.errors import UserError
from qdgf_jax.families.classifier import Model
from qdgf_jax.families.heads.stored import require_decoder
from qdgf_jax.families.questions.answering import Answering
from qdgf_jax.families.questions.objective import TreeObjective
from qdgf_jax.models.layers import Params
from qdgf_jax.models.source import ModelSource
from qdgf_jax.models.t5 import OUTPUT, T5
from qdgf_jax.models.t5_config import MODEL_TYPES, T5Config
from qdgf_jax.models.t5_weights import load_t5
from qdgf_jax.models.tensor_files import Tensors
from qdgf_jax.training.sharding import Placement


class TextToText:
    """A whole T5 under a loss on its full vocabulary."""

    def __init__(self, source: ModelSource, model: Model) -> None:
        if source.model_type not in MODEL_TYPES:
            raise UserError(f"Only T5 and mT5 write text, and {source.name} is of type {source.model_type}.")
        require_decoder(source)
        self.source = source
        self.network = T5(T5Config.from_json(source.config), model.numerics)
        self.tokenizer: Tokenizer = load_tokenizer(source.file, source.name)
        self.objective = TreeObjective(self.network, ("text",))

    def model_config(self) -> dict[str, Any]:
        return self.network.config.to_json()

    def load_weights(self, seed: int) -> Tensors:
        return load_t5(self.source)

    def params_of(self, weights: Tensors) -> Params:
        return dict(weights)

    def weights_with(self, weights: Tensors, params: Params) -> Tensors:
        return dict(params)


class QuestionsClassifier(TextToText):
    def __init__(
        self, source: ModelSource, model: Model, spec: Spec, settings: Questions, learnt: Rows | Mapping[str, Any]
    ) -> None:
        """`learnt` is the training rows, or the memo of a classifier that was made from them."""
        super().__init__(source, model)
        self.spec, self.max_length = spec, model.max_length
        if isinstance(learnt, Rows):
            self._open = {
                name: open_vocabulary([str(x) for x in learnt.labels[name] if x is not None], self.tokenizer, settings)
                for name, task in spec.tasks.items()
                if task.type == "text"
            }
        else:
            self._open = {name: OpenVocabulary(tuple(x["tokens"]), x["longest"]) for name, x in learnt.items()}
        self.layout = Layout(spec, self.tokenizer, settings, model.max_length, self._open)
        allowed = self.layout.allowed if self.layout.is_shared else None
        self.objective = TreeObjective(self.network, tuple(spec.tasks), allowed)

    def memo(self) -> dict[str, Any]:
        return {name: asdict(vocabulary) for name, vocabulary in self._open.items()}

    def params_of(self, weights: Tensors) -> Params:
        """The shared layout never reads the rest of the output matrix, so it is not trained or put on a device."""
        if not self.layout.is_shared:
            return dict(weights)
        return weights | {OUTPUT: np.take(weights[OUTPUT], self.layout.answer_tokens, axis=1)}

    def weights_with(self, weights: Tensors, params: Params) -> Tensors:
        if not self.layout.is_shared:
            return dict(params)
        output = np.array(weights[OUTPUT])
        output[:, self.layout.answer_tokens] = params[OUTPUT]
        return params | {OUTPUT: output}

    def examples(self, rows: Rows) -> Examples:
        return self.layout.examples(rows)

    def _main_chains(self) -> list[Chain]:
        """The chains with a main task, without what follows the last one."""
        lasts = (
            [i for i, question in enumerate(chain) if question.task.role == "main"] for chain in self.layout.chains
        )
        return [chain[: last[-1] + 1] for chain, last in zip(self.layout.chains, lasts, strict=True) if last]

    def predict(self, params: Params, rows: Rows, placement: Placement) -> dict[str, Prediction]:
        layout, fields = self.layout, list(tokenize_fields(self.tokenizer, rows.texts))
        answering = Answering(self.network, layout, params, placement, len(rows))
        for chains in layout.groups(self._main_chains()):
            answering.ask([layout.text(row, chains) for row in fields], chains)
        mains = (question for question in layout.questions if question.task.role == "main")
        return {question.task.name: answering.prediction(question) for question in mains}

    def tokens(self, rows: Rows) -> Iterator[tuple[int, int]]:
        frame = max(len(self.layout.text([], chains).tokens) for chains in self.layout.groups(self.layout.chains))
        for fields in tokenize_fields(self.tokenizer, rows.texts):
            yield frame + sum(map(len, fields)), sum(field.count(UNKNOWN) for field in fields)

    def show(self, rows: Rows) -> str:
        layout, decode = self.layout, self.tokenizer.decode
        chains = layout.groups(layout.chains)[0]
        lines = [
            f"Encoder: {decode(layout.text(next(tokenize_fields(self.tokenizer, rows.texts[:1])), chains).tokens)}"
        ]
        for chain in chains:
            labels = ((question, rows.labels[question.task.name][0]) for question in chain)
            said = [
                f"{decode(layout.lead_in(question))} → {decode(layout.answer(question, str(label)))}".strip()
                for question, label in labels
                if label is not None
            ]
            lines += [f"Decoder: {' | '.join(said)}"] if said else []
        return "\n".join(lines)
