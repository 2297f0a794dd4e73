"""What a whole team would say of a text, given the answers that it has and predictions for the rest."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from scipy.stats import betabinom

from annoshot.core.arrays import Floats, Indices
from annoshot.core.task import Task
from annoshot.team.links import softening_by

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()


class Shares(NamedTuple):
    """One entry a text.

    Attributes:
        expected: Shape (texts, classes). The share of the team who give each class.
        majority: A class index: the likelier majority of two classes, the median rating, or else the commonest class.
        low: With `high`, a 90% interval for the share of the positive class, or with more classes that of `majority`.
    """

    expected: Floats
    majority: Indices
    low: Floats
    high: Floats


def with_given(probabilities: Floats, given: Indices) -> Floats:
    """Makes each given label certain. `given` has shape (texts, people), with -1 where there is none."""
    return np.where(given[:, :, None] < 0, probabilities, given[:, :, None] == np.arange(probabilities.shape[2]))


def team_shares(task: Task, probabilities: Floats, given: Indices, variance: Floats) -> Shares:
    """Takes predictions of shape (texts, people, classes), `given` as above, and the doubt about each text."""
    people, is_open = given.shape[1], given < 0
    expected = with_given(probabilities, given).mean(axis=1)
    majority = (expected.cumsum(axis=1) >= 0.5 if task.ratings else expected).argmax(axis=1)
    of_class = np.ones_like(majority) if task.binary else majority
    chances = np.take_along_axis(probabilities, of_class[:, None, None], axis=2)[:, :, 0].clip(1e-6, 1 - 1e-6)
    at_most = _votes_at_most(chances, is_open, variance)
    certain = (given == of_class[:, None]).sum(axis=1)
    low, median, high = (certain + (at_most < level).sum(axis=1) for level in (0.05, 0.5, 0.95))
    if task.binary:
        majority = (median > people / 2).astype(np.int64)
    share = expected[np.arange(len(expected)), of_class]
    return Shares(expected, majority, np.minimum(low / people, share), np.maximum(high / people, share))


def _votes_at_most(chances: Floats, is_open: np.ndarray, variance: Floats) -> Floats:
    """Returns the distribution function of the votes still to come. Doubt about a text moves all of them together."""
    count, log_odds = is_open.sum(axis=1), logit(chances) * softening_by(variance)[:, None]
    means, variances = np.zeros((2, len(_NODES), len(chances)))
    for number, node in enumerate(_NODES):
        at_node = is_open * expit(log_odds + node * np.sqrt(variance)[:, None])
        means[number], variances[number] = at_node.sum(axis=1), (at_node * (1 - at_node)).sum(axis=1)
    spread = _WEIGHTS @ (variances + (means - _WEIGHTS @ means) ** 2)
    # The beta-binomial with that mean and variance
    rate = ((chances * is_open).sum(axis=1) / count.clip(1)).clip(1e-6, 1 - 1e-6)
    correlation = ((spread / (count.clip(1) * rate * (1 - rate)) - 1) / (count - 1).clip(1)).clip(1e-3, 0.999)
    size = (1 / correlation - 1)[:, None]
    votes = np.arange(is_open.shape[1] + 1)
    return np.cumsum(betabinom.pmf(votes, count[:, None], size * rate[:, None], size * (1 - rate[:, None])), axis=1)
