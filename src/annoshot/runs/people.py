"""Each person's file: the items that they were given after stage 1, and their answers."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import filelock

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import Transaction, finish_transaction, remove_leftovers
from annoshot.runs.layout import ANNOTATORS, JOURNAL, LOCK, PERSON_FORMAT
from annoshot.runs.questions import question_folders
from annoshot.runs.upgrades import upgrade_person


class Answered(NamedTuple):
    """One entry of an item's history.

    Attributes:
        time: When `adapt` stored it, in ISO 8601. Empty for a label of the training corpus or an earlier release.
        file: The name of the file that it came in.
    """

    label: int
    time: str = ""
    file: str = ""


@dataclass
class Item:
    """A text that someone was given.

    Attributes:
        source: The `training` corpus, a `sheet` from `plan` or `select`, or a `file` of their own.
        label: None until they answer.
        coordinates: Those of a text that the panel lacks, which spares encoding it again.
        selection_log_odds: How much an oracle sampler favoured each class in picking it. One number holds for all.
        is_check: Whether it was drawn at random.
        withdrawn: Whether their answer is no longer awaited.
        round: Counts the calls of `adapt`, up to the one that first brought an answer.
        history: Each label that it has had, with the present one last.
    """

    id: str
    text: str
    source: Literal["training", "sheet", "file"]
    label: int | None = None
    coordinates: list[float] = field(default_factory=list)
    selection_log_odds: list[float] = field(default_factory=lambda: [0.0])
    is_check: bool = False
    withdrawn: bool = False
    round: int = 0
    history: list[Answered] = field(default_factory=list)

    @property
    def is_awaited(self) -> bool:
        return self.label is None and not self.withdrawn


@dataclass
class Person:
    """A newcomer, or a stage-1 annotator who was asked for more.

    Attributes:
        weights_digest: The panel's `coordinates_digest` under which the items' coordinates hold.
        traits: Groups that were given for them after training, by trait.
        excluded: Whether their labels are set aside.
    """

    name: str
    weights_digest: str
    items: list[Item] = field(default_factory=list)
    traits: dict[str, str] = field(default_factory=dict)
    excluded: bool = False

    @property
    def answered(self) -> list[Item]:
        """In an order that does not depend on when each was answered."""
        return sorted((item for item in self.items if item.label is not None), key=lambda item: item.text)

    @property
    def file_stem(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:20]  # Names never go into paths.

    def save(self, folder: Path, transaction: Transaction) -> None:
        content = json.dumps({"format_version": PERSON_FORMAT} | vars(self), default=vars, separators=(",", ":"))
        transaction.write(folder / ANNOTATORS / f"{self.file_stem}.json", content.encode())


Everyone = list[dict[str, Person]]  # For each question, by name


def load_people(folder: Path) -> dict[str, Person]:
    """Returns the people of one question by name."""
    people = []
    for path in (folder / ANNOTATORS).glob("*.json"):
        try:
            saved = json.loads(path.read_bytes())
            refuse_newer_format(path, saved["format_version"], PERSON_FORMAT)
            upgrade_person(saved)
            items = [Item(**item) for item in saved["items"]]
            for item in items:
                item.history = [Answered(*entry) for entry in item.history]
            people.append(Person(saved["name"], saved["weights_digest"], items, saved["traits"], saved["excluded"]))
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({first_line(error)}). Restore it, or delete it and adapt that person again."
            ) from error
    return {person.name: person for person in sorted(people, key=lambda person: person.name)}


def has_later_labels(run: Path) -> bool:
    """Whether anyone has answered since the training, which makes the run a campaign."""
    everyone = (person for folder in question_folders(run) for person in load_people(folder).values())
    return any(item.source != "training" for person in everyone for item in person.answered)


@contextmanager
def changing_people(run: Path) -> Iterator[Everyone]:
    """Yields a run's people to one process at a time, which may then change them and save them `all_at_once`."""
    try:
        lock = filelock.FileLock(run / ANNOTATORS / LOCK).acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the run {run}: {error.strerror}.") from error
    with lock:
        finish_transaction(run / ANNOTATORS / JOURNAL)
        for folder in {run, *question_folders(run)}:
            remove_leftovers(folder / ANNOTATORS, ["*.json", "*.npz", JOURNAL])
        yield _load_all(run)


def reading_people(run: Path) -> AbstractContextManager[Everyone]:
    """Does the same for a process that changes nothing, and so also works in a folder that it cannot write."""
    return changing_people(run) if os.access(run / ANNOTATORS, os.W_OK) else nullcontext(_load_all(run))


def _load_all(run: Path) -> Everyone:
    return list(map(load_people, question_folders(run)))


def all_at_once(run: Path) -> Transaction:
    """Returns a transaction that the next command completes, should a kill come between two of its files."""
    return Transaction(run / ANNOTATORS / JOURNAL)
