"""Rows per second of qdgf and its peers, in turns on the same rows: `python -m benchmarks.speed --help`."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.ours import corrupted
from benchmarks.workload import Task, Workload
from qdgf_jax.data.dataset import load_dataset
from qdgf_jax.data.spec import load_spec
from qdgf_jax.encoding.questions import Questions, answer_text, full_prompt
from qdgf_jax.recipes.preparations import PREPARATIONS


@dataclass(frozen=True)
class Side:
    title: str
    module: str
    reference: str  # the side of ours that it is compared with


SIDES = {
    "train": Side("qdgf, all questions", "ours", "train"),
    "equal": Side("qdgf, all questions, frozen embeddings and no dropout", "ours", "train"),
    "paper": Side("PyTorch, paper layout", "peers", "train"),
    "heads": Side("PyTorch, encoder with heads, main tasks only", "peers", "train"),
    "pretrain": Side("qdgf, span corruption", "ours", "pretrain"),
    "spans": Side("PyTorch, span corruption", "peers", "pretrain"),
    "predict": Side("qdgf, prediction", "ours", "predict"),
    "generate": Side("PyTorch, `generate` in the paper layout", "peers", "predict"),
}
# The peers get the allocator settings that qdgf gives itself.
PEER_MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x7fffffffffff:glibc.malloc.hugetlb=1"


def make_workload(spec: Path, data_dir: Path | None, rows: int, answers: int | None, empty: Workload) -> Workload:
    """A seeded sample of the test rows. With `answers`, that many tasks are answered in every row, blanks at random."""
    dataset, draw = load_dataset(load_spec(spec, data_dir), PREPARATIONS), random.Random(0)
    usable = [i for i in range(len(dataset.test)) if any(column[i] for column in dataset.test.labels.values())]
    sample = dataset.test.take(draw.sample(usable, min(rows, len(usable))))
    tasks, labels = {}, {}
    for name, task in list(dataset.spec.tasks.items())[:answers]:
        known = [str(label) for label in dataset.train.labels[name] if label is not None]
        column = [
            str(label) if label in (task.labels or [label]) and label else draw.choice(known) if answers else None
            for label in sample.labels[name]
        ]
        if any(column):
            tasks[name], labels[name] = task, column
    described = []
    for name, task in tasks.items():
        texts = {option.label: answer_text(option, Questions()) for option in task.options}
        said = [label and texts.get(label, label) for label in labels[name]]
        described.append(Task(name, task.role == "main", full_prompt(task, Questions()), said))
    kept = dataset.spec.model_copy(update={"tasks": tasks}).model_dump_json()
    return replace(empty, texts=[list(fields) for fields in sample.texts], tasks=described, spec=kept, labels=labels)


def _start(name: str, workload: Path, peer_python: str) -> subprocess.Popen[str]:
    is_peer = SIDES[name].module == "peers"
    command = [
        peer_python if is_peer else sys.executable,
        "-m",
        f"benchmarks.{SIDES[name].module}",
        name,
        str(workload),
    ]
    environment = os.environ | ({"GLIBC_TUNABLES": PEER_MALLOC} if is_peer else {})
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def main(
    spec: Path,
    data_dir: Path | None = None,
    model: str = "google/flan-t5-small",
    rows: int = 256,
    max_length: int = 512,
    batch_size: int = 16,
    answers: Annotated[int | None, typer.Option(help="Give every row this many answers.")] = None,
    sides: Annotated[str, typer.Option(help=f"From {', '.join(SIDES)}.")] = "train,paper,heads",
    repeats: int = 3,
    stride: Annotated[int, typer.Option(help="The paper's layout runs one in this many of its sorted batches.")] = 8,
    compile_peers: Annotated[bool, typer.Option(help="Train the peers under torch.compile.")] = False,
    peer_python: Annotated[str, typer.Option(help="The Python that has PyTorch.")] = sys.executable,
) -> None:
    empty = Workload(model, max_length, batch_size, stride, compile_peers, [], [], "", {}, [])
    work = make_workload(spec, data_dir, rows, answers, empty)
    passes: dict[str, list[dict[str, float]]] = {name: [] for name in sides.split(",")}
    if "spans" in passes:
        examples = corrupted(work)[1]
        pairs = (examples.get(index, 0) for index in range(len(examples.rows)))
        work = replace(work, corrupted=[[text.tokens.tolist(), tree.targets.tolist()] for text, tree in pairs])
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "workload.json"
        work.write(path)
        workers: dict[str, subprocess.Popen[str]] = {}
        # Each side has its own process, and only one works at a time. Its first pass includes any compilation.
        for name in [*passes] * (repeats + 1):
            if name not in workers:
                workers[name] = stack.enter_context(_start(name, path, peer_python))
            worker = workers[name]
            assert worker.stdin and worker.stdout
            print(file=worker.stdin, flush=True)
            passes[name].append(json.loads(worker.stdout.readline()))

    count = len(work.texts)
    given = sum(answer is not None for task in work.tasks for answer in task.answers)
    print(f"{model}, {count} rows, {given / count:.1f} answers a row, up to {max_length} tokens, batch {batch_size}\n")
    print("| | rows/s | qdgf is faster by | first pass takes longer by | peak memory |\n|---|---|---|---|---|")
    seconds = {name: [one["seconds"] for one in found[1:]] for name, found in passes.items()}
    for name, found in passes.items():
        reference = SIDES[name].reference
        ratios = [a / b for a, b in zip(seconds[name], seconds.get(reference, []), strict=False) if name != reference]
        extra = max(0.0, found[0]["seconds"] - statistics.median(seconds[name])) * found[0]["share"]
        speed = _spread([count / value for value in seconds[name]])
        print(f"| {SIDES[name].title} | {speed} | {_spread(ratios)} | {extra:.0f} s | {found[-1]['peak_gb']:.1f} GB |")


def _spread(values: list[float]) -> str:
    """The median and the range."""
    return f"{statistics.median(values):#.3g} ({min(values):#.3g} to {max(values):#.3g})" if values else ""


if __name__ == "__main__":
    typer.run(main)
