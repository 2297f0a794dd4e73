"""CSV and TSV files. Arrow parses them a block at a time, once their quotation marks are known to be in order."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from annoshot.core.errors import InputError
from annoshot.corpus.formats.table import MAX_CELL_CHARACTERS

ROWS_ABOVE_HEADER = 50
BLOCK_CHARACTERS = 2**22

HeaderScore: TypeAlias = Callable[[list[str]], int]
"""Rates a row's filled cells. The header is the first row with the top score."""

_NO_DELIMITER = "\x1f"
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def csv_frames(path: Path, score: HeaderScore) -> Iterator[pd.DataFrame]:
    """Yields the rows under the header, blank ones too, indexed by the line on which each starts."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with path.open(encoding="utf-8-sig") as file:
        top = list(itertools.islice(file, ROWS_ABOVE_HEADER))
        if not "".join(top).strip():
            raise InputError(f"{path} is empty.")
        skipped, delimiter = _find_header(top, score)
        reader = csv.reader(top[skipped:], delimiter=delimiter, skipinitialspace=True)
        header, line = next(reader), skipped + reader.line_num + 1
        rest, quoted = "".join(top[line - 1 :]), True
        size = BLOCK_CHARACTERS
        while text := rest + (more := file.read(size) + file.readline()):
            text = text if text.endswith("\n") else text + "\n"
            if delimiter == "\t" and _has_stray_quotes(text, len(header)):
                quoted = False
            whole, rest = _split_whole_rows(text, delimiter) if quoted else (text, "")
            if whole:
                yield _parse(whole, header, delimiter, quoted, line, path)
                line += whole.count("\n")
            if rest and (not more or len(rest) > size):
                raise InputError(
                    f"Line {line} of {path} has a stray quotation mark, or the file is cut short. "
                    'Put that cell in quotation marks and double those within it, as in """Hi,"" she said".'
                )
            size = BLOCK_CHARACTERS * min(8, 1 + len(header) // 100)  # Each block has a fixed cost for every column.


def _find_header(lines: list[str], score: HeaderScore) -> tuple[int, str]:
    """Returns how many lines stand above the header, and the delimiter."""

    def rank(candidate: tuple[int, str]) -> tuple[int, bool]:
        skipped, delimiter = candidate
        reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)  # A heading may span lines.
        names = list(filter(None, map(str.strip, next(reader))))
        below = next((line for line in lines[skipped + reader.line_num :] if line.strip()), delimiter)
        return score(names), len(names) > 1 and delimiter in below

    candidates = [
        (skipped, delimiter)
        for skipped, line in enumerate(lines)
        for delimiter in (_NO_DELIMITER, ",", ";", "\t", "|")
        if delimiter in line or (delimiter == _NO_DELIMITER and line.strip())
    ]
    return max(candidates, key=rank)


def _has_stray_quotes(text: str, width: int) -> bool:
    """Many programs write TSV without quoting. That shows where every line is a row, but not by CSV's rules."""
    if '"' not in text or any(line.count("\t") != width - 1 for line in text.split("\n") if line.strip()):
        return False
    return bool(_after_whole_rows(text, "\t", _cell("\t", quoted=r'"(?:[^"\n]|"")*"')))


def _split_whole_rows(text: str, delimiter: str) -> tuple[str, str]:
    """Returns the leading rows that are soundly quoted, and the rest. Arrow would let a stray mark swallow rows."""
    if '"' not in text:
        return text, ""
    rest = _after_whole_rows(text, delimiter, _cell(delimiter))
    whole = text[: len(text) - len(rest)]
    if pc.match_substring_regex(whole.encode(), rf'\A(?:{_cell(delimiter)}[{delimiter}\n])* +"').as_py():
        # Arrow takes a cell for quoted only if the mark is its very first character.
        whole = re.sub(rf" *({_QUOTED})|([^{delimiter}\n]+)", r"\1\2", whole)
    return whole, rest


def _cell(delimiter: str, quoted: str = _QUOTED) -> str:
    """Returns the pattern of a sound cell."""
    return rf' *(?:{quoted} *|[^" {delimiter}\n][^{delimiter}\n]*)?'


def _after_whole_rows(text: str, delimiter: str, cell: str) -> str:
    rest: bytes = pc.replace_substring_regex(text.encode(), rf"\A(?:{cell}(?:[{delimiter}]{cell})*\n)+", "").as_py()
    return rest.decode()


def _parse(text: str, header: list[str], delimiter: str, quoted: bool, first_line: int, path: Path) -> pd.DataFrame:
    data, places = text.encode(), list(map(str, range(len(header))))
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char=quoted and '"', ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
    )
    regular = np.setdiff1d(np.arange(len(table) + len(ragged)), list(ragged), assume_unique=True)
    heights = np.ones(len(table) + len(ragged), dtype=np.int64)
    if len(heights) < text.count("\n"):
        heights[regular] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        heights[list(ragged)] = [1 + row.count("\n") for row in ragged.values()]
    lines = first_line + heights.cumsum() - heights
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(lines[regular])
    if ragged:
        rows = csv.reader(ragged.values(), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
        numbers = lines[list(ragged)]
        fitted = [_fit(cells, header, f"Line {number} of {path}") for number, cells in zip(numbers, rows, strict=True)]
        frame = pd.concat([frame, pd.DataFrame(fitted, numbers, places, frame.dtypes.iloc[0])]).sort_index()
    return frame.set_axis(header, axis=1)


def _fit(cells: list[str], header: Sequence[str], where: str) -> list[str]:
    """A row may be blank, have empty cells too many, or stop before the columns that MTurk leaves to fill."""
    lacks_cells = any(name.strip() not in ("", "Approve", "Reject") for name in header[len(cells) :])
    if "".join(cells[len(header) :]).strip() or (lacks_cells and "".join(cells).strip()):
        raise InputError(
            f"{where} has {len(cells)} fields, not {len(header)}: the file is cut short, "
            "a text needs quotation marks, or the line is no row of the table."
        )
    return [*cells, *[""] * len(header)][: len(header)]
