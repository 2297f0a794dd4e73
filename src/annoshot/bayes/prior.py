"""What to expect of an annotator who has labelled nothing, learnt from the stage-1 annotators."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from annoshot.bayes.posterior import Design, Floats, Posterior

Features = NDArray[np.floating]

# In log-odds, and chosen on validation data. docs/method.md explains each.
_USUAL_LEAN = 1.5
_USUAL_LEAN_WEIGHT = 8
_SLOPE_SPREAD = 0.25
_SHARED_TASTE = 0.7
_OWN_TASTE = 0.7
_TASTE_DIRECTIONS = 32
_CALIBRATION_SPREAD = 0.5
_MOST_TEXTS_FOR_AXES = 5000


@dataclass(frozen=True)
class Prior:
    """A newcomer is the mean stage-1 annotator, plus a lean, a slope and tastes for kinds of text.

    Attributes:
        weights: Shape (1 + tastes, width). With `bias`, maps features to a text's coordinates:
            the mean annotator's log-odds, then its place along each taste.
        bias: Shape (1 + tastes,).
        lean: The spread of annotators' overall readiness to say yes.
        pivot: The log-odds around which the slope turns.
    """

    weights: Floats
    bias: Floats
    lean: float
    pivot: float

    @classmethod
    def learn(cls, head_weights: Floats, head_bias: Floats, training: Features, reference: Features) -> "Prior":
        """Learns from the stage-1 heads and the features of texts. It reads no label.

        Args:
            head_weights: Shape (annotators, width). With `head_bias`, gives each one's log-odds.
            head_bias: Shape (annotators,).
            training: Features of the training texts.
            reference: Features of texts that the encoder did not train on.
        """
        centre = reference.mean(axis=0, dtype=np.float64)
        mean_weights, freedom = head_weights.mean(axis=0), len(head_bias) - 1
        leans = head_weights @ centre + head_bias
        squares = _USUAL_LEAN_WEIGHT * _USUAL_LEAN**2 + ((leans - leans.mean()) ** 2).sum()
        training = training[:: 1 + len(training) // _MOST_TEXTS_FOR_AXES]
        tastes = _tastes(head_weights, training - centre, reference - centre)
        log_odds = reference @ mean_weights + head_bias.mean()
        return cls(
            weights=np.vstack([mean_weights, tastes]),
            bias=np.concatenate([[head_bias.mean()], -tastes @ centre]),
            lean=float(np.sqrt(squares / (_USUAL_LEAN_WEIGHT + freedom))),
            pivot=float(np.average(log_odds, weights=expit(log_odds) * expit(-log_odds))),
        )

    def coordinates(self, features: Features) -> Floats:
        """Returns shape (texts, 1 + tastes): all that must be kept of a text."""
        coordinates: Floats = features @ self.weights.T + self.bias
        return coordinates

    def design(self, coordinates: Floats) -> Design:
        log_odds = coordinates[:, 0]
        lean, slope = np.full(len(log_odds), self.lean), _SLOPE_SPREAD * (log_odds - self.pivot)
        return Design(log_odds, np.column_stack([lean, slope, coordinates[:, 1:]]))


def as_if_unseen(trained_on: Floats, reference: Floats) -> Floats:
    """Returns the coordinates of training texts without the encoder's overconfidence on them.

    Each moves halfway to the log-odds that unseen texts have at its rank. The other half is earned:
    the encoder has seen the stage-1 labels of these texts, and those do tell what a newcomer will say.
    """
    rank = np.argsort(np.argsort(trained_on[:, 0], kind="stable"))
    unseen = np.interp((rank + 0.5) / len(rank), np.linspace(0, 1, len(reference)), np.sort(reference[:, 0]))
    return np.column_stack([(trained_on[:, 0] + unseen) / 2, trained_on[:, 1:]])


def calibration(log_odds: Floats, centres: Floats, labels: NDArray[np.int64]) -> tuple[float, float]:
    """Returns the scale and shift that make `centres + scale * (log_odds - centres) + shift` fit the labels."""
    basis = _CALIBRATION_SPREAD * np.column_stack([log_odds - centres, np.ones(len(labels))])
    stretch, shift = _CALIBRATION_SPREAD * Posterior.fit(Design(log_odds, basis), labels).mean
    return max(1 + float(stretch), 0.1), float(shift)  # A handful of labels must not reverse the ranking.


def _tastes(head_weights: Floats, training: Floats, reference: Floats) -> Floats:
    """Returns directions in feature space: those along which the heads differ, and those along which texts do."""
    mean_weights = head_weights.mean(axis=0)
    differences = (head_weights - mean_weights) / np.sqrt(max(len(head_weights) - 1, 1))
    covariance = np.atleast_2d(np.cov(training, rowvar=False, bias=True))
    # What the mean annotator's log-odds explain is the slope's business.
    explained = covariance @ mean_weights / max(mean_weights @ covariance @ mean_weights, 1e-12)
    residual = np.eye(len(mean_weights)) - np.outer(explained, mean_weights)
    own = _main_directions(residual, covariance)
    # Where the stage-1 annotators differ widely, a newcomer may well differ in ways that they do not.
    own_spread = np.hypot(_OWN_TASTE, _spread(differences, reference) / 2)
    own *= own_spread / max(_spread(own, reference), 1e-12)
    return _main_directions(np.vstack([_SHARED_TASTE * differences, own]), covariance)


def _main_directions(directions: Floats, covariance: Floats) -> Floats:
    """Returns the few mixtures of these directions that keep most of their variance over texts."""
    _, mixtures = np.linalg.eigh(directions @ covariance @ directions.T)
    main: Floats = mixtures[:, -_TASTE_DIRECTIONS:].T @ directions
    return main


def _spread(directions: Floats, centred: Floats) -> float:
    return float(np.sqrt(((centred @ directions.T) ** 2).sum(axis=1).mean()))
