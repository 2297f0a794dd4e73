"""The filled cells of a table, as text."""

import json
import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.errors import InputError
from annoshot.records import MAX_CELL_CHARACTERS, Entry, column_key

Texts = NDArray[np.object_]
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass
class Column:
    """A column's filled cells, the rows that they are in, and the one string that equal cells share."""

    name: str
    rows: "array[int]" = field(default_factory=lambda: array("i"))
    cells: list[str] = field(default_factory=list)
    distinct: dict[str, str] = field(default_factory=dict)


class Table:
    """Rows from one or more files. Empty cells take no room.

    Attributes:
        source: The file or folder, for messages.
        formats: What the rows were read from.
        splits: Each row's split, if the files' names give it.
        left_out: What was not read, with counts.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        self.formats: list[str] = []
        self.splits: list[str] = []
        self.left_out: Counter[str] = Counter()
        self._by_key: dict[str, Column] = {}
        self._by_name: dict[str, Column] = {}
        self._numbers: list[object] = []
        self._parts: list[tuple[int, str, str]] = []

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def names(self) -> list[str]:
        """The names of the columns, as first spelt."""
        return [column.name for column in self._by_key.values()]

    def extend(self, entries: Iterable[tuple[object, Entry]], row_word: str, source: str) -> None:
        """Adds rows, each with its number. A nested object becomes columns with dotted names."""
        self._parts.append((len(self), row_word, source))
        for row, (number, entry) in enumerate(entries, start=len(self)):
            self._numbers.append(number)
            self._store(row, entry)

    def where(self, row: int) -> str:
        """Returns a row's place in its file, such as `Line 7 of labels.csv`."""
        _, row_word, source = self._parts[bisect_right(self._parts, row, key=lambda part: part[0]) - 1]
        return f"{row_word} {self._numbers[row]} of {source}"

    def filled(self, name: str) -> Column:
        """Returns a column's filled cells."""
        return self._by_name[name]

    def texts(self, name: str) -> Texts:
        """Returns a column's cell in every row."""
        column = self.checked(name)
        texts = np.full(len(self), "", dtype=object)
        texts[np.asarray(column.rows)] = column.cells
        return texts

    def checked(self, name: str) -> Column:
        """Returns the filled cells of a column that will be used, which must be sound."""
        column = self.filled(name)
        if len(twice := np.flatnonzero(np.diff(column.rows) == 0)):
            raise InputError(f"{self.where(column.rows[twice[0]])} has more than one {name}. Keep only one.")
        for cell in column.distinct:
            too_long = len(cell) > MAX_CELL_CHARACTERS
            if too_long or "\0" in cell or (not cell.isascii() and _HALF_CHARACTER.search(cell)):
                fault = f"over the limit of {MAX_CELL_CHARACTERS:,} characters" if too_long else "a broken character"
                raise InputError(f"{self.where(column.rows[column.cells.index(cell)])} has {fault} in {name}.")
        return column

    def _store(self, row: int, entry: Entry) -> None:
        for name, value in entry.items():
            if type(value) is not str:
                if isinstance(value, dict):
                    self._store(row, {f"{name}.{key}": inner for key, inner in value.items()})
                    continue
                value = cell_text(value)
            column = self._by_name.get(name) or self._add_column(name)
            if value := value.strip():
                column.rows.append(row)
                column.cells.append(column.distinct.setdefault(value, value))

    def _add_column(self, name: str) -> Column:
        return self._by_name.setdefault(name, self._by_key.setdefault(column_key(name), Column(name)))


def cell_text(value: Any) -> str:
    """Returns a value as a CSV file would hold it. A list of one is that one, and a longer list is JSON."""
    if isinstance(value, int | str):
        return str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, list | tuple | np.ndarray):
        return json.dumps(list(value), default=str) if len(value) > 1 else "".join(map(cell_text, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
