"""The cells of a table as text, and where each row came from."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError

NONE_CHOSEN = "[]"  # Where others tick several classes, an empty list is an answer.
_LISTS = (list, tuple, np.ndarray)
MAX_CELL_CHARACTERS = 1_000_000

Cells: TypeAlias = "pd.Categorical[str]"

_ANY_CELLS = pa.dictionary(pa.int32(), pa.large_string())
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, eq=False)
class Origin:
    """A file, the name of its format, and what that calls a row. `is_export` says that a tool nested its labels."""

    file: str
    format: str
    row: str
    is_export: bool = False


@dataclass(frozen=True)
class Table:
    """Rows from one or more files. Cells are stripped, and a missing one is empty.

    Attributes:
        source: The file or folder, for messages.
        spellings: Each column's name as first spelt, by `column_key`.
        cells: The columns by that key, in chunks that hold a repeated text once.
        faults: By that key, why a column cannot be used. A fault in a column that nobody reads does no harm.
        origins: Each stored row's `Origin`.
        numbers: Its number there.
        blank: Whether all its cells are empty.
        rows: The stored rows that belong to the table. Other code counts only these.
        left_out: What was not read, with counts.
    """

    source: str
    spellings: dict[str, str]
    cells: dict[str, list[pa.DictionaryArray]]
    faults: dict[str, str]
    origins: NDArray[np.object_]
    numbers: NDArray[Any]
    blank: NDArray[np.bool_]
    rows: Indices
    left_out: Counter[str] = field(default_factory=Counter)
    _columns: dict[str, Cells] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, frame: pd.DataFrame, origin: Origin) -> "Table":
        """Converts a frame whose index numbers its rows. A nested object becomes columns with dotted names."""
        spellings: dict[str, str] = {}
        cells: dict[str, pa.Array] = {}
        faults = {}
        blank, repeats_header = np.full(len(frame), True), np.full(len(frame), frame.shape[1] > 1)
        for place, (heading, strings) in enumerate(_string_columns(frame)):
            blank &= ~_filled(strings)
            if repeats_header.any():  # As it does where files were joined
                repeats_header &= np.asarray(pc.equal(strings, heading))
            key = column_key(name := heading or f"Unnamed: {place}")
            if key in cells:
                if len(twice := np.flatnonzero(_filled(strings) & _filled(cells[key]))):
                    where = f"{origin.row} {frame.index[twice[0]]} of {origin.file}"
                    faults[key] = f"{where} has more than one {spellings[key]}. Keep only one such column."
                strings = pc.if_else(_filled(strings), strings, cells[key])
            spellings.setdefault(key, name)
            cells[key] = strings
        encoded = {key: [_encoded(strings)] for key, strings in cells.items()}
        origins, rows = np.full(len(frame), origin), np.flatnonzero(~repeats_header)
        return cls(origin.file, spellings, encoded, faults, origins, frame.index.to_numpy(), blank, rows)

    @classmethod
    def concat(cls, source: str, parts: Sequence["Table"]) -> "Table":
        """Joins tables, which may differ in their columns."""
        spellings: dict[str, str] = {}
        for part in parts:
            for key, name in part.spellings.items():
                spellings.setdefault(key, name)
        starts = np.cumsum([0, *(len(part.numbers) for part in parts[:-1])])
        return cls(
            source,
            spellings,
            {key: [chunk for part in parts for chunk in part._chunks(key)] for key in spellings},
            {key: fault for part in reversed(parts) for key, fault in part.faults.items()},
            np.concatenate([part.origins for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.blank for part in parts]),
            np.concatenate([start + part.rows for start, part in zip(starts, parts, strict=True)]),
            sum((part.left_out for part in parts), Counter[str]()),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.spellings.values())

    def find(self, name: str) -> str | None:
        """Returns the table's spelling of a column, if it has it."""
        return self.spellings.get(column_key(name))

    def keep(self, wanted: NDArray[np.bool_], others: str = "") -> "Table":
        """Returns some of the rows. If `others` says what the rest are, they are counted in `left_out`."""
        dropped = Counter({others: int((~wanted).sum())} if others else {})
        return replace(self, rows=self.rows[wanted], left_out=self.left_out + dropped)

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """Returns only these columns, under new names."""
        old_keys = {column_key(new): column_key(old) for old, new in names.items()}
        return replace(
            self,
            spellings={column_key(new): new for new in names.values()},
            cells={key: self._chunks(old) for key, old in old_keys.items()},
            faults={key: self.faults[old] for key, old in old_keys.items() if old in self.faults},
        )

    def without(self, names: Iterable[str]) -> "Table":
        dropped = set(map(column_key, names))
        return self.renamed({name: name for key, name in self.spellings.items() if key not in dropped})

    def with_column(self, name: str, cells: Cells) -> "Table":
        """Adds or replaces a column."""
        codes, key = np.zeros(len(self.numbers), np.int32), column_key(name)
        codes[self.rows] = cells.codes
        chunk = pa.DictionaryArray.from_arrays(codes, pa.array(cells.categories.tolist(), pa.large_string()))
        return replace(self, spellings=self.spellings | {key: name}, cells=self.cells | {key: [chunk]})

    def stacked(self, parts: Sequence["Table"]) -> "Table":
        """Joins tables that were made from this one. Rows that came from one row stay together, in the file's order."""
        joined = Table.concat(self.source, parts)
        order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
        return replace(joined, rows=joined.rows[order], left_out=self.left_out)

    def where(self, row: int) -> str:
        """Returns a row's place, such as `Line 7 of labels.csv`."""
        origin = self.origins[self.rows[row]]
        return f"{origin.row} {self.numbers[self.rows[row]]} of {origin.file}"

    def is_filled(self, name: str) -> bool:
        """Whether any cell of a column is."""
        return any(_filled(chunk.dictionary).any() for chunk in self._chunks(column_key(name)))

    def peek(self, name: str) -> Cells:
        """Returns a column unchecked, to see what it holds. Its categories are in order of appearance."""
        if (key := column_key(name)) not in self._columns:
            column = pa.chunked_array([chunk.cast(_ANY_CELLS) for chunk in self._chunks(key)]).combine_chunks()
            codes, used = pd.factorize(np.asarray(column.indices)[self.rows])
            distinct = pd.Index(column.dictionary.take(used).to_numpy(zero_copy_only=False), dtype=object)
            self._columns[key] = pd.Categorical.from_codes(codes, distinct)
        return self._columns[key]

    def column(self, name: str) -> Cells:
        """Returns a column that will be used, and so must be sound. One that the table lacks is empty."""
        if fault := self.faults.get(column_key(name)):
            raise InputError(fault)
        cells = self.peek(name)
        for cell in cells.categories.tolist():
            if "\0" in cell:
                fault = "a broken character, such as a NUL or half an emoji,"
            elif len(cell) > MAX_CELL_CHARACTERS:
                fault = f"over the limit of {MAX_CELL_CHARACTERS:,} characters"
            if fault:
                raise InputError(f"{self.where(first_row(cells == cell))} has {fault} in {name}. Correct it.")
        return cells

    def _chunks(self, key: str) -> list[pa.DictionaryArray]:
        if key in self.cells:
            return self.cells[key]
        return [_encoded(pa.repeat(pa.scalar("", pa.large_string()), len(self.numbers)))]


def each(function: Callable[..., str], *columns: Cells) -> Cells:
    """Applies a function to each row, calling it once for equal rows."""
    combination = combinations(*columns)
    examples = np.empty(combination.max() + 1, dtype=np.int64)
    examples[combination] = np.arange(len(combination))
    results = list(map(function, *(np.asarray(column[examples]).tolist() for column in columns)))
    codes, distinct = pd.factorize(pd.Index(results, dtype=object))
    return pd.Categorical.from_codes(codes[combination], distinct)


def combinations(*columns: Cells) -> Indices:
    """Numbers the rows from 0, giving equal rows one number."""
    numbers = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        numbers = pd.factorize(numbers * len(column.categories) + column.codes)[0]
    return numbers


def first_row(marked: Any) -> int:
    """Returns the position of the first true value."""
    return int(np.argmax(marked))


@functools.lru_cache(4096)
def column_key(name: str) -> str:
    """Returns a key that ignores a column name's case and spacing."""
    return "_".join(name.casefold().replace("-", " ").split())


def cell_text(value: Any) -> str:
    """Returns a value as a CSV file would hold it. A list of one is that one, and longer lists and objects are JSON."""
    if isinstance(value, int | str):
        return str(value)
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if value != value else str(value).removesuffix(".0")
    if isinstance(value, _LISTS):
        return (
            json.dumps(list(value), default=str, ensure_ascii=False)
            if len(value) > 1
            else "".join(map(cell_text, value))
        )
    if isinstance(value, dict):
        return json.dumps(value, default=str, skipkeys=True)
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def _string_columns(frame: pd.DataFrame, prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    for heading, column in frame.items():
        name = prefix + cell_text(heading).strip()
        if isinstance(column.array, pd.arrays.ArrowExtensionArray) and column.dtype.type in (str, int):
            strings = pa.array(column)
            yield name, _stripped(strings if isinstance(strings, pa.Array) else strings.combine_chunks())
            continue
        values = column.tolist()
        kinds = set(map(type, values))
        if dict in kinds:
            objects = [value if isinstance(value, dict) else {} for value in values]
            yield from _string_columns(pd.DataFrame(objects, dtype=object), f"{name}.")
            if not any(cell_text(value) for value in values if not isinstance(value, dict)):
                continue
        texts = values if kinds == {str} else list(map(str if kinds == {int} else cell_text, values))
        if kinds & {list, np.ndarray} and any(isinstance(value, _LISTS) and len(value) > 1 for value in values):
            texts = [text or NONE_CHOSEN * isinstance(value, _LISTS) for text, value in zip(texts, values, strict=True)]
        try:
            yield name, _stripped(pa.array(texts, pa.large_string()))
        except UnicodeEncodeError:  # Arrow cannot hold half a character, so another broken one stands in for it.
            yield name, _stripped(pa.array([_HALF_CHARACTER.sub("\0", text) for text in texts], pa.large_string()))


def _stripped(strings: pa.Array) -> pa.Array:
    return pc.utf8_trim(strings.cast(pa.large_string()).fill_null(""), _SPACES)


def _encoded(strings: pa.Array) -> pa.DictionaryArray:
    """A column of labels takes a byte a cell, which matters where a thousand annotators have one each."""
    encoded = strings.dictionary_encode()
    return encoded.cast(pa.dictionary(pa.int8(), pa.large_string())) if len(encoded.dictionary) < 128 else encoded


def _filled(strings: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(pc.binary_length(strings)) > 0
