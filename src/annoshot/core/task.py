"""The classes of a task, and going from their probabilities to a prediction without reading a label."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.arrays import Floats
from annoshot.core.errors import AnnoshotError

_OF_CLASS = "probability_"


@dataclass(frozen=True)
class Task:
    """What is predicted, and by which rule.

    Attributes:
        classes: Their names. With two, the second is the positive one.
        ratings: Their values, if they are ordinal.
        rule: The setting `model.decision`.
    """

    classes: tuple[str, ...]
    ratings: tuple[float, ...] = ()
    rule: str = "expected_f1"

    @property
    def binary(self) -> bool:
        return len(self.classes) == 2

    def thresholds(self, unlabelled: Floats) -> Floats:
        """Returns what each class's probability is measured against, from those of texts that were not trained on.

        Giving a class to the m likeliest texts has an expected F1 of about 2 Σ(top m) / (m + Σ all), and one
        more pays while its probability is above half of that.
        """
        if self.rule == "half":
            return np.full(len(self.classes), 0.5)
        hits = np.cumsum(np.sort(unlabelled, axis=0)[::-1], axis=0)
        halves: Floats = np.max(hits / (np.arange(1, len(hits) + 1)[:, None] + hits[-1]), axis=0).clip(1e-12)
        return np.array([1 - halves[1], halves[1]]) if self.binary else halves

    def decide(self, probabilities: Floats, thresholds: Floats) -> NDArray[np.int64]:
        """Returns class indices. Both arguments have the classes on their last axis."""
        if not np.isfinite(probabilities).all():
            raise AnnoshotError("Training diverged: the model's outputs are not numbers. Lower the learning rate.")
        median = self.ratings and self.rule == "half"
        chosen: NDArray[np.int64] = (
            (probabilities.cumsum(axis=-1) >= 0.5) if median else probabilities / thresholds
        ).argmax(axis=-1)
        return chosen

    def table(self, probabilities: Floats, prediction: NDArray[np.int64]) -> pd.DataFrame:
        """Returns `prediction` and `probability`: that of the positive class, or else of the prediction.

        With more than two classes, each also gets a column `probability_NAME`.
        """
        if self.binary:
            return pd.DataFrame({"prediction": prediction, "probability": probabilities[:, 1]})
        each = {_OF_CLASS + name: column for name, column in zip(self.classes, probabilities.T, strict=True)}
        own = probabilities[np.arange(len(prediction)), prediction]
        return pd.DataFrame({"prediction": prediction, "probability": own} | each)

    def predict(self, probabilities: Floats, unlabelled: Floats) -> pd.DataFrame:
        """Returns the `table` of one annotator."""
        return self.table(probabilities, self.decide(probabilities, self.thresholds(unlabelled)))

    def named(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns the table for a file: 0 and 1 stay, but more classes go by name, lest an index pass for a rating."""
        columns = self._class_columns(table)
        return table.assign(**{name: np.array(self.classes, object)[table[name]] for name in columns})

    def indexed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Undoes `named`."""
        columns = self._class_columns(table)
        return table.assign(**{name: pd.Index(self.classes).get_indexer(pd.Index(table[name])) for name in columns})

    def own_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns one question's rows of a table from `with_questions`, with the columns that it gave."""
        others = ["question", *probability_columns(table)]
        each = [] if self.binary or "probability" not in table else [_OF_CLASS + name for name in self.classes]
        return table[[*(name for name in table.columns if name not in others), *each]].reset_index(drop=True)

    def _class_columns(self, table: pd.DataFrame) -> list[str]:
        return [name for name in ("label", "prediction") if name in table and not self.binary]


def with_questions(tables: Mapping[str, pd.DataFrame], after: str = "annotator") -> pd.DataFrame:
    """Returns the only table as it is, or all of them with a column `question`. Each keeps its index."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    mixed = {"label", "prediction"} if any(map(probability_columns, tables.values())) else set()
    joined = pd.concat([table.astype(dict.fromkeys(mixed & {*table.columns}, str)) for table in tables.values()])
    names = np.repeat(np.array(list(tables), object), list(map(len, tables.values())))
    joined.insert(list(joined.columns).index(after) + 1, "question", names)
    return joined


def probability_columns(table: pd.DataFrame) -> list[str]:
    """Returns the columns of a `Task.table` that hold each class's probability. A binary task has none."""
    return [name for name in table.columns if name.startswith(_OF_CLASS)]


def class_probabilities(table: pd.DataFrame) -> Floats:
    """Returns shape (rows, classes) from a `Task.table`."""
    if columns := probability_columns(table):
        return table[columns].to_numpy(np.float64)
    positive = table["probability"].to_numpy(np.float64)
    return np.column_stack([1 - positive, positive])
