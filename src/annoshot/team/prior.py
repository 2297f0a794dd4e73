"""The fixed prior that runs of panel format 3 and earlier hold in place of a team's model."""

from dataclasses import dataclass, replace

import numpy as np

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.team.posterior import Design

_SLOPE_SD = 0.25


@dataclass(frozen=True)
class FixedPrior:
    """A newcomer is the mean stage-1 annotator, plus an intercept, a slope and factors for kinds of text.

    Attributes:
        weights: Shape (1 + factors, classes - 1, width). With `bias`, maps features to a text's
            coordinates: the mean annotator's log-odds, then how each factor moves them.
        bias: Shape (1 + factors, classes - 1).
        intercept_scale: A square root of the covariance of annotators' overall readiness to give each class.
        pivot: The log-odds around which the slope turns.
    """

    weights: Floats
    bias: Floats
    intercept_scale: Floats
    pivot: Floats

    def coordinates(self, features: Features, log_odds: Floats) -> Features:
        coordinates: Floats = features @ self.weights.reshape(self.bias.size, -1).T + self.bias.ravel()
        coordinates[:, : len(self.pivot)] = log_odds
        return coordinates

    def design(self, coordinates: Features, keys: Indices | None = None) -> Design:
        terms = coordinates.reshape(len(coordinates), *self.bias.shape).astype(np.float64)
        return replace(Design.plain(terms[:, 0], self._basis(terms[:0])), terms=terms, expand=self._basis)

    def _basis(self, terms: Floats) -> Floats:
        intercept = np.broadcast_to(self.intercept_scale, (len(terms), *self.intercept_scale.shape))
        slope = _SLOPE_SD * (terms[:, 0] - self.pivot)[:, :, None]
        return np.concatenate([intercept, slope, terms[:, 1:].transpose(0, 2, 1)], axis=2)
