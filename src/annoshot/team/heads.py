"""Trained annotator heads, as functions of arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from annoshot.core.arrays import Features, Floats
from annoshot.team.odds import to_probabilities


class TrainedHeads(ABC):
    """Maps features to each annotator's log-odds."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def log_odds(self, features: Features, head: int = 0) -> Floats:
        """Returns shape (texts, classes - 1)."""

    @abstractmethod
    def mean(self) -> "TrainedHeads":
        """Returns the one head that stands for an annotator of whom nothing is known."""

    def probabilities(self, features: Features, head: int = 0) -> Floats:
        """Returns shape (texts, classes)."""
        return to_probabilities(self.log_odds(features, head))

    def mean_log_odds(self, features: Features) -> Floats:
        """Returns shape (heads, classes - 1), averaged over these texts."""
        return np.array([self.log_odds(features, head).mean(axis=0) for head in range(len(self))])


@dataclass(frozen=True)
class LinearHeads(TrainedHeads):
    """Heads that need no torch.

    Attributes:
        weights: Shape (annotators, outputs, width).
        bias: Shape (annotators, classes - 1).
        moves: Shape (outputs, classes - 1): how each output moves the log-odds. None if those are the outputs.
    """

    weights: Floats
    bias: Floats
    moves: Floats | None = None

    @classmethod
    def blank(cls, classes: int, width: int) -> "LinearHeads":
        """Returns one head that finds all classes equally likely."""
        return cls(np.zeros((1, classes - 1, width)), np.zeros((1, classes - 1)))

    def __len__(self) -> int:
        return len(self.bias)

    def log_odds(self, features: Features, head: int = 0) -> Floats:
        return self._moved(features @ self.weights[head].T, self.bias[head])

    def mean(self) -> "LinearHeads":
        return LinearHeads(self.weights.mean(axis=0, keepdims=True), self.bias.mean(axis=0, keepdims=True), self.moves)

    def mean_log_odds(self, features: Features) -> Floats:
        return self._moved(self.weights @ features.mean(axis=0), self.bias)

    def _moved(self, outputs: Floats, bias: Floats) -> Floats:
        return bias + (outputs if self.moves is None else outputs @ self.moves)
