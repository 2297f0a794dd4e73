"""Rows that hold several items, or several people's names, in numbered columns."""

import re
from collections.abc import Sequence

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats.columns import PEOPLE, is_closed, prefix, usual
from annoshot.corpus.formats.patterns import cut_out, match_columns
from annoshot.corpus.formats.table import Table, column_key
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings.lists import list_override, override

_SLOT = "{slot}"
_NAMES_SLOT = re.compile(rf"({PEOPLE}|ann|user|name)[a-z]?(id|name)?#(id|name)?")

Series = dict[str, str]  # Columns by their numbers


def without_slot(pattern: str) -> str:
    """Returns what a setting's column is called once the slots are unfolded."""
    return pattern if (start := pattern.find(_SLOT)) < 0 else cut_out(pattern, start, start + len(_SLOT))


def has_slots(table: Table, patterns: Sequence[str]) -> bool:
    return bool(patterns) and all(match_columns(pattern, table.names) for pattern in patterns)


def unfold_slots(table: Table, patterns: Sequence[str]) -> Table:
    """Returns a row for each slot of each row."""
    found = [match_columns(pattern, table.names) for pattern in patterns]
    slots = [[match["slot"].casefold() for match in matches.values()] for matches in found]
    if not (shared := [slot for slot in dict.fromkeys(slots[0]) if all(slot in own for own in slots)]):
        raise InputError(
            f"{table.source} has no slot with a column for each of {listing(patterns)}. "
            f"Its columns are {listing(table.names)}."
        )
    renamings: dict[str, dict[str, str]] = {slot: {} for slot in shared}
    for name, match in (pair for matches in found for pair in matches.items()):
        renamings.get(match["slot"].casefold(), {})[name] = cut_out(name, *match.span("slot"))
    others = table.without([name for own in renamings.values() for pair in own.items() for name in pair]).names
    return table.stacked([table.renamed({name: name for name in others} | own) for own in renamings.values()])


def refuse_slots(table: Table, text: Sequence[str], also: str | None) -> None:
    """Refuses rows with several items, such as `text_1, text_2, rude_1, rude_2`, or several names with their labels.

    Args:
        table: Any table of labels.
        text: The columns that are known to make up one text, if any are.
        also: Settings to add to the advice. None in a command that takes none.
    """
    unnamed = not text and not usual(table.names, "text")
    texts = [name for name in table.names if prefix(name) == "input" or _is_a("text", name)] if unnamed else text
    series = _series(table.names)
    for stem, slots in series.items():
        others = [other for other in series.values() if other is not slots and other.keys() == slots.keys()]
        if not others:
            continue
        names, answers = list(slots.values()), [own for own in others if _are_answers(table, own)] or others[-1:]
        some, shown = listing(names, most=3), listing(answers[0].values(), most=3)
        labels = list_override("data.label_column", map(_pattern, answers))
        if set(names) & set(texts) and not set(names) <= set(text):
            rest = [own for own in (slots, *others) if own not in answers]
            ids = [_pattern(own) for own in rest if _is_a("id", next(iter(own.values())))][:1]
            words = [_pattern(own) for own in rest if _pattern(own) not in ids and set(own.values()) & set(texts)]
            settings = [list_override("data.text_column", words), *(override("data.id_column", one) for one in ids)]
            problem = f"A row of {table.source} holds several items ({some}), each with its own answer ({shown})."
            raise _doubt(problem, "text", [*settings, labels], also)
        if _NAMES_SLOT.fullmatch(stem) and _hold_names(table, names):
            problem = f"The columns {shown} of {table.source} are slots, which different people fill, as {some} say."
            raise _doubt(problem, "name", [override("data.annotator_column", _pattern(slots)), labels], also)


def _doubt(problem: str, what: str, settings: list[str], also: str | None) -> Ambiguous:
    if also is None:
        return Ambiguous(f"{problem} Write a row per label, with the columns text, annotator and label.")
    return Ambiguous(problem, [Reading(f"the numbers pair each {what} with its label", " ".join(settings) + also)])


def _series(names: Sequence[str]) -> dict[str, Series]:
    """Returns the columns of each name that runs through several numbers. `#` stands for the number."""
    series: dict[str, Series] = {}
    for name in names:
        if numbered := re.fullmatch(r"(\D*)(\d+)(\D*)", column_key(name).replace("_", "")):
            series.setdefault(f"{numbered[1]}#{numbered[3]}", {})[numbered[2]] = name
    return {stem: slots for stem, slots in series.items() if len(slots) > 1}


def _pattern(series: Series) -> str:
    return re.sub(r"\d+", _SLOT, next(iter(series.values())))


def _is_a(role: str, numbered_name: str) -> bool:
    return bool(usual([re.sub(r"\d", "", numbered_name)], role))


def _are_answers(table: Table, series: Series) -> bool:
    return all(prefix(name) != "input" and is_closed(table, name) for name in series.values())


def _hold_names(table: Table, columns: list[str]) -> bool:
    """Two people's labels agree in some row. Their names never do, and change from row to row."""
    first, second = (pd.Series(table.peek(name), dtype=object) for name in columns[:2])
    changes = any(len(set(table.peek(name).categories) - {""}) > 1 for name in columns)
    return changes and not ((first == second) & (first != "")).any()
