"""The rows of a benchmark, in a form that each side can read without the other's libraries."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Task:
    name: str
    is_main: bool
    prompt: str  # the paper's "Question: ... Options: ..."
    answers: list[str | None]  # per row


@dataclass(frozen=True)
class Workload:
    model: str
    max_length: int
    batch_size: int
    stride: int  # the paper's layout is slow, so it runs only every so many of its batches
    compile_peers: bool
    texts: list[list[str]]
    tasks: list[Task]
    spec: str  # qdgf's own description of the same tasks, as JSON
    labels: dict[str, list[str | None]]
    corrupted: list[list[list[int]]]  # the texts' inputs and targets under span corruption

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: str) -> "Workload":
        stored = json.loads(Path(path).read_text())
        return cls(**stored | {"tasks": [Task(**task) for task in stored["tasks"]]})


def serve(sides: dict[str, Callable[[Workload], Callable[[], object]]]) -> None:
    """Prepares the side named on the command line, then makes one pass over the rows for each line of input.

    A pass that runs only a share of its work returns that share.
    """
    name, path = sys.argv[1:]
    one_pass = sides[name](Workload.read(path))
    for _ in sys.stdin:
        started = time.perf_counter()
        result = one_pass()
        share = result if isinstance(result, float) else 1.0
        seconds = (time.perf_counter() - started) / share
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(json.dumps({"seconds": seconds, "share": share, "peak_gb": peak}), flush=True)
