"""A user's own labels, from a file, a folder or a DataFrame."""

import functools
import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.datamodules.annotations import Annotations, Indices, check_limits
from annoshot.datamodules.formats import sources
from annoshot.datamodules.formats.classes import find_classes
from annoshot.datamodules.formats.columns import Columns, header_landmark, recognise_columns
from annoshot.datamodules.formats.table import Table, Texts
from annoshot.datamodules.remarks import describe_classes, describe_splits, remarks
from annoshot.datamodules.splits import SPLIT_OF_WORD, SPLITS, fill_splits
from annoshot.errors import InputError, listing
from annoshot.settings import DataSettings
from annoshot.texts import join_fields

_WHOLE_NUMBER = re.compile(r"(\d+)\.0+")


def read_own_path(path: Path, data: DataSettings) -> Annotations:
    """Reads a file, or a folder with a file for each split."""
    if not path.is_dir():
        return _interpret(sources.read_file(path, header_landmark(data)), data)
    if "train" in (files := sources.split_files(path)):
        return _interpret(sources.read_split_files(path, files, header_landmark(data)), data)
    inside = [file.name for file in sources.table_files(path)] + [folder.name for folder in sorted(path.glob("[!.]*/"))]
    raise InputError(
        f"{path} has no file named after train, to go with any for dev and test."
        + (f" Name one of these within it: {listing(inside)}." if inside else "")
    )


def read_own_frame(frame: pd.DataFrame, data: DataSettings) -> Annotations:
    """Reads a DataFrame as if it were a file."""
    return _interpret(sources.read_frame(frame), data)


def _interpret(table: Table, data: DataSettings) -> Annotations:
    columns = recognise_columns(table, data)
    rows, annotators, cells = _label_cells(table, columns)
    counts = Counter(cells)
    del counts[""]
    classes = find_classes(counts, data, table.source, lambda label: table.where(rows[np.argmax(cells == label)]))
    labels = np.array([classes.index.get(cell, np.nan) for cell in cells])
    # A cell that says "no label" has its own note, so it is not counted again as an empty row.
    kept = ~np.isnan(labels) | (cells == "")
    rows, annotators, labels = rows[kept], annotators[kept], labels[kept]

    labelled = rows[~np.isnan(labels)]
    texts = _texts(table, columns)
    ids = _ids(table, columns, texts, labelled)
    _refuse_gaps(table, columns.annotator, labelled[annotators[~np.isnan(labels)] == ""])
    values = {"item_id": ids[rows], "text": texts[rows], "annotator": annotators}
    if given_splits := bool(columns.split or table.splits):
        values["split"] = _splits(table, columns, labelled)[rows]
    frame = pd.DataFrame(values, index=rows, dtype=object).assign(label=labels)
    read = Annotations.from_frame(frame, classes.names, data.split_seed, where=table.where)

    items, drawn = fill_splits(read.items, data.split_seed) if given_splits else (read.items, ["val", "test"])
    read = replace(read, items=items, ratings=classes.ratings, text_fields=columns.text_fields)
    left_out = [f"{what}, left out: {count:,}" for what, count in table.left_out.items()]
    shape = "a column per annotator" if columns.wide else "a row per label"
    origin = "the files' names" if table.splits else f"the column {columns.split}"
    return replace(
        read,
        notes=(*left_out, *classes.notes, *read.notes, *remarks(read)),
        understood=(
            f"Format: {listing(dict.fromkeys(table.formats))}, read as {shape}",
            *columns.describe(table),
            describe_classes(read),
            describe_splits(read, origin, drawn),
        ),
    )


def _label_cells(table: Table, columns: Columns) -> tuple[Indices, Texts, Texts]:
    """Returns the row, annotator and spelling of each label. A row without any is there once, with an empty one."""
    if columns.annotator and columns.label:
        return np.arange(len(table)), _each(_name, table.texts(columns.annotator)), table.texts(columns.label)
    sizes = [len(table.filled(name).cells) for name in columns.wide]
    check_limits(sum(sizes), len(sizes))
    filled = [table.checked(name) for name in columns.wide]
    rows = np.concatenate([column.rows for column in filled], dtype=np.int64)
    empty = np.setdiff1d(np.arange(len(table)), rows)
    annotators = np.repeat(np.array([*map(_name, columns.wide), ""], dtype=object), [*sizes, len(empty)])
    cells = np.array([cell for column in filled for cell in column.cells] + [""] * len(empty), dtype=object)
    return np.concatenate([rows, empty]), annotators, cells


def _texts(table: Table, columns: Columns) -> Texts:
    names, fields = columns.text_fields, [table.texts(name) for name in columns.text]
    return fields[0] if len(fields) == 1 else _each(lambda *values: join_fields(names, values), *fields)


def _splits(table: Table, columns: Columns, labelled: Indices) -> Texts:
    if not columns.split:
        return np.array(table.splits, dtype=object)
    words = table.texts(columns.split)
    splits = _each(lambda word: SPLIT_OF_WORD.get(word.casefold(), ""), words)
    if len(odd := labelled[splits[labelled] == ""]):
        raise InputError(
            f"{table.where(odd.min())} has {words[odd.min()]!r} in the column {columns.split}, which is none of "
            f"{listing(SPLITS)}. Correct it, or remove the column to have the splits drawn."
        )
    if table.splits and len(odd := labelled[splits[labelled] != np.array(table.splits, dtype=object)[labelled]]):
        raise InputError(f"{table.where(odd.min())} is in the split {words[odd.min()]}, against its file's name.")
    return np.where(splits == "", "train", splits)  # Rows without a label need no split.


def _ids(table: Table, columns: Columns, texts: Texts, labelled: Indices) -> Texts:
    if not columns.id:
        return _each(lambda text: hashlib.sha256(text.encode()).hexdigest()[:16], texts)
    ids = _each(_name, table.texts(columns.id))
    _refuse_gaps(table, columns.id, labelled[ids[labelled] == ""])
    if table.splits and len(set(zip(ids, texts, strict=True))) > len(set(ids)):
        return _each("{}-{}".format, table.splits, ids)  # The ids restart in each file.
    return ids


def _refuse_gaps(table: Table, column: str | None, rows: Indices) -> None:
    if len(rows):
        raise InputError(f"{table.where(rows.min())} has a label but nothing in the column {column}. Fill it in.")


def _each(function: Callable[..., str], *columns: Iterable[Any]) -> Texts:
    """Applies a function to each row, calling it once for equal rows."""
    return np.array(list(map(functools.cache(function), *columns)), dtype=object)


def _name(cell: str) -> str:
    """Undoes the `.0` that a column of numbers gets when it has a gap, and unifies accents. `007` stays as it is."""
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(cell)) else unicodedata.normalize("NFC", cell)
