"""CSV files that read back exactly and that a spreadsheet never runs as formulas."""

from pathlib import Path

import pandas as pd

from annoshot.files import write_text

# Text that a spreadsheet would run, also behind apostrophes so that guarding can be undone.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?!\d+$))"
_TEXT_COLUMNS = ("item_id", "annotator", "text")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Writes a table atomically, with an apostrophe before any text that looks like a formula."""
    guarded = {
        name: table[name].astype(object).str.replace(f"^(?={_FORMULA})", "'", regex=True)
        for name in _TEXT_COLUMNS
        if name in table
    }
    write_text(path, table.assign(**guarded).to_csv(index=False, lineterminator="\n"))


def read_csv(path: Path) -> pd.DataFrame:
    """Reads what `write_csv` wrote."""
    table = pd.read_csv(
        path, dtype=dict.fromkeys(_TEXT_COLUMNS, object), keep_default_na=False, float_precision="round_trip"
    )
    for name in table.columns.intersection(list(_TEXT_COLUMNS)):
        table[name] = table[name].str.replace(f"^'(?={_FORMULA})", "", regex=True).astype(str)
    return table
