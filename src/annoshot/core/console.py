"""Printing lines and tables in which users' text stays text."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import rich
import rich.console
import rich.progress
from rich.box import SIMPLE_HEAD
from rich.table import Column, Table
from rich.text import Text

Step = TypeVar("Step")


def say(message: str) -> None:
    """Prints a line above any progress bar. Brackets in it stay brackets."""
    rich.get_console().print(Text(message), soft_wrap=True)


def progress(steps: Sequence[Step], title: str) -> Iterable[Step]:
    """Shows a bar on a terminal, if there is more than one step."""
    console = rich.console.Console(stderr=True)
    return rich.progress.track(steps, title, console=console, disable=len(steps) < 2 or not console.is_terminal)


def new_table(first: str, *others: str) -> Table:
    """Returns an empty table with one column of names and the others of numbers."""
    columns = (Column(title, justify="right", no_wrap=True) for title in others)
    return Table(Column(first, overflow="fold"), *columns, box=SIMPLE_HEAD, padding=0 if len(others) > 4 else (0, 1))


def number(value: float | None, undefined: str = "n/a") -> str:
    return undefined if value is None or math.isnan(value) else f"{value:.3f}"


def signed(value: float, digits: int = 3) -> str:
    return "n/a" if math.isnan(value) else f"{round(value, digits) + 0.0:+.{digits}f}".replace("-", "−")
