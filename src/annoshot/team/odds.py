"""Log-odds for any number of classes.

C classes have C - 1 of them: contrasts of the logits that treat all classes alike. With two classes,
the only one is the usual log-odds of the second.
"""

from functools import cache

import numpy as np
from scipy.linalg import helmert

from annoshot.core.arrays import Floats


@cache
def contrasts(classes: int) -> Floats:
    """Returns shape (classes, classes - 1): how each log-odds moves each logit."""
    return np.ascontiguousarray(-helmert(classes).T / np.sqrt(2), dtype=np.float64)


def from_logits(logits: Floats) -> Floats:
    """Converts along the last axis, as do the functions below."""
    return 2 * logits @ contrasts(logits.shape[-1])


def to_logits(log_odds: Floats) -> Floats:
    return log_odds @ contrasts(log_odds.shape[-1] + 1).T


def to_log_probabilities(log_odds: Floats) -> Floats:
    logits = to_logits(log_odds)
    log_probabilities: Floats = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    return log_probabilities


def to_probabilities(log_odds: Floats) -> Floats:
    return np.exp(to_log_probabilities(log_odds))
