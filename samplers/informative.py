"""Picking the items whose labels would most improve a newcomer's predictions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from annoshot.core.arrays import Floats, Indices
from annoshot.samplers.contract import Pool
from annoshot.team.posterior import Design, Posterior

# Scores are jittered by about this share, so that the model's blind spots are not the same for everyone.
_JITTER = 0.15
# A text's cost grows with the cube of the number of classes, so with many only a sample of texts is scored.
_MOST_CLASSES_IN_FULL = 11
_LOG_ODDS_OF_A_SAMPLE = 20_000
# On doubtful texts alone, slips look like an opinion. So past the first few, every so many picks is left to chance.
_PICKS_BEFORE_CHECKS, _PICKS_A_CHECK = 16, 3


class View(NamedTuple):
    """A person, and the texts that they could be given, as one question's model sees them."""

    posterior: Posterior
    candidates: Design
    reference: Design


def affordable_texts(classes: int, available: int, k: int = 1) -> int:
    """Returns how many of the available texts to score, when k are to be picked."""
    if classes <= _MOST_CLASSES_IN_FULL:
        return available
    return min(available, max(2 * k, _LOG_ODDS_OF_A_SAMPLE // (classes - 1)))


def sample_informative(pool: Pool, k: int, seed: int) -> Indices:
    """Picks in `pool.rounds` batches. It reads only the labels of its own earlier batches."""
    if k < 0:
        raise ValueError(f"k must be at least 0, not {k}.")
    if pool.design is None or pool.reference is None:
        raise ValueError("The informative sampler needs the pool's design and reference.")
    rng, picks = np.random.default_rng(seed), np.arange(0)
    classes = max(design.classes for design in (pool.design, *(own for own, _ in pool.further)))
    for batch in np.array_split(np.arange(min(k, len(pool))), pool.rounds):
        if len(batch):
            posterior = Posterior.fit(pool.design[picks], pool.ask(picks))
            unasked = np.delete(np.arange(len(pool)), picks)
            if (most := affordable_texts(classes, len(unasked), len(batch))) < len(unasked):
                unasked = rng.choice(unasked, most, replace=False)
            views = [View(posterior, pool.design[unasked], pool.reference)]
            views += [View(design.prior, design[unasked], reference) for design, reference in pool.further]
            chosen = most_informative(views, len(batch), rng, len(picks))
            picks = np.concatenate([picks, unasked[chosen]])
    return picks


def most_informative(views: Sequence[View], k: int, rng: np.random.Generator, earlier: int = 0) -> Indices:
    """Greedily picks the candidates that most reduce the expected log loss on the reference texts, over all questions.

    A label's effect on the covariance hardly depends on its value, so a whole batch can be planned unseen.
    `earlier` is how many items the person has had.
    """
    gains, picks, candidates = [], list[int](), views[0].candidates
    for posterior, own, reference in views:
        wanted = posterior.evidence(
            reference[:: math.ceil(len(reference) / affordable_texts(own.classes, len(reference)))]
        )
        importance = np.tensordot(wanted, wanted, axes=([0, 1], [0, 1]))
        gains.append(PersonalGains(posterior.evidence(own), posterior.covariance, importance))
    for number in range(earlier, earlier + min(k, len(candidates))):
        benefit = sum(question.of_each() for question in gains) * jitter(rng, len(candidates))
        if number >= _PICKS_BEFORE_CHECKS and number % _PICKS_A_CHECK == 0:
            benefit = rng.random(len(candidates))
        benefit[picks] = -np.inf
        picks.append(int(benefit.argmax()))
        for question in gains:
            question.take(picks[-1])
    return np.array(picks, dtype=np.int64)


def jitter(rng: np.random.Generator, count: int) -> Floats:
    return np.exp(_JITTER * rng.gumbel(size=count))


class PersonalGains:
    """What one person's label of each text would say of that person.

    Args:
        evidence: From `Posterior.evidence`.
        covariance: Of their parameters. It shrinks with each label taken.
        importance: The curvature of the log loss in those parameters.
    """

    def __init__(self, evidence: Floats, covariance: Floats, importance: Floats) -> None:
        self.covariance, self._importance = covariance, importance
        self._rows, self._per_text = evidence.reshape(-1, len(covariance)), evidence.shape[1]
        self._shifts = self._rows @ covariance  # How each label would move the parameters

    def of_each(self) -> Floats:
        """Returns twice the expected fall in log loss."""
        shifts, rows = self._shifts, self._rows
        gains = np.einsum("ij,ij->i", shifts @ self._importance, shifts) / (1 + np.einsum("ij,ij->i", shifts, rows))
        return np.asarray(gains.reshape(-1, self._per_text).sum(axis=1))

    def take(self, text: int) -> None:
        own = slice(text * self._per_text, (text + 1) * self._per_text)
        shift = self._shifts[own]
        step = np.linalg.solve(np.eye(self._per_text) + self._rows[own] @ shift.T, shift)
        self.covariance = self.covariance - shift.T @ step
        self._shifts = self._shifts - np.dot(self._rows @ shift.T, step)
