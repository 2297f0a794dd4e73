"""From a table whose columns are known to a row per label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.arrays import Indices
from annoshot.core.csv_files import unguard
from annoshot.core.errors import InputError, listing
from annoshot.core.texts import canonical, join_fields
from annoshot.corpus.annotations import check_limits
from annoshot.corpus.formats import label_studio
from annoshot.corpus.formats.columns import Finder, plain, prefix
from annoshot.corpus.formats.questions import LabelColumn, ticks
from annoshot.corpus.formats.table import Cells, Table, combinations, each, first_row
from annoshot.corpus.formats.times import time_error, time_readings
from annoshot.corpus.labels import label_key
from annoshot.corpus.layout import check_questions
from annoshot.corpus.names import normalise_name

# Columns that tell which of two labels came later. Each settles the ties of those before it.
_TIMES = ("updatedat", "submittime", "submitted", "timestamp", "createdat", "started", "datetime", "date", "time")
_LONGEST_DURATION = 1e8  # A column named `time` may hold the seconds that a label took.


@dataclass(frozen=True)
class Columns:
    """The columns to read. Without an `annotator`, each of the `labels` says whose it is."""

    text: Sequence[str]
    id: str | None
    annotator: str | None
    labels: Sequence[LabelColumn]
    split: str | None = None
    question: str | None = None

    @property
    def people(self) -> list[str]:
        """Those who have columns of their own."""
        return list(dict.fromkeys(column.annotator for column in self.labels if column.annotator))


def label_cells(table: Table, columns: Columns) -> dict[str, pd.DataFrame]:
    """Returns each question's labels, as `annotator` and `cell` indexed by row. A row without any is there once."""
    groups: dict[str, dict[str | None, list[LabelColumn]]] = {}
    spellings: dict[str, str] = {}
    for column in columns.labels:
        question = spellings.setdefault(canonical(column.question), column.question)
        person = column.annotator and normalise_name(column.annotator)
        groups.setdefault(question, {}).setdefault(person, []).append(column)
    check_questions(len(groups))
    named, found = each(normalise_name, table.column(columns.annotator or "")), {}
    for question, by_person in groups.items():
        own = {person: _one_column(table, parts) for person, parts in by_person.items()}
        if None in own:
            rows, names, cells = np.arange(len(table)), named, own[None]
        else:
            rows, names, cells = _wide_cells({str(name): one for name, one in own.items()})
        found[question] = pd.DataFrame({"annotator": names, "cell": each(label_studio.unwrap, cells)}, rows)
    return _by_question_column(table, columns.question, found) if columns.question else found


def joined_texts(table: Table, columns: Sequence[str], field_names: Sequence[str]) -> Cells:
    """Returns each row's text."""
    fields = [table.column(name) for name in columns]
    return fields[0] if len(fields) == 1 else each(lambda *values: join_fields(field_names, values), *fields)


def texts_repeat(table: Table, fields: Sequence[str]) -> bool:
    """Whether texts stand in several rows, as they do when a row holds one label."""
    return bool(fields) and combinations(*map(table.column, fields)).max() + 1 <= 0.75 * len(table)


def find_annotator(finder: Finder, fields: Sequence[str], preferred: Sequence[str | None] = ()) -> str | None:
    """Returns the column that says who gave a label. `user` counts only if texts repeat, as it may be their author."""
    found = finder.find("annotator", preferred=preferred)
    return found or (finder.find("user") if texts_repeat(finder.table, fields) else None)


def numbers_the_labels(table: Table, id_column: str, fields: Sequence[str]) -> bool:
    """Whether an id differs in every row although the texts repeat, and so is not the item's."""
    return texts_repeat(table, fields) and len(table.column(id_column).categories) == len(table)


def superseded(table: Table, labels: pd.DataFrame) -> NDArray[np.bool_]:
    """Marks the labels that a column of times shows to be older than the same person's other label of that item.

    Args:
        table: May have such columns.
        labels: `item_id`, `annotator` and `label`, indexed by row.
    """
    older = np.full(len(labels), False)
    named = {plain(name): name for name in table.names if prefix(name) in ("", "assignment")}
    times = [named[key] for key in _TIMES if key in named and table.is_filled(named[key])]
    if times and "annotationid" in named:  # Label Studio's
        times.append(named["annotationid"])
    rivals = labels.reset_index(names="row").dropna(subset="label")
    for column in times:
        groups = rivals.groupby(["item_id", "annotator"], observed=True)
        rivals = rivals[groups["label"].transform("nunique") > 1]
        if rivals.empty:
            break
        is_older = _is_older(table, column, rivals)
        older[rivals.index[is_older]] = True
        rivals = rivals[~is_older]
    return older


def refuse_gaps(table: Table, column: str | None, rows: Indices) -> None:
    if len(rows):
        raise InputError(f"{table.where(rows.min())} has a label but nothing in the column {column}. Fill it in.")


def refuse_misspelt_names(table: Table, labels: pd.DataFrame) -> None:
    """Refuses a rare `ANA` beside a frequent `ana`, unless an item that both labelled shows them to be two people.

    Args:
        table: Has the rows.
        labels: `item_id` and `annotator`, indexed by row.
    """
    commonest: dict[str, tuple[str, int]] = {}
    for name, count in labels["annotator"].value_counts().items():
        usual, most = commonest.setdefault(canonical(str(name)).removesuffix("."), (str(name), count))
        if 0 < count <= most / 5:
            own, others = (labels["item_id"][labels["annotator"] == one] for one in (name, usual))
            if not own.isin(others).any():
                raise InputError(
                    f"{table.where(own.index.min())} has the annotator {name!r}, where most rows have {usual!r}. "
                    "Spell them alike if they are one person, and less alike if they are two."
                )


def _one_column(table: Table, parts: Sequence[LabelColumn]) -> Cells:
    """Returns one question's column, or the class that is ticked among its one-hot columns."""
    if parts[0].of_class is None or any(part.of_class is None for part in parts):
        if len(parts) > 1:
            names = listing(part.name for part in parts)
            raise InputError(f"The columns {names} of {table.source} all answer {parts[0].question}. Name them apart.")
        return table.column(parts[0].name)
    ticked = np.array([np.zeros(len(table), bool), *(ticks(table, part.name) for part in parts)])
    if (several := ticked.sum(axis=0) > 1).any():
        raise InputError(
            f"{table.where(first_row(several))} has a 1 in several of the one-hot columns "
            f"{listing((part.name for part in parts), most=6)}. Correct it, or if each column is a question of its "
            "own, write {question} in place of {class}."
        )
    classes: Cells = pd.Categorical(["", *(str(part.of_class) for part in parts)])[ticked.argmax(axis=0)]
    return classes


def _by_question_column(table: Table, column: str, found: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    spellings: dict[str, str] = {}
    cells = table.column(column)
    check_questions(len({label_key(unguard(name)) for name in cells.categories[:10_000]} - {""}) * len(found))
    questions = each(lambda name: spellings.setdefault(label_key(unguard(name)), unguard(name)), cells)
    divided = {}
    for within, labels in found.items():
        asked = questions[labels.index.to_numpy()]
        refuse_gaps(table, column, labels.index.to_numpy()[(asked == "") & (labels["cell"] != "")])
        for name in filter(None, questions.categories):
            divided[name if len(found) == 1 else f"{name}.{within}"] = labels[asked == name]
    return divided


def _wide_cells(own: dict[str, Cells]) -> tuple[Indices, Cells, Cells]:
    """Returns the row, owner and text of each filled cell, and of one empty cell for a row without any."""
    filled = [np.flatnonzero(cells != "") for cells in own.values()]
    check_limits(sum(map(len, filled)), len(own))
    empty = np.setdiff1d(np.arange(len(next(iter(own.values())))), np.concatenate(filled))
    owners = pd.Categorical([*own, ""]).repeat([*map(len, filled), len(empty)])
    texts = [np.asarray(cells[rows]) for cells, rows in zip(own.values(), filled, strict=True)]
    return np.concatenate([*filled, empty]), owners, pd.Categorical(np.concatenate([*texts, [""] * len(empty)]))


def _is_older(table: Table, column: str, rivals: pd.DataFrame) -> NDArray[np.bool_]:
    rows, place = np.unique(rivals["row"], return_inverse=True)
    own = table.keep(np.isin(np.arange(len(table)), rows))
    advice = " They tell which of a person's labels of one item is the latest."
    readings = [] if (own.column(column) == "").all() else time_readings(own, column, advice=advice)
    if not readings or (plain(column) == "time" and readings[0].max() < _LONGEST_DURATION):
        return np.full(len(rivals), False)
    verdicts = []
    for seconds in readings:
        groups = rivals.assign(seconds=seconds[place]).groupby(["item_id", "annotator"], observed=True)
        verdicts.append(seconds[place] < groups["seconds"].transform("max").to_numpy())
        if (differs := verdicts[-1] != verdicts[0]).any():
            raise time_error(own, column, place[first_row(differs)], "could have the day or the month first", advice)
    return np.asarray(verdicts[0])
