"""Tasks as questions: their wording, and the tokens of their prompts and answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveInt

from qdgf_jax.data.spec import Option, Task
from qdgf_jax.encoding.tokenizer import END, Tokenizer
from qdgf_jax.encoding.trie import Tokens


@dataclass(frozen=True)
class Questions:
    """How a T5 model is asked."""

    layout: Literal["shared", "paper"] = "shared"
    prompt: Literal["short", "full"] = "short"  # in the shared layout; the paper's is always full
    # Tasks that see the answers before them. "*" stands for the main tasks, in the spec's order.
    chain: tuple[str, ...] = ()
    rename: bool = True  # whether an option's `name` replaces its label as the answer
    max_answer_length: PositiveInt = 128  # tokens of an open answer


@dataclass(frozen=True)
class OpenVocabulary:
    """What a text task's answers need, as found in the training rows."""

    tokens: Tokens
    longest: int


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def answer_text(option: Option, settings: Questions) -> str:
    return option.name if settings.rename and option.name else _in_words(option.label)


def full_prompt(task: Task, settings: Questions) -> str:
    """The paper's "Question: ...? Options: ...", with each explanation in brackets."""
    question = task.question or f"What is the {_in_words(task.name)}?"
    options = task.hint or ", ".join(
        answer_text(option, settings) + (f" ({option.explanation})" if option.explanation else "")
        for option in task.options
    )
    return f"Question: {question}" + (f" Options: {options}" if options else "")


def prompt_text(task: Task, settings: Questions) -> str:
    is_short = settings.layout == "shared" and settings.prompt == "short"
    return _in_words(task.name) if is_short else full_prompt(task, settings)


def distinct_tokens(texts: Sequence[str], tokenizer: Tokenizer) -> list[Tokens]:
    """Each text's tokens. Texts that the tokenizer would merge or lose, as through `<unk>`, get a number."""
    encoded = [tuple(tokens) for tokens in tokenizer.encode(texts)]
    counts = Counter(encoded)
    for index, tokens in enumerate(encoded):
        if counts[tokens] > 1 or not tokens:
            number = tuple(tokenizer.encode([str(index + 1)])[0])
            while not encoded[index] or encoded[index] in counts:
                encoded[index] += number
            counts[encoded[index]] = 1
    return encoded


def open_answer_tokens(answer: str, tokenizer: Tokenizer, settings: Questions) -> Tokens:
    return (*tokenizer.encode([answer])[0][: settings.max_answer_length - 1], END)


def open_vocabulary(answers: Sequence[str], tokenizer: Tokenizer, settings: Questions) -> OpenVocabulary:
    encoded = [open_answer_tokens(answer, tokenizer, settings) for answer in set(answers)]
    return OpenVocabulary(tuple(sorted({token for tokens in encoded for token in tokens})), max(map(len, encoded)))
