"""From the cells of each question to its classes and labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError
from annoshot.corpus.annotations import MAX_LABELS, check_limits
from annoshot.corpus.formats.classes import Classes, find_classes
from annoshot.corpus.formats.label_studio import PATH_JOINT
from annoshot.corpus.formats.rows import refuse_gaps
from annoshot.corpus.formats.scopes import advice_for, settings_by_question
from annoshot.corpus.formats.several_classes import has_several, parts_of, split_classes, unanswered_by_tool
from annoshot.corpus.formats.table import Table, each
from annoshot.corpus.layout import check_questions
from annoshot.settings import DataSettings
from annoshot.settings.lists import list_override

Cells = dict[str, pd.DataFrame]  # From `rows.label_cells`


class Answers(NamedTuple):
    """One question's labels: `annotator` and `label`, indexed by row."""

    rows: pd.DataFrame
    classes: Classes


def answers_with_several_classes(found: Cells, separator: str | None, data: DataSettings) -> list[str]:
    """A tool's own separator gives way to settings that treat the combinations as classes."""
    if len(found) == 1 and data.class_separator:
        return list(found)
    if not data.class_separator and separator and separator in "".join([*(data.classes or ()), *(data.positive or ())]):
        return []
    return [name for name, labels in found.items() if has_several(_cells(labels), separator)]


def without_shared_branch(labels: pd.DataFrame) -> pd.DataFrame:
    """Where all of a taxonomy's labels are on one branch, their leaves name the classes."""
    cells = _cells(labels)
    if len({cell.rpartition(PATH_JOINT)[0] for cell in cells.categories if cell}) != 1:
        return labels
    return labels.assign(cell=each(lambda cell: cell.rpartition(PATH_JOINT)[2], cells))


def one_class_each(
    table: Table, found: Cells, divided: dict[str, Sequence[str]], separator: str | None, skipped: Sequence[str]
) -> tuple[Cells, dict[str, list[str]]]:
    """Replaces each answer of several classes by a question for each class.

    Args:
        table: Has the rows.
        found: The cells.
        divided: Those answers, with their classes if these are fixed.
        separator: Between the classes.
        skipped: Values that mean no label.

    Returns:
        The cells, and the classes of those answers.
    """
    plain, classes_of, skipped = {}, {}, [*skipped, *unanswered_by_tool(table)]
    for name, labels in found.items():
        if name not in divided:
            plain[name] = labels.assign(cell=each(_only_class, _cells(labels))) if len(labels) else labels
            continue
        by_class = split_classes(_cells(labels), separator, skipped, divided[name], partial(where_is, table, labels))
        classes_of[name] = list(by_class)
        plain |= {f"{name}.{one}": labels.assign(cell=cells) for one, cells in by_class.items()}
        check_questions(len(plain))
    return plain, classes_of


def read_answers(table: Table, found: Cells, annotator: str | None, data: DataSettings) -> dict[str, Answers]:
    """Returns the questions that have any label."""
    counts = {
        name: {str(cell): n for cell, n in own["cell"].value_counts().items() if cell and n}
        for name, own in found.items()
    }
    if not (counts := {name: own for name, own in counts.items() if own}):
        left_out = "".join(f" {what}, left out: {count:,}." for what, count in table.left_out.items())
        raise InputError(f"There are no labels in {table.source}.{left_out}")
    if (total := sum(sum(own.values()) for own in counts.values())) > 2 * MAX_LABELS:  # Some may be repeats.
        check_limits(total, 0)
    answers = {}
    for name, own in settings_by_question(data, counts).items():
        labels, cells = found[name], found[name]["cell"]
        source, advice = (
            (f"{name} in {table.source}", advice_for(name, data)) if len(counts) > 1 else (table.source, list_override)
        )
        classes = find_classes(counts[name], own, source, partial(where_is, table, labels), advice)
        indices = np.array([classes.index.get(cell, np.nan) for cell in cells.cat.categories], np.float32)[
            cells.cat.codes
        ]
        refuse_gaps(table, annotator, labels.index.to_numpy()[(labels["annotator"] == "") & ~np.isnan(indices)])
        # A cell that says "no label" has its own note, and skipping one question of several needs none.
        kept = ~np.isnan(indices) | ((cells == "") & (len(counts) == 1))
        if len(counts) > 1:
            classes = replace(classes, notes=tuple(f"{name}: {note}" for note in classes.notes))
        answers[name] = Answers(labels.assign(label=indices)[kept].drop(columns="cell"), classes)
    return answers


def where_is(table: Table, labels: pd.DataFrame, cell: str) -> str:
    """Returns the first place that has a cell."""
    return table.where(labels.index[labels["cell"] == cell].min())


def _cells(labels: pd.DataFrame) -> "pd.Categorical[str]":
    return pd.Categorical(labels["cell"]).remove_unused_categories()


def _only_class(cell: str) -> str:
    """A list of one is that one, and a list of none is no label."""
    parts = parts_of(cell, None)
    return "".join(parts) if len(parts) < 2 else cell
