"""From a few latent numbers to the chance of each label, averaged over what is not known about them.

The averaging is MacKay's probit approximation: Gaussian noise of variance v divides log-odds by sqrt(1 + πv/8).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from annoshot.core.arrays import Floats, Indices
from annoshot.team.odds import contrasts, to_probabilities

_MOST_STYLES = 5
_NARROWEST_POINT = 1e-4
_STYLE_RIDGE = 0.01


class Score(NamedTuple):
    """What a label says about the latent numbers behind it.

    Attributes:
        probabilities: Shape (labels, classes).
        gradient: Shape (labels, size). That of the label's log-probability.
        information: Shape (labels, size, size). Fisher's, which is the same whatever the label.
        curvature: How sharply this very label pins down each number that depends on the text.
    """

    probabilities: Floats
    gradient: Floats
    information: Floats
    curvature: Floats

    def of(self, labels: Indices) -> Floats:
        """Returns each label's probability."""
        return self.probabilities[np.arange(len(labels)), labels]


class Link(Protocol):
    """In its methods, `latent` has shape (labels, size), and `tilt` is added to each class's log-probability."""

    @property
    def classes(self) -> int: ...

    @property
    def size(self) -> int:
        """How many latent numbers stand behind a label."""

    @property
    def text_size(self) -> int:
        """How many of them, from the first, depend on the text. The others depend on the person alone."""

    def probabilities(self, latent: Floats, variance: Floats, tilt: Floats | float = 0.0) -> Floats: ...

    def score(self, latent: Floats, variance: Floats, labels: Indices, tilt: Floats | float = 0.0) -> Score: ...

    def refitted(self, latent: Floats, variance: Floats, labels: Indices) -> "Link":
        """Returns a link whose own parameters, if it has any, are a step closer to fitting these labels."""

    def latent_of(self, log_odds: Floats, variance: float) -> Floats:
        """Returns the latent numbers that come closest to giving these log-odds of the classes."""


@dataclass(frozen=True)
class Classes:
    """Unordered classes, by softmax. The latent numbers are their log-odds."""

    classes: int

    @property
    def size(self) -> int:
        return self.classes - 1

    @property
    def text_size(self) -> int:
        return self.size

    def probabilities(self, latent: Floats, variance: Floats, tilt: Floats | float = 0.0) -> Floats:
        # With the classes first, the sums below run over long rows, which is many times faster.
        logits = contrasts(self.classes) @ (latent.T / _softening(variance)) + np.transpose(tilt)
        odds = np.exp(logits - logits.max(axis=0))
        return np.transpose(odds / odds.sum(axis=0))

    def score(self, latent: Floats, variance: Floats, labels: Indices, tilt: Floats | float = 0.0) -> Score:
        probabilities, moves = self.probabilities(latent, variance, tilt), contrasts(self.classes)
        softening = _softening(variance)[:, None]
        mean, covariance = _moments(probabilities, moves)
        information = covariance / softening[:, None] ** 2
        curvature = np.einsum("nii->n", information) / self.size
        return Score(probabilities, (moves[labels] - mean) / softening, information, curvature)

    def refitted(self, latent: Floats, variance: Floats, labels: Indices) -> "Classes":
        return self

    def latent_of(self, log_odds: Floats, variance: float) -> Floats:
        return log_odds * _softening(variance)


@dataclass(frozen=True)
class Ratings:
    """An ordered scale, by a cumulative logit.

    The first latent number is a position among the `cuts` between the points. The others are a person's style:
    smooth preferences along the scale, such as for its ends, which reweigh the points.
    """

    cuts: Floats

    @classmethod
    def like(cls, probabilities: Floats, variance: float) -> "Ratings":
        """Returns the link whose position 0 is typical of the more doubtful of these predictions."""
        logits = logit(at_most := _cumulative(probabilities))
        doubt = np.exp(np.log(at_most * (1 - at_most)).mean(axis=1))
        return cls(_ascending(_softening(variance) * np.average(logits, axis=0, weights=doubt)))

    @property
    def classes(self) -> int:
        return len(self.cuts) + 1

    @property
    def size(self) -> int:
        return 1 + min(self.classes - 2, _MOST_STYLES)

    @property
    def text_size(self) -> int:
        return 1

    @cached_property
    def styles(self) -> Floats:
        """Shape (classes, size - 1): cosines along the scale, without the first, which the position stands for."""
        waves = np.arange(2, self.size + 1)
        return np.cos(np.pi * np.outer(np.arange(self.classes) + 0.5, waves) / self.classes)

    def probabilities(self, latent: Floats, variance: Floats, tilt: Floats | float = 0.0) -> Floats:
        return self._reweighed(self._at_most(latent, variance), latent, tilt)

    def score(self, latent: Floats, variance: Floats, labels: Indices, tilt: Floats | float = 0.0) -> Score:
        at_most, softening, rows = self._at_most(latent, variance), _softening(variance), np.arange(len(labels))
        probabilities = self._reweighed(at_most, latent, tilt)
        slopes = (at_most[:, 1:] + at_most[:, :-1] - 1) / softening[:, None]
        slopes -= np.einsum("nc,nc->n", probabilities, slopes)[:, None]
        weighted, information = probabilities * slopes, np.empty((len(latent), self.size, self.size))
        mean_style, information[:, 1:, 1:] = _moments(probabilities, self.styles)
        information[:, 0, 0] = np.einsum("nc,nc->n", weighted, slopes)
        information[:, 0, 1:] = information[:, 1:, 0] = weighted @ self.styles
        gradient = np.column_stack([slopes[rows, labels], self.styles[labels] - mean_style])
        edges = at_most[rows, [labels, labels + 1]]
        return Score(probabilities, gradient, information, (edges * (1 - edges)).sum(axis=0) / softening**2)

    def refitted(self, latent: Floats, variance: Floats, labels: Indices) -> "Ratings":
        at_most = self.probabilities(latent, variance).cumsum(axis=1)[:, :-1]
        # Half a notional label at each point keeps unused points possible.
        counts = np.bincount(labels, minlength=self.classes) + 0.5
        surplus = len(labels) * counts.cumsum()[:-1] / counts.sum() - at_most.sum(axis=0)
        step = surplus / ((1 / _softening(variance)) @ (at_most * (1 - at_most)) + 1e-9)
        return Ratings(_ascending(self.cuts + step.clip(-1, 1)))

    def latent_of(self, log_odds: Floats, variance: float) -> Floats:
        wanted, latent = to_probabilities(log_odds).clip(1e-12), np.zeros((len(log_odds), self.size))
        at_most = _cumulative(wanted)
        positions = self.cuts - _softening(variance) * logit(at_most)
        latent[:, 0] = np.average(positions, axis=1, weights=at_most * (1 - at_most))
        lacking = wanted * np.log(wanted / self.probabilities(latent, np.full(len(latent), variance)))
        mean, covariance = _moments(wanted, self.styles)
        moved = lacking @ self.styles - lacking.sum(axis=1, keepdims=True) * mean
        latent[:, 1:] = np.linalg.solve(covariance + _STYLE_RIDGE * np.eye(self.size - 1), moved[:, :, None])[:, :, 0]
        return latent

    def _at_most(self, latent: Floats, variance: Floats) -> Floats:
        """Returns shape (labels, classes + 1): the chance of each point or a lower one, after a leading 0."""
        cuts = np.concatenate([[-np.inf], self.cuts, [np.inf]])
        return np.asarray(expit((cuts - latent[:, :1]) / _softening(variance)[:, None]))

    def _reweighed(self, at_most: Floats, latent: Floats, tilt: Floats | float) -> Floats:
        weights = (np.diff(at_most, axis=1) + 1e-12) * np.exp((latent[:, 1:] @ self.styles.T + tilt).clip(-50, 50))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _softening(variance: Floats | float) -> Floats:
    return np.asarray(np.sqrt(1 + np.pi / 8 * variance))


def _ascending(cuts: Floats) -> Floats:
    least = _NARROWEST_POINT * np.arange(len(cuts))
    return np.asarray(np.maximum.accumulate(cuts - least) + least)


def _cumulative(probabilities: Floats) -> Floats:
    return np.asarray(probabilities.cumsum(axis=1)[:, :-1].clip(1e-9, 1 - 1e-9))


def _moments(probabilities: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Returns the mean and the covariance of each class's row of values, under each row of probabilities."""
    size, mean = values.shape[1], probabilities @ values
    squares = probabilities @ (values[:, :, None] * values[:, None]).reshape(len(values), -1)
    return mean, squares.reshape(-1, size, size) - mean[:, :, None] * mean[:, None]
