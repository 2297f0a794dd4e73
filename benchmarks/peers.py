"""Other libraries' ways of choosing labels, as plans for a replay. They need the `peers` extra.

PYTHONPATH=benchmarks annoshot study brexit --replay \
    replay.plans=annoshot,spread,same_texts,two_stages,peers:activelab,peers:uncertainty,peers:iethresh

Each chooses with a logistic regression on the coordinates that the team's model reads. Its strength is cross-validated
in every round, on the labels bought so far. The labels that they buy are then scored by the team's model, as ours are.
"""

import contextlib
import warnings

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_active_learning_scores, get_majority_vote_label
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import UncertaintySampling
from skactiveml.pool.multiannotator import IntervalEstimationThreshold, SingleAnnotatorWrapper
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict

from annoshot.replays.plans import spread

FOLDS = 5
STRENGTHS = (1, 3, 10, 30)


def given_labels(state):
    """Returns shape (texts, people), with NaN where nothing was bought."""
    given = np.full(state.is_open.shape, np.nan)
    given[state.labels.key, state.labels.person] = state.labels.label
    return given


def tuned_classifier(axes, labels, seed):
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    search = GridSearchCV(LogisticRegression(max_iter=500), {"C": STRENGTHS}, scoring="neg_log_loss", cv=folds)
    return search.fit(axes, labels).best_estimator_, folds


def peer(choose):
    """Makes a plan that spreads its labels until every class is common enough for cross-validation."""

    def plan(state, count, rng):
        given, seed = given_labels(state), int(rng.integers(2**31))
        rows, axes = np.flatnonzero(~np.isnan(given).all(axis=1)), state.pool.coordinates[:, state.team.link.size :]
        with warnings.catch_warnings(), contextlib.redirect_stdout(None):
            warnings.simplefilter("ignore")
            votes = get_majority_vote_label(given[rows], verbose=False) if len(rows) else rows
            if np.bincount(votes, minlength=state.team.link.classes).min() < FOLDS:
                return spread(state, count, rng)
            return choose(state, count, rng, axes, given, rows, votes, *tuned_classifier(axes[rows], votes, seed))

    return plan


@peer
def activelab(state, count, rng, axes, given, rows, votes, classifier, folds):
    """cleanlab's ActiveLab: one more label, from a random person, for each of the texts with the lowest scores."""
    others, scores = np.setdiff1d(np.arange(len(axes)), rows), np.zeros(len(axes))
    held_out = cross_val_predict(classifier, axes[rows], votes, cv=folds, method="predict_proba")
    unlabelled = classifier.predict_proba(axes[others]) if len(others) else None
    labelled = given[rows][:, ~np.isnan(given).all(axis=0)]
    scores[rows], scores[others] = get_active_learning_scores(labelled, held_out, unlabelled)
    text, person = state.open_pairs(rng)
    first = np.lexsort([scores[text], pd.Series(text).groupby(text).cumcount()])[:count]
    return text[first], person[first]


@peer
def uncertainty(state, count, rng, axes, given, rows, votes, classifier, folds):
    """scikit-activeml's SingleAnnotatorWrapper around uncertainty sampling. It prefers texts with fewer labels."""
    model = SklearnClassifier(classifier, classes=classifier.classes_)
    strategy = SingleAnnotatorWrapper(
        UncertaintySampling("entropy", random_state=folds.random_state), random_state=folds.random_state
    )
    is_open, pairs = state.is_open.copy(), []
    while len(pairs) < count:
        taken = np.where(is_open.any(axis=1), (~is_open).sum(axis=1), np.inf)
        candidates = np.flatnonzero(taken == taken.min())
        size = min(count - len(pairs), len(candidates))
        picks = strategy.query(axes, given, candidates, is_open[candidates], size, clf=model)
        is_open[tuple(picks.T)] = False
        pairs += picks.tolist()
    return np.array(pairs).T


@peer
def iethresh(state, count, rng, axes, given, rows, votes, classifier, folds):
    """scikit-activeml's IntervalEstimationThreshold: the most uncertain texts, to the people who seem most reliable."""
    model = SklearnClassifier(classifier, classes=classifier.classes_).fit(axes[rows], votes)
    strategy = IntervalEstimationThreshold(random_state=folds.random_state)
    untouched = np.flatnonzero(state.is_open.all(axis=1))
    if not len(untouched):
        return spread(state, count, rng)  # It only asks about texts that everyone can still label.
    _, utilities = strategy.query(
        axes, given, model, fit_clf=False, candidates=untouched, batch_size=1, return_utilities=True
    )
    adaptive = len(strategy.query(axes, given, model, fit_clf=False, candidates=untouched))
    order = (
        pd.DataFrame(utilities[0]).stack().dropna().sort_values(ascending=False).index.to_frame(name=["text", "person"])
    )
    return order.groupby("text", sort=False).head(adaptive).to_numpy()[:count].T
