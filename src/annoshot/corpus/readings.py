"""Input that could be read in several ways, and the settings that choose one."""

from collections.abc import Iterable
from typing import NamedTuple

from annoshot.core.errors import InputError

MOST_READINGS = 8


class Reading(NamedTuple):
    """One way to read it.

    Attributes:
        condition: When it is the right one. It follows the word "If".
        settings: As they are typed into a shell.
        counts: What it would give, if that has been tried.
    """

    condition: str
    settings: str
    counts: str = ""

    def __str__(self) -> str:
        return f"If {self.condition}{f' ({self.counts})' if self.counts else ''}:\n  {self.settings}"


class Ambiguous(InputError):
    """The user must say what is meant. The likeliest reading comes first."""

    def __init__(self, problem: str, readings: Iterable[Reading] = ()) -> None:
        self.problem, self.readings = problem, list(readings)[:MOST_READINGS]
        super().__init__("\n".join([problem, *map(str, self.readings)]))
