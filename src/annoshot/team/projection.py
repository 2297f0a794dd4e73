"""From an encoder's features to the few numbers of a text that the team's model reads."""

from dataclasses import dataclass

import numpy as np

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.team.links import Link

FIRST_UNSEEN_VARIANCE = 2.0
_MOST_TEXTS_FOR_AXES = 5000
_TEXTS_AT_ONCE = 8192


@dataclass(frozen=True)
class Projection:
    """Gives a text its coordinates: the latent numbers that the mean stage-1 head suggests, then its axes.

    Attributes:
        link: Turns the head's log-odds into those numbers.
        weights: Shape (axes, width). With `bias`, the principal components of what the head leaves unexplained.
        scale: One for each coordinate. With `shift`, it corrects those of a text that the encoder did not train on.
        unseen_variance: That of such a text's own effect, which its coordinates do not tell.
        factor_scale: Above 1 where the stage-1 annotators differ more than usual over kinds of text.
    """

    link: Link
    weights: Floats
    bias: Floats
    scale: Floats
    shift: Floats
    unseen_variance: float = FIRST_UNSEEN_VARIANCE
    factor_scale: float = 1.0

    @classmethod
    def learn(cls, link: Link, features: Features, log_odds: Floats, training: Indices, most_axes: int) -> "Projection":
        """Finds the axes from the `training` rows, and corrects nothing yet. It reads no label."""
        some = training[:: 1 + len(training) // _MOST_TEXTS_FOR_AXES]
        centre = features[some].mean(axis=0, dtype=np.float64)
        centred, position = features[some] - centre, link.latent_of(log_odds[some], 0.0)[:, : link.text_size]
        squares, position = centred.T @ centred, position - position.mean(axis=0)
        ridge = (1e-3 * np.trace(squares) / len(squares) + 1e-12) * np.eye(len(squares))
        head = np.linalg.solve(squares + ridge, centred.T @ position)
        without_head = np.eye(len(squares)) - head @ np.linalg.lstsq(centred @ head, centred, rcond=1e-6)[0]
        variances, components = np.linalg.eigh(without_head.T @ squares @ without_head / len(centred))
        variances, components = variances[::-1][:most_axes], components[:, ::-1][:, :most_axes]
        weights = (without_head @ components).T / np.sqrt(max(variances.sum(), 1e-9))
        count = link.size + len(weights)
        return cls(link, weights, -weights @ centre, np.ones(count), np.zeros(count))

    def coordinates(self, features: Features, log_odds: Floats) -> Features:
        """Returns shape (texts, link.size + axes), given the mean head's log-odds."""
        coordinates = np.empty((len(features), len(self.scale)), np.float32)
        for start in range(0, len(features), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            latent = self.link.latent_of(log_odds[part], FIRST_UNSEEN_VARIANCE)
            coordinates[part] = self.corrected(np.hstack([latent, features[part] @ self.weights.T + self.bias]))
        return coordinates

    def corrected(self, coordinates: Features) -> Floats:
        return self.scale * coordinates + self.shift
