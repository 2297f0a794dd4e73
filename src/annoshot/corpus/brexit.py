"""HS-Brexit (Akhtar et al. 2021), in the layout of LeWiDi 2023."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.formats.exports import MalformedEntry, pair_labels
from annoshot.corpus.formats.files import reading
from annoshot.corpus.labels import yes_or_no
from annoshot.corpus.releases import Release, find_folders, yes_or_no_corpus
from annoshot.corpus.traits import Traits

TASKS = ("hate", "offensive", "aggressive")
RELEASE = Release(
    name="HS-Brexit",
    repository="Le-Wi-Di/le-wi-di.github.io",
    commit="45d7b06e4c36b59472d6bdf9281f7f1e395eb0e0",
    folder="LeWiDi_2-2023/HS-Brexit_dataset",
    checksums={
        "HS-Brexit_train.json": "d204d83c7b1a73f037b3aff36aac61357c08a96f96292a37ac7655eb562d81fb",
        "HS-Brexit_dev.json": "77c17f95985cbb6db47ffcda637e717a9074f2660e15b5c0c1f9006f50da60a7",
        "HS-Brexit_test.json": "24e5e1615818ff6e3b96e50245cfe10636ef8ec0ea51f2c2a60acb68858fd195",
    },
)
GROUPS = {f"Ann{number}": "target group" if number <= 3 else "control group" for number in range(1, 7)}
_SPLIT_OF_PART = {"train": "train", "dev": "val", "test": "test"}


def check_tasks(tasks: Sequence[str]) -> None:
    """Refuses a task that the release does not have."""
    if unknown := [task for task in tasks if task not in TASKS]:
        raise InputError(f"HS-Brexit has no data.task {unknown[0]!r}. {suggest(unknown[0], TASKS)}")


def read_brexit(path: str | Path, task: str | Sequence[str] = "hate") -> Annotations:
    """Reads the three JSON files in or below `path`, with their published splits. Several tasks are questions."""
    check_tasks(tasks := [task] if isinstance(task, str) else task)
    folders = sorted({file.parent for file in find_folders(path, "HS-Brexit_*.json")})
    if not folders:
        raise InputError(f"Found none of {listing(RELEASE.checksums)} in or below data.path {path}.")
    if len(folders) > 1:
        raise InputError(f"HS-Brexit is in {listing(map(str, folders))}. Set data.path to one of them.")
    rows = {task: [row for part in _SPLIT_OF_PART for row in _read_part(folders[0], part, task)] for task in tasks}
    columns = ["item_id", "text", "split", "annotator", "label"]
    read = yes_or_no_corpus({task: pd.DataFrame(own, columns=columns) for task, own in rows.items()}, GROUPS)
    return replace(read, traits=Traits.of({"group": GROUPS})) if read.public_names else read


def _read_part(folder: Path, part: str, task: str) -> Iterator[tuple[Any, ...]]:
    file = folder / f"HS-Brexit_{part}.json"
    with reading(file, whole=True):
        entries = json.loads(file.read_text(encoding="utf-8-sig"))
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{file} holds no items. It must be a JSON object with an entry for each.")
    for number, entry in entries.items():
        where = f"Item {number} of {file}"
        try:
            text, annotators = entry["text"].strip(), entry["annotators"].split(",")
            pairs = pair_labels(annotators, _label_field(entry, task).split(","))
        except MalformedEntry as error:
            raise InputError(f"{where} {error}.") from error
        except KeyError as error:
            raise InputError(f"{where} lacks the field {error}.") from error
        except (AttributeError, TypeError) as error:
            raise InputError(f"{where} must give its text, annotators and labels as strings.") from error
        for annotator, label in pairs:
            # The numbers restart in each file, so an id carries the file's part too.
            yield f"{part}-{number}", text, _SPLIT_OF_PART[part], annotator, yes_or_no(label, where)


def _label_field(entry: Any, task: str) -> Any:
    if task == "hate":
        return entry["annotations"]
    return entry["other_info"]["other annotations"][f"{task} language detection"]
