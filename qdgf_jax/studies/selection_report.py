"""What a question selection found, what follows from it, and how it is told."""

from qdgf_jax.data.names import listing
from qdgf_jax.evaluation.intervals import FEWEST_ROWS, Difference
from qdgf_jax.evaluation.metrics import format_value, metric_title
from qdgf_jax.evaluation.record import Record
from qdgf_jax.evaluation.results import describe_difference
from qdgf_jax.reports.html import Section
from qdgf_jax.reports.score_tables import gain_cell
from qdgf_jax.reports.tables import Table, Value
from qdgf_jax.studies.budget import Speed, TrialPlan
from qdgf_jax.studies.screening import Screened
from qdgf_jax.studies.trials import Choice

_ERRORS_PER_INTERVAL = 2 * 1.96


class Duel(Record):
    """The model with the chosen questions against the main-only model."""

    overall: Difference
    tasks: dict[str, Difference]
    languages: dict[str, Difference]


class Selection(Record):
    """Filled in from the top; `None` is not known yet, or does not apply."""

    screened: dict[str, Screened] | None = None
    speed: Speed | None = None
    plan: TrialPlan | None = None
    trial_rows: int = 0
    choice: Choice | None = None
    steps: int | None = None  # of each final model
    full_steps: int = 0  # that the settings ask for
    dev: Duel | None = None  # on the rows that no trial saw
    test: Duel | None = None
    is_reported: bool = False
    seconds: float = 0
    budget_seconds: float = 0

    @property
    def kept(self) -> dict[str, float]:
        """The winner's questions and weights. They have to lead by a standard error; else the simpler model wins."""
        if self.dev is None or self.choice is None or self.dev.overall.rows < FEWEST_ROWS:
            return {}
        found = self.dev.overall
        return self.choice.weights if found.gain > (found.high - found.low) / _ERRORS_PER_INTERVAL else {}

    @property
    def verdict(self) -> str:
        if self.dev is None:
            reason = "No side column is left after screening" if self.screened else "There is no side column"
            return f"{reason}, so no side question helps. The main-only model is kept."
        if self.dev.overall.rows < FEWEST_ROWS:
            return "There are too few dev rows to tell whether side questions help. The main-only model is kept."
        if not self.kept:
            return "No side question helps measurably. The main-only model is kept."
        on_test = self.test.overall.verdict if self.test else None
        if on_test == "worse":
            claim = "Side questions led on dev, but lost on test"
        elif "better" in (on_test, self.dev.overall.verdict):
            claim = "Side questions help" + ("" if on_test != "unclear" else " on dev, though test does not confirm it")
        else:
            claim = "Side questions may help: they lead on dev, but not beyond doubt"
        return f"{claim}. The model with {listing(self.kept, 30)} is kept."


def selection_section(selection: Selection) -> Section:
    """The verdict comes first."""
    duels = {name: x for name, x in (("held-back dev", selection.dev), ("test", selection.test)) if x}
    sentences = [
        f"On {name} rows: {describe_difference(duel.overall, 'the model with questions', 'the main-only model')}"
        for name, duel in duels.items()
    ]
    tables = [_duel_table(name, duel) for name, duel in duels.items()]
    tables += [_question_table(selection)] if selection.screened else []
    return Section("Do the side questions help?", [selection.verdict, *sentences, *tables, _method(selection)])


def _duel_table(name: str, duel: Duel) -> Table:
    parts = [("all", duel.overall)]
    parts += [item for group in (duel.tasks, duel.languages) if len(group) > 1 for item in group.items()]
    rows: list[list[Value]] = [
        [
            part,
            metric_title(found.metric),
            found.rows,
            format_value(found.metric, found.system),
            format_value(found.metric, found.reference),
            gain_cell(found),
        ]
        for part, found in parts
    ]
    columns = ["", "metric", "rows", "with questions", "main only", "gain"]
    return Table(f"The two final models on {name} rows", columns, rows, labels=2)


def _question_table(selection: Selection) -> Table:
    assert selection.choice and selection.screened
    effects = {name: effect for effect in selection.choice.effects for name in effect.questions}
    tasks = list(next(iter(effects.values())).tasks) if effects else []
    tasks = tasks if len(tasks) > 1 else []
    rows: list[list[Value]] = []
    remarks = []
    for name, screened in selection.screened.items():
        weight, effect = selection.choice.weights.get(name), effects.get(name)
        if weight is None:
            outcome = "dropped in trials" if screened.is_candidate else "screened out"
        else:
            outcome = "kept" if selection.kept else "lost the final"
        gains = [effect.overall, *map(effect.tasks.get, tasks)] if effect else [None] * (1 + len(tasks))
        rows.append([name, outcome, weight, *map(gain_cell, gains)])
        remarks += [f"{name}: {screened.remark}"] if screened.remark else []
    shared = [effect.questions for effect in selection.choice.effects if len(effect.questions) > 1]
    remarks += [f"{listing(names, 30)} were tried together, and share one gain." for names in shared]
    meaning = ["A gain is that of the trials with the question over those without it."] if effects else []
    columns = ["question", "outcome", "weight", "gain", *(f"on {task}" for task in tasks)]
    return Table("What each question gained or cost", columns, rows, " ".join(meaning + remarks), labels=2)


def _method(selection: Selection) -> str:
    sentences = []
    if selection.plan and selection.plan.groups:
        sentences.append(
            f"Trials of {selection.plan.steps} steps picked questions and weights on {selection.trial_rows:,} dev "
            "rows, so the picked questions' gains are flattered. The other dev rows chose between the final models."
        )
    elif selection.dev:
        lack = "The budget was too small" if selection.trial_rows else "Dev has too few rows"
        sentences.append(f"{lack} for trials, so all questions that passed screening were tried together.")
    short = (
        f", of the {selection.full_steps} that the settings ask for" if selection.steps != selection.full_steps else ""
    )
    sentences.append(f"Each final model trained for {selection.steps} steps{short}.")
    if selection.dev:
        sentences.append("There is one seed, so the intervals leave out how much training itself varies.")
    sentences.append(f"It took {selection.seconds / 60:.1f} minutes of a budget of {selection.budget_seconds / 60:g}.")
    return " ".join(sentences)
