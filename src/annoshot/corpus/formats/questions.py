"""Which columns hold the labels: for which question, and whose."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.formats import wide
from annoshot.corpus.formats.columns import Finder, is_closed, plain, prefix, spelt_like, usual, without_prefix
from annoshot.corpus.formats.patterns import match_columns, matches_pattern, placeholders, stem
from annoshot.corpus.formats.table import Table, combinations, each, first_row
from annoshot.corpus.labels import MISSING, YES_OR_NO, is_number, label_key
from annoshot.corpus.layout import MAX_QUESTIONS
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings.lists import list_override, override

_ONE_HOT = re.compile(r"(.+\.)-?\d+")
_TICKS = [*YES_OR_NO, *MISSING]
_QUESTION = re.compile("(question|dimension|aspect|attribute|criterion)(id|name|type)?|task(name|type)?")


class LabelColumn(NamedTuple):
    """A column of labels.

    Attributes:
        annotator: Whose they all are, in a wide table.
        of_class: In a one-hot column, the class that a 1 stands for.
    """

    name: str
    question: str
    annotator: str | None = None
    of_class: str | None = None


def named_columns(finder: Finder, patterns: Sequence[str]) -> list[LabelColumn]:
    """Takes the columns that `data.label_column` names."""
    table = finder.table
    found: list[LabelColumn] = []
    for pattern in finder.rejoined(patterns):
        if "annotator" in placeholders(pattern):
            raise InputError(f"{pattern} names a column for each annotator, so it belongs in data.wide_columns.")
        if spelt_like(pattern, table.names) or not (placeholders(pattern) or "*" in pattern):
            found.append(whole_column(finder.require("label", pattern)))
        else:
            found += _required(finder, pattern, "data.label_column")
    return list({column.name: column for column in found}.values())


def wide_columns(finder: Finder, patterns: Sequence[str]) -> list[LabelColumn]:
    """Takes the columns that `data.wide_columns` names."""
    if nameless := [one for one in patterns if placeholders(one) and "annotator" not in placeholders(one)]:
        raise InputError(f"{nameless[0]} in data.wide_columns must say where the name is, with {{annotator}}.")
    found = [column for one in patterns if placeholders(one) for column in _required(finder, one, "data.wide_columns")]
    names = wide.matching_columns(finder.table, finder.free, [one for one in patterns if not placeholders(one)])
    return found + list(map(own_column, names))


def fitting_columns(finder: Finder, pattern: str) -> list[LabelColumn]:
    """Takes those that fit a pattern, if any do."""
    table, names = finder.table, [name for name in finder.unexplained() if prefix(name) not in ("input", "text")]
    if not placeholders(pattern):
        fitting = spelt_like(pattern, names) or [name for name in names if matches_pattern(name, pattern)]
        return [whole_column(finder.take([name], "label")) for name in fitting]
    found = []
    for name, match in match_columns(pattern, [name for name in names if is_closed(table, name)]).items():
        parts = {part: value.strip() for part, value in match.groupdict().items()}
        if not wide.names_a_summary(parts.get("annotator", "")):
            question = parts.get("question") or stem(pattern) or "label"
            found.append(
                LabelColumn(finder.take([name], "label"), question, parts.get("annotator"), parts.get("class"))
            )
    return found


def whole_column(name: str) -> LabelColumn:
    """A column that is a question of its own."""
    return LabelColumn(name, without_prefix(name))


def own_column(name: str) -> LabelColumn:
    """A column that is a person's own."""
    return LabelColumn(name, "label", name)


def usual_patterns(finder: Finder, annotator: str | None, ignored: Sequence[str] = ()) -> list[str]:
    """Returns what `data.label_column` must be: a tool's answers, a column with a usual name, or the only one left."""
    table, left = finder.table, [name for name in finder.unexplained() if name not in ignored]
    if answers := [name for name in left if prefix(name) == "answer"]:
        if len(own := spelt_like("label", answers) or answers) == 1:
            return own
        closed = [name for name in answers if is_closed(table, name)]
        # A crowd's form may ask about the worker too.
        is_typed = any(origin.is_export for origin in table.origins[:1])
        if closed and (is_typed or all(_varies(table, name, annotator) for name in closed)):
            return _with_one_hots(table, closed)
        raise _doubt(finder, answers)
    # An unfilled column must not make way for one that means something else.
    empty = [name for name in table.names if not table.is_filled(name) and prefix(name) != "input"]
    if not (left := [name for name in left if not prefix(name)]) and not usual(empty, "label"):
        raise finder.doubt("label", [], found_none=True)
    candidates = usual(left + empty, "label") or left
    if len(patterns := _with_one_hots(table, candidates)) == 1:
        return patterns
    coded = [name for name in candidates if is_closed(table, name)]
    if len(patterns := _with_one_hots(table, coded)) == 1 and placeholders(patterns[0]):
        return patterns
    raise _doubt(finder, candidates)


def question_column(finder: Finder, text: Sequence[str]) -> str | None:
    """Takes a column called `question`, if each of its values is put to several texts, and some text gets several."""
    for name in spelt_like("question", finder.free):
        questions, texts = each(label_key, finder.table.peek(name)), combinations(*map(finder.table.peek, text))
        pairs = pd.DataFrame({"question": questions.codes, "text": texts}).drop_duplicates()
        if pairs["question"].value_counts().min() > 1 and pairs["text"].duplicated().any():
            return finder.take([name], "question")
    return None


def refuse_questions_in_rows(finder: Finder, labels: pd.DataFrame) -> None:
    """Refuses labels that an unread column divides into answers to different questions.

    Args:
        finder: Has handed out the columns that are read.
        labels: `item_id` and `annotator`, indexed by row.
    """
    table, rows = finder.table, labels.index.to_numpy()
    repeats = labels.duplicated(["item_id", "annotator"]).sum() if finder.unexplained() else 0
    for name in finder.unexplained():
        is_question = bool(_QUESTION.fullmatch(plain(name)))
        if not (is_question or repeats > len(labels) / 5) or len(values := table.peek(name).categories) > MAX_QUESTIONS:
            continue
        asked = labels.assign(question=table.peek(name)[rows])
        varies = asked.duplicated("item_id") & ~asked.duplicated(["item_id", "question"])
        explains = asked.duplicated(["item_id", "annotator", "question"]).sum() < repeats / 10
        if explains or (is_question and varies.any()):
            first_alone = list_override("data.drop_rows", [f"{name}={value}" for value in values[1:]])
            readings = [
                Reading(f"each {name} is a question", override("data.question_column", name)),
                Reading(f"only the rows of {values[0][:40]} count", first_alone),
            ]
            raise Ambiguous(
                f"{table.where(rows[first_row(varies)])} labels an item again, under another {name} "
                f"({listing((value[:40] for value in values), most=5)}). Remove that column if they all answer the "
                "same question.",
                readings if finder.takes_settings else (),
            )


def _required(finder: Finder, pattern: str, setting: str) -> list[LabelColumn]:
    if not (found := fitting_columns(finder, pattern)):
        table = finder.table
        raise InputError(f"No column of {table.source} matches {pattern} in {setting}. {suggest(pattern, table.names)}")
    return found


def _with_one_hots(table: Table, names: list[str]) -> list[str]:
    """Returns the names, with one pattern for each set of columns such as `rude.1, rude.0, rude.-1`."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(f"{found[1]}{{class}}" if (found := _ONE_HOT.fullmatch(name)) else name, []).append(name)
    return [one for pattern, own in groups.items() for one in ([pattern] if _are_one_hot(table, own) else own)]


def _are_one_hot(table: Table, names: list[str]) -> bool:
    """A few other cells among the zeros and ones are slips, which `ticks` names."""
    if len(names) < 2 or any(each(label_key, table.peek(name)).isin(_TICKS).mean() < 0.9 for name in names):
        return False
    return bool(np.sum([ticks(table, name) for name in names], axis=0).max() == 1)


def ticks(table: Table, name: str) -> np.ndarray:
    """Marks the rows in which a column of 0 and 1 has a 1."""
    cells = table.column(name)
    if odd := [cell for cell in cells.categories if label_key(cell) not in _TICKS]:
        where = table.where(first_row(cells == odd[0]))
        raise InputError(f"{where} has {odd[0][:80]!r} in the one-hot column {name}, which takes 0 or 1.")
    return np.asarray(cells.isin([cell for cell in cells.categories if YES_OR_NO.get(label_key(cell))]))


def _keys(table: Table, name: str) -> set[str]:
    return set(map(label_key, table.peek(name).categories)) - MISSING


def _varies(table: Table, name: str, annotator: str | None) -> bool:
    """Whether anyone's answer changes from row to row, unless everyone's is the same."""
    people, cells = table.peek(annotator or ""), table.peek(name)
    return len(cells.categories) == 1 or bool(combinations(people, cells).max() >= len(people.categories))


def _doubt(finder: Finder, candidates: list[str]) -> InputError:
    table, problem = finder.table, finder.doubt("label", candidates)
    if not finder.takes_settings:
        return problem
    closed = [name for name in candidates if is_closed(table, name)]
    coded = [name for name in closed if all(is_number(key) or key in YES_OR_NO for key in _keys(table, name))]
    choices = [_with_one_hots(table, names) for names in (coded, closed)]
    choices += [[pattern] for pattern in _with_one_hots(table, closed or candidates)]
    readings = [
        Reading(
            f"{listing(map(stem, patterns), most=4)} are questions"
            if len(patterns) > 1
            else f"it is {stem(patterns[0])}",
            list_override("data.label_column", patterns),
        )
        for patterns in filter(None, choices)
    ]
    return Ambiguous(problem.problem, dict.fromkeys(readings))
