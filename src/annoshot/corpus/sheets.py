"""Reading the labels that people give once a run is trained."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.csv_files import unguard
from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats import questions, shapes, slots, wide
from annoshot.corpus.formats.answers import one_class_each, where_is, without_shared_branch
from annoshot.corpus.formats.columns import Finder, plain, prefix, spelt_like, usual
from annoshot.corpus.formats.exports import accepted_rows
from annoshot.corpus.formats.label_studio import ASSIGNED_TO, PATH_JOINT
from annoshot.corpus.formats.patterns import matches_pattern, placeholders
from annoshot.corpus.formats.questions import LabelColumn
from annoshot.corpus.formats.rows import (
    Columns,
    find_annotator,
    label_cells,
    numbers_the_labels,
    refuse_misspelt_names,
    superseded,
)
from annoshot.corpus.formats.several_classes import separator_of
from annoshot.corpus.formats.sources import read_table
from annoshot.corpus.formats.table import Table, each
from annoshot.corpus.labels import label_key
from annoshot.corpus.layout import Layout, Question
from annoshot.corpus.menu import read_choices
from annoshot.corpus.names import normalise_name
from annoshot.corpus.texts import find_id, find_text, later_texts

MAX_ANSWERS = 100_000


class Answer(NamedTuple):
    """One person's answer in a filled file. Anything but `where` may be empty."""

    where: str
    item_id: str
    annotator: str
    text: str
    label: int | None


def read_answers(source: Path | pd.DataFrame, asked: Sequence[Question]) -> list[list[Answer]]:
    """Reads a sheet from `select`, Label Studio's export of one, or any table of labels that training reads.

    Returns:
        The answers to each question. Where a column of times orders a person's labels of one item, only the latest.
    """
    layout = asked[0].layout
    expected = [*layout.text_fields, layout.annotator_column, layout.label_column]
    table = accepted_rows(read_table(source, expected, MAX_ANSWERS), [layout.label_column, *layout.label_patterns])
    finder = Finder(table := shapes.shaped_as_in_training(table, layout), setting=None)
    columns = _find_columns(finder, asked)
    # Only the files that a spreadsheet opens have been guarded against formulas.
    restore = unguard if table.origins[0].format in ("CSV", "xlsx") else str
    texts = np.array(later_texts(table, layout, list(columns.text)) if columns.text else [""] * len(table), object)
    ids = np.asarray(each(lambda cell: normalise_name(restore(cell)), table.column(columns.id or "")))
    assigned, answers = _assignee_column(finder, columns), [list[Answer]() for _ in asked]
    for number, rows in _cells_by_question(table, columns, asked).items():
        rows, question = rows.sort_index(kind="stable"), asked[number]
        if not any(PATH_JOINT in name for name in question.classes):
            rows = without_shared_branch(rows)
        cells = rows["cell"]
        meanings = read_choices(cells.unique(), question.layout, question.classes, partial(where_is, table, rows))
        rows = rows.assign(label=np.array([meanings[cell] for cell in cells], float))
        rows["item_id"] = (ids + "\n" + texts)[rows.index]
        questions.refuse_questions_in_rows(finder, rows.dropna(subset="label"))
        refuse_misspelt_names(table, rows.dropna(subset="label"))
        rows = rows[~superseded(table, rows)]
        if assigned:
            rows = _assign(table, assigned, rows)
        answers[number] = [
            Answer(table.where(row), ids[row], normalise_name(restore(name)), restore(texts[row]), meanings[cell])
            for row, name, cell in rows[["annotator", "cell"]].itertuples(name=None)
        ]
    return answers


def _cells_by_question(table: Table, columns: Columns, asked: Sequence[Question]) -> dict[int, pd.DataFrame]:
    """Returns the cells under the number of the run's question that they answer."""
    layout, found = asked[0].layout, label_cells(table, columns)
    number_of = {label_key(question.name): number for number, question in enumerate(asked)}
    classes_of = {label_key(name): classes for name, *classes in layout.class_questions}
    is_unnamed = len(found) == 1 and not columns.question and label_key(next(iter(found))) not in number_of
    if is_unnamed and len(classes_of) == 1:
        found = dict(zip(classes_of, found.values(), strict=True))
    divided: dict[str, Sequence[str]] = {
        name: classes_of[key] for name in found if (key := label_key(name)) in classes_of
    }
    found, _ = one_class_each(table, found, divided, separator_of(table, layout.class_separator), layout.skip_labels)
    if is_unnamed and len(asked) == len(found) == 1:
        return dict(enumerate(found.values()))
    for name, classes in classes_of.items():  # The classes of a lone answer go by their own names.
        for one in classes:
            number_of.setdefault(label_key(f"{name}.{one}"), number_of.get(label_key(one), -1))
    numbered = {}
    for name, rows in found.items():
        if (number := number_of.get(label_key(name), -1)) >= 0:
            numbered[number] = rows
        elif len(filled := rows.index[rows["cell"] != ""]):
            raise InputError(
                f"{table.where(filled.min())} answers {name[:80]!r}, but the run's questions are "
                f"{listing(question.name for question in asked)}. Name each in a column question, or give it a column."
            )
    return numbered


def _find_columns(finder: Finder, asked: Sequence[Question]) -> Columns:
    table, layout = finder.table, asked[0].layout
    slots.refuse_slots(table, [name for field in layout.text_fields for name in spelt_like(field, table.names)], None)
    question = _question_column(finder, asked)
    ids_only = all(name in ("item_id", "id", "annotator", "label") for name in map(str.casefold, finder.free))
    text = [] if ids_only else find_text(finder, layout)
    annotator = find_annotator(finder, text, [layout.annotator_column, "annotator"])
    item = find_id(finder, layout)
    if item and annotator and not layout.id_column and numbers_the_labels(table, item, text):
        item = None
    labels = _columns_of_questions(finder, asked, is_wide=not annotator, has_rows=bool(question))
    if not labels and not annotator:
        labels = list(map(questions.own_column, _wide_columns(finder, layout)))
    labels = labels or [questions.whole_column(_label_column(finder, layout))]
    known = (*(column.name for column in labels), *layout.unread_columns)
    if not text and (any(name not in known for name in finder.text_like()) or not item):
        raise shapes.no_texts(finder)
    columns = Columns(text, item, annotator, labels, question=question)
    for name in filter(None, (item, *text) if columns.people else ()):
        wide.refuse_totals(table, name)
    return columns


def _question_column(finder: Finder, asked: Sequence[Question]) -> str | None:
    """A column called `question` may hold the texts instead."""
    layout, names = asked[0].layout, {label_key(question.name) for question in asked}
    for name in spelt_like(layout.question_column or "", finder.free) or spelt_like("question", finder.free):
        is_text = plain(name) in map(plain, layout.text_fields)
        are_known = names >= {label_key(unguard(cell)) for cell in finder.table.peek(name).categories if cell}
        if are_known or (not is_text and (layout.question_column or len(asked) > 1)):
            return finder.take([name], "question")
    return None


def _columns_of_questions(
    finder: Finder, asked: Sequence[Question], is_wide: bool, has_rows: bool
) -> list[LabelColumn]:
    """Returns those that the corpus's patterns match, and those that are named after a question."""
    layout = asked[0].layout
    patterns = [*layout.label_patterns, *(one for one in layout.wide_columns if placeholders(one) and is_wide)]
    if has_rows and spelt_like("label", finder.table.names):
        return []
    found = [column for pattern in patterns for column in questions.fitting_columns(finder, pattern)]
    for question in asked if len(asked) > 1 or layout.label_patterns else ():
        own = [name for name in spelt_like(question.name, finder.free) if prefix(name) not in ("input", "text")]
        found += [LabelColumn(finder.take([name], "label"), question.name) for name in own]
    return found


def _label_column(finder: Finder, layout: Layout) -> str:
    """The corpus's own column is read, or a sheet's. Another is taken for it only if the corpus's had a usual name."""
    answers = [name for name in finder.table.names if prefix(name) not in ("input", "text")]
    own, ours = spelt_like(layout.label_column or "label", answers), spelt_like("label", answers)
    if own and spelt_like("label", layout.unread_columns):
        ours = []
    if filled := [name for name in dict.fromkeys(own + ours) if name in finder.free]:
        return finder.take(filled, "label")
    if (own or ours) and not finder.with_prefix("answer"):
        return (own or ours)[0]
    label = finder.take(questions.usual_patterns(finder, None, layout.unread_columns), "label")
    if placeholders(label):
        raise InputError(f"{finder.table.source} has one-hot columns. Write each answer in one column, named label.")
    if layout.label_column and not usual([layout.label_column], "label") and not usual([label], "label"):
        raise InputError(
            f"The run learnt the column {layout.label_column}, but {finder.table.source} has {label}. "
            "If that is the same question, give it the name label."
        )
    return label


def _wide_columns(finder: Finder, layout: Layout) -> list[str]:
    """Returns the columns that were annotators' in training, and others whose names say so."""
    left = [name for name in finder.unexplained() if name not in layout.unread_columns and not prefix(name)]
    labels = usual(left, "label") + spelt_like(layout.label_column or "label", left)
    left = [name for name in left if name not in labels and (name in layout.wide_columns or not wide.is_summary(name))]
    known = [name for name in left if any(matches_pattern(name, pattern) for pattern in layout.wide_columns)]
    people = list(dict.fromkeys([*known, *filter(wide.says_person, left), *wide.numbered_people(left)]))
    alike = wide.alike_columns(finder.table, left, set())
    if labels and not known and (layout.label_column in labels or len(set(people) & set(alike)) < 2):
        return []
    strangers = [name for name in alike if name not in people]
    if len(people) > len(known) and wide.crossed_names(people):
        strangers = people
    if strangers:
        raise InputError(
            f"Cannot tell whether the columns {listing(strangers)} of {finder.table.source} are annotators. "
            "Write a row per label, with the columns text, annotator and label."
        )
    return people


def _assignee_column(finder: Finder, columns: Columns) -> str | None:
    """Returns Label Studio's column of names. In another table, whom a row was meant for is not who labelled it."""
    table, found = finder.table, spelt_like(ASSIGNED_TO, finder.free)
    if not found or columns.people:
        return None
    are_accounts = all(name.isdigit() for name in table.column(columns.annotator or "").categories if name)
    return found[0] if are_accounts or prefix(found[0]) or table.find("annotation_id") else None


def _assign(table: Table, column: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Names the people whom Label Studio's tasks were for, in place of the accounts that answered them."""
    names = np.asarray(table.column(column))[rows.index]
    accounts = rows["annotator"].astype(object).where(rows["label"].notna()).groupby(names).unique()
    for name, own in accounts.items():
        if name and len(used := [account for account in own if isinstance(account, str)]) > 1:
            raise InputError(
                f"The tasks for {name} in {table.source} have answers from several accounts: {listing(used)}. "
                "Keep only this person's."
            )
    return rows.assign(annotator=np.where(names == "", rows["annotator"], names))
