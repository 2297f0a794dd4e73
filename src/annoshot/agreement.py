"""Chance-corrected agreement, from counts of shape (items, classes). Items may have any number of labels."""

import math

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def count_pairs(rows: Counts, columns: Counts, shape: tuple[int, int]) -> Counts:
    """Returns a table of how often each pair occurs."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def fleiss_kappa(votes: Counts) -> float:
    """Returns Fleiss' kappa over the items with at least two labels, or NaN if it is undefined."""
    votes = votes[votes.sum(axis=1) > 1]
    if not len(votes):
        return math.nan
    raters = votes.sum(axis=1)
    observed = ((votes * (votes - 1)).sum(axis=1) / (raters * (raters - 1))).mean()
    return _beyond_chance(observed, (votes / raters[:, None]).mean(axis=0))


def kappa_with_group(labels: Counts, group_votes: Counts) -> float:
    """Returns Fleiss' kappa between one annotator and a random member of a group, or NaN if it is undefined.

    Args:
        labels: The annotator's class indices.
        group_votes: The group's counts for the same items.
    """
    shared = group_votes.any(axis=1)
    if not shared.any():
        return math.nan
    own = np.eye(group_votes.shape[1])[labels[shared]]
    group = group_votes[shared] / group_votes[shared].sum(axis=1, keepdims=True)
    return _beyond_chance((own * group).sum(axis=1).mean(), (own + group).mean(axis=0) / 2)


def _beyond_chance(observed: float, shares: NDArray[np.float64]) -> float:
    expected = float(shares @ shares)
    return (float(observed) - expected) / (1 - expected) if expected < 1 else math.nan
