"""The team's model once the newcomers' labels are in it too."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Floats, Indices
from annoshot.core.files import Transaction
from annoshot.runs.archives import flattened, load_archive, save_archive, unflattened
from annoshot.runs.layout import ANNOTATORS, TEAM, TEAM_FORMAT
from annoshot.runs.panel import TEAM_PARTS
from annoshot.team.labels import Labels
from annoshot.team.model import Team


@dataclass(frozen=True)
class JointFit:
    """A fit to the labels of stage 1 and some later ones.

    Attributes:
        digest: That of the panel which it builds on.
        names: Of the team's people, in order: the stage-1 annotators, and then the newcomers.
        labels: The later ones, in order of person.
        groups: Everyone's memberships.
        excluded: The stage-1 annotators whose labels it leaves out.
    """

    digest: str
    team: Team
    names: tuple[str, ...]
    labels: Labels
    groups: Floats
    excluded: tuple[str, ...] = ()

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def labels_of(self, name: str) -> Labels:
        number = self.number_of.get(name, -1)
        return self.labels[slice(*self.labels.person.searchsorted([number, number + 1]))]

    def holds(self, name: str, keys: Indices, labels: Indices) -> NDArray[np.bool_]:
        """Says which of a person's labels are in the fit."""
        own = self.labels_of(name)
        fitted = set(zip(own.key.tolist(), own.label.tolist(), strict=True))
        return np.array([pair in fitted for pair in zip(keys.tolist(), labels.tolist(), strict=True)], bool)

    def save(self, run: Path, transaction: Transaction) -> None:
        save_archive(run / ANNOTATORS / TEAM, flattened(self), TEAM_FORMAT, transaction)

    @classmethod
    def load(cls, run: Path, digest: str) -> "JointFit | None":
        """Returns the stored fit, if there is one for this panel."""
        if not (path := run / ANNOTATORS / TEAM).exists():
            return None
        fields, _ = load_archive(path, TEAM_FORMAT, "Delete it. It is worked out again from the labels.")
        return cls(**unflattened(fields, TEAM_PARTS)) if fields["digest"] == digest else None
