"""A user's own labels, from files, a folder or a DataFrame."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError, listing
from annoshot.corpus.annotations import AmbiguousId, Annotations
from annoshot.corpus.formats import folders, people, questions, shapes, slots, sources, surveys, wide
from annoshot.corpus.formats.answers import (
    Answers,
    answers_with_several_classes,
    one_class_each,
    read_answers,
    without_shared_branch,
)
from annoshot.corpus.formats.columns import Finder, field_name, prefix, usual
from annoshot.corpus.formats.exports import accepted_rows, refuse_unnamed_sessions
from annoshot.corpus.formats.patterns import having, placeholders
from annoshot.corpus.formats.rows import (
    Columns,
    find_annotator,
    joined_texts,
    label_cells,
    numbers_the_labels,
    refuse_gaps,
    refuse_misspelt_names,
    superseded,
    texts_repeat,
)
from annoshot.corpus.formats.several_classes import separator_of
from annoshot.corpus.formats.table import Cells, Table, combinations, each
from annoshot.corpus.layout import Layout, Question
from annoshot.corpus.names import normalise_name
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.corpus.remarks import describe_classes, describe_splits, remarks
from annoshot.corpus.splits import SPLIT_OF_WORD, SPLITS, fill_splits
from annoshot.settings import DataSettings
from annoshot.settings.lists import override


def read_own_labels(source: Sequence[Path] | pd.DataFrame, data: DataSettings) -> Annotations:
    """Reads a DataFrame, a folder, or one or more files."""
    table, split_of_file = _read_table(source, data)
    table, data, layout = _with_a_text_a_row(table, data)
    finder = Finder(table, "data.{}_column=")
    trait_columns = people.trait_columns(finder, data)
    columns, layout = _find_columns(finder, data, layout)
    answers, layout = _read_questions(table, columns, data, layout)
    asked = [
        Question(name, own.classes.names, own.classes.ratings, replace(layout, class_labels=own.classes.members))
        for name, own in answers.items()
    ]
    rows = _label_rows(finder, columns, [own.rows for own in answers.values()], split_of_file)
    try:
        several = asked if len(asked) > 1 else ()
        read = Annotations.from_frame(rows, asked[0].classes, data.split_seed, where=table.where, questions=several)
    except AmbiguousId as error:
        raise Ambiguous(
            f"{error} Or name another column in data.id_column.",
            [Reading("equal texts are one item, whatever their ids", override("data.id_column", columns.text[0]))],
        ) from error
    if not several:
        read = replace(read, ratings=asked[0].ratings, question=asked[0].name)
    items, drawn = fill_splits(read.items, data.split_seed) if "split" in rows else (read.items, read.drawn_splits)
    traits = people.read_trait_columns(table, columns.annotator, trait_columns)
    read = replace(read, items=items, layout=layout if several else asked[0].layout, drawn_splits=drawn, traits=traits)
    left_out = [f"{what}, left out: {count:,}" for what, count in table.left_out.items()]
    origin = "the files' names" if split_of_file else f"the column {columns.split}"
    return replace(
        read,
        notes=(
            *left_out,
            *(note for own in answers.values() for note in own.classes.notes),
            *read.notes,
            *remarks(read),
        ),
        understood=(
            *_describe(table, columns, layout, trait_columns),
            *describe_classes(read),
            describe_splits(read, origin),
        ),
    )


def _read_table(source: Sequence[Path] | pd.DataFrame, data: DataSettings) -> tuple[Table, dict[str, str]]:
    """Returns the rows that count, and each file's split if its name gives one."""
    texts_file = Path(data.texts_file).expanduser() if data.texts_file else None
    if isinstance(source, pd.DataFrame):
        table, split_of_file = sources.read_table(source), dict[str, str]()
    else:
        table, split_of_file = folders.read_files(source, data, [*filter(None, [texts_file, people.traits_file(data)])])
    table = accepted_rows(table, data.label_column or (), data.all_submitted)
    if not data.annotator_column:
        refuse_unnamed_sessions(table)
    if texts_file:
        table = folders.join_texts(table, sources.read_table(texts_file, data.text_column or ()), data.id_column)
    return table, split_of_file


def _with_a_text_a_row(table: Table, data: DataSettings) -> tuple[Table, DataSettings, Layout]:
    """Unfolds slots and surveys. It also returns the settings as they apply to the result, and what it has done."""
    named = [*(data.text_column or ()), *(data.label_column or ()), *(data.wide_columns or ())]
    slotted = having("slot", [*named, data.annotator_column, data.id_column, data.question_column])
    layout = Layout(slot_columns=tuple(slotted), drop_rows=tuple(data.drop_rows or ()))
    if slotted:
        table, has_own_texts = slots.unfold_slots(table, slotted), having("slot", data.text_column or ())
        if has_own_texts and not having("slot", [data.id_column]):
            data = replace(data, id_column=has_own_texts[0])  # The row's id is that of several texts.
        data = replace(data, **{name: _unslotted(own) for name, own in vars(data).items() if "_column" in name})
    elif (headings := having("text", named)) or (not named and surveys.is_survey(table)):
        table = surveys.unfold_survey(table, headings, data.annotator_column)
        layout = replace(layout, survey_columns=tuple(headings), respondent=data.annotator_column or "")
        data = replace(data, text_column=["text"], id_column="text", annotator_column="annotator")
        data = replace(data, label_column=["label"], wide_columns=None, question_column=table.find("question"))
    return shapes.drop_rows(table, layout.drop_rows, required=True), data, layout


def _unslotted(setting: Any) -> Any:
    return (
        list(map(slots.without_slot, setting)) if isinstance(setting, list) else setting and slots.without_slot(setting)
    )


def _find_columns(finder: Finder, data: DataSettings, layout: Layout) -> tuple[Columns, Layout]:
    """Finds the columns that the settings name, and the rest by their usual names."""
    if data.wide_columns and (data.annotator_column or data.label_column):
        raise InputError("Set either data.wide_columns, or data.annotator_column and data.label_column, not both.")
    table, patterns = finder.table, data.label_column or []
    text = finder.named_fields(data.text_column or ())
    named = {"split": data.split_column, "annotator": data.annotator_column, "question": data.question_column}
    split, annotator, question = (name and finder.find(role, name) for role, name in named.items())
    slots.refuse_slots(table, text, " data.wide_columns=null" if data.wide_columns else "")
    questions.named_columns(finder, [one for one in patterns if not _is_open(one)])  # No other role may take them.
    if not (text := text or finder.text_fields()):
        raise shapes.no_texts(finder)
    split = split or finder.find("split") or _subset_column(finder)
    if not annotator and not data.wide_columns:
        annotator = find_annotator(finder, text)
    question = question or questions.question_column(finder, text)
    item = finder.find("id", data.id_column)
    if item in text or (item and annotator and not data.id_column and numbers_the_labels(table, item, text)):
        item = None
    if annotator:
        patterns = patterns or questions.usual_patterns(finder, annotator)
        labels = questions.named_columns(finder, patterns)
    else:
        for name in filter(None, (item, *text)):
            wide.refuse_totals(table, name)
        if data.wide_columns:
            labels = questions.wide_columns(finder, data.wide_columns)
        else:
            looks_long = bool(patterns) or (texts_repeat(table, text) and not question)
            labels = list(map(questions.own_column, _usual_wide_columns(finder, looks_long)))
    columns = Columns(text, item, annotator, labels, split, question)
    used = {*text, item, split, annotator, question, *(column.name for column in labels)}
    is_one_column = len(labels) == 1 and annotator is not None and labels[0].of_class is None
    own_columns = [column.name for column in labels if column == questions.own_column(column.name)]
    return columns, replace(
        layout,
        text_fields=tuple(map(field_name, text)),
        id_column=item,
        annotator_column=annotator,
        label_column=labels[0].name if is_one_column else None,
        label_patterns=() if is_one_column or not annotator else tuple(patterns),
        wide_columns=tuple(dict.fromkeys([*own_columns, *(data.wide_columns or ())])),
        question_column=question,
        unread_columns=tuple(name for name in table.names if name not in used),
        skip_labels=tuple(data.skip_labels or ()),
    )


def _is_open(pattern: str) -> bool:
    """Whether a setting could match columns that have another role, and so must wait until those are found."""
    return "*" in pattern or bool(placeholders(pattern))


def _subset_column(finder: Finder) -> str | None:
    for name in usual(finder.free, "subset"):
        if {cell.casefold() for cell in finder.table.peek(name).categories if cell} <= SPLIT_OF_WORD.keys():
            return finder.take([name], "split")
    return None


def _usual_wide_columns(finder: Finder, looks_long: bool) -> list[str]:
    labels = usual(finder.unexplained(), "label")
    others = [name for name in finder.unexplained() if name not in labels and not prefix(name)]
    if not looks_long and (found := wide.annotator_columns(finder.table, others)):
        return found
    raise Ambiguous(
        f"Cannot tell who gave the labels in {finder.table.source}. {finder.contents()}. Set data.wide_columns if each "
        "annotator has a column, or data.annotator_column if a row holds one label.",
        (Reading(f"{name} says who", override("data.annotator_column", name)) for name in others if looks_long),
    )


def _read_questions(
    table: Table, columns: Columns, data: DataSettings, layout: Layout
) -> tuple[dict[str, Answers], Layout]:
    found, separator = label_cells(table, columns), separator_of(table, data.class_separator)
    divided: dict[str, Sequence[str]] = dict.fromkeys(answers_with_several_classes(found, separator, data), ())
    if is_one_answer := len(found) == len(divided) == 1:
        divided, data = dict.fromkeys(divided, data.classes or ()), replace(data, classes=None)
    found, classes_of = one_class_each(table, found, divided, separator, data.skip_labels or ())
    if is_one_answer:
        found = dict(zip(*classes_of.values(), found.values(), strict=True))
    class_questions = tuple((name, *classes) for name, classes in classes_of.items())
    layout = replace(layout, class_questions=class_questions, class_separator=separator if divided else None)
    found = {name: without_shared_branch(labels) for name, labels in found.items()}
    return read_answers(table, found, columns.annotator, data), layout


def _label_rows(
    finder: Finder, columns: Columns, answers: list[pd.DataFrame], split_of_file: dict[str, str]
) -> pd.DataFrame:
    """Returns the rows for `Annotations.from_frame`, indexed by their rows in the table."""
    table, is_labelled = finder.table, np.zeros(len(finder.table), bool)
    for own in answers:
        is_labelled[own.index[own["label"].notna()]] = True
    labelled, texts = np.flatnonzero(is_labelled), joined_texts(table, columns.text, [*map(field_name, columns.text)])
    splits = _given_splits(table, columns, split_of_file, labelled)
    ids = _ids(table, columns, texts, labelled, splits if split_of_file else None)
    parts = [own.assign(item_id=ids[own.index.to_numpy()]) for own in answers]
    given = max(parts, key=len).dropna(subset="label")
    questions.refuse_questions_in_rows(finder, given)
    refuse_misspelt_names(table, given)
    parts = [own.iloc[np.argsort(~superseded(table, own), kind="stable")] for own in parts]  # The last label counts.
    people = union_categoricals([own.pop("annotator") for own in parts])
    rows = pd.concat(parts).assign(annotator=people, question=np.repeat(np.arange(len(parts)), [*map(len, parts)]))
    places = rows.index.to_numpy()
    return rows.assign(text=texts[places], **({} if splits is None else {"split": splits[places]}))


def _given_splits(table: Table, columns: Columns, split_of_file: dict[str, str], labelled: Indices) -> "Cells | None":
    by_file = None
    if split_of_file:
        by_file = pd.Categorical([split_of_file[origin.file] for origin in table.origins[table.rows]], SPLITS)
    if not columns.split:
        return by_file
    words = table.column(columns.split)
    splits = each(lambda word: SPLIT_OF_WORD.get(word.casefold(), ""), words).set_categories(SPLITS)
    if len(odd := labelled[splits.isna()[labelled]]):
        raise InputError(
            f"{table.where(odd.min())} has {words[odd.min()]!r} in the column {columns.split}, which is none of "
            f"{listing(SPLITS)}. Correct it, or remove the column to have the splits drawn."
        )
    if by_file is not None and len(odd := labelled[(splits != by_file)[labelled]]):
        raise InputError(f"{table.where(odd.min())} is in the split {words[odd.min()]}, against its file's name.")
    return splits.fillna("train")  # Rows without a label need no split.


def _ids(table: Table, columns: Columns, texts: Cells, labelled: Indices, file_splits: "Cells | None") -> Cells:
    if not columns.id:
        # Many blank texts, as under a spreadsheet's merged cells, would all become one item.
        if len(blank := labelled[(texts == "")[labelled]]) > max(1, len(labelled) / 5):
            refuse_gaps(table, columns.text[-1], blank)
        return each(lambda text: hashlib.sha256(text.encode()).hexdigest()[:16], texts)
    ids = each(normalise_name, table.column(columns.id))
    refuse_gaps(table, columns.id, labelled[(ids == "")[labelled]])
    if file_splits is not None and combinations(ids, texts).max() > combinations(ids).max():
        return each("{}-{}".format, file_splits, ids)  # The ids restart in each file.
    return ids


def _describe(table: Table, columns: Columns, layout: Layout, traits: list[str]) -> list[str]:
    """Returns a line on the format, one on the columns that are read, and one on the others."""
    formats = listing(dict.fromkeys(origin.format for origin in pd.unique(table.origins)))
    roles = {
        "text": " + ".join(columns.text),
        "id": columns.id or "the text",
        "annotator": columns.annotator,
        "question": columns.question,
        f"{len(columns.people):,} annotators" if columns.people else "label": listing(
            (column.name for column in columns.labels), most=24
        ),
    }
    unread = [name for name in layout.unread_columns if table.is_filled(name) and name not in traits]
    return [
        f"Format: {formats}, read as {'a column per annotator' if columns.people else 'a row per label'}",
        "Columns: " + "; ".join(f"{role} from {names}" for role, names in roles.items() if names),
        *([f"Not read: {listing(unread, most=12)}"] if unread else []),
    ]
