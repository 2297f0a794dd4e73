"""Bayesian logistic regression with a standard normal prior, by Laplace's approximation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

Floats = NDArray[np.float64]

_MOST_NEWTON_STEPS = 100


@dataclass(frozen=True)
class Design:
    """Texts as the model sees them: an annotator's log-odds of yes are `log_odds + basis @ parameters`.

    Attributes:
        log_odds: Shape (texts,). Those of a typical annotator.
        basis: Shape (texts, parameters). The ways in which annotators differ, scaled by how much they do.
    """

    log_odds: Floats
    basis: Floats

    def __getitem__(self, rows: Any) -> "Design":
        return Design(self.log_odds[rows], self.basis[rows])

    def __len__(self) -> int:
        return len(self.log_odds)

    def shifted(self, log_odds: Floats) -> "Design":
        return Design(self.log_odds + log_odds, self.basis)


@dataclass(frozen=True)
class Posterior:
    """A Gaussian over one annotator's parameters."""

    mean: Floats
    covariance: Floats

    @classmethod
    def fit(cls, shots: Design, labels: ArrayLike) -> "Posterior":
        """Returns the posterior after these 0/1 labels. Without any, that is the prior."""
        labels, basis = np.asarray(labels), shots.basis
        sign, mean = 2.0 * labels - 1, np.zeros(basis.shape[1])

        def cost(parameters: Floats) -> float:
            return float(
                np.logaddexp(0, -sign * (shots.log_odds + basis @ parameters)).sum() + parameters @ parameters / 2
            )

        for _ in range(_MOST_NEWTON_STEPS):
            probability = expit(shots.log_odds + basis @ mean)
            precision = np.eye(len(mean)) + (basis.T * (probability * (1 - probability))) @ basis
            step = np.linalg.solve(precision, basis.T @ (labels - probability) - mean)
            if np.abs(step).max() < 1e-6:
                break
            before = cost(mean)
            while cost(mean + step) > before + 1e-9:  # Far from the mode, a whole step can overshoot.
                step /= 2
            mean = mean + step
        return cls(mean, np.linalg.inv(precision).astype(np.float64))

    def probability(self, texts: Design) -> Floats:
        """Returns the chance of a yes, drawn towards one half by what is still unknown."""
        probability: Floats = expit((texts.log_odds + texts.basis @ self.mean) / self._softening(texts))
        return probability

    def information(self, texts: Design) -> Floats:
        """Returns how much a label would be expected to sharpen each text's log-odds."""
        probability = self.probability(texts)
        return probability * (1 - probability) / self._softening(texts)

    def _softening(self, texts: Design) -> Floats:
        """MacKay's probit approximation to averaging the logistic function over the posterior."""
        variance = ((texts.basis @ self.covariance) * texts.basis).sum(axis=1)
        softening: Floats = np.sqrt(1 + np.pi / 8 * variance)
        return softening
