"""Span corruption on unlabelled text, to specialise a model before it is fine-tuned."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from qdgf_jax import jobs
from qdgf_jax.buckets import fetched, local_path
from qdgf_jax.data.extraction import cells_of, readable_text
from qdgf_jax.data.tables import read_table
from qdgf_jax.encoding.feed import Examples, RowOrder
from qdgf_jax.encoding.packing import Example
from qdgf_jax.encoding.span_corruption import MIN_TOKENS, corrupt, corrupted_lengths, longest_text
from qdgf_jax.encoding.tokenizer import END, Tokenizer, tokenize_fields
from qdgf_jax.encoding.trees import Text, line_of
from qdgf_jax.errors import UserError
from qdgf_jax.families.questions.classifier import TextToText
from qdgf_jax.families.questions.held_out import held_out_loss
from qdgf_jax.models.layers import Params
from qdgf_jax.models.source import ModelSource
from qdgf_jax.recipes.pages import is_pages, read_pages
from qdgf_jax.reports.html import render_report
from qdgf_jax.runs import REPORT, RESULTS, RunFolder, fingerprint, out_folder
from qdgf_jax.settings import Bindings, Settings, resolve_settings, user_bindings
from qdgf_jax.training.sharding import is_writer, join_hosts

_log = logging.getLogger(__name__)
_MOST_HELD_OUT = 500


def pretrain(
    data: str | Path,
    text: Sequence[str],
    out: str | Path,
    *,
    model: str | Path | None = None,
    epochs: float | None = None,
    max_length: int | None = None,
    seed: int | None = None,
    data_dir: str | Path | None = None,
    encoding: str = "utf-8",
    gin_files: Sequence[str | Path] = (),
    bindings: Bindings = (),
) -> Path:
    """Trains on the `text` columns of a table, or of saved recipe pages. The result is a `model` for `train`."""
    given = user_bindings(gin_files, bindings, model=model, epochs=epochs, max_length=max_length, seed=seed)
    path, columns = fetched(local_path(data_dir or "") / local_path(data)), [text] if isinstance(text, str) else text
    table = read_pages(path) if is_pages(path) else read_table(path, encoding, optional=columns)
    cells = zip(*(cells_of(table, column, "--text") for column in columns), strict=True)
    return pretrain_on([tuple(map(readable_text, row)) for row in cells], resolve_settings(given), out_folder(out))


def pretrain_on(texts: Sequence[tuple[str, ...]], settings: Settings, out: Path) -> Path:
    join_hosts(settings.mesh)
    learner = TextToText(ModelSource(settings.model.name), settings.model)
    # Without repeats, no held-out text is also trained on.
    distinct = [row for row in dict.fromkeys(texts) if any(field.strip() for field in row)]
    order = np.random.default_rng(settings.mixing.slice_seed).permutation(len(distinct))[: settings.mixing.max_rows]
    held = min(_MOST_HELD_OUT, max(1, round(settings.pretraining.held_out * len(order))))
    dev, train = (
        corrupted_examples([distinct[i] for i in part], learner.tokenizer, settings) for part in np.split(order, [held])
    )
    return fit_text_to_text(learner, train, dev, settings, out, {"train": fingerprint(distinct)})


def corrupted_examples(texts: Sequence[tuple[str, ...]], tokenizer: Tokenizer, settings: Settings) -> Examples:
    """A long text is split into equal parts rather than cut. Each epoch draws new spans."""
    sentinels = np.array(tokenizer.sentinels())
    noise = settings.pretraining.noise_density, settings.pretraining.mean_span
    longest = longest_text(settings.model.max_length, len(sentinels), *noise)
    whole = (np.concatenate(fields, dtype=np.int32, casting="unsafe") for fields in tokenize_fields(tokenizer, texts))
    parts = [
        (row, part)
        for row, tokens in enumerate(whole)
        for part in np.array_split(tokens, max(1, -(-len(tokens) // longest)))
        if len(part) >= MIN_TOKENS
    ]
    if not parts:
        raise UserError("Pretraining needs at least two different texts of a few words each: one of them is held out.")

    def example(index: int, epoch: int) -> Example:
        random = np.random.default_rng([settings.training.seed, epoch, index])
        inputs, targets = corrupt(parts[index][1], sentinels, END, random, *noise)
        return Text(inputs), line_of(targets.tolist())

    lengths = [corrupted_lengths(len(part), len(sentinels), *noise) for _, part in parts]
    return Examples(np.array(lengths), np.array([row for row, _ in parts]), example)


def fit_text_to_text(
    learner: TextToText,
    train: Examples,
    dev: Examples | None,
    settings: Settings,
    out: Path,
    rows: Mapping[str, str],
    row_order: RowOrder | None = None,
) -> Path:
    """Trains on any pairs of inputs and targets, and keeps the weights with the lowest loss on `dev`."""
    run, manifest = RunFolder(out), {"kind": "text-to-text", "settings": settings.bindings(), "rows": rows}
    run.require_free_for(manifest)
    if run.has(RESULTS):
        _log.info("%s is already trained.", out)
        return out
    placement, weights = jobs.start(settings), learner.load_weights(settings.training.seed)
    measure = dev and held_out_loss(learner.objective, dev, settings.model.max_length, placement)

    def evaluate(params: Params) -> Mapping[str, float]:
        return {"loss": (loss := measure(params)), "selection": -loss} if measure else {}

    with jobs.claim(run, manifest):
        before = evaluate(placement.put(weights)).get("loss")
        feed = jobs.make_feed(train, settings, row_order)
        progress = jobs.run_job(run, learner, weights, feed, settings=settings, placement=placement, evaluate=evaluate)
        if is_writer():
            facts, history, losses = jobs.report_facts(settings, progress), progress.history, {}
            if before is not None and progress.best is not None:
                losses = {"held_out_loss_before": before, "held_out_loss": -progress.best}
                facts["Held-out loss per token"] = f"{before:.3f} before, {-progress.best:.3f} after"
                history = [{"step": 0, "epoch": 0, "dev/loss": before}, *history]
            run.write(REPORT, render_report(spec=None, results=[], history=history, facts=facts))
            run.write(RESULTS, losses)
    return out
