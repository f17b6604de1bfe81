"""What the data means: its files, its text columns and its tasks."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

TaskType = Literal["class", "multilabel", "regression", "distribution", "text", "tags", "spans"]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Option(_Table):
    label: str  # as it stands in the table, and in predictions
    name: str | None = None  # what the model answers instead, where renaming is on
    explanation: str | None = None


class Task(_Table):
    name: str
    column: str
    role: Literal["main", "auxiliary"]
    type: TaskType = "class"
    question: str | None = None
    options: tuple[Option, ...] = ()
    hint: str | None = None  # stands for the options of an open answer, such as "in minutes"
    weight: float = 1.0
    metric: str | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(option.label for option in self.options)


class Data(_Table):
    text: tuple[str, ...]
    path: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    language: str | None = None
    split: str | None = None
    encoding: str = "utf-8"
    prepare: str | None = None


class Spec(_Table):
    data: Data
    tasks: dict[str, Task]

    @property
    def main_tasks(self) -> tuple[Task, ...]:
        return tuple(task for task in self.tasks.values() if task.role == "main")
