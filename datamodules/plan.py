"""Which labels each optimiser step reads: a pure function of the seed and the step's number.

Every rank computes the same plan and takes its own slice, and a resumed run needs only its step.
"""

import math

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices, count_pairs
from annoshot.core.seeds import random_stream

SKIPPED = -100  # What torch's cross-entropy ignores


class TrainingPlan:
    """Divides labels among the steps of each epoch, keeping a text's labels together.

    Args:
        labels: Columns `item`, `annotator` and `label`. With a `question` too, a row of the plan is one person's
            answers about one text, and its `label` has one for each question, or `SKIPPED`.
        batch_size: The texts or labels in a step. They are spread evenly, so no last step is small.
        seed: Seeds every epoch's order.
        batch_unit: `texts` or `labels`.
        weighted_sampling: Redraw each annotator's labels every epoch, as the paper does for Brexit.
    """

    def __init__(
        self,
        labels: pd.DataFrame,
        batch_size: int,
        seed: int,
        batch_unit: str = "texts",
        weighted_sampling: bool = False,
    ) -> None:
        self.item, self.annotator, self.label = (labels[name].to_numpy() for name in ("item", "annotator", "label"))
        if "question" in labels:
            repeat = labels.groupby(["item", "annotator", "question"]).cumcount()  # Where one head stands for everyone
            row = labels.assign(repeat=repeat).groupby(["item", "annotator", "repeat"]).ngroup().to_numpy()
            first = np.unique(row, return_index=True)[1]
            answers = np.full((len(first), labels["question"].max() + 1), SKIPPED, np.int8)
            answers[row, labels["question"]] = self.label
            self.item, self.annotator, self.label = self.item[first], self.annotator[first], answers
        self.seed = seed
        self._weighted_sampling = weighted_sampling
        rows, visit = self._shuffled_visits(0)
        self.steps_per_epoch = math.ceil((len(rows) if batch_unit == "labels" else visit[-1] + 1) / batch_size)
        self._batch_unit = batch_unit
        self._cached: tuple[int, list[Indices]] = (-1, [])

    def rows(self, step: int) -> Indices:
        """Returns the label rows of a step, counted from the start of training."""
        epoch, offset = divmod(step, self.steps_per_epoch)
        if self._cached[0] != epoch:
            rows, visit = self._shuffled_visits(epoch)
            place = np.arange(len(rows)) if self._batch_unit == "labels" else visit
            steps = place * self.steps_per_epoch // (place[-1] + 1)
            self._cached = epoch, np.split(rows, np.searchsorted(steps, range(1, self.steps_per_epoch)))
        return self._cached[1][offset]

    def class_counts(self, annotator_count: int, class_count: int) -> Indices:
        """Returns how often an epoch shows each class to each annotator's head."""
        rows, _ = self._shuffled_visits(0)
        return count_pairs(self.annotator[rows], self.label[rows], (annotator_count, class_count))

    def _shuffled_visits(self, epoch: int) -> tuple[Indices, Indices]:
        """Returns an epoch's label rows in order, and the number of the visit to a text that reads each."""
        rng = random_stream(self.seed, "epoch", epoch)
        rows = self._redraw(rng) if self._weighted_sampling else np.arange(len(self.item))
        # A label's second draw belongs to a second visit, so repeats spread over the epoch.
        repeat = np.arange(len(rows)) - np.searchsorted(rows, rows)
        distinct, visit = np.unique(self.item[rows] * len(rows) + repeat, return_inverse=True)
        visit = rng.permutation(len(distinct))[visit]
        order = np.argsort(visit, kind="stable")
        return rows[order], visit[order]

    def _redraw(self, rng: np.random.Generator) -> Indices:
        """Draws each annotator's labels with replacement, towards even classes.

        Of two classes, only rare positives are raised, as in the paper.
        """
        drawn, is_binary = [], self.label.max() <= 1
        for rows in pd.Series(self.annotator).groupby(self.annotator).indices.values():
            rows = np.asarray(rows)
            shares = np.bincount(self.label[rows], minlength=2) / len(rows)
            if shares.max() < 1 and (shares[1] < 0.5 or not is_binary):
                weights = 1 / shares[self.label[rows]]
                rows = rng.choice(rows, len(rows), p=weights / weights.sum())
            drawn.append(rows)
        return np.sort(np.concatenate(drawn))
