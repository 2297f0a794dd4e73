"""What is known about annotators, as groups that they belong to."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from annoshot.core.arrays import Floats
from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.labels import MISSING, is_number, label_key

MAX_GROUPS = 500
# Prolific's exports, and LeWiDi's files that come from them, hold these in place of a value.
_WITHHELD = MISSING | {"data_expired", "consent_revoked"}
_MOST_NUMBERS_AS_GROUPS = 7
_BANDS = 3


@dataclass(frozen=True)
class Traits:
    """Groups of people. Some of them may have no label yet.

    Attributes:
        groups: For each trait, the group of each person for whom it is known, by name.
        bands: For each trait that is a number with many values: the lowest value of each of its groups, by group.
    """

    groups: dict[str, dict[str, str]] = field(default_factory=dict)
    bands: dict[str, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, Mapping[str, str]]) -> "Traits":
        """Takes each trait's values by name. Spellings of one value are merged, and numbers are cut into thirds."""
        groups, bands = {}, {}
        for trait, cells in values.items():
            keys = {name: key for name, cell in sorted(cells.items()) if (key := label_key(cell)) not in _WITHHELD}
            spelling = {key: cells[name].strip() for name, key in reversed(keys.items())}
            numbers = [float(key) for key in keys.values() if is_number(key)]
            if len(set(numbers)) > _MOST_NUMBERS_AS_GROUPS:
                bands[trait] = _bands(numbers)
                spelling |= {key: _band_of(float(key), bands[trait]) for key in spelling if is_number(key)}
            if keys:
                groups[trait] = {name: spelling[key] for name, key in keys.items()}
        traits = cls(groups, bands)
        if len(traits.members) > MAX_GROUPS:
            largest = max(groups, key=lambda trait: len(set(groups[trait].values())))
            raise InputError(
                f"The annotators' traits make {len(traits.members):,} groups, over the limit of {MAX_GROUPS}, "
                f"and {largest} makes the most. Name fewer in data.traits."
            )
        return traits

    def __bool__(self) -> bool:
        return bool(self.groups)

    @cached_property
    def members(self) -> dict[tuple[str, str], list[str]]:
        """The names in each group, by trait and group. A trait's bands come in order, and then its other groups."""
        members: dict[tuple[str, str], list[str]] = {}
        for trait, of_person in self.groups.items():
            members |= {(trait, group): [] for group in (*self.bands.get(trait, {}), *sorted(set(of_person.values())))}
            for name, group in of_person.items():
                members[trait, group].append(name)
        return members

    def of_person(self, name: str) -> dict[str, str]:
        """Returns their group for each trait that is known."""
        return {trait: of_person[name] for trait, of_person in self.groups.items() if name in of_person}

    def memberships(self, names: Sequence[str], stated: Mapping[str, Mapping[str, str]] | None = None) -> Floats:
        """Returns shape (names, groups), with a 1 for each group that a person is in.

        `stated` holds groups by name and trait, which count before those that are known here.
        """
        place = {pair: number for number, pair in enumerate(self.members)}
        memberships = np.zeros((len(names), len(place)))
        for row, name in enumerate(names if place else ()):
            own = self.of_person(name) | dict((stated or {}).get(name, {}))
            memberships[row, [place[pair] for pair in own.items() if pair in place]] = 1
        return memberships

    def find(self, typed: Mapping[str, object]) -> dict[str, str]:
        """Returns the groups that a user's traits and values stand for."""
        found, traits = {}, {label_key(trait): trait for trait in self.groups}
        for name, value in typed.items():
            if not traits:
                raise InputError("The run knows no traits. Train it with data.traits or data.traits_file.")
            if not (trait := traits.get(label_key(name))):
                raise InputError(f"The run knows no trait {name}. {suggest(name, list(self.groups))}")
            known = {label_key(group): group for own, group in self.members if own == trait}
            if is_number(key := label_key(str(value))) and trait in self.bands:
                known[key] = _band_of(float(key), self.bands[trait])
            if key not in known:
                raise InputError(f"Nobody in the run has the {trait} {value}. It knows {listing(known.values())}.")
            found[trait] = known[key]
        return found

    def digest(self, names: Sequence[str]) -> str:
        """Returns a key that changes with any group of these people."""
        return hashlib.sha256(repr([sorted(self.of_person(name).items()) for name in names]).encode()).hexdigest()[:16]

    def describe(self, names: Sequence[str]) -> str:
        """Returns a line on the traits, and on how many of these people have each."""
        parts = [
            f"{trait} ({listing((group for own, group in self.members if own == trait), most=6)}) "
            f"for {sum(name in of_person for name in names):,}"
            for trait, of_person in self.groups.items()
        ]
        return f"Traits: {'; '.join(parts)}"


def _bands(numbers: list[float]) -> dict[str, float]:
    distinct = np.unique(numbers)
    lowest = np.unique(np.quantile(numbers, np.arange(_BANDS) / _BANDS, method="higher"))
    highest = [*distinct[distinct.searchsorted(lowest[1:]) - 1], distinct[-1]]
    return {
        f"{low:.15g} to {high:.15g}" if low < high else f"{low:.15g}": float(low)
        for low, high in zip(lowest, highest, strict=True)
    }


def _band_of(number: float, bands: dict[str, float]) -> str:
    return next((band for band, lowest in reversed(bands.items()) if number >= lowest), next(iter(bands)))
