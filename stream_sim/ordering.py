"""Ordering the items of a sheet so that no class goes unseen for long."""

import numpy as np

from annoshot.core.arrays import Floats, Indices
from annoshot.stream_sim.forgetting import CURVES, Curve

_GOLDEN_SECTION = (np.sqrt(5) - 1) / 2
_PHASES = 8
_LONGEST_LAPSE = 100


def against_forgetting(probabilities: Floats, curve: Curve = CURVES["slow"]) -> Indices:
    """Returns an order of items, given shape (items, classes): the chance that each is of each class.

    Steps of the golden section make every stretch of the sheet an even sample of all its items, however short the
    stretch. The forgetting curve chooses where they start.
    """
    leading = (probabilities / probabilities.mean(axis=0).clip(1e-12)).argmax(axis=1)
    ranked = np.lexsort([probabilities[np.arange(len(leading)), leading], leading])
    steps = _GOLDEN_SECTION * np.arange(len(ranked))
    orders: list[Indices] = [ranked[((steps + phase / _PHASES) % 1).argsort().argsort()] for phase in range(_PHASES)]
    return min(orders, key=lambda order: expected_errors(probabilities[order], curve))


def expected_errors(probabilities: Floats, curve: Curve) -> float:
    """Returns how many wrong labels a `ForgetfulAnnotator` gives to items in this order, on average."""
    rises = np.diff(curve(np.arange(min(len(probabilities), _LONGEST_LAPSE))), prepend=0)
    unseen, errors = probabilities, 0.0  # The chance of each class, and of none of its kind just before
    for lapse, rise in enumerate(rises):
        errors += rise * unseen.sum()
        unseen = unseen[1:] * (1 - probabilities[: -lapse - 1])
    return errors
