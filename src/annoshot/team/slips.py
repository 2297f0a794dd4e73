"""Slips: labels that are given at random, through carelessness or forgetting, and so say nothing of an opinion."""

import numpy as np
from scipy.special import softmax

from annoshot.core.arrays import Floats, Indices

# Each person has one of these rates. How common each is gets learnt, starting from these shares.
RATES = np.array([0.002, 0.02, 0.1, 0.25, 0.5, 0.9])
FIRST_SHARES = np.array([0.6, 0.25, 0.06, 0.04, 0.03, 0.02])
# A fit starts by doubting everyone. Slips that have once been taken for an opinion would stay so.
FIRST_RATE = 0.5


def by_chance(labels: Indices, classes: int, tilt: Floats | float) -> Floats:
    """Returns each label's probability as a slip. An oracle's picking favours classes among slips too."""
    if np.ndim(tilt) == 0:
        return np.full(len(labels), 1 / classes)
    return np.asarray(softmax(tilt, axis=1))[np.arange(len(labels)), labels]


def with_slips(if_meant: Floats, if_slip: Floats | float, rate: Floats | float) -> Floats:
    return (1 - rate) * if_meant + rate * if_slip


def chance_meant(if_meant: Floats, if_slip: Floats, rate: Floats | float) -> Floats:
    """Returns the chance that each label was no slip, given its probability either way."""
    return (1 - rate) * if_meant / with_slips(if_meant, if_slip, rate)


def rate_log_likelihoods(if_meant: Floats, if_slip: Floats) -> Floats:
    """Returns shape (labels, rates)."""
    return np.log(with_slips(if_meant, if_slip, RATES[:, None])).T


def rate_chances(log_likelihoods: Floats, shares: Floats) -> Floats:
    """Returns a person's chance of having each rate, from the sum of their `rate_log_likelihoods`."""
    chances = shares * np.exp(log_likelihoods - log_likelihoods.max(axis=-1, keepdims=True))
    return np.asarray(chances / chances.sum(axis=-1, keepdims=True))
