"""Cells that hold several classes. Each class becomes a yes-or-no question."""

import ast
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats.table import NONE_CHOSEN, Cells, Table
from annoshot.corpus.labels import MISSING, label_key
from annoshot.corpus.layout import check_questions

_NONE = (NONE_CHOSEN, "none", "none of the above", "none of these")
_ESCAPES = {r"\n": "\n", r"\t": "\t"}
# The columns by which a tool's flat export names itself, and what it writes between the ticked classes
_DOCCANO = ("id", "text", "label", "Comments")
_TOOLS = ((("_unit_id", "_worker_id"), "\n"), (("HITId", "WorkerId"), "|"), (_DOCCANO, "#"))


def separator_of(table: Table, named: str | None) -> str | None:
    """Returns the user's separator, or else that of CrowdFlower, MTurk or doccano."""
    if named:
        return _ESCAPES.get(named, named)
    return next((separator for names, separator in _TOOLS if all(map(table.find, names))), None)


def unanswered_by_tool(table: Table) -> list[str]:
    """Doccano exports the texts that someone has not reached too, with an empty list."""
    return [NONE_CHOSEN] if all(map(table.find, _DOCCANO)) else []


def parts_of(cell: str, separator: str | None) -> list[str]:
    """Returns the classes in a cell. A list, as JSON or Python writes it, needs no separator."""
    parts = cell.split(separator) if separator else [cell]
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            listed = list(ast.literal_eval(cell))
            parts = list(map(str, listed)) if all(isinstance(part, str | int) for part in listed) else parts
    return list(filter(None, map(str.strip, parts)))


def has_several(cells: Cells, separator: str | None) -> bool:
    return any(len(parts_of(cell, separator)) > 1 for cell in cells.categories)


def split_classes(
    cells: Cells, separator: str | None, skipped: Collection[str], known: Sequence[str], where: Callable[[str], str]
) -> dict[str, Cells]:
    """Returns `yes`, `no` or nothing for each cell, by class. An empty cell answers nothing, and `none` is all no.

    Args:
        cells: As people wrote them.
        separator: Between the classes.
        skipped: Values that mean no label.
        known: The classes, if they are fixed already.
        where: Gives the first place that has a cell.
    """
    no_label, names = MISSING | set(map(label_key, skipped)), {label_key(name): name for name in known}
    chosen: list[set[str] | None] = []
    for cell in cells.categories:
        parts = {label_key(part): part for part in parts_of(cell, separator)}
        is_answer = (cell == NONE_CHOSEN and cell not in skipped) or bool(parts.keys() - no_label)
        parts = {key: part for key, part in parts.items() if key not in no_label and key not in _NONE}
        if known and (unknown := [part for key, part in parts.items() if key not in names]):
            raise InputError(f"{where(cell)} has the class {unknown[0][:80]!r}, which is none of {listing(known)}.")
        names |= {key: part for key, part in parts.items() if key not in names}
        check_questions(len(names))
        chosen.append(set(parts) if is_answer else None)
    return {
        names[key]: pd.Categorical(["" if own is None else "yes" if key in own else "no" for own in chosen])[
            cells.codes
        ]
        for key in (names if known else sorted(names))
    }
