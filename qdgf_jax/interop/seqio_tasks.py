"""A data set as SeqIO tasks. Their tokens come from `Layout`, called row by row from `tf.data`."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qdgf_jax.data.dataset import Dataset
from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Task
from qdgf_jax.encoding.layout import Layout, Question
from qdgf_jax.encoding.questions import open_answer_tokens
from qdgf_jax.encoding.span_corruption import MIN_TOKENS, corrupt, corrupted_lengths, longest_text
from qdgf_jax.encoding.tokenizer import END, Tokenizer, load_tokenizer, tokenize_fields
from qdgf_jax.encoding.trees import Tree, grow
from qdgf_jax.errors import UserError
from qdgf_jax.evaluation.scores import score
from qdgf_jax.evaluation.tally import labelled_rows
from qdgf_jax.interop.seqio_vocabularies import AnswersVocabulary, ModelVocabulary
from qdgf_jax.interop.stack import seqio, tf
from qdgf_jax.models.source import ModelSource
from qdgf_jax.training.settings import Pretraining

Lengths = Mapping[str, int] | None  # SeqIO's `sequence_length`

_ANY_LENGTH = 8192  # for what does not depend on the input's length
_MOST_BUFFERED = 1000


def _source(splits: Mapping[str, Rows]) -> Any:
    filled = {name: rows for name, rows in splits.items() if len(rows)}

    def read(split: str, shuffle_files: bool, seed: int | None = None) -> Any:
        if (rows := filled.get(split)) is None:
            raise UserError(f"This task has no {split} rows. Its splits are: {', '.join(filled)}.")
        if shuffle_files:  # hosts take their shares of this order, so they must all draw the same one
            rows = rows.take(np.random.default_rng(seed or 0).permutation(len(rows)))
        width = max(map(len, rows.texts))
        labels = ({name: column[row] for name, column in rows.labels.items()} for row in range(len(rows)))
        columns = {
            "text": [[*fields, *[""] * (width - len(fields))] for fields in rows.texts],
            "labels": [json.dumps(row, ensure_ascii=False) for row in labels],
            "language": list(rows.languages),
            "id": [row_id or "" for row_id in rows.ids],
        }
        return tf.data.Dataset.from_tensor_slices({name: tf.constant(column) for name, column in columns.items()})

    return seqio.FunctionDataSource(read, list(filled), {name: len(rows) for name, rows in filled.items()})


def _strings(fields: np.ndarray) -> tuple[str, ...]:
    return tuple(field.decode() for field in fields)


def _tokenized(dataset: Any, encode: Callable[[tuple[str, ...], dict], tuple], targets_shape: Sequence[Any]) -> Any:
    """`encode` gives a row's inputs and targets, and then both as text."""

    def convert(example: Mapping[str, Any]) -> dict[str, Any]:
        inputs, targets, inputs_text, targets_text = tf.numpy_function(
            lambda fields, labels: encode(_strings(fields), json.loads(labels)),
            [example["text"], example["labels"]],
            [tf.int32, tf.int32, tf.string, tf.string],
            stateful=False,
        )
        return {
            **example,
            "inputs": tf.ensure_shape(inputs, [None]),
            "targets": tf.ensure_shape(targets, targets_shape),
            "inputs_pretokenized": tf.ensure_shape(inputs_text, []),
            "targets_pretokenized": tf.ensure_shape(targets_text, []),
        }

    return dataset.map(convert)


def _require_room(lengths: Lengths, needed: int) -> None:
    """SeqIO would cut the targets, and with them labels."""
    if (given := (lengths or {}).get("targets")) is not None and given < needed:
        raise UserError(f"The feature length of 'targets' is {given}, which would cut answers. Raise it to {needed}.")


def _teachable(layout: Layout, question: Question, label: Any) -> str | None:
    """A dev or test label that no training row prepares for cannot stand in a tree. Metrics still count it."""
    if label is None or question.open is None:
        return label if label in question.options else None
    return label if set(layout.answer(question, label)) <= set(question.open.tokens) else None


def _for_trees(layout: Layout, texts: Sequence[tuple[str, ...]], labels: Mapping[str, Sequence[Any]]) -> Rows:
    kept = {q.task.name: [_teachable(layout, q, label) for label in labels[q.task.name]] for q in layout.questions}
    return Rows(texts, [""] * len(texts), [None] * len(texts), kept)


def _answer_tokens(layout: Layout, question: Question, label: str) -> tuple[int, ...]:
    return question.options.get(label) or open_answer_tokens(label, layout.tokenizer, layout.settings)


@dataclass(frozen=True)
class SpecTasks:
    """The tasks of one spec, whose names all start with `name`."""

    name: str
    dataset: Dataset
    unlabelled: Rows | None  # more texts for span corruption
    source: ModelSource
    layout: Callable[[str, int], Layout]  # by its name and the input's length
    max_length: int  # where SeqIO gives none
    pretraining: Pretraining

    @cached_property
    def vocabulary(self) -> ModelVocabulary:
        return ModelVocabulary(self.source)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.source.file, self.source.name)

    @property
    def _splits(self) -> dict[str, Rows]:
        return {"train": self.dataset.train, "validation": self.dataset.dev, "test": self.dataset.test}

    def _input_length(self, lengths: Lengths) -> int:
        return (lengths or {}).get("inputs") or self.max_length

    def register(self, scored_split: str | None = None) -> None:
        """Replaces any tasks of the same names.

        T5X infers on every task of a mixture, so with `scored_split` it has only the main tasks with labels there.
        """
        names, rates = set(), {}
        for task in self.dataset.spec.tasks.values():
            name = f"{self.name}.{re.sub(r'[^0-9A-Za-z]', '_', task.name)}"
            while name in names:
                name += "_"
            names.add(name)
            self._add_question(name, task)
            if not scored_split or (task.role == "main" and len(labelled_rows(task, self._splits[scored_split]))):
                rates[name] = task.weight * len(labelled_rows(task, self.dataset.train))
        if not rates:
            raise UserError(f"No main task has a label in the {scored_split} rows. Choose another split.")
        seqio.MixtureRegistry.remove(f"{self.name}_mixture")
        seqio.MixtureRegistry.add(f"{self.name}_mixture", list(rates.items()))
        self._add_shared()
        self._add_span_corruption()

    def _add(
        self, name: str, splits: Mapping[str, Rows], preprocessor: Callable, targets: Any = None, **more: Any
    ) -> None:
        seqio.TaskRegistry.remove(name)
        seqio.TaskRegistry.add(
            name,
            source=_source(splits),
            output_features={
                "inputs": seqio.Feature(self.vocabulary),
                "targets": targets or seqio.Feature(self.vocabulary),
            },
            preprocessors=[preprocessor],
            # The source is shuffled already. A buffer as large as it would mix epochs, and show rows unequally often.
            shuffle_buffer_size=min(_MOST_BUFFERED, len(splits["train"]) // 8 + 1),
            **more,
        )

    def _scoring(self, tasks: Sequence[Task], labels_of: Callable[[str], Mapping[str, Any]]) -> dict[str, Any]:
        """A postprocessor that turns a model's output into labels by task, and the metrics of `qdgf evaluate`."""
        scored = {task.name: task.model_copy(update={"role": "main"}) for task in tasks}
        spec = self.dataset.spec.model_copy(update={"tasks": scored})

        def postprocess(output: str, example: Any = None, is_target: bool = False) -> Mapping[str, Any]:
            if not is_target:
                return labels_of(output)
            gold = json.loads(example["labels"])
            return {"language": example["language"].decode(), "labels": {name: gold[name] for name in scored}}

        def metrics(targets: Sequence[Any], predictions: Sequence[Any]) -> dict[str, float]:
            gold = {name: [target["labels"][name] for target in targets] for name in scored}
            rows = Rows([()] * len(targets), [target["language"] for target in targets], [None] * len(targets), gold)
            answers = {name: Prediction([labels[name] for labels in predictions]) for name in scored}
            return score(spec, rows, answers, intervals=False).scalars()

        return {"postprocess_fn": postprocess, "metric_fns": [metrics]}

    def _longest_answer(self, task: Task) -> int:
        layout = self.layout("paper", _ANY_LENGTH)
        question = layout.questions[list(self.dataset.spec.tasks).index(task.name)]
        labels = {label for rows in self._splits.values() for label in rows.labels[task.name] if label is not None}
        return max(len(_answer_tokens(layout, question, str(label))) for label in {*labels, *task.labels})

    def _add_question(self, name: str, task: Task) -> None:
        index = list(self.dataset.spec.tasks).index(task.name)

        def ask(dataset: Any, sequence_length: Lengths = None) -> Any:
            layout = self.layout("paper", self._input_length(sequence_length))
            question, decode = layout.questions[index], layout.tokenizer.decode
            _require_room(sequence_length, self._longest_answer(task))

            def encode(fields: tuple[str, ...], labels: dict) -> tuple:
                inputs = layout.text(next(tokenize_fields(layout.tokenizer, [fields])), [(question,)]).tokens
                targets = np.array(_answer_tokens(layout, question, labels[task.name]), np.int32)
                return inputs, targets, decode(inputs), decode(targets.tolist())

            return _tokenized(dataset, encode, [None])

        def labels_of(output: str) -> dict[str, str | None]:
            layout = self.layout("paper", _ANY_LENGTH)
            options = layout.questions[index].options
            labels = {layout.tokenizer.decode(tokens).strip(): label for label, tokens in options.items()}
            return {task.name: labels.get(output.strip()) if options else output}

        splits = {split: rows.take(labelled_rows(task, rows)) for split, rows in self._splits.items()}
        self._add(name, splits, ask, **self._scoring([task], labels_of))

    @cached_property
    def _largest_tree(self) -> int:
        layout, rows = self.layout("shared", _ANY_LENGTH), Rows.concat(list(self._splits.values()))
        return int(layout.examples(_for_trees(layout, [()] * len(rows), rows.labels)).lengths[:, 1].max())

    def _add_shared(self) -> None:
        mains = self.dataset.spec.main_tasks

        def ask(dataset: Any, sequence_length: Lengths = None) -> Any:
            layout = self.layout("shared", self._input_length(sequence_length))
            _require_room(sequence_length, self._largest_tree)

            def encode(fields: tuple[str, ...], labels: dict) -> tuple:
                found = layout.examples(_for_trees(layout, [fields], {name: [x] for name, x in labels.items()}))
                if len(found.rows):
                    text, tree = found.get(0, 0)
                else:  # a row without labels can still be predicted
                    text, tree = layout.text(next(tokenize_fields(layout.tokenizer, [fields])), []), grow([])[0]
                gold = json.dumps({task.name: labels[task.name] for task in mains}, ensure_ascii=False)
                return text.tokens, np.stack(tree, axis=1), layout.tokenizer.decode(text.tokens), gold

            return _tokenized(dataset, encode, [None, len(Tree._fields)])

        trees = seqio.Feature(AnswersVocabulary(lambda: self.layout("shared", _ANY_LENGTH)), add_eos=False, rank=2)
        self._add(f"{self.name}_shared", self._splits, ask, trees, **self._scoring(mains, json.loads))

    def _span_lengths(self, input_length: int) -> tuple[int, int]:
        """The most tokens of text that fit in the inputs, and the length of their targets."""
        how = len(self._tokenizer.sentinels()), self.pretraining.noise_density, self.pretraining.mean_span
        longest = longest_text(input_length, *how)
        return longest, corrupted_lengths(longest, *how)[1]

    def _add_span_corruption(self) -> None:
        noise = self.pretraining.noise_density, self.pretraining.mean_span

        def hide_spans(dataset: Any, sequence_length: Lengths = None) -> Any:
            tokenizer, sentinels = self._tokenizer, self._tokenizer.sentinels()
            longest, needed = self._span_lengths(self._input_length(sequence_length))
            _require_room(sequence_length, needed)

            def tokenize(fields: np.ndarray) -> np.ndarray:
                return np.array(
                    [t for field in next(tokenize_fields(tokenizer, [_strings(fields)])) for t in field], np.int32
                )

            def parts(example: Mapping[str, Any]) -> Any:
                """A long text is split into equal parts rather than cut."""
                tokens = tf.ensure_shape(
                    tf.numpy_function(tokenize, [example["text"]], tf.int32, stateful=False), [None]
                )
                count = tf.maximum(1, -(-tf.size(tokens) // longest))
                edges = tf.range(count + 1) * tf.size(tokens) // count
                return tf.data.Dataset.range(tf.cast(count, tf.int64)).map(lambda i: tokens[edges[i] : edges[i + 1]])

            def draw(tokens: np.ndarray, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                return corrupt(tokens, sentinels, END, np.random.default_rng(seed.astype(np.uint32)), *noise)

            @seqio.map_over_dataset(num_seeds=1)
            def corrupted(tokens: Any, seed: Any) -> dict[str, Any]:
                inputs, targets = tf.numpy_function(draw, [tokens, seed], [tf.int32, tf.int32], stateful=False)
                return {"inputs": tf.ensure_shape(inputs, [None]), "targets": tf.ensure_shape(targets, [None])}

            return corrupted(dataset.flat_map(parts).filter(lambda tokens: tf.size(tokens) >= MIN_TOKENS))

        texts = [*self.dataset.train.texts, *(self.unlabelled.texts if self.unlabelled else ())]
        splits = {
            "train": Rows(texts, [""] * len(texts), [None] * len(texts)),
            "validation": replace(self.dataset.dev, labels={}),
        }
        self._add(f"{self.name}_span_corruption", splits, hide_spans)

    def targets_length(self, task_name: str, input_length: int) -> int:
        """The least feature length of `targets` that cuts nothing, for one of these tasks or their mixture."""
        if task_name == f"{self.name}_shared":
            return self._largest_tree
        if task_name == f"{self.name}_span_corruption":
            return self._span_lengths(input_length)[1]
        return max(map(self._longest_answer, self.dataset.spec.tasks.values()))
