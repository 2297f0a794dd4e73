"""What is measured on predictions, for many groups of labels at once. A group is often one annotator's labels.

With two classes, `f1`, `precision`, `recall` and `auc` are those of the positive one. With more, they are means over
the classes. An undefined score is NaN, never 0. The values equal scikit-learn's, which scores one group a call.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from annoshot.core.arrays import Floats, Indices, count_pairs, sums_by
from annoshot.core.task import class_probabilities

_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Outcomes:
    """Labels with their predictions. The counts have shape (groups, classes).

    Attributes:
        group: Each label's group, numbered from 0 without gaps.
        probabilities: Shape (labels, classes).
        ratings: The classes' values, if they are ordinal.
        item: Each label's item, for the measures that compare shares of labels.
    """

    group: Indices
    label: Indices
    prediction: Indices
    probabilities: Floats
    ratings: Sequence[float] = ()
    item: Indices | None = None

    @classmethod
    def of(cls, predictions: pd.DataFrame, group: Indices, ratings: Sequence[float] = ()) -> "Outcomes":
        """Takes the columns `label` and those of `Task.table`, and `item` if it is there."""
        label, prediction = (predictions[name].to_numpy(np.int64) for name in ("label", "prediction"))
        item = predictions["item"].to_numpy(np.int64) if "item" in predictions else None
        return cls(group, label, prediction, class_probabilities(predictions), ratings, item)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.group.max(initial=-1)) + 1, self.probabilities.shape[1]

    @cached_property
    def labelled(self) -> Indices:
        return count_pairs(self.group, self.label, self.shape)

    @cached_property
    def predicted(self) -> Indices:
        return count_pairs(self.group, self.prediction, self.shape)

    @cached_property
    def hits(self) -> Indices:
        right = self.label == self.prediction
        return count_pairs(self.group[right], self.label[right], self.shape)

    @property
    def sizes(self) -> Indices:
        return np.asarray(self.labelled.sum(axis=1))

    @property
    def scored(self) -> Indices:
        return scored_classes(self.shape[1])

    def sums(self, values: Floats) -> Floats:
        """Returns each group's sum of a value for each label."""
        return np.bincount(self.group, values, self.shape[0]).astype(float)

    @cached_property
    def own_item(self) -> Indices:
        """Each label's item, numbered so that each group has its own."""
        assert self.item is not None
        return pd.factorize(self.item * self.shape[0] + self.group)[0]

    @cached_property
    def shares(self) -> tuple[Floats, Floats]:
        """Shape (own items, classes): the shares of the labels, and the mean of the predicted probabilities."""
        item, classes = self.own_item, self.shape[1]
        counts = count_pairs(item, self.label, (item.max(initial=-1) + 1, classes))
        sizes = counts.sum(axis=1, keepdims=True)
        return counts / sizes, sums_by(item, self.probabilities, len(sizes)) / sizes

    def over_items(self, values: Floats) -> Floats:
        """Returns each group's mean over its items, of the mean within an item of a value for each label."""
        weights = 1 / np.bincount(self.own_item)[self.own_item]
        return self.sums(weights * values) / self.sums(weights)


Measure = Callable[[Outcomes], Floats]


def f1(outcomes: Outcomes) -> Floats:
    return mean_of_defined(f1_by_class(outcomes.hits, outcomes.labelled + outcomes.predicted)[:, outcomes.scored])


def macro_f1(outcomes: Outcomes) -> Floats:
    return mean_of_defined(f1_by_class(outcomes.hits, outcomes.labelled + outcomes.predicted))


def precision(outcomes: Outcomes) -> Floats:
    return mean_of_defined(_ratio(outcomes.hits, outcomes.predicted)[:, outcomes.scored])


def recall(outcomes: Outcomes) -> Floats:
    return mean_of_defined(_ratio(outcomes.hits, outcomes.labelled)[:, outcomes.scored])


def mcc(outcomes: Outcomes) -> Floats:
    labelled, predicted, sizes = outcomes.labelled, outcomes.predicted, outcomes.sizes
    covariance = sizes * outcomes.hits.sum(axis=1) - (labelled * predicted).sum(axis=1)
    variances = [sizes.astype(float) ** 2 - (counts**2).sum(axis=1) for counts in (labelled, predicted)]
    return _ratio(covariance, np.sqrt(variances[0] * variances[1]))


def auc(outcomes: Outcomes) -> Floats:
    return mean_of_defined(_auc_by_class(outcomes, outcomes.scored))


def macro_auc(outcomes: Outcomes) -> Floats:
    return mean_of_defined(_auc_by_class(outcomes, np.arange(outcomes.shape[1])))


def log_loss(outcomes: Outcomes) -> Floats:
    return outcomes.sums(label_losses(outcomes.probabilities, outcomes.label)) / outcomes.sizes


def mae(outcomes: Outcomes) -> Floats:
    ratings = np.asarray(outcomes.ratings, dtype=float)
    return outcomes.sums(np.abs(ratings[outcomes.label] - ratings[outcomes.prediction])) / outcomes.sizes


def soft_cross_entropy(outcomes: Outcomes) -> Floats:
    """LeWiDi 2023's soft score: of an item's mean prediction against the shares of its labels."""
    return outcomes.over_items(-np.log(outcomes.shares[1][outcomes.own_item, outcomes.label].clip(_EPSILON)))


def majority_f1(outcomes: Outcomes) -> Floats:
    """LeWiDi 2023's hard score: micro-F1 for each item's majority label. A tie counts as if broken at random."""
    given, predicted = outcomes.shares
    leading = given == given.max(axis=1, keepdims=True)
    right = leading[np.arange(len(given)), predicted.argmax(axis=1)] / leading.sum(axis=1)
    return outcomes.over_items(np.where(np.isnan(predicted[:, 0]), np.nan, right)[outcomes.own_item])


def soft_distance(outcomes: Outcomes) -> Floats:
    """LeWiDi 2025's soft score: the Manhattan distance between those shares, or for ratings the Wasserstein one."""
    gaps = outcomes.shares[0] - outcomes.shares[1]
    if outcomes.ratings:
        gaps = gaps.cumsum(axis=1)[:, :-1] * np.diff(outcomes.ratings)
    return outcomes.over_items(np.abs(gaps).sum(axis=1)[outcomes.own_item])


def perspectivist_error(outcomes: Outcomes) -> Floats:
    """LeWiDi 2025's perspectivist score: the error rate, or the absolute error over the scale's number of points."""
    if not outcomes.ratings:
        return outcomes.over_items(1.0 * (outcomes.label != outcomes.prediction))
    ratings = np.asarray(outcomes.ratings, dtype=float)
    length = np.ptp(ratings) + np.diff(ratings).min()  # A point that nobody used still counts.
    return outcomes.over_items(np.abs(ratings[outcomes.label] - ratings[outcomes.prediction]) / length)


ANNOTATOR_MEASURES: tuple[Measure, ...] = (f1, macro_f1, precision, recall, mcc, auc, log_loss, mae)


def score_groups(outcomes: Outcomes, measures: Iterable[Measure] = ANNOTATOR_MEASURES) -> pd.DataFrame:
    """Returns a row for each group: its `labels`, its `positives` if there are two classes, and these measures."""
    counts = {"labels": outcomes.sizes}
    if outcomes.shape[1] == 2:
        counts["positives"] = outcomes.labelled[:, 1]
    scores = {measure.__name__: measure(outcomes) for measure in measures if measure is not mae or outcomes.ratings}
    return pd.DataFrame({**counts, **scores})


def score_annotators(predictions: pd.DataFrame, ratings: Sequence[float] = ()) -> pd.DataFrame:
    """Returns each annotator's counts and `ANNOTATOR_MEASURES`.

    Args:
        predictions: Columns `annotator` and `label`, and those of `Task.table`.
        ratings: The classes' values. Without them there is no `mae`.
    """
    group, names = pd.factorize(predictions["annotator"])
    return score_groups(Outcomes.of(predictions, group, ratings)).set_axis(names)


def scored_classes(count: int) -> Indices:
    """Returns the classes whose mean is an annotator's `f1`."""
    return np.array([1]) if count == 2 else np.arange(count)


def f1_by_class(hits: ArrayLike, labelled_and_predicted: ArrayLike) -> Floats:
    """Returns F1 from the counts of right predictions, and of labels and predictions together."""
    return _ratio(2 * np.asarray(hits), labelled_and_predicted)


def label_losses(probabilities: Floats, labels: Indices) -> Floats:
    return np.asarray(-np.log(probabilities[np.arange(len(labels)), labels].clip(_EPSILON, 1 - _EPSILON)))


def mean_of_defined(scores: Floats, axis: int = 1) -> Floats:
    return _ratio(np.nansum(scores, axis=axis), (~np.isnan(scores)).sum(axis=axis))


def _auc_by_class(outcomes: Outcomes, classes: Indices) -> Floats:
    """Returns each class's AUC against the rest, from Mann and Whitney's rank sums."""
    ranks = pd.DataFrame(outcomes.probabilities[:, classes]).groupby(outcomes.group).rank().to_numpy()
    rank_sums = np.column_stack([outcomes.sums(own) for own in (ranks * (outcomes.label[:, None] == classes)).T])
    members = outcomes.labelled[:, classes]
    return _ratio(rank_sums - members * (members + 1) / 2, members * (outcomes.sizes[:, None] - members))


def _ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    return np.asarray(np.divide(numerator, np.where(np.greater(denominator, 0), denominator, np.nan)))
