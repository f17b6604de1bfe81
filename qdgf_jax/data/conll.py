"""CoNLL columns and CoNLL-U: a row for each sentence, in which each column's cell is a list with an entry per word."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from qdgf_jax.data.files import Source, format_suffix, read_lines
from qdgf_jax.data.names import fold
from qdgf_jax.data.records import record_tables
from qdgf_jax.errors import UserError

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
LINES_COLUMN = "conll_lines"  # the sentence as it stood in the file, for writing it back
WORDS_COLUMN = "words"
_UNIVERSAL = ("index", WORDS_COLUMN, "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_PROPERTY = re.compile(r"#\s*(?:(id)\s+(?![=:])(\S+).*|([\w.-]+)\s*[=:]\s*(.*))")


def _fields(line: str) -> list[str]:
    """Split at tabs where there are any, since a word may then hold a space."""
    line = line.strip(" \t")
    return [field.strip(" ") for field in line.split("\t")] if "\t" in line else re.split(" +", line)


def _is_universal(fields: Sequence[str]) -> bool:
    return len(fields) == len(_UNIVERSAL) and re.fullmatch(r"\d+([-.]\d+)?", fields[0]) is not None


def _word_lines(lines: Sequence[str]) -> dict[int, list[str]]:
    """The fields of each word, by position among the sentence's lines."""
    rows = [_fields(line) for line in lines]
    width, tabbed = len(rows[-1]), "\t" in lines[-1]

    def is_comment(line: str, fields: list[str]) -> bool:
        # `#` and `#hashtag` are also words; such a line has the words' width.
        spaced = line.startswith("# ") and (tabbed or _PROPERTY.fullmatch(line) is not None)
        return spaced or (line.startswith("#") and len(fields) != width)

    first = next((i for i, line in enumerate(lines) if not is_comment(line, rows[i])), len(lines))
    # CoNLL-U's ranges (1-2) and empty nodes (1.1) are no words.
    return {
        i: rows[i]
        for i in range(first, len(rows))
        if rows[i][0] != "-DOCSTART-" and (rows[i][0].isdecimal() or not _is_universal(rows[i]))
    }


def _column_names(fields: Sequence[str]) -> Sequence[str]:
    if _is_universal(fields):
        return _UNIVERSAL
    return [WORDS_COLUMN, *(f"column{n}" for n in range(2, len(fields))), "tags"][: len(fields)]


def _blocks(source: Source) -> Iterator[tuple[int, list[str]]]:
    block: list[str] = []
    number = 0
    for number, line in enumerate(read_lines(source), start=1):
        if line.strip():
            block.append(line.rstrip("\r\n"))
        elif block:
            yield number - len(block), block
            block = []
    if block:
        yield number + 1 - len(block), block


def _sentences(source: Source) -> Iterator[dict[str, Any]]:
    names: Sequence[str] = _UNIVERSAL if format_suffix(source.path) == ".conllu" else ()
    preamble: list[str] = []  # blocks without words, such as document markers, go with the next sentence
    for start, lines in _blocks(source):
        words = _word_lines(lines)
        if not words or all(line.startswith("# ") and len(_fields(line)) != len(names) for line in lines):
            preamble += [*lines, ""]
            continue
        names = names or _column_names(next(iter(words.values())))
        for i, fields in words.items():
            if len(fields) != len(names):
                raise UserError(
                    f"{source.path}, line {start + i}: {len(fields)} columns where {len(names)} are expected. "
                    "Separate columns with tabs if a word holds a space, and write _ in an empty column."
                )
        record: dict[str, Any] = {}
        for line in lines[: min(words)]:
            if found := _PROPERTY.fullmatch(line.strip()):
                key = found[1] or found[3]
                record["id" if key == "sent_id" else key] = found[2] or found[4]
        for name, column in zip(names, zip(*words.values(), strict=True), strict=True):
            record[name] = None if name != WORDS_COLUMN and set(column) == {"_"} else column
        yield record | {LINES_COLUMN: "\n".join(preamble + lines)}
        preamble = []


def read_conll(source: Source, rows: int) -> Iterator[pa.Table]:
    return record_tables(lambda: _sentences(source), str(source.path), rows)


def plain_sentence(words: Sequence[str], universal: bool) -> str:
    """The lines of a sentence that did not come from a CoNLL file."""
    if universal:
        return "\n".join("\t".join([str(n), word, *"_" * 8]) for n, word in enumerate(words, start=1))
    return "\n".join(f"{word}\t_" for word in words)


def annotate(sentence: str, tags: Mapping[str, Sequence[str]], properties: Mapping[str, str]) -> str:
    """The sentence with `tags` (by column name) and `properties` added. No value in it is overwritten.

    Tags fill their own column if it is blank. Otherwise they go in a new last column or, in CoNLL-U, in MISC.
    """
    preamble, gap, body = sentence.rpartition("\n\n")
    lines = body.split("\n")
    words = _word_lines(lines)
    names = _column_names(next(iter(words.values())))
    for column, predicted in tags.items():
        own = next((i for i, name in enumerate(names) if fold(name) == fold(column)), None)
        if own is None and names[-1] == "tags":
            own = len(names) - 1
        blank = own is not None and all(fields[own] == "_" for fields in words.values())
        for fields, tag in zip(words.values(), predicted, strict=True):
            if own is not None and blank:
                fields[own] = tag
            elif names is _UNIVERSAL:
                entry = f"{column}_predicted={tag.replace('|', ',')}"
                fields[-1] = entry if fields[-1] == "_" else f"{fields[-1]}|{entry}"
            else:
                fields.append(tag)
    for i, fields in words.items():
        lines[i] = (" " if " " in lines[i] and "\t" not in lines[i] else "\t").join(fields)
    first = next(i for i, line in enumerate(lines) if i in words or not line.startswith("#"))
    lines[first:first] = [f"# {key} = {' '.join(value.split())}" for key, value in properties.items()]
    return preamble + gap + "\n".join(lines)
