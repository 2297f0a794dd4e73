"""The Moral Foundations Subjective Corpus (Golazizian et al. 2024), in its release's layout."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.datamodules.annotations import Annotations
from annoshot.datamodules.releases import MAX_FILE_BYTES, Release, find_folders, read_release_file, yes_or_no
from annoshot.datamodules.splits import SPLITS
from annoshot.errors import InputError, listing

_RELEASED_NAMES = [str(number) for number in range(24)]
_HEADER = re.compile(r"^.*\btext[_ ]id\b.*$", re.IGNORECASE | re.MULTILINE)


def release(task: str) -> Release:
    """Returns the files of one label's folder. They are pinned by commit alone."""
    if not re.fullmatch(r"[\w -]+", task):
        raise InputError(f"data.task must be the name of a label's folder, such as Moral, not {task!r}.")
    return Release(
        name=f"MFSC's {task} labels",
        repository="preniJee/MTLDIS_NAACL_2024",
        commit="240c8356842e118081cede18261cfc0ea21f9037",
        folder=f"data/mfrc/{task}",
        checksums={f"annotators/{name}/{split}.csv": None for name in _RELEASED_NAMES for split in SPLITS},
    )


def read_mfsc(path: str | Path, task: str | None = None) -> Annotations:
    """Reads `TASK/annotators/NAME/{train,val,test}.csv` in or below `path`, with the published splits.

    Without a task, it reads the only label's folder that is there, or else Moral.
    """
    folder = _annotators_folder(path, task)
    task = folder.parent.name
    # Folders such as 0,2,6 merge several annotators, and their train.csv holds test posts.
    annotators = [entry for entry in sorted(folder.glob("[!.]*")) if entry.is_dir() and "," not in entry.name]
    if not annotators:
        raise InputError(f"{folder} holds no annotator's folder.")
    rows = [
        (*row, split, annotator.name)
        for annotator in annotators
        for split in SPLITS
        for row in _read_file(annotator / f"{split}.csv", task)
    ]
    table = pd.DataFrame(rows, columns=["item_id", "text", "label", "split", "annotator"])
    annotations = Annotations.from_frame(table, classes=(f"not {task}", task), released_names=_RELEASED_NAMES)
    return dataclasses.replace(annotations, notes=annotations.notes + _short_files(table))


def _short_files(table: pd.DataFrame) -> tuple[str, ...]:
    """A file cut between two rows is valid CSV. Everyone labelled nearly every post, so its size shows it."""
    sizes = table.groupby(["annotator", "split"]).size()
    short = sizes[sizes < 0.75 * sizes.groupby("split").transform("median")]
    files = [f"{annotator}/{split}.csv" for annotator, split in short.index]
    return (f"Far fewer rows than the other annotators have, so perhaps cut short: {listing(files)}",) if files else ()


def _annotators_folder(path: str | Path, task: str | None) -> Path:
    found = find_folders(path, "annotators") or [Path(path).expanduser()]
    found = [folder.absolute() for folder in found if folder.name == "annotators"]
    if not found:
        raise InputError(f"Found no LABEL/annotators/NAME/train.csv in or below data.path {path}.")
    if task is None and len(found) == 1:
        return found[0]
    wanted = task or "Moral"
    matches = [folder for folder in found if folder.parent.name.casefold() == wanted.casefold()]
    if len(matches) > 1:
        raise InputError(f"MFSC is in {listing(map(str, matches))}. Set data.path to one of them.")
    if not matches:
        tasks = listing(folder.parent.name for folder in found)
        raise InputError(f"data.path {path} has no folder for the label {wanted}. Set data.task to one of {tasks}.")
    return matches[0]


def _read_file(file: Path, task: str) -> list[tuple[Any, ...]]:
    """Returns the id, text and label of each row. `aggrement` reflects everyone's labels and stays unread."""
    rows = _rows(file)
    _, header = next(rows)
    names = [_column_key(name) for name in header]
    if unclear := [name for name in ("text_id", "text", task) if names.count(_column_key(name)) != 1]:
        raise InputError(f"{file} needs exactly one column named {listing(unclear)}. It has {listing(header)}.")
    item, text, label = (names.index(_column_key(name)) for name in ("text_id", "text", task))
    labelled = []
    for line, cells in rows:
        where = f"Line {line} of {file}"
        if len(cells) != len(header):
            raise InputError(
                f"{where} has {len(cells)} fields, not {len(header)}: the file is cut short or damaged. "
                "Restore it from the release."
            )
        if not cells[item].strip():
            raise InputError(f"{where} has no text_id.")
        labelled.append((cells[item].strip(), cells[text].strip(), yes_or_no(cells[label], where)))
    if not labelled:
        raise InputError(f"{file} has a header but no rows. Restore it from the release.")
    return labelled


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields the header and each row that is not blank, with its line number."""
    content = read_release_file(file)
    header = _HEADER.search(content)
    if header is None:
        raise InputError(f"{file} is empty or has no header with text_id. Restore it from the release.")
    lines_above = content.count("\n", 0, header.start())
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiter = max(",;\t", key=header[0].count)
    reader = csv.reader(io.StringIO(content[header.start() :]), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((lines_above + reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise InputError(
            f"{file} is cut short or damaged at line {lines_above + reader.line_num} ({error}). "
            "Restore it from the release."
        ) from error


def _column_key(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")
