"""Picking the items whose labels would most improve a newcomer's predictions."""

import math

import numpy as np

from annoshot.core.arrays import Indices
from annoshot.samplers.contract import Pool
from annoshot.team.posterior import Design, Posterior

# Scores are jittered by about this share, so that the model's blind spots are not the same for everyone.
_JITTER = 0.15
# A text's cost grows with the cube of the number of classes, so with many only a sample of texts is scored.
_MOST_CLASSES_IN_FULL = 11
_LOG_ODDS_OF_A_SAMPLE = 20_000
# On doubtful texts alone, slips look like an opinion. So past the first few, every so many picks is left to chance.
_PICKS_BEFORE_CHECKS, _PICKS_A_CHECK = 16, 3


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
    for batch in np.array_split(np.arange(min(k, len(pool))), pool.rounds):
        if len(batch):
            posterior = Posterior.fit(pool.design[picks], pool.ask(picks))
            unasked = np.delete(np.arange(len(pool)), picks)
            if (most := affordable_texts(pool.design.classes, len(unasked), len(batch))) < len(unasked):
                unasked = rng.choice(unasked, most, replace=False)
            chosen = most_informative(posterior, pool.design[unasked], pool.reference, len(batch), rng, len(picks))
            picks = np.concatenate([picks, unasked[chosen]])
    return picks


def most_informative(
    posterior: Posterior, candidates: Design, reference: Design, k: int, rng: np.random.Generator, earlier: int = 0
) -> Indices:
    """Greedily picks the candidates that most reduce the expected log loss on the reference texts.

    A label's effect on the covariance hardly depends on its value, so a whole batch can be planned unseen.
    `earlier` is how many items the person has had.
    """
    reference = reference[:: math.ceil(len(reference) / affordable_texts(reference.classes, len(reference)))]
    evidence, wanted = posterior.evidence(candidates), posterior.evidence(reference)
    rows, per_text = evidence.reshape(-1, len(posterior.mean)), evidence.shape[1]
    importance = np.tensordot(wanted, wanted, axes=([0, 1], [0, 1]))
    shifts = rows @ posterior.covariance  # How each label would move the parameters
    picks: list[int] = []
    for number in range(earlier, earlier + min(k, len(candidates))):
        benefit = np.einsum("ij,ij->i", shifts @ importance, shifts) / (1 + np.einsum("ij,ij->i", shifts, rows))
        benefit = benefit.reshape(-1, per_text).sum(axis=1) * np.exp(_JITTER * rng.gumbel(size=len(candidates)))
        if number >= _PICKS_BEFORE_CHECKS and number % _PICKS_A_CHECK == 0:
            benefit = rng.random(len(candidates))
        benefit[picks] = -np.inf
        picks.append(best := int(benefit.argmax()))
        own = slice(best * per_text, (best + 1) * per_text)
        step = np.linalg.solve(np.eye(per_text) + rows[own] @ shifts[own].T, shifts[own])
        shifts = shifts - np.dot(rows @ shifts[own].T, step)
    return np.array(picks, dtype=np.int64)
