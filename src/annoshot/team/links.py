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
_STEPS_FOR_STYLES = 3
_STYLE_RIDGE = 2.0  # A head's view of how widely a text's ratings spread is only worth a part.
_TINY = 1e-12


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
        logits = contrasts(self.classes) @ (latent.T / softening_by(variance)) + np.transpose(tilt)
        odds = np.exp(logits - logits.max(axis=0))
        return np.transpose(odds / odds.sum(axis=0))

    def score(self, latent: Floats, variance: Floats, labels: Indices, tilt: Floats | float = 0.0) -> Score:
        probabilities, moves = self.probabilities(latent, variance, tilt), contrasts(self.classes)
        softening = softening_by(variance)[:, None]
        mean, outer_products = probabilities @ moves, (moves[:, :, None] * moves[:, None]).reshape(self.classes, -1)
        squares = (probabilities @ outer_products).reshape(-1, self.size, self.size)
        information = (squares - mean[:, :, None] * mean[:, None]) / softening[:, None] ** 2
        curvature = np.einsum("nii->n", information) / self.size
        return Score(probabilities, (moves[labels] - mean) / softening, information, curvature)

    def refitted(self, latent: Floats, variance: Floats, labels: Indices) -> "Classes":
        return self

    def latent_of(self, log_odds: Floats, variance: float) -> Floats:
        return log_odds * softening_by(variance)


@dataclass(frozen=True)
class Ratings:
    """An ordered scale, by a cumulative logit.

    The first latent number is a position among the `cuts` between the points. The others are a person's style.
    The second draws their cuts together, so that they use the ends more. The rest reweigh the points, in waves.
    """

    cuts: Floats

    @classmethod
    def like(cls, probabilities: Floats, variance: float) -> "Ratings":
        """Returns the link whose position 0 is typical of the more doubtful of these predictions."""
        logits = logit(at_most := _cumulative(probabilities))
        doubt = np.exp(np.log(at_most * (1 - at_most)).mean(axis=1))
        return cls(_ascending(softening_by(variance) * np.average(logits, axis=0, weights=doubt)))

    @property
    def classes(self) -> int:
        return len(self.cuts) + 1

    @property
    def size(self) -> int:
        return 1 + min(self.classes - 2, _MOST_STYLES)

    @property
    def text_size(self) -> int:
        return 1

    def probabilities(self, latent: Floats, variance: Floats, tilt: Floats | float = 0.0) -> Floats:
        return self._reweighed(self._at_most(latent, variance), latent, tilt)

    def score(self, latent: Floats, variance: Floats, labels: Indices, tilt: Floats | float = 0.0) -> Score:
        at_most, softening, rows = self._at_most(latent, variance), softening_by(variance), np.arange(len(labels))
        probabilities = self._reweighed(at_most, latent, tilt)
        slopes = self._slopes(latent, at_most, softening, probabilities)
        information = slopes * probabilities[:, None] @ slopes.transpose(0, 2, 1)
        density = at_most * (1 - at_most)
        bends = density[:, 1:] + density[:, :-1]
        beyond_usual = (bends[rows, labels] - np.einsum("nc,nc->n", probabilities, bends)) / softening**2
        return Score(probabilities, slopes[rows, :, labels], information, (information[:, 0, 0] + beyond_usual).clip(0))

    def refitted(self, latent: Floats, variance: Floats, labels: Indices) -> "Ratings":
        at_most = self.probabilities(latent, variance).cumsum(axis=1)[:, :-1]
        # Half a notional label at each point keeps unused points possible.
        counts = np.bincount(labels, minlength=self.classes) + 0.5
        surplus = len(labels) * counts.cumsum()[:-1] / counts.sum() - at_most.sum(axis=0)
        step = surplus / ((_stretch(latent) / softening_by(variance)) @ (at_most * (1 - at_most)) + 1e-9)
        return Ratings(_ascending(self.cuts + step.clip(-1, 1)))

    def latent_of(self, log_odds: Floats, variance: float) -> Floats:
        wanted, latent = to_probabilities(log_odds), np.zeros((len(log_odds), self.size))
        at_most, variances = _cumulative(wanted), np.full(len(latent), variance)
        positions = self.cuts - softening_by(variance) * logit(at_most)
        latent[:, 0] = np.average(positions, axis=1, weights=at_most * (1 - at_most))
        for _ in range(_STEPS_FOR_STYLES):
            at_most = self._at_most(latent, variances)
            found = self._reweighed(at_most, latent, 0.0)
            slopes = self._slopes(latent, at_most, softening_by(variances), found)[:, 1:]
            precision = slopes * found[:, None] @ slopes.transpose(0, 2, 1) + _STYLE_RIDGE * np.eye(self.size - 1)
            gradient = slopes @ wanted[:, :, None] - _STYLE_RIDGE * latent[:, 1:, None]
            latent[:, 1:] += np.linalg.solve(precision, gradient)[:, :, 0].clip(-1, 1)
        return latent

    @cached_property
    def _waves(self) -> Floats:
        """Shape (size - 2, classes): cosines along the scale, without the two that position and stretch stand for."""
        return np.cos(np.pi * np.outer(np.arange(3, self.size + 1), np.arange(self.classes) + 0.5) / self.classes)

    def _at_most(self, latent: Floats, variance: Floats) -> Floats:
        """Returns shape (labels, classes + 1): the chance of each point or a lower one, after a leading 0."""
        centre = self.cuts.mean()
        cuts = np.concatenate([[-np.inf], self.cuts - centre, [np.inf]]) * _stretch(latent)[:, None]
        return np.asarray(expit((cuts + (centre - latent[:, :1])) / softening_by(variance)[:, None]))

    def _reweighed(self, at_most: Floats, latent: Floats, tilt: Floats | float) -> Floats:
        weights = (np.diff(at_most, axis=1) + _TINY) * np.exp((latent[:, 2:] @ self._waves + tilt).clip(-50, 50))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def _slopes(self, latent: Floats, at_most: Floats, softening: Floats, probabilities: Floats) -> Floats:
        """Returns shape (labels, size, classes): the gradient of each point's log-probability."""
        slopes = np.empty((len(latent), self.size, self.classes))
        slopes[:, 0] = (at_most[:, 1:] + at_most[:, :-1] - 1) / softening[:, None]
        moved = at_most * (1 - at_most) * np.pad(self.cuts - self.cuts.mean(), 1)
        slopes[:, 1] = np.diff(moved, axis=1) / (np.diff(at_most, axis=1) + _TINY)
        slopes[:, 1] *= (-_stretch(latent) / softening)[:, None]
        slopes[:, 2:] = self._waves
        return np.asarray(slopes - slopes @ probabilities[:, :, None])


def _stretch(latent: Floats) -> Floats:
    return np.asarray(np.exp(-latent[:, 1].clip(-10, 10)))


def softening_by(variance: Floats | float) -> Floats:
    return np.asarray(np.sqrt(1 + np.pi / 8 * variance))


def _ascending(cuts: Floats) -> Floats:
    least = _NARROWEST_POINT * np.arange(len(cuts))
    return np.asarray(np.maximum.accumulate(cuts - least) + least)


def _cumulative(probabilities: Floats) -> Floats:
    return np.asarray(probabilities.cumsum(axis=1)[:, :-1].clip(1e-9, 1 - 1e-9))
