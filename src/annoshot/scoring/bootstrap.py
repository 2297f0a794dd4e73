"""The bootstrap. Every model gets the same resamples, so differences are paired."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from annoshot.core.arrays import Floats
from annoshot.core.seeds import random_stream
from annoshot.core.task import class_probabilities
from annoshot.scoring.scores import f1_by_class, label_losses, mean_of_defined, scored_classes

RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100


def resample_weights(size: int, resamples: int = RESAMPLES) -> NDArray[np.float32]:
    """Returns shape (size, 1 + resamples): ones for the sample as it is, then how often each resample draws a unit."""
    counts = random_stream(0, "bootstrap").multinomial(size, np.full(size, 1 / size), resamples)
    return np.vstack([np.ones(size), counts]).T.astype(np.float32)


class Resampler:
    """Draws the resamples of these items once."""

    def __init__(self, items: "pd.Index", classes: int) -> None:
        self._items, self._classes = items, classes
        self._weights = resample_weights(len(items))

    def f1(
        self, predictions: pd.DataFrame, groups: "pd.Index", macro: bool = False, of_the_rest: bool = False
    ) -> Floats:
        """Returns shape (groups, 1 + RESAMPLES): each one's F1 on the items as they are, then on each resample.

        Args:
            predictions: Columns `group`, `item`, `label` and `prediction`.
            groups: Distinct values of `group`, such as one for each annotator under each model.
            macro: Average over both of two classes too.
            of_the_rest: Give each group the F1 of all the other groups together.
        """
        predictions = predictions[predictions["group"].isin(groups)]
        scored = np.arange(self._classes) if macro else scored_classes(self._classes)
        labelled, predicted = (predictions[name].to_numpy() == scored[:, None] for name in ("label", "prediction"))
        sums = [self._by_item(predictions, groups, own) for own in (labelled & predicted, 1 * labelled + predicted)]
        scores = []
        for weights in np.array_split(self._weights, RESAMPLES // _RESAMPLES_AT_ONCE, axis=1):
            counts = np.array([(own @ weights).reshape(len(scored), len(groups), weights.shape[1]) for own in sums])
            hits, totals = counts.sum(axis=2, keepdims=True) - counts if of_the_rest else counts
            scores.append(mean_of_defined(f1_by_class(hits, totals), axis=0))
        return np.hstack(scores)

    def log_loss(self, predictions: pd.DataFrame, groups: "pd.Index") -> Floats:
        """Does what `f1` does, for predictions that have the probabilities of a `Task.table`."""
        predictions = predictions[predictions["group"].isin(groups)]
        losses = label_losses(class_probabilities(predictions), predictions["label"].to_numpy())
        sums = self._by_item(predictions, groups, np.vstack([losses, np.ones(len(losses))])) @ self._weights
        total, count = np.split(sums.astype(np.float64), 2)
        return np.asarray(total / np.where(count > 0, count, np.nan))

    def _by_item(self, predictions: pd.DataFrame, groups: "pd.Index", values: NDArray[Any]) -> sparse.csr_array:
        """Returns a row for each row of values and each group, so that one product with the weights sums them."""
        rows = groups.get_indexer(pd.Index(predictions["group"]))
        places, shape = (rows, self._items.get_indexer(pd.Index(predictions["item"]))), (len(groups), len(self._items))
        return sparse.vstack(
            [sparse.csr_array((own, places), shape) for own in values.astype(np.float32)], format="csr"
        )
