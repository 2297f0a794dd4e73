"""A user's own labels, from a file, a folder or a DataFrame."""

import hashlib
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError, listing
from annoshot.corpus.annotations import AmbiguousId, Annotations
from annoshot.corpus.formats import people, shapes, sources, wide
from annoshot.corpus.formats.classes import Classes, find_classes
from annoshot.corpus.formats.columns import Finder, field_name, prefix, usual
from annoshot.corpus.formats.exports import accepted_rows
from annoshot.corpus.formats.rows import (
    Columns,
    combinations,
    each,
    find_annotator,
    joined_texts,
    label_cells,
    numbers_the_labels,
    refuse_gaps,
    refuse_misspelt_names,
    superseded,
    texts_repeat,
)
from annoshot.corpus.formats.table import Cells, Table
from annoshot.corpus.layout import Layout
from annoshot.corpus.names import normalise_name
from annoshot.corpus.remarks import describe_classes, describe_splits, remarks
from annoshot.corpus.splits import SPLIT_OF_WORD, SPLITS, fill_splits
from annoshot.settings import DataSettings


def read_own_labels(source: Path | pd.DataFrame, data: DataSettings) -> Annotations:
    """Reads a file, a DataFrame, or a folder with a file for each split."""
    table, split_of_file = _read_table(source, data)
    finder = Finder(table, "data.{}_column=")
    trait_columns = people.trait_columns(finder, data)
    columns = _find_columns(finder, data)
    fields = tuple(map(field_name, columns.text))
    rows, classes = _label_rows(table, columns, data)
    places = rows.index.to_numpy()
    labelled = places[rows["label"].notna()]
    texts = joined_texts(table, columns.text, fields)
    splits = _given_splits(table, columns, split_of_file, labelled)
    ids = _ids(table, columns, texts, labelled, splits if split_of_file else None)
    rows = rows.assign(text=texts[places], item_id=ids[places], **({} if splits is None else {"split": splits[places]}))
    shapes.refuse_questions_in_rows(finder, given := rows[rows["label"].notna()])
    refuse_misspelt_names(table, given)
    rows = rows.iloc[np.argsort(~superseded(table, rows), kind="stable")]  # Of repeated labels, the last counts.
    try:
        read = Annotations.from_frame(rows, classes.names, data.split_seed, where=table.where)
    except AmbiguousId as error:
        fix = shlex.quote(f"data.id_column={columns.text[0]}")
        raise InputError(f"{error} Or name another column in data.id_column.\nTo do without ids: {fix}") from error

    items, drawn = (read.items, read.drawn_splits) if splits is None else fill_splits(read.items, data.split_seed)
    traits = people.read_trait_columns(table, columns.annotator, trait_columns)
    used = {*columns.text, columns.id, columns.split, columns.annotator, columns.label, *columns.wide}
    layout = Layout(
        text_fields=fields,
        id_column=columns.id,
        annotator_column=columns.annotator,
        label_column=columns.label,
        wide_columns=tuple(dict.fromkeys([*columns.wide, *(data.wide_columns or ())])),
        unread_columns=tuple(name for name in table.names if name not in used),
        class_labels=classes.members,
        skip_labels=tuple(data.skip_labels or ()),
    )
    read = replace(read, items=items, ratings=classes.ratings, layout=layout, drawn_splits=drawn, traits=traits)
    left_out = [f"{what}, left out: {count:,}" for what, count in table.left_out.items()]
    origin = "the files' names" if split_of_file else f"the column {columns.split}"
    return replace(
        read,
        notes=(*left_out, *classes.notes, *read.notes, *remarks(read)),
        understood=(
            *_describe(table, columns, layout, trait_columns),
            describe_classes(read),
            describe_splits(read, origin),
        ),
    )


def _read_table(source: Path | pd.DataFrame, data: DataSettings) -> tuple[Table, dict[str, str]]:
    """Returns the rows that count, and each file's split if it is a folder."""
    expected, files = [*(data.text_column or ()), data.annotator_column, data.label_column], {}
    if isinstance(source, Path) and source.is_dir():
        if "train" not in (files := sources.split_files(source)):
            inside = [path.name for path in (*sources.table_files(source), *sorted(source.glob("[!.]*/")))]
            raise InputError(
                f"{source} has no file named after train, to go with any for dev and test."
                + (f" It holds {listing(inside)}. Name one of these." if inside else "")
                + " If they belong together, join them into one table with the columns text, annotator and label."
            )
        table = sources.read_split_files(source, expected, people.traits_file(data))
    else:
        table = sources.read_table(source, expected)
    split_of_file = {str(file): split for split, file in files.items()}
    return accepted_rows(table, data.label_column, data.all_submitted), split_of_file


def _find_columns(finder: Finder, data: DataSettings) -> Columns:
    """Finds the columns that the settings name, and the rest by their usual names."""
    if data.wide_columns and (data.annotator_column or data.label_column):
        raise InputError("Set either data.wide_columns, or data.annotator_column and data.label_column, not both.")
    table = finder.table
    text = finder.named_fields(data.text_column or ())
    named = {"split": data.split_column, "annotator": data.annotator_column, "label": data.label_column}
    split, annotator, label = (name and finder.find(role, name) for role, name in named.items())
    shapes.refuse_slots(table, text)
    if not (text := text or finder.text_fields()):
        raise shapes.no_texts(finder)
    split = split or finder.find("split") or _subset_column(finder)
    if not annotator and not data.wide_columns:
        annotator = find_annotator(finder, text)
    item = finder.find("id", data.id_column)
    if item in text or (item and annotator and not data.id_column and numbers_the_labels(table, item, text)):
        item = None
    if annotator:
        return Columns(text, item, annotator, label or finder.label(), (), split)
    for name in filter(None, (item, *text)):
        wide.refuse_totals(table, name)
    if data.wide_columns:
        people = wide.matching_columns(table, finder.free, data.wide_columns)
    else:
        people = _usual_wide_columns(finder, looks_long=bool(label) or texts_repeat(table, text))
    return Columns(text, item, None, None, people, split)


def _subset_column(finder: Finder) -> str | None:
    for name in usual(finder.free, "subset"):
        if {cell.casefold() for cell in finder.table.peek(name).categories if cell} <= SPLIT_OF_WORD.keys():
            return finder.take([name], "split")
    return None


def _usual_wide_columns(finder: Finder, looks_long: bool) -> list[str]:
    shapes.refuse_nested_labels(finder)
    labels = usual(finder.unexplained(), "label")
    others = [name for name in finder.unexplained() if name not in labels and not prefix(name)]
    if not looks_long and (found := wide.annotator_columns(finder.table, others)):
        return found
    fixes = [f"\n  {shlex.quote(f'data.annotator_column={name}')}" for name in others[:8] if looks_long]
    raise InputError(
        f"Cannot tell who gave the labels in {finder.table.source}. {finder.contents()}. Set data.wide_columns if each "
        f"annotator has a column, or data.annotator_column if a row holds one label{':' if fixes else '.'}"
        + "".join(fixes)
    )


def _label_rows(table: Table, columns: Columns, data: DataSettings) -> tuple[pd.DataFrame, Classes]:
    """Returns each label's annotator and class, indexed by its row in the table."""
    found = label_cells(table, columns)
    cells, rows = found["cell"], found.index.to_numpy()
    if not (counts := {str(cell): count for cell, count in cells.value_counts().items() if cell}):
        left_out = "".join(f" {what}, left out: {count:,}." for what, count in table.left_out.items())
        raise InputError(f"There are no labels in {table.source}.{left_out}")
    classes = find_classes(counts, data, table.source, lambda cell: table.where(rows[cells == cell].min()))
    labels = np.array([classes.index.get(cell, np.nan) for cell in cells.cat.categories])[cells.cat.codes]
    refuse_gaps(table, columns.annotator, rows[(found["annotator"] == "") & ~np.isnan(labels)])
    # A cell that says "no label" has its own note, so it is not counted again as an empty row.
    return found.assign(label=labels)[~np.isnan(labels) | (cells == "")].drop(columns="cell"), classes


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
        "label": columns.label,
        f"{len(columns.wide):,} annotators": listing(columns.wide, most=24),
    }
    unread = [name for name in layout.unread_columns if table.is_filled(name) and name not in traits]
    return [
        f"Format: {formats}, read as {'a column per annotator' if columns.wide else 'a row per label'}",
        "Columns: " + "; ".join(f"{role} from {names}" for role, names in roles.items() if names),
        *([f"Not read: {listing(unread, most=12)}"] if unread else []),
    ]
