"""The one value that holds any corpus."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices, count_pairs
from annoshot.core.errors import InputError, listing
from annoshot.core.texts import canonical
from annoshot.corpus.layout import Layout, Question, check_questions
from annoshot.corpus.splits import SPLITS, draw_splits, separate_splits
from annoshot.corpus.traits import Traits

MAX_LABELS = 10_000_000
MAX_ANNOTATORS = 100_000


class AmbiguousId(InputError):
    """One id stands for two texts."""


@dataclass(frozen=True)
class Annotations:
    """Texts and who gave them which label. Build one with `from_frame` or a reader.

    Attributes:
        items: Columns `id`, `text` and `split`.
        labels: One row per label. `item`, `annotator` and `label` are positions in `items`,
            `annotators` and `classes`. With several questions, `question` is one in `questions`.
        annotators: Their names.
        classes: Their names. With two classes, the second is the positive one. Empty with several questions.
        public_names: Whether the annotators' names are those of a public release.
        notes: What was repaired or left out while reading, with counts.
        ratings: Each class's value, ascending, if the labels are ordinal. Otherwise empty.
        understood: How the data was read: short lines on its format, columns, classes and splits.
        layout: How to read later files that belong to it.
        drawn_splits: Those of `val` and `test` that the data did not give, and that `split_seed` drew.
        traits: What is known about the annotators, and about any who are yet to come.
        copies: The labels that were left out because a later split has their text, as rows for `from_frame`.
        questions: Empty, unless there are several. `by_question` has the corpus of each.
        question: The name of the only one, if it has any.
    """

    items: pd.DataFrame
    labels: pd.DataFrame
    annotators: tuple[str, ...]
    classes: tuple[str, ...]
    public_names: bool = False
    notes: tuple[str, ...] = ()
    ratings: tuple[float, ...] = ()
    understood: tuple[str, ...] = ()
    layout: Layout = Layout()
    drawn_splits: tuple[str, ...] = ()
    split_seed: int = 0
    traits: Traits = Traits()
    copies: pd.DataFrame | None = None
    questions: tuple[Question, ...] = ()
    question: str = ""

    @classmethod
    def from_frame(
        cls,
        rows: pd.DataFrame,
        classes: Sequence[str] = ("no", "yes"),
        split_seed: int = 0,
        released_names: Collection[str] = (),
        where: Callable[[Any], str] = "Row {}".format,
        questions: Sequence[Question] = (),
    ) -> "Annotations":
        """Builds a corpus from one row per label. The order of the rows does not matter.

        Args:
            rows: Columns `item_id`, `text`, `annotator`, `label` (a position in `classes`, or
                missing) and optionally `split` (`train`, `val` or `test`).
            classes: The names of the classes.
            split_seed: Seeds the 80/10/10 split by text when there is no `split` column.
            released_names: Annotator names that are public already.
            where: Names a row in an error, given its index.
            questions: Several, in place of `classes`. The column `question` then holds a position among them.
        """
        check_questions(len(questions))
        _check_rows(rows, [len(question.classes) for question in questions] or [len(classes)], where)
        asked = ["question"] if questions else []
        rows = rows.assign(**{name: _as_text(rows[name]) for name in ("item_id", "text", "annotator")})
        given = rows[rows["label"].notna()]
        kept = given.drop_duplicates(["item_id", "annotator", *asked], keep="last")
        if kept.empty:
            raise InputError("The data holds no labels.")
        check_limits(len(kept), kept["annotator"].nunique())
        items, moved = _item_table(given, split_seed, where)
        repeats = len(given) - len(kept)
        changes = repeats and len(given.drop_duplicates(["item_id", "annotator", *asked, "label"])) - len(kept)
        copied, copies = items.pop("is_copy"), None
        if copied.any():
            later_split = kept["item_id"].astype(str).map(items[copied].set_index("id")["split"])
            copies, kept = kept.assign(split=later_split)[later_split.notna()], kept[later_split.isna()]
            items = items[~copied].reset_index(drop=True)
        annotators = tuple(sorted(kept["annotator"].unique(), key=_natural_order))
        labels = pd.DataFrame(
            {
                "item": _positions(items["id"], kept["item_id"]),
                "annotator": _positions(annotators, kept["annotator"]),
                **{name: kept[name].to_numpy(np.int64) for name in (*asked, "label")},
            }
        )
        # One key sorts millions of rows three times as fast as three keys do.
        order = (labels.get("question", 0) * len(items) + labels["item"]) * len(annotators) + labels["annotator"]
        labels = labels.take(np.argsort(order.to_numpy())).reset_index(drop=True)
        counts = {
            "Rows without a label, left out": len(rows) - len(given),
            f"Labels that the same annotator gave again, of which the last counts ({changes:,} differ)": repeats,
            "Items with labels in several splits, moved to the last of them": moved,
            "Items whose text is also in a later split, left out": int(copied.sum()),
            "Items with an empty text, kept": int((items["text"].str.strip() == "").sum()),
        }
        notes = tuple(f"{what}: {count:,}" for what, count in counts.items() if count)
        public, drawn = set(annotators) <= set(released_names), () if "split" in rows else ("val", "test")
        corpus = cls(items, labels, annotators, () if questions else tuple(classes), public, notes)
        return replace(corpus, drawn_splits=drawn, split_seed=split_seed, copies=copies, questions=tuple(questions))

    @cached_property
    def by_question(self) -> "tuple[Annotations, ...]":
        """A corpus for each question. All have the same items and annotators, whoever skipped one."""
        if not self.questions:
            return (self,)
        starts = self.labels["question"].searchsorted(np.arange(len(self.questions) + 1)).tolist()
        labels = self.labels.drop(columns="question")
        return tuple(
            replace(
                self,
                labels=labels[start:end].reset_index(drop=True),
                classes=question.classes,
                ratings=question.ratings,
                layout=question.layout,
                questions=(),
                question=question.name,
            )
            for question, start, end in zip(self.questions, starts, starts[1:], strict=False)
        )

    def items_in(self, *splits: str) -> Indices:
        """Returns the positions of the items in these splits."""
        return np.flatnonzero(self.items["split"].isin(splits))

    def texts_of(self, items: Indices) -> list[str]:
        return self.items["text"].take(items).tolist()

    def labels_in(self, *splits: str) -> pd.DataFrame:
        """Returns the rows of `labels` whose items are in these splits."""
        return self.labels[self.labels["item"].isin(self.items_in(*splits))]

    def votes(self, labels: pd.DataFrame) -> Indices:
        """Returns shape (items, classes): how often these rows of `labels` give each item each class."""
        return count_pairs(labels["item"].to_numpy(), labels["label"].to_numpy(), (len(self.items), len(self.classes)))

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes with any id, text, split, name or label."""
        asked = [(question.name, question.classes, question.ratings) for question in self.questions]
        digest = hashlib.sha256(repr((self.annotators, self.classes, *self.ratings, *asked)).encode())
        digest.update(repr(self.items.to_numpy().tolist()).encode())
        digest.update(self.labels.to_numpy("<i8").tobytes())
        return digest.hexdigest()[:16]


def check_limits(labels: int, annotators: int) -> None:
    """Refuses a corpus with too many labels or annotators."""
    for count, limit, what in ((labels, MAX_LABELS, "labels"), (annotators, MAX_ANNOTATORS, "annotators")):
        if count > limit:
            raise InputError(f"The data has {count:,} {what}, over the limit of {limit:,}.")


def _as_text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Leaves categorical texts as they are, which spares a large corpus a copy of its text for each label."""
    coded = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type == "string"
    return column if coded else column.astype(str)


def _positions(names: "Sequence[str] | pd.Series[str]", column: "pd.Series[Any]") -> Indices:
    codes, distinct = pd.factorize(column)
    return pd.Index(names).get_indexer(pd.Index(np.asarray(distinct)))[codes]


def _check_rows(rows: pd.DataFrame, class_counts: list[int], where: Callable[[Any], str]) -> None:
    needed = ["item_id", "text", "annotator", "label", *(["question"] if len(class_counts) > 1 else [])]
    if missing := [name for name in needed if name not in rows]:
        raise InputError(f"The table lacks {listing(missing)}. It has {listing(map(str, rows.columns))}.")
    for column in ("item_id", "text", "annotator"):
        if rows[column].isna().any():
            raise InputError(f"{where(rows.index[rows[column].isna()][0])} has no {column}.")
    question = rows["question"] if "question" in needed else pd.Series(0, rows.index)
    if len(odd := question[~question.isin(range(len(class_counts)))]):
        raise InputError(f"A question must be a position from 0 to {len(class_counts) - 1}, not {odd.tolist()[0]!r}.")
    limits = np.take(class_counts, question.to_numpy(np.int64))
    for count in set(class_counts):
        labels = rows["label"][limits == count].drop_duplicates().dropna()
        if len(odd := labels[~labels.isin([*range(count), False, True])]):
            raise InputError(f"A label must be a class index from 0 to {count - 1}, not {odd.tolist()[0]!r}.")
    if "split" in rows and len(odd := rows["split"][~rows["split"].isin(SPLITS)]):
        raise InputError(f"A split must be one of {listing(SPLITS)}, not {odd.tolist()[0]!r}.")


def _item_table(rows: pd.DataFrame, split_seed: int, where: Callable[[Any], str]) -> tuple[pd.DataFrame, int]:
    """Returns one row per item with the last split that has its text, and how many items stood in several.

    `is_copy` marks those that the data does not put in that split at all.
    """
    columns = [name for name in ("item_id", "text", "split") if name in rows]
    seen = rows[columns].drop_duplicates().astype(object)
    # Sorting by text is slow, and only decides which spelling stands for an id that has several.
    seen = seen.sort_values("item_id" if seen["item_id"].is_unique else columns, ignore_index=True)
    text_keys = pd.Series(list(map(canonical, seen["text"].tolist())), dtype=object)
    shared = seen["item_id"].duplicated(keep=False)
    texts_per_id = text_keys[shared].groupby(seen["item_id"]).nunique()
    if (texts_per_id > 1).any():
        item = texts_per_id.idxmax()
        first, second = rows["text"][rows["item_id"] == item].astype(str).map(canonical).drop_duplicates().index[:2]
        raise AmbiguousId(
            f"Item {item} has two different texts. {where(first)} has one, and {where(second)} another. "
            "Give each text its own id."
        )
    splits = separate_splits(text_keys, seen["split"]) if "split" in seen else draw_splits(text_keys, split_seed)
    elsewhere = splits != seen.get("split", splits)
    is_copy = ~seen["item_id"].isin(seen["item_id"][~elsewhere]) if elsewhere.any() else elsewhere
    items = seen.assign(split=splits).astype(str).assign(is_copy=is_copy).drop_duplicates("item_id")
    moved = seen["item_id"][elsewhere & ~is_copy].nunique()
    return items.rename(columns={"item_id": "id"}).reset_index(drop=True), moved


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name), name
