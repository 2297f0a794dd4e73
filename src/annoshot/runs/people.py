"""Each newcomer's file: the items that they were given, and their answers."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import filelock

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import Transaction, remove_leftovers
from annoshot.runs.layout import ANNOTATORS, LOCK, PERSON_FORMAT
from annoshot.runs.upgrades import upgrade_person


@dataclass
class Item:
    """A text that someone was given.

    Attributes:
        source: The `training` corpus, a `sheet` from `select`, or a `file` of their own.
        label: None until they answer.
        coordinates: Those of a text that the panel lacks, which spares encoding it again.
        selection_log_odds: How much an oracle sampler favoured each class in picking it. One number holds for all.
    """

    id: str
    text: str
    source: Literal["training", "sheet", "file"]
    label: int | None = None
    coordinates: list[float] = field(default_factory=list)
    selection_log_odds: list[float] = field(default_factory=lambda: [0.0])


@dataclass
class Person:
    """A newcomer.

    Attributes:
        weights_digest: The panel's `coordinates_digest` under which the items' coordinates hold.
        traits: Groups that were given for them after training, by trait.
    """

    name: str
    weights_digest: str
    items: list[Item] = field(default_factory=list)
    traits: dict[str, str] = field(default_factory=dict)

    @property
    def answered(self) -> list[Item]:
        """In an order that does not depend on when each was answered."""
        return sorted((item for item in self.items if item.label is not None), key=lambda item: item.text)

    @property
    def file_stem(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:20]  # Names never go into paths.

    def save(self, run: Path, transaction: Transaction) -> None:
        content = json.dumps({"format_version": PERSON_FORMAT} | vars(self), default=vars, separators=(",", ":"))
        transaction.write(run / ANNOTATORS / f"{self.file_stem}.json", content.encode())


def load_people(run: Path) -> dict[str, Person]:
    """Returns a run's newcomers by name."""
    people = []
    for path in (run / ANNOTATORS).glob("*.json"):
        try:
            saved = json.loads(path.read_bytes())
            refuse_newer_format(path, saved["format_version"], PERSON_FORMAT)
            upgrade_person(saved)
            items = [Item(**item) for item in saved["items"]]
            people.append(Person(saved["name"], saved["weights_digest"], items, saved["traits"]))
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({first_line(error)}). Restore it, or delete it and adapt that person again."
            ) from error
    return {person.name: person for person in sorted(people, key=lambda person: person.name)}


@contextmanager
def changing_people(run: Path) -> Iterator[dict[str, Person]]:
    """Yields a run's newcomers to one process at a time, which may then change and save them."""
    try:
        lock = filelock.FileLock(run / ANNOTATORS / LOCK).acquire()
    except OSError as error:
        raise InputError(f"Cannot write to the run {run}: {error.strerror}.") from error
    with lock:
        remove_leftovers(run / ANNOTATORS, ["*.json"])
        yield load_people(run)
