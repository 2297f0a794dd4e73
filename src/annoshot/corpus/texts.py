"""Reading unlabelled texts in the form that a run was trained on."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats import shapes
from annoshot.corpus.formats.columns import Finder, field_name, prefix, spelt_like, usual
from annoshot.corpus.formats.files import PLAIN_TEXT
from annoshot.corpus.formats.rows import joined_texts
from annoshot.corpus.formats.sources import stream_tables
from annoshot.corpus.formats.table import Table, first_row
from annoshot.corpus.layout import Layout

_OPTION = "--{}-column="


def read_texts(
    source: Path | pd.DataFrame,
    layout: Layout,
    text_column: str | None = None,
    id_column: str | None = None,
) -> Iterator[tuple[str, str]]:
    """Yields each row's id and text, without holding a large file in memory.

    Either every id is filled, or none is. Without ids, a blank row is an empty text, so that rows keep their numbers.

    Args:
        source: A table, a tool's export, or a `.txt` file with a text a line.
        layout: How the run's corpus was read.
        text_column: Columns to read instead, with commas between.
        id_column: Holds the ids. The text's column means that there are none.
    """
    is_plain = isinstance(source, Path) and source.suffix.casefold() == ".txt"
    expected = text_column.split(",") if text_column else [*layout.text_fields, "text"]
    text: list[str] = []
    item, waiting = None, 0
    for table in stream_tables(source, [*expected, id_column], labels=False, kind=PLAIN_TEXT if is_plain else None):
        is_filled = ~table.blank[table.rows]
        if not is_filled.any():
            waiting += len(table)
            continue
        if not text:
            text, item = _find_columns(table, layout, "text" if is_plain else text_column, id_column)
        elif not item and not id_column and (late := find_id(Finder(table, _OPTION), layout)):
            where = table.where(first_row(table.column(late) != ""))
            raise InputError(f"{where} has a {late}, but the rows above have none. {_without_ids(text)}")
        _refuse_texts_elsewhere(table, text)
        if item:
            yield from _with_ids(table.keep(is_filled), layout, text, item)
        else:
            # Blank rows wait for a later text, as those at the end of a file are no rows.
            end = np.flatnonzero(is_filled)[-1] + 1
            yield from (("", one) for one in [""] * waiting + later_texts(table, layout, text)[:end])
            waiting = len(table) - end


def layout_of_texts(source: Path | pd.DataFrame, text_column: str | None, id_column: str | None) -> Layout:
    """Returns the columns that `read_texts` finds."""
    if isinstance(source, Path) and source.suffix.casefold() == ".txt":
        return Layout()
    tables = stream_tables(source, [*(text_column or "text").split(","), id_column], labels=False)
    table = next(table for table in tables if not table.blank[table.rows].all())
    text, item = _find_columns(table, Layout(), text_column, id_column)
    return Layout(tuple(map(field_name, text)), item)


def checked_texts(texts: Iterable[object]) -> list[str]:
    """Returns texts that were given in memory, stripped as those from a file are."""
    if isinstance(texts, str | pd.DataFrame) or not isinstance(texts, Iterable):
        raise InputError(f"Give a list of texts, not a {type(texts).__name__}.")
    checked = []
    for number, text in enumerate(texts, start=1):
        if not isinstance(text, str):
            raise InputError(f"Text {number} is {text!r:.80}, not a string. Leave it out, or give an empty string.")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"Text {number} has a broken character, such as half an emoji. Remove it.") from None
        checked.append(text.strip())
    return checked


def find_text(finder: Finder, layout: Layout) -> list[str]:
    """Returns the columns that training read, or else the one with a usual name, if there is one."""
    table, fields = finder.table, layout.text_fields
    if len(fields) < 2:
        return finder.text_fields(preferred=[*fields, "text"])
    shown = [name for name in table.names if prefix(name) != "answer" and name not in finder.taken]
    if all(found := [spelt_like(field, shown) for field in fields]):
        return [finder.take(names, "text") for names in found]
    lacking = [field for field, names in zip(fields, found, strict=True) if not names]
    if len(text := finder.text_fields(preferred=["text"])) == 1 and set(fields) - set(lacking) <= {"text"}:
        starts = tuple(f"{field}: " for field in fields)
        if all(cell.startswith(starts) for cell in table.column(text[0]).categories if cell):
            return text  # They are joined already, as in a sheet from `select`.
    raise InputError(
        f"The run was trained on {listing(fields)}, but {table.source} has no {listing(lacking)}. "
        "Add a column for each, even if it stays empty."
    )


def find_id(finder: Finder, layout: Layout, named: str | None = None) -> str | None:
    """Returns the column of ids. A tool adds an `id` of its own to a sheet, so a sheet's `item_id` comes first."""
    ours = None if spelt_like("item_id", layout.unread_columns) and layout.id_column else "item_id"
    return finder.find("id", named, preferred=[ours, layout.id_column])


def later_texts(table: Table, layout: Layout, columns: list[str]) -> list[str]:
    """Returns each row's text, with several fields under the names that they had in training."""
    names = layout.text_fields if len(layout.text_fields) == len(columns) else tuple(map(field_name, columns))
    return list(np.asarray(joined_texts(table, columns, names)))


def _find_columns(table: Table, layout: Layout, text: str | None, item: str | None) -> tuple[list[str], str | None]:
    finder = Finder(table, _OPTION)
    if text:
        columns = finder.named_fields([name.strip() for name in text.split(",")])
    elif not (columns := find_text(finder, layout)):
        raise shapes.no_texts(finder)
    item = find_id(finder, layout, item)
    return columns, None if item in columns else item


def _refuse_texts_elsewhere(table: Table, text: list[str]) -> None:
    """Refuses a file whose rows call their text by different names, as some would pass for blank."""
    for other in usual([name for name in table.names if name not in text and table.is_filled(name)], "text"):
        instead = table.peek(other) != ""
        if not any((table.column(name)[instead] != "").any() for name in text):
            raise InputError(f"{table.where(first_row(instead))} has no {text[0]}, but a {other}. Use one name.")


def _with_ids(table: Table, layout: Layout, text: list[str], item: str) -> Iterator[tuple[str, str]]:
    ids = table.column(item)
    if "" in ids:
        raise InputError(f"{table.where(first_row(ids == ''))} has no {item}. {_without_ids(text)}")
    return zip(np.asarray(ids), later_texts(table, layout, text), strict=True)


def _without_ids(text: list[str]) -> str:
    return f"Give every row an id, or do without ids:\n  {shlex.quote(_OPTION.format('id') + text[0])}"
