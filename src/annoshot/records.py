"""Streaming the rows of a table as people save it: CSV, TSV, xlsx, JSON or JSON Lines."""

import csv
import functools
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from annoshot.errors import InputError, first_line, listing
from annoshot.texts import canonical

MAX_FILE_BYTES = 256 * 2**20
MAX_CELL_CHARACTERS = 1_000_000
_ROWS_ABOVE_HEADER = 50
_NO_DELIMITER = "\x1f"
_YES_OR_NO = {
    **dict.fromkeys(("0", "0.0", "0.00", "0,0", "no", "n", "false"), 0),
    **dict.fromkeys(("1", "1.0", "1.00", "1,0", "yes", "y", "true"), 1),
    "": None,
}

Rows = Iterator[tuple[int, list[Any]]]


class Record(NamedTuple):
    """One row: where it is, for messages, and its values by `column_key`."""

    where: str
    values: dict[str, Any]

    def text(self, *columns: str) -> str:
        """Returns the first of these columns that the row has, as text. A missing value is empty."""
        value = next((self.values[key] for key in map(column_key, columns) if key in self.values), None)
        if isinstance(value, dict | list):
            raise InputError(f"{self.where} has a list or an object where {columns[0]} should be.")
        return "" if value is None else str(value)

    def has(self, *columns: str) -> bool:
        return any(column_key(column) in self.values for column in columns)


@functools.lru_cache(1024)
def column_key(name: object) -> str:
    """Returns a key that ignores a column name's case and spacing."""
    return "_".join(str(name).casefold().replace("-", " ").split())


@contextmanager
def reading(path: Path, whole: bool = False) -> Iterator[None]:
    """Turns a failure to read a file into one clear error. A file to be held `whole` has a size limit."""
    try:
        if whole and path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB a file.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is cut short or is not UTF-8. Save it as UTF-8 (in Excel: CSV UTF-8).") from error
    except (csv.Error, json.JSONDecodeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is cut short or damaged: {first_line(error)}.") from error


def read_records(path: Path, landmark: str, full_rows: bool = False) -> Iterator[Record]:
    """Yields each row that is not blank.

    Args:
        path: Its ending gives the format. Any unknown ending means CSV.
        landmark: A column that must exist. It marks the header, so titles above it are skipped.
        full_rows: Refuse a row with fewer cells than the header.
    """
    ending = path.suffix.casefold()
    with reading(path, whole=ending in (".json", ".xlsx")):
        if ending in (".json", ".jsonl"):
            yield from _json_records(path, lines=ending == ".jsonl")
        else:
            rows = _sheet_rows(path, landmark) if ending == ".xlsx" else _csv_rows(path, landmark)
            yield from _table_records(path, rows, landmark, full_rows)


def _table_records(path: Path, rows: Rows, landmark: str, full_rows: bool) -> Iterator[Record]:
    rows = ((number, cells) for number, cells in rows if not _blank(cells))
    above = []
    for _, header in itertools.islice(rows, _ROWS_ABOVE_HEADER):
        if _holds(header, landmark):
            break
        above.append(header)
    else:
        found = f"It starts with: {listing(str(cell)[:40] for cell in above[0])}" if above else "It is empty."
        raise InputError(f"{path} has no column named {landmark}. {found}")
    keys = [column_key(name or "") for name in header]
    if repeated := {key for key in keys if key and keys.count(key) > 1}:
        raise InputError(f"{path} has more than one column named {listing(sorted(repeated))}. Keep only one.")
    for number, cells in rows:
        where = f"Line {number} of {path}"
        if not _blank(cells[len(keys) :]) or (full_rows and len(cells) < len(keys)):
            raise InputError(
                f"{where} has {len(cells)} fields, not {len(keys)}: the file is cut short, or a text needs quotes."
            )
        yield Record(where, dict(itertools.zip_longest(keys, cells[: len(keys)])))


def _csv_rows(path: Path, landmark: str) -> Rows:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with path.open(encoding="utf-8-sig") as file:
        top = list(itertools.islice(file, _ROWS_ABOVE_HEADER))
        headers = (
            (skipped, delimiter)
            for skipped, line in enumerate(top)
            for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|")
            if _holds((name.strip(' \n"') for name in line.split(delimiter)), landmark)
        )
        skipped, delimiter = next(headers, (0, ","))
        lines = itertools.chain(top[skipped:], file)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            yield from ((skipped + reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise csv.Error(f"{error} at line {skipped + reader.line_num}") from error


def _sheet_rows(path: Path, landmark: str) -> Rows:
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = workbook.worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs record them wrongly.
        tops = {sheet: sheet.iter_rows(max_row=_ROWS_ABOVE_HEADER, values_only=True) for sheet in sheets}
        matching = [sheet for sheet, top in tops.items() if any(_holds(row, landmark) for row in top)]
        if len(matching) > 1:
            names = listing(sheet.title for sheet in matching)
            raise InputError(f"{path} has a {landmark} column in several sheets: {names}. Keep only one.")
        for number, cells in enumerate((matching or sheets)[0].iter_rows(values_only=True), start=1):
            yield number, list(cells)


def _json_records(path: Path, lines: bool) -> Iterator[Record]:
    with path.open(encoding="utf-8-sig") as file:
        entries = (json.loads(line) for line in file if line.strip()) if lines else json.load(file)
        for number, entry in enumerate(entries if lines or isinstance(entries, list) else [entries], start=1):
            if not isinstance(entry, dict):
                raise InputError(f"Entry {number} of {path} must be a JSON object.")
            if isinstance(entry.get("data"), dict):  # Label Studio wraps our fields, and numbers tasks itself.
                entry = {key: value for key, value in entry.items() if key != "id"} | entry["data"]
            yield Record(f"Entry {number} of {path}", {column_key(key): value for key, value in entry.items()})


def _holds(cells: Iterable[Any], landmark: str) -> bool:
    return column_key(landmark) in map(column_key, cells)


def _blank(cells: list[Any]) -> bool:
    return not any(cell is not None and str(cell).strip() for cell in cells)


def yes_or_no(cell: str, where: str, classes: tuple[str, ...] = ()) -> int | None:
    """Returns a binary label's class index, or None for an empty cell."""
    names = {canonical(name): index for index, name in enumerate(classes)}
    try:
        return (_YES_OR_NO | names)[canonical(cell)]
    except KeyError:
        allowed = listing(["0", "1", "no", "yes", *classes])
        raise InputError(f"{where} has the label {cell!r}. A label must be one of {allowed}, or empty.") from None
