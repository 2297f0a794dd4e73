"""What a team's model is fitted to."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices


@dataclass(frozen=True)
class Labels:
    """One entry a label.

    Attributes:
        key: Its text's. Equal texts have equal keys.
        person: A number from 0.
        label: A class index.
        trained_on: Whether it tuned the encoder, which has then taken in a part of what it says.
        tilt: Shape (labels, classes). How much an oracle's picking favoured each class. None if none did.
    """

    key: Indices
    person: Indices
    label: Indices
    trained_on: NDArray[np.bool_]
    tilt: Floats | None = None

    @classmethod
    def none(cls) -> "Labels":
        return cls(np.arange(0), np.arange(0), np.arange(0), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: Indices | slice) -> "Labels":
        return replace(self, **{name: column[rows] for name, column in vars(self).items() if column is not None})

    def __add__(self, later: "Labels") -> "Labels":
        """Appends labels. Only those may have a tilt."""
        columns = {name: np.append(own, getattr(later, name)) for name, own in vars(self).items() if name != "tilt"}
        return Labels(**columns, tilt=None if later.tilt is None else np.pad(later.tilt, ((len(self), 0), (0, 0))))

    def corrected_by(self, later: "Labels") -> "Labels":
        """Appends labels, and drops those that they replace. One that only repeats a label has its `trained_on`."""
        rivals = self[np.flatnonzero(np.isin(self.person, later.person))]
        taught = rivals[np.flatnonzero(rivals.trained_on)]
        kept = self[np.flatnonzero(~self.are_in(later))] if len(rivals) else self
        return kept + replace(later, trained_on=later.are_in(taught, "label"))

    def are_in(self, others: "Labels", *also: str) -> NDArray[np.bool_]:
        """Says whose person and text, and whatever else is named, are those of one of the others."""
        columns = ("key", "person", *also)
        own, theirs = (pd.MultiIndex.from_arrays([getattr(one, name) for name in columns]) for one in (self, others))
        return np.asarray(own.isin(theirs))


@dataclass(frozen=True)
class Items:
    """Texts, by their keys and their coordinates from a `Projection`."""

    keys: Indices
    coordinates: Features

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Indices | slice) -> "Items":
        return Items(self.keys[rows], self.coordinates[rows])

    def __add__(self, later: "Items") -> "Items":
        new = ~np.isin(later.keys, self.keys)
        if not new.any():
            return self
        coordinates = np.vstack([self.coordinates, later.coordinates[new]], dtype=self.coordinates.dtype)
        return Items(np.append(self.keys, later.keys[new]), coordinates)
