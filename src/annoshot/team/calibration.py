"""Correcting an encoder's overconfidence."""

from dataclasses import dataclass

import numpy as np

from annoshot.core.arrays import Floats, Indices
from annoshot.team.odds import from_logits, to_logits
from annoshot.team.posterior import Design, Posterior

_PRIOR_SD = 0.5
_LOWEST_SCALE = 0.1  # A handful of labels must not reverse the ranking.


@dataclass(frozen=True)
class Calibration:
    """Turns a head's log-odds into `scale * log_odds + shifts[head]`."""

    scale: float
    shifts: Floats

    @classmethod
    def fit(cls, log_odds: Floats, head: Indices, labels: Indices, centres: Floats) -> "Calibration":
        """Fits one scale and one shift for all heads.

        Args:
            log_odds: Shape (labels, classes - 1).
            head: Each label's head.
            labels: Class indices.
            centres: Each head's typical log-odds, around which it is scaled.
        """
        shifts = np.broadcast_to(np.eye(log_odds.shape[1]), (*log_odds.shape, log_odds.shape[1]))
        basis = _PRIOR_SD * np.concatenate([(log_odds - centres[head])[:, :, None], shifts], axis=2)
        fitted = _PRIOR_SD * Posterior.fit(Design.plain(log_odds, basis), labels).mean
        scale = max(1 + float(fitted[0]), _LOWEST_SCALE)
        return cls(scale, (1 - scale) * centres + fitted[1:])


def as_if_unseen(trained_on: Floats, reference: Floats) -> Floats:
    """Returns the log-odds of training texts without the encoder's overconfidence on them.

    Each logit becomes the one that unseen texts have at its rank.
    """
    places = (np.argsort(np.argsort(to_logits(trained_on), axis=0, kind="stable"), axis=0) + 0.5) / len(trained_on)
    grid, quantiles = np.linspace(0, 1, len(reference)), np.sort(to_logits(reference), axis=0)
    unseen = np.column_stack([np.interp(own, grid, known) for own, known in zip(places.T, quantiles.T, strict=True)])
    return from_logits(unseen)
