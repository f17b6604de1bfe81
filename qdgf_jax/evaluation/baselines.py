"""Cheap models that a fine-tuned one has to beat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import mode
from typing import Any

import numpy as np
from scipy import sparse

from qdgf_jax.data.rows import Prediction, Rows
from qdgf_jax.data.spec import Spec, Task
from qdgf_jax.evaluation.tally import gold_labels, labelled_rows

MOST_COEFFICIENTS = 100_000_000  # classes times features: 800 MB
MOST_OPEN_ANSWERS = 200  # with more distinct answers, a text task is no classification

Predictor = Callable[[Rows], Prediction]

# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so each character is a word. Indic vowel signs
# belong to their words, although they are no letters to `\w`.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_WORD = f"{_UNSPACED}|(?:(?!{_UNSPACED})[\\w\u0900-\u0963\u0966-\u0dff]){{2,}}"


def baseline_predictions(spec: Spec, train: Rows, rows: Sequence[Rows]) -> list[dict[str, dict[str, Prediction]]]:
    """Fits on `train` once. For each of `rows`, the predictions by baseline and then by main task.

    "majority" answers the same for every row. "tfidf" is a linear model on words and word pairs. Tasks that label
    words get "lookup" instead, which gives each word its commonest training tag.
    """
    predictions: list[dict[str, dict[str, Prediction]]] = [{} for _ in rows]
    linear = [task for task in spec.main_tasks if _has_linear_model(task, train)]
    features = _tfidf_features(train, rows, outputs=max(_outputs(task, train) for task in linear)) if linear else None
    for task in spec.main_tasks:
        kept = labelled_rows(task, train)
        if not kept.size:
            continue
        labelled = train.take(kept)
        gold = gold_labels(task, labelled)
        simple = _fit_words(labelled, gold) if task.labels_words else {"majority": _fit_constant(task, gold)}
        found = {name: [predict(part) for part in rows] for name, predict in simple.items()}
        if task in linear and features is not None and len(set(gold)) > 1:
            answer = _fit_linear(task, features[0][kept], gold)
            found["tfidf"] = [Prediction([] if unseen is None else answer(unseen)) for unseen in features[1:]]
        elif task in linear and features is not None:  # with one label, a linear model is the constant one
            found["tfidf"] = found["majority"]
        for name, parts in found.items():
            for by_baseline, part, prediction in zip(predictions, rows, parts, strict=True):
                by_baseline.setdefault(name, {})[task.name] = _only_with_text(prediction, part)
    return predictions


def _only_with_text(prediction: Prediction, rows: Rows) -> Prediction:
    """The model leaves a row without text unanswered, so a baseline's lucky guess there must not count."""
    has_text = np.array([any(fields) for fields in rows.texts], bool)
    labels = [label if is_kept else None for label, is_kept in zip(prediction.labels, has_text, strict=True)]
    shares = prediction.probabilities
    return Prediction(labels, None if shares is None else np.where(has_text[:, None], shares, np.nan))


def _outputs(task: Task, train: Rows) -> int:
    return len(set(gold_labels(task, train)) - {None}) if task.type == "text" else len(task.labels)


def _has_linear_model(task: Task, train: Rows) -> bool:
    return _outputs(task, train) <= MOST_OPEN_ANSWERS if task.type == "text" else not task.labels_words


def _indicators(task: Task, gold: Sequence[Any]) -> np.ndarray:
    options = task.labels
    return np.array([[option in chosen for option in options] for chosen in gold])


def _chosen(task: Task, indicators: np.ndarray) -> tuple[str, ...]:
    return tuple(task.options[position].label for position in np.flatnonzero(indicators))


def _fit_constant(task: Task, gold: Sequence[Any]) -> Predictor:
    answer: Any
    shares: np.ndarray | None = None
    if task.type == "regression":
        answer = float(np.mean(gold))
    elif task.type == "distribution":
        answer = tuple(np.mean(gold, axis=0).tolist())
    elif task.type == "multilabel":
        shares = _indicators(task, gold).mean(axis=0)
        answer = _chosen(task, shares > 0.5)
    else:
        answer, counts = mode(gold), Counter(gold)
        if task.type == "class" and task.labels:
            shares = np.array([counts[label] / len(gold) for label in task.labels])
    return lambda rows: Prediction(
        [answer] * len(rows), None if shares is None else np.broadcast_to(shares, (len(rows), len(shares)))
    )


def _fit_words(train: Rows, gold: Sequence[Any]) -> dict[str, Predictor]:
    tags_by_word = defaultdict(list)
    for words, tags in zip(train.words or (), gold, strict=True):
        for word, tag in zip(words or (), tags, strict=True):
            tags_by_word[word.lower()].append(tag)
    if not tags_by_word:
        return {}
    commonest = mode(tag for tags in gold for tag in tags)

    def tagger(known: dict[str, str]) -> Predictor:
        return lambda rows: Prediction(
            [
                None if words is None else tuple(known.get(word.lower(), commonest) for word in words)
                for words in rows.words or [None] * len(rows)
            ]
        )

    return {"majority": tagger({}), "lookup": tagger({word: mode(tags) for word, tags in tags_by_word.items()})}


def _tfidf_features(train: Rows, rows: Sequence[Rows], outputs: int) -> list[Any] | None:
    """The features of `train`, then those of each of `rows`. The vocabulary comes from all training texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    most = MOST_COEFFICIENTS // max(outputs, 1)
    vectorizer = TfidfVectorizer(
        ngram_range=(1, 2), sublinear_tf=True, min_df=2, max_features=most, token_pattern=_WORD
    )
    try:
        fitted = vectorizer.fit_transform(map(" ".join, train.texts))
    except ValueError:  # no word occurs in two rows
        return None
    return [fitted, *(vectorizer.transform(map(" ".join, part.texts)) if len(part) else None for part in rows)]


def _fit_linear(task: Task, features: Any, gold: Sequence[Any]) -> Callable[[Any], list[Any]]:
    from sklearn.linear_model import LogisticRegression, Ridge

    if task.type == "regression":
        ridge = Ridge().fit(features, gold)
        return lambda unseen: ridge.predict(unseen).tolist()
    if task.type == "multilabel":
        deciders = [_fit_svm(features, column) for column in _indicators(task, gold).T]
        return lambda unseen: [_chosen(task, row) for row in np.stack([decide(unseen) for decide in deciders], axis=1)]
    if task.type == "distribution":
        # A row counts once for each option, weighted by its share: the loss is then the soft cross-entropy.
        shares = np.array(gold)
        options = np.arange(shares.shape[1])
        model = LogisticRegression(max_iter=1000).fit(
            sparse.vstack([features] * len(options)), options.repeat(len(gold)), sample_weight=shares.T.ravel()
        )
        return lambda unseen: [tuple(row) for row in model.predict_proba(unseen).tolist()]
    labels, targets = np.unique(np.array(gold, object), return_inverse=True)
    decide = _fit_svm(features, targets)
    return lambda unseen: labels[decide(unseen)].tolist()


def _fit_svm(features: Any, targets: np.ndarray) -> Callable[[Any], np.ndarray]:
    from sklearn.svm import LinearSVC

    if (targets == targets[0]).all():
        return lambda unseen: np.full(unseen.shape[0], targets[0])
    return LinearSVC(random_state=0).fit(features, targets).predict
