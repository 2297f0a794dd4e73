"""Reading a `Table` from a file or a DataFrame."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError
from annoshot.corpus.formats.columns import header_score
from annoshot.corpus.formats.exports import find_export, unpack
from annoshot.corpus.formats.files import PARQUET, FileType, file_type, reading
from annoshot.corpus.formats.table import Origin, Table

MAX_STREAMED_BYTES = 2 * 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 250_000_000

Source = Path | pd.DataFrame


def stream_tables(
    source: Source, expected: Iterable[str | None] = (), labels: bool = True, kind: FileType | None = None
) -> Iterator[Table]:
    """Yields a source's rows, blank ones too, some at a time. It has no limit on size.

    Args:
        source: A DataFrame's named index counts as columns.
        expected: Columns that mark the header, beside those with usual names.
        labels: Whether a tool's export gives a row per label, or else a row per item.
        kind: How to read a file, if not by its ending.
    """
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name is not None and name not in source]
        frame = source.reset_index(levels) if levels else source
        yield from _tables([frame], Origin("the DataFrame", "DataFrame", "Row"), labels)
    elif isinstance(source, Path):
        kind = kind or file_type(source)
        with reading(source, kind.whole):
            frames = kind.frames(source, header_score(expected))
            yield from _tables(frames, Origin(str(source), kind.name, kind.row), labels)
    else:
        raise InputError(f"Give a file or a DataFrame, not a {type(source).__name__}.")


def read_table(source: Source, expected: Iterable[str | None] = (), most_rows: int = MAX_ROWS) -> Table:
    """Reads a whole file or DataFrame, without its blank rows. A tool's export gives a row per label."""
    rows = _count_rows(source) if isinstance(source, Path) else 0
    _check_size(source, rows, columns=1)
    parts: list[Table] = []
    columns: set[str] = set()
    filled = 0
    for part in stream_tables(source, expected):
        parts.append(part)
        columns.update(part.cells)
        _check_size(part.source, max(rows, sum(map(len, parts))), len(columns))
        if (filled := filled + int((~part.blank).sum())) > most_rows:
            raise InputError(f"{part.source} has more than the limit of {most_rows:,} rows. Split it.")
    name = "the DataFrame" if isinstance(source, pd.DataFrame) else str(source)
    if all(part.blank[part.rows].all() for part in parts):
        left_out = sum((part.left_out for part in parts), Counter[str]())
        raise InputError(f"There are no rows in {name}." + "".join(f" {what} are left out." for what in left_out))
    table = Table.concat(name, parts)
    return table.keep(~table.blank[table.rows])


def _tables(frames: Iterable[pd.DataFrame], origin: Origin, labels: bool) -> Iterator[Table]:
    export = None
    for number, frame in enumerate(frame for frame in frames if len(frame)):
        if number == 0 and (export := find_export(frame)):
            origin = replace(origin, format=f"{export.name} {origin.format}", is_export=True)
        rows, left_out = unpack(export, frame, origin, labels) if export else (frame, Counter())
        yield replace(Table.of(rows, origin), left_out=left_out)


def _count_rows(path: Path) -> int:
    """Counts without parsing, so that a file past a limit is refused at once. A file held whole has its own limit."""
    with reading(path):
        if file_type(path).whole or path.is_fifo():
            return 0
        if path.stat().st_size > MAX_STREAMED_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_STREAMED_BYTES // 2**30} GiB a file.")
        if file_type(path) == PARQUET:
            from pyarrow.parquet import read_metadata

            return int(read_metadata(path).num_rows)
        with path.open("rb") as file:
            return sum(block.count(b"\n") for block in iter(lambda: file.read(2**20), b""))


def _check_size(source: object, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"There are {rows:,} rows or lines in {source}, over the limit of {MAX_ROWS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"There are {rows:,} rows of {columns:,} columns in {source}, over the limit of {MAX_CELLS:,} cells. "
            "Write a row per label, with only the columns that are needed."
        )
