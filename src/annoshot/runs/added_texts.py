"""The texts that `plan` has added to a run."""

from dataclasses import dataclass
from pathlib import Path

from annoshot.core.arrays import Features, Indices
from annoshot.core.files import Transaction
from annoshot.runs.archives import load_archive, save_archive
from annoshot.runs.layout import ADDED_TEXTS, ADDED_TEXTS_FORMAT, ANNOTATORS


@dataclass(frozen=True)
class AddedTexts:
    """One entry a text. `digest` is the panel's `coordinates_digest` under which the coordinates hold."""

    id: list[str]
    text: list[str]
    keys: Indices
    coordinates: Features
    digest: str

    def save(self, run: Path, transaction: Transaction) -> None:
        save_archive(run / ANNOTATORS / ADDED_TEXTS, vars(self), ADDED_TEXTS_FORMAT, transaction)

    @classmethod
    def load(cls, run: Path) -> "AddedTexts | None":
        if not (path := run / ANNOTATORS / ADDED_TEXTS).exists():
            return None
        return cls(**load_archive(path, ADDED_TEXTS_FORMAT, "Delete it, and give `plan` those texts again.")[0])
