"""CSV files that read back exactly and that a spreadsheet never runs as formulas."""

import re
from pathlib import Path

import pandas as pd

from annoshot.files import write_text

# Text that a spreadsheet would run, also behind apostrophes so that guarding can be undone.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?!\d+\Z))"
_UNGUARDED, _GUARDED = re.compile(_FORMULA), re.compile(f"'{_FORMULA}")
_TEXT_COLUMNS = ("item_id", "annotator", "text")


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
    return table.assign(**guarded).rename(columns=guard).to_csv(index=False, header=header, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text(table))


def read_csv(path: Path) -> pd.DataFrame:
    """Reads what `write_csv` wrote."""
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), na_filter=False, float_precision="round_trip")
    return table.assign(**{name: table[name].map(unguard) for name in _TEXT_COLUMNS if name in table})
