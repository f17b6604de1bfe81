"""From rows and answers to the encoder's and the decoder's streams, in the shared layout or the paper's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from qdgf_jax.data.rows import Rows
from qdgf_jax.data.spec import Spec, Task
from qdgf_jax.encoding.feed import Examples
from qdgf_jax.encoding.questions import (
    OpenVocabulary,
    Questions,
    answer_text,
    distinct_tokens,
    open_answer_tokens,
    prompt_text,
)
from qdgf_jax.encoding.tokenizer import END, Tokenizer, cut_fields, tokenize_fields
from qdgf_jax.encoding.trees import Mark, Path, Text, Tree, grow
from qdgf_jax.encoding.trie import Tokens, Trie
from qdgf_jax.errors import UserError

_LEAST_TEXT = 8  # tokens that a prompt in the encoder has to leave


@dataclass(frozen=True, eq=False)
class Question:
    task: Task
    index: int
    prompt: Tokens
    options: dict[str, Tokens]  # by label, each with the end token; empty for an open answer
    trie: Trie | None
    open: OpenVocabulary | None


Chain = tuple[Question, ...]  # each sees the answers before it; most chains hold one question


class Layout:
    def __init__(
        self,
        spec: Spec,
        tokenizer: Tokenizer,
        settings: Questions,
        max_length: int,
        open_vocabularies: Mapping[str, OpenVocabulary],
    ) -> None:
        self.tokenizer, self.settings, self.max_length = tokenizer, settings, max_length
        self.is_shared = settings.layout == "shared"
        tasks = list(spec.tasks.values())
        prompts = distinct_tokens([prompt_text(task, settings) for task in tasks], tokenizer)
        self.questions = [
            self._question(task, index, prompt, open_vocabularies)
            for index, (task, prompt) in enumerate(zip(tasks, prompts, strict=True))
        ]
        self.chains = self._chains(spec)
        self._context = tuple(tokenizer.encode(["Context:"])[0])
        for chain in self.chains:
            self._frame([chain])

        # A choice is a set of tokens that may come next: a fork's children, or an open answer's vocabulary.
        sets = [tokens for question in self.questions for tokens in self._token_sets(question)]
        self._choices = {tokens: choice for choice, tokens in enumerate(dict.fromkeys(sets), 1)}
        self.answer_tokens = np.array(sorted({token for tokens in sets for token in tokens}))
        is_in = [np.isin(self.answer_tokens, tokens) for tokens in self._choices]
        self.allowed = np.stack([np.ones(len(self.answer_tokens), bool), *is_in])
        self._answer_path = cache(self._answer_path)  # type: ignore[method-assign]

    def _question(self, task: Task, index: int, prompt: Tokens, opens: Mapping[str, OpenVocabulary]) -> Question:
        if task.type == "text":
            return Question(task, index, prompt, {}, None, opens[task.name])
        if task.type != "class":
            raise UserError(
                f"The task {task.name} is of type {task.type}, and questions serve only class and text. "
                "Use an encoder model, or put heads on this one with --gin.Model.family=\"'heads'\"."
            )
        texts = [answer_text(option, self.settings) for option in task.options]
        options = [(*tokens, END) for tokens in distinct_tokens(texts, self.tokenizer)]
        return Question(task, index, prompt, dict(zip(task.labels, options, strict=True)), Trie.of(options), None)

    def _chains(self, spec: Spec) -> list[Chain]:
        by_name = {question.task.name: question for question in self.questions}
        mains = [task.name for task in spec.main_tasks]
        names = dict.fromkeys(name for entry in self.settings.chain for name in (mains if entry == "*" else [entry]))
        # A task that the protocol or the data leaves out drops out of the chain.
        chain = tuple(by_name[name] for name in names if name in by_name)
        return [*([chain] if chain else []), *((question,) for question in self.questions if question not in chain)]

    @staticmethod
    def _token_sets(question: Question) -> list[Tokens]:
        if question.trie:
            return [fork.children for fork in question.trie.forks]
        return [question.open.tokens] if question.open else []

    def groups(self, chains: Sequence[Chain]) -> list[Sequence[Chain]]:
        """The chains that share one reading of the text."""
        return [chains] if self.is_shared else [[chain] for chain in chains]

    def _frame(self, chains: Sequence[Chain]) -> tuple[Tokens, Tokens, int]:
        """What stands before and after the text in the encoder, and the room left for the text."""
        if self.is_shared:
            return (), (END,), self.max_length - 1
        after = (END, *(token for question in chains[0] for token in question.prompt), END)
        room = self.max_length - len(self._context) - len(after)
        if room < _LEAST_TEXT:
            names = ", ".join(question.task.name for question in chains[0])
            raise UserError(
                f"In the paper's layout the prompt of {names} takes {self.max_length - room} tokens and leaves no "
                f"room for the text. Raise --max-length ({self.max_length})."
            )
        return self._context, after, room

    def text(self, fields: Sequence[Sequence[int]], chains: Sequence[Chain]) -> Text:
        """The encoder's input. Only the text is ever cut."""
        before, after, room = self._frame(chains)
        tokens = list(before)
        for field in cut_fields(fields, room):
            tokens += field
        return Text(np.array([*tokens, *after], np.int32))

    def answer(self, question: Question, label: str) -> Tokens:
        return question.options[label] if question.trie else open_answer_tokens(label, self.tokenizer, self.settings)

    def lead_in(self, question: Question) -> Tokens:
        """What the decoder reads before an answer."""
        return question.prompt if self.is_shared else ()

    def _answer_path(self, question: Question, label: str) -> Path:
        answer = self.answer(question, label)
        if not self.is_shared:
            steps = [(depth, 1, token) for depth, token in enumerate(answer)]
        else:
            sets = question.trie.children if question.trie else None
            steps = [
                (depth, self._choices[tokens], int(np.searchsorted(self.answer_tokens, token)))
                for depth, token in enumerate(answer)
                if (tokens := sets.get(answer[:depth]) if sets else self._token_sets(question)[0])
            ]
        marks = [Mark(*step, task=question.index, first=step[0] == 0) for step in steps]
        return Path(self.lead_in(question)).then(Path(answer, marks))

    def training_tree(self, chains: Sequence[Chain], labels: Mapping[str, str]) -> Tree:
        paths = []
        for chain in chains:
            path = Path(())
            for question in chain:
                path = path.then(self._answer_path(question, labels[question.task.name]))
            paths.append(path)
        return grow(paths)[0]

    def examples(self, rows: Rows) -> Examples:
        """Every answer that the rows have. A blank answer is left out of its row's chain."""
        names = [question.task.name for question in self.questions]

        @cache
        def plan(*answers: str | None) -> list[tuple[Sequence[Chain], Tree]]:
            labels = {name: answer for name, answer in zip(names, answers, strict=True) if answer is not None}
            kept = (tuple(question for question in chain if question.task.name in labels) for chain in self.chains)
            groups = self.groups([chain for chain in kept if chain])
            return [(chains, self.training_tree(chains, labels)) for chains in groups if chains]

        examples, owners = [], []
        answers = zip(*(rows.labels[name] for name in names), strict=True)
        for row, (fields, row_answers) in enumerate(
            zip(tokenize_fields(self.tokenizer, rows.texts), answers, strict=True)
        ):
            for chains, tree in plan(*row_answers):
                examples.append((self.text(fields, chains), tree))
                owners.append(row)
        return Examples.fixed(examples, owners)

    def asking_tree(self, asked: Sequence[tuple[Tokens, Question]]) -> tuple[Tree, list[list[int]]]:
        """A tree that asks each question after the given tokens, and the nodes of each question's forks.

        An open question has one node, where its answer starts.
        """
        paths, owners = [], []
        for owner, (before, question) in enumerate(asked):
            for prefix in [fork.prefix for fork in question.trie.forks] if question.trie else [()]:
                tokens = before + self.lead_in(question) + prefix
                paths.append(Path(tokens, [Mark(len(tokens), 1, 0, question.index, first=not prefix)]))
                owners.append(owner)
        tree, marked = grow(paths)
        nodes: list[list[int]] = [[] for _ in asked]
        for owner, (node,) in zip(owners, marked, strict=True):
            nodes[owner].append(node)
        return tree, nodes
