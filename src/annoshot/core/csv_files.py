"""CSV files that read back exactly and that a spreadsheet never runs as formulas."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.core.files import write_text

# Text that a spreadsheet would run, also behind apostrophes so that guarding can be undone.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?!\d+\Z))"
_UNGUARDED, _GUARDED = re.compile(_FORMULA), re.compile(f"'{_FORMULA}")
_TEXT_COLUMNS = ("item_id", "annotator", "text", "question")


def guard(cell: str) -> str:
    """Puts an apostrophe before text that looks like a formula."""
    return f"'{cell}" if _UNGUARDED.match(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if _GUARDED.match(cell) else cell


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    """Returns a table as CSV, with all text in it guarded."""
    guarded = {
        name: table[name].map(lambda cell: guard(cell) if isinstance(cell, str) else cell)
        for name in table.columns
        if not pd.api.types.is_numeric_dtype(table[name])
    }
    safe = table.assign(**guarded).rename(columns=guard)
    text = safe.to_csv(index=False, header=header, lineterminator="\n")
    if "\r" in text:  # Python quotes a cell only for the line end that it writes, but readers also split at this one.
        return safe.to_csv(index=False, header=header, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table))


def read_csv(path: Path) -> pd.DataFrame:
    """Reads what `write_csv` wrote."""
    return typed(read_cells(path))


def read_cells(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, na_filter=False)


def typed(cells: pd.DataFrame) -> pd.DataFrame:
    """Returns the numbers among these cells as numbers, and the texts unguarded."""
    named_classes = ("label", "prediction") if any(name.startswith("probability_") for name in cells.columns) else ()
    texts = cells.columns.intersection([*_TEXT_COLUMNS, *named_classes])
    # Python's own float parsing is exact, which that of pandas' reader is not in every version.
    return pd.DataFrame({name: own.map(unguard) if name in texts else _numbers(own) for name, own in cells.items()})


def _numbers(column: "pd.Series[str]") -> "pd.Series[Any]":
    for kind in (int, float):
        with suppress(ValueError):
            return column.astype(object).astype(kind)
    return column
