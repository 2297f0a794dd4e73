"""From an encoder's features to the few numbers of a text that the team's model reads."""

import math
from dataclasses import dataclass

import numpy as np

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.core.task import Task
from annoshot.team.links import Classes, Link, Ratings
from annoshot.team.odds import to_probabilities

FIRST_UNSEEN_VARIANCE = 2.0
MOST_TEXTS_FOR_AXES = 5000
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
        unit_length: Whether features are first scaled to that. An untuned encoder's lengths only add noise.
    """

    link: Link
    weights: Floats
    bias: Floats
    scale: Floats
    shift: Floats
    unseen_variance: float = FIRST_UNSEEN_VARIANCE
    factor_scale: float = 1.0
    unit_length: bool = False

    @classmethod
    def learn(cls, link: Link, features: Features, log_odds: Floats, training: Indices, tuned: bool) -> "Projection":
        """Finds the axes from the `training` rows, and corrects nothing yet. It reads no label."""
        some, most_axes = training[:: math.ceil(len(training) / MOST_TEXTS_FOR_AXES)], axis_count(tuned)
        features = features[some] if tuned else _with_unit_length(features[some])
        centre = features.mean(axis=0, dtype=np.float64)
        centred, position = features - centre, link.latent_of(log_odds[some], 0.0)[:, : link.text_size]
        squares, position = centred.T @ centred, position - position.mean(axis=0)
        ridge = (1e-3 * np.trace(squares) / len(squares) + 1e-12) * np.eye(len(squares))
        head = np.linalg.solve(squares + ridge, centred.T @ position)
        without_head = np.eye(len(squares)) - head @ np.linalg.lstsq(centred @ head, centred, rcond=1e-6)[0]
        variances, components = np.linalg.eigh(without_head.T @ squares @ without_head / len(centred))
        variances, components = variances[::-1][:most_axes], components[:, ::-1][:, :most_axes]
        weights = (without_head @ components).T / np.sqrt(max(variances.sum(), 1e-9))
        count = link.size + len(weights)
        return cls(link, weights, -weights @ centre, np.ones(count), np.zeros(count), unit_length=not tuned)

    def coordinates(self, features: Features, log_odds: Floats | None = None) -> Features:
        """Returns shape (texts, link.size + axes), given the mean head's log-odds. A frozen encoder has none."""
        log_odds = np.zeros((len(features), self.link.classes - 1)) if log_odds is None else log_odds
        coordinates = np.empty((len(features), len(self.scale)), np.float32)
        for start in range(0, len(features), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            latent = self.link.latent_of(log_odds[part], FIRST_UNSEEN_VARIANCE)
            own = _with_unit_length(features[part]) if self.unit_length else features[part]
            coordinates[part] = self.corrected(np.hstack([latent, own @ self.weights.T + self.bias]))
        return coordinates

    def corrected(self, coordinates: Features) -> Floats:
        return self.scale * coordinates + self.shift


def frozen_projection(task: Task, features: Features) -> Projection:
    """Returns the projection for a frozen encoder, given its features of some texts."""
    log_odds = np.zeros((len(features), len(task.classes) - 1))
    return Projection.learn(link_for(task, log_odds), features, log_odds, np.arange(len(features)), tuned=False)


def link_for(task: Task, log_odds: Floats) -> Link:
    """Returns where a task's link starts, given the mean head's log-odds for some texts."""
    if task.ratings and not task.binary:
        return Ratings.like(to_probabilities(log_odds), FIRST_UNSEEN_VARIANCE)
    return Classes(len(task.classes))


def axis_count(tuned: bool) -> int:
    """A frozen encoder's axes must carry the task itself."""
    return 96 if tuned else 256


def _with_unit_length(features: Features) -> Features:
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12))
