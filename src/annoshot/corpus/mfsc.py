"""The Moral Foundations Subjective Corpus (Golazizian et al. 2024), in its release's layout."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.formats.sources import read_table
from annoshot.corpus.formats.table import first_row
from annoshot.corpus.labels import yes_or_no
from annoshot.corpus.releases import Release, find_folders, yes_or_no_corpus
from annoshot.corpus.splits import SPLITS

_RELEASED_NAMES = [str(number) for number in range(24)]


def release(tasks: Sequence[str] = ()) -> Release:
    """Returns the files of the one label that the release has for each annotator. They are pinned by commit alone."""
    if others := [task for task in tasks if task.casefold() != "moral"]:
        raise InputError(
            f"MFSC's release has labels for Moral only, not for data.task {others[0]!r}. "
            "Leave it unset, or set data.path to a copy that has such a folder."
        )
    return Release(
        name="MFSC's Moral labels",
        repository="preniJee/MTLDIS_NAACL_2024",
        commit="240c8356842e118081cede18261cfc0ea21f9037",
        folder="data/mfrc/Moral",
        checksums={f"annotators/{name}/{split}.csv": None for name in _RELEASED_NAMES for split in SPLITS},
    )


def is_in(path: Path) -> bool:
    """Whether a folder holds MFSC's layout."""
    return bool(find_folders(path, "annotators/*/train.csv") or path.name == "annotators")


def read_mfsc(path: str | Path, task: str | Sequence[str] | None = None) -> Annotations:
    """Reads `TASK/annotators/NAME/{train,val,test}.csv` in or below `path`, with the published splits.

    Without a task, it reads the only label's folder that is there, or else Moral. Several are questions.
    """
    tasks: Sequence[str | None] = [task] if isinstance(task, str) else task or [None]
    tables = {folder.parent.name: _read_task(folder) for folder in (_annotators_folder(path, one) for one in tasks)}
    annotations = yes_or_no_corpus(tables, _RELEASED_NAMES)
    short = tuple(note for table in tables.values() for note in _short_files(table))
    return dataclasses.replace(annotations, notes=annotations.notes + short)


def _read_task(folder: Path) -> pd.DataFrame:
    # Folders such as 0,2,6 merge several annotators, and their train.csv holds test posts.
    annotators = [entry for entry in sorted(folder.glob("[!.]*")) if entry.is_dir() and "," not in entry.name]
    if not annotators:
        raise InputError(f"{folder} holds no annotator's folder.")
    rows = [
        (*row, split, annotator.name)
        for annotator in annotators
        for split in SPLITS
        for row in _read_file(annotator / f"{split}.csv", folder.parent.name)
    ]
    return pd.DataFrame(rows, columns=["item_id", "text", "label", "split", "annotator"])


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
    names = ("text_id", "text", task)
    table = read_table(file, names)
    if missing := [name for name in names if not table.find(name)]:
        raise InputError(f"{file} has no column named {listing(missing)}. It has {listing(table.names)}.")
    ids, texts, cells = map(table.column, names)
    if "" in ids:
        raise InputError(f"{table.where(first_row(ids == ''))} has no text_id.")
    labels = {cell: yes_or_no(cell, table.where(first_row(cells == cell))) for cell in cells.categories}
    return list(zip(ids.tolist(), texts.tolist(), map(labels.get, cells.tolist()), strict=True))
