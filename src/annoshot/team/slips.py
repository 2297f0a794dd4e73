"""Slips: labels that are given at random, through carelessness or forgetting, and so say nothing of an opinion."""

import numpy as np

from annoshot.core.arrays import Floats

# Each person has one of these rates. How common each is gets learnt, starting from these shares.
RATES = np.array([0.002, 0.02, 0.1, 0.25, 0.5, 0.9])
FIRST_SHARES = np.array([0.6, 0.25, 0.06, 0.04, 0.03, 0.02])
# A fit starts by doubting everyone. Slips that have once been taken for an opinion would stay so.
FIRST_RATE = 0.5


def with_slips(probabilities: Floats, rate: Floats | float, classes: int) -> Floats:
    return (1 - rate) * probabilities + rate / classes


def chance_meant(probabilities: Floats, rate: Floats | float, classes: int) -> Floats:
    """Returns the chance that each label was no slip, given its probability if it was meant."""
    return (1 - rate) * probabilities / with_slips(probabilities, rate, classes)


def rate_log_likelihoods(probabilities: Floats, classes: int) -> Floats:
    """Returns shape (labels, rates)."""
    return np.log(with_slips(probabilities, RATES[:, None], classes)).T


def rate_chances(log_likelihoods: Floats, shares: Floats) -> Floats:
    """Returns a person's chance of having each rate, from the sum of their `rate_log_likelihoods`."""
    chances = shares * np.exp(log_likelihoods - log_likelihoods.max(axis=-1, keepdims=True))
    return np.asarray(chances / chances.sum(axis=-1, keepdims=True))
