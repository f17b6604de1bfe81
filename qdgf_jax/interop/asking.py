"""Prediction as one traced function of a batch, which is how T5X calls a model.

The built-in predictor builds each round's trees on the host. Here the answers so far stay on the device, as a line of
tokens with gaps, and the same trees hang from its end.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qdgf_jax.encoding.layout import Chain, Layout, Question
from qdgf_jax.encoding.packing import Packed
from qdgf_jax.encoding.tokenizer import END, START
from qdgf_jax.encoding.trees import Tree, line_of
from qdgf_jax.families.questions.generation import generate
from qdgf_jax.families.questions.objective import encode, tree_logits
from qdgf_jax.models.layers import Params, bind
from qdgf_jax.models.t5 import OUTPUT, T5, Memory

_GAP = -1


class Answer(NamedTuple):
    tokens: Array  # [rows, length], filled up with the end token
    probabilities: Array | None  # [rows, options]


def main_questions(layout: Layout) -> list[Question]:
    return [question for question in layout.questions if question.task.role == "main"]


def main_chains(layout: Layout) -> list[Chain]:
    return [chain for chain in layout.chains if any(question.task.role == "main" for question in chain)]


def frame(layout: Layout, chains: Sequence[Chain]) -> tuple[list[int], list[int]]:
    """The encoder's tokens before and after the text."""
    tokens = layout.text([[_GAP]], chains).tokens.tolist()
    return tokens[: tokens.index(_GAP)], tokens[tokens.index(_GAP) + 1 :]


def longest_answer(question: Question) -> int:
    return question.open.longest if question.open else max(map(len, question.options.values()))


def answer_columns(params: Params, layout: Layout) -> Params:
    """The weights with only those output columns that an answer can use."""
    return params | {OUTPUT: params[OUTPUT][:, layout.answer_tokens]}


def _repeated(values: Sequence[int] | np.ndarray, rows: int) -> Array:
    return jnp.broadcast_to(np.asarray(values, np.int32), (rows, len(values)))


def _widened(tokens: Array, length: int) -> Array:
    return jnp.pad(tokens, ((0, 0), (0, length - tokens.shape[1])), constant_values=END)


def _hung(tree: Tree, line: Array) -> Packed:
    """`tree` with `line` in the place of its root. A gap has the size zero, so no node sees it."""
    (rows, length), is_token = line.shape, line != _GAP
    depths, nodes = is_token.cumsum(axis=1) - 1, length + len(tree.tokens) - 1
    below = Tree(*(_repeated(field[1:], rows) for field in tree))
    unused = jnp.zeros((rows, nodes), jnp.int32)
    whole = Tree(
        jnp.concatenate([jnp.maximum(line, 0), below.tokens], axis=1),
        jnp.concatenate([depths, depths[:, -1:] + below.positions], axis=1),
        jnp.concatenate([is_token * (nodes - jnp.arange(length)), below.sizes], axis=1),
        *[unused] * (len(Tree._fields) - 3),
    )
    return Packed(whole, unused + 1)


def _generated(network: T5, params: Params, memory: Memory, length: int) -> Array:
    """Greedy decoding on the whole vocabulary."""
    rows, columns = len(memory.states), jnp.arange(network.config.vocab_size)
    root = _hung(line_of([END]), _repeated([START], rows))
    return generate(network, length, params, memory, root, _repeated([0], rows), columns, columns >= 0)[:, 0]


def _answer(network: T5, layout: Layout, params: Params, memory: Memory, line: Array, question: Question) -> Answer:
    tree, (nodes,) = layout.asking_tree([((), question)])
    trees, marked = _hung(tree, line), np.add(nodes, line.shape[1] - 1)
    params, columns, length = answer_columns(params, layout), layout.answer_tokens, longest_answer(question)
    if question.open:
        starts, allowed = _repeated(marked, len(line)), np.isin(columns, question.open.tokens)
        tokens = generate(network, length, params, memory, trees, starts, jnp.asarray(columns), jnp.asarray(allowed))
        return Answer(tokens[:, 0], None)

    assert question.trie
    logits = tree_logits(bind(network, params), memory, trees)
    edges = [
        jax.nn.log_softmax(logits[:, node, np.searchsorted(columns, fork.children)])
        for node, fork in zip(marked, question.trie.forks, strict=True)
    ]
    turns = jnp.concatenate(edges, axis=1)[:, question.trie.turns]
    owners = np.searchsorted(question.trie.starts, np.arange(turns.shape[1]), side="right") - 1
    scores = jax.ops.segment_sum(turns.T, owners, len(question.options)).T
    options = jnp.array([[*tokens, *[END] * (length - len(tokens))] for tokens in question.options.values()])
    return Answer(options[scores.argmax(axis=1)], jnp.exp(scores))


def shared_answers(network: T5, layout: Layout, params: Params, text: Packed) -> tuple[Array, dict[str, Array]]:
    """The main tasks' answers side by side, all equally wide, and their probabilities."""
    memory, rows, answers = encode(bind(network, params), text), len(text.segments), {}
    for chain in main_chains(layout):
        line = _repeated([START], rows)
        for question in chain:
            answers[question] = _answer(network, layout, params, memory, line, question)
            said = jnp.where(answers[question].tokens == END, _GAP, answers[question].tokens)
            line = jnp.concatenate([line, _repeated(question.prompt, rows), said, _repeated([END], rows)], axis=1)
    mains = {question.task.name: answers[question] for question in main_questions(layout)}
    width = max(answer.tokens.shape[1] for answer in mains.values())
    return jnp.concatenate([_widened(answer.tokens, width) for answer in mains.values()], axis=1), {
        f"{name}_probabilities": answer.probabilities
        for name, answer in mains.items()
        if answer.probabilities is not None
    }


def text_answers(network: T5, layout: Layout | None, params: Params, text: Packed, length: int) -> Array:
    """[rows, length]. An input that ends in a main question of `layout` gets an option, any other free text."""
    memory, rows = encode(bind(network, params), text), len(text.segments)
    answers, is_answered = jnp.full((rows, length), END, jnp.int32), jnp.zeros((rows, 1), bool)

    def chosen(layout: Layout, question: Question) -> Array:
        tokens = _answer(network, layout, params, memory, _repeated([START], rows), question).tokens
        return _widened(tokens[:, :length], length)

    for question in main_questions(layout) if layout else ():
        if layout and question.trie:
            ending = np.array(frame(layout, [(question,)])[1])
            places = (text.segments > 0).sum(axis=1, keepdims=True) + np.arange(-len(ending), 0)
            is_asked = (jnp.take_along_axis(text.values.tokens, places, axis=1) == ending).all(axis=1, keepdims=True)
            # Evaluation batches hold one task each, so only one of these branches runs.
            found = jax.lax.cond(is_asked.any(), partial(chosen, layout, question), partial(jnp.copy, answers))
            answers, is_answered = jnp.where(is_asked, found, answers), is_answered | is_asked
    free = jax.lax.cond(is_answered.all(), lambda: answers, lambda: _generated(network, params, memory, length))
    return jnp.where(is_answered, answers, free)
