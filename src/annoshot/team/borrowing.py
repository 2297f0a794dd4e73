"""What a person's answers to some questions say of their readiness on the others.

A person's intercepts on all questions are jointly Gaussian. Each question's own fit sends the others a message about
them, as in expectation propagation. Answers about the same texts share their noise, and so do not count twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from annoshot.core.arrays import Floats
from annoshot.team.posterior import Posterior

# Noise, and at first people too, are taken to vary as texts do: by this share of the texts' correlations.
_SHARE_OF_TEXT_CORRELATION = 0.9
_FIRST_CORRELATION_COUNT = 20  # How many people's evidence that counts for
_ROUNDS = 10
_NUMBERS_AT_ONCE = 2_000_000


class Intercepts(NamedTuple):
    """Everyone's on one question. Each array has the shape (people, link.text_size)."""

    prior_means: Floats
    prior_variances: Floats
    means: Floats
    variances: Floats


class Message(NamedTuple):
    """A Gaussian factor on intercepts, by its natural parameters. The last axis is as in `Intercepts`."""

    precision: Floats
    pull: Floats

    def applied(self, belief: Posterior) -> Posterior:
        size = len(self.pull)
        columns = belief.covariance[:, :size]
        gain = columns @ np.linalg.inv(np.eye(size) + self.precision[:, None] * columns[:size])
        mean = belief.mean + gain @ (self.pull - self.precision * belief.mean[:size])
        return Posterior(mean, belief.covariance - gain * self.precision @ columns.T)


def borrow(questions: Sequence[Intercepts], positions: Sequence[Floats]) -> list[Message]:
    """Returns what each question hears from all the others.

    Args:
        questions: With the same people, each from that question's labels alone.
        positions: For each question, the typical annotator's latent numbers for the same texts.
    """
    prior_means, prior_variances, means, variances = map(np.hstack, zip(*questions, strict=True))
    spreads, sizes = np.sqrt(prior_variances), [own.shape[1] for own in positions]
    precision = (prior_variances / variances - 1).clip(0)
    pull = np.where(precision > 0, (means - prior_means) / spreads * (1 + precision), 0)
    correlation = noise = _text_correlation(positions)
    # Someone tells of a correlation only as far as both of their intercepts are known.
    known = np.sqrt(precision / (1 + precision))
    informative = np.sort(known, axis=1)[:, -2] > 0.1
    for _ in range(_ROUNDS):
        _, _, squares = _conditioned(correlation, noise, precision[informative], pull[informative])
        correlation = _between_questions(squares + _FIRST_CORRELATION_COUNT * noise, sizes)
    joint_means, joint_variances, _ = _conditioned(correlation, noise, precision, pull)
    heard = (1 / joint_variances - precision - 1).clip(0)
    heard_pull = (joint_means * (1 + precision + heard) - pull) / spreads + heard / prior_variances * prior_means
    ends = np.cumsum(sizes)[:-1]
    return list(map(Message, np.split(heard / prior_variances, ends, axis=1), np.split(heard_pull, ends, axis=1)))


def _text_correlation(positions: Sequence[Floats]) -> Floats:
    centred = np.hstack([own - own.mean(axis=0) for own in positions])
    squares = centred.T @ centred + 1e-6 * len(centred) * np.eye(centred.shape[1])
    correlation = _between_questions(squares, [own.shape[1] for own in positions])
    return _SHARE_OF_TEXT_CORRELATION * correlation + (1 - _SHARE_OF_TEXT_CORRELATION) * np.eye(len(correlation))


def _between_questions(squares: Floats, sizes: list[int]) -> Floats:
    """Whitens each question's own block, as its own fit has that part already."""
    roots = []
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        values, vectors = np.linalg.eigh(squares[end - size : end, end - size : end])
        roots.append(vectors / np.sqrt(values) @ vectors.T)
    whitening = block_diag(*roots)
    return np.asarray(whitening @ squares @ whitening)


def _conditioned(correlation: Floats, noise: Floats, precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
    """Returns each person's means and variances given all their messages, and the sum of everyone's second moments."""
    means, variances, size = np.empty_like(pull), np.empty_like(pull), len(correlation)
    inverse, squares, step = np.linalg.inv(correlation), np.zeros_like(correlation), 1 + _NUMBERS_AT_ONCE // size**2
    for part in (slice(start, start + step) for start in range(0, len(pull), step)):
        own = precision[part, :, None]
        # Two questions share their noise as far as the less informed one reaches.
        errors = noise * np.minimum(own, own.swapaxes(1, 2)) + 1e-9 * np.eye(size)
        weights = own * np.linalg.inv(errors)
        covariances = np.linalg.inv(inverse + weights * own.swapaxes(1, 2))
        means[part] = (covariances @ (weights @ pull[part, :, None]))[:, :, 0]
        variances[part] = np.einsum("nii->ni", covariances)
        squares += covariances.sum(axis=0) + means[part].T @ means[part]
    return means, variances, squares
