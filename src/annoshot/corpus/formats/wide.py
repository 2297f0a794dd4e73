"""Tables with a column per annotator. Values cannot tell people from categories, so names or the user must."""

import re
from collections import Counter
from collections.abc import Sequence

from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.formats.columns import PEOPLE
from annoshot.corpus.formats.outsiders import outsiders
from annoshot.corpus.formats.patterns import matches_pattern
from annoshot.corpus.formats.table import Table, column_key
from annoshot.corpus.labels import MAX_CLASSES, MISSING, YES_OR_NO, label_key
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings.lists import list_override

_PERSON = re.compile(rf"(^|_)({PEOPLE}|ann)(\d|_|$)|.@.+\.")
# Words in the names of columns that are computed from the labels, or that describe the text
_NOT_A_PERSON = re.compile(
    r"(^|_)(maj(ority)?|gold|consensus|final|truth|aggregated?|adjudicated|mean|average|avg|median|sum|total|count"
    r"|votes|agreement|disagreement|score|confidence|predicted|prediction|batch|round|fold)(_|$)|^(is|has|n|num)_"
)
# Numbered series that are not people: questions, categories, and one-hot columns such as `rude.1`
_OTHER_SERIES = re.compile(r"(q|question|item|topic|cat(egory)?|class|aspect|feature|flag)_?\d|.*\.-?\d+$")
_TOTALS = re.compile(r"(grand )?(total|sum|mean|average)s?:?", re.IGNORECASE)


def annotator_columns(table: Table, candidates: list[str]) -> list[str]:
    """Returns the columns whose names say that they are people's, if at least two draw on one set of labels.

    Raises:
        InputError: The names leave a doubt about some column.
    """
    series = _numbered_series(candidates)
    numbered = {name for names in series for name in names}
    people = [name for name in candidates if name in numbered or says_person(name) or not is_summary(name)]
    alike = alike_columns(table, people, numbered)
    if len(alike) < 2:
        return []
    _refuse_questions(table, alike)
    if series:
        certain = numbered_people(candidates) == alike
    else:
        certain = alike == list(filter(says_person, people)) and not any(map(is_summary, alike))
    if certain and share_labels(table, alike):
        return alike
    doubtful = {*alike_columns(table, candidates, numbered), *numbered_people(candidates), *filter(says_person, people)}
    raise _doubt(table, [name for name in candidates if name in doubtful])


def matching_columns(table: Table, candidates: list[str], patterns: Sequence[str]) -> list[str]:
    """Returns the columns that `data.wide_columns` names. A pattern passes over a summary beside a numbered series."""
    found: list[str] = []
    for pattern in patterns:
        if exact := table.find(pattern):
            found.append(exact)
            continue
        if not (matches := [name for name in candidates if matches_pattern(name, pattern)]):
            hint = suggest(pattern, table.names)
            raise InputError(f"No column of {table.source} matches {pattern} in data.wide_columns. {hint}")
        _refuse_questions(table, matches)
        numbered = {name for names in _numbered_series(matches) for name in names}
        people = [name for name in matches if name in numbered or not is_summary(name)]
        if len(people) < len(matches) and set(people) != numbered:
            raise _doubt(table, matches)
        found += people or matches
    return list(dict.fromkeys(found))


def numbered_people(names: list[str]) -> list[str]:
    """Returns the only numbered series among the names, unless it counts something other than people."""
    series = _numbered_series(names)
    return series[0] if len(series) == 1 and not _OTHER_SERIES.match(column_key(series[0][0])) else []


def says_person(name: str) -> bool:
    """Whether a name is like `rater_b`, or an e-mail address."""
    return bool(_PERSON.search(column_key(name)))


def is_summary(name: str) -> bool:
    """Whether a name is like `majority` or `is_reply`."""
    return "@" not in name and bool(_NOT_A_PERSON.search(column_key(name)))


def names_a_summary(name: str) -> bool:
    """Whether a name begins like one. `a_gold` may still be a person."""
    return bool(_NOT_A_PERSON.match(column_key(name)))


def alike_columns(table: Table, names: list[str], even_if_unused: set[str]) -> list[str]:
    """Returns the columns that share a label with another."""
    values = {name: _labels(table, name) for name in names}
    users = Counter(value for labels in values.values() for value in labels)
    return [
        name
        for name in names
        if any(users[value] > 1 for value in values[name]) or (name in even_if_unused and not values[name])
    ]


def crossed_names(names: list[str]) -> tuple[list[str], list[str]] | None:
    """Returns the starts and the ends of names such as `ana_rude, ana_funny, ben_rude, ben_funny`."""
    for split in (str.rpartition, str.partition):
        parts = [split(column_key(name), "_") for name in names]
        starts, ends = (list(dict.fromkeys(part[end] for part in parts)) for end in (0, 2))
        if min(len(starts), len(ends)) > 1 and len(starts) * len(ends) == len(names):
            return starts, ends
    return None


def refuse_totals(table: Table, caption_column: str) -> None:
    """Refuses a last row that sums up the annotators' columns, as its numbers could pass for ratings."""
    if _TOTALS.fullmatch(caption := str(table.column(caption_column)[-1])):
        raise InputError(f"{table.where(len(table) - 1)} looks like a row of totals ({caption}). Remove it.")


def _refuse_questions(table: Table, names: list[str]) -> None:
    if crossed := crossed_names(names):
        starts, ends = crossed
        readings = [
            Reading(f"{listing(ends, most=5)} are the questions", _setting(["{annotator}_{question}"])),
            Reading(f"{listing(starts, most=5)} are the questions", _setting(["{question}_{annotator}"])),
        ]
        if all(map(says_person, ends)):
            readings.reverse()
        raise Ambiguous(
            f"The columns of {table.source} seem to cross annotators with questions.",
            [*readings, Reading("each column is a person", _setting(names))],
        )


def _doubt(table: Table, names: list[str]) -> InputError:
    """Offers the likeliest reading, since people paste what an error prints."""
    unlikely = {name: "is named like a summary" for name in names if names_a_summary(name)}
    unlikely |= outsiders(table, [name for name in names if name not in unlikely])
    problem = f"Cannot tell which columns of {table.source} are annotators. They could be {listing(names)}."
    if len(likely := [name for name in names if name not in unlikely]) < 2:
        return InputError(
            f"{problem} But they look like categories, and a file that names no annotator has nothing to learn about "
            "one. Write a row per label, with a column annotator. If they are people, list them in data.wide_columns."
        )
    reasons = "".join(f" {name} {reason}, so it is left out." for name, reason in list(unlikely.items())[:5])
    return Ambiguous(problem + reasons, [Reading("these are people, and not categories or flags", _setting(likely))])


def _setting(names: list[str]) -> str:
    return list_override("data.wide_columns", names)


def _numbered_series(names: list[str]) -> list[list[str]]:
    """Groups the names that have a number by their first word, and returns the groups of several."""
    series: dict[str, list[str]] = {}
    for name in names:
        if re.search(r"\d", name) and "@" not in name:
            series.setdefault(re.split(r"[\W\d_]", name.casefold())[0], []).append(name)
    return [group for group in series.values() if len(group) > 1]


def _labels(table: Table, name: str) -> set[object]:
    """Returns a column's values as labels. A column with too many values to be labels gets one of its own."""
    cells = table.peek(name).categories
    if len(cells) > 3 * MAX_CLASSES:
        return {(name,)}
    return {YES_OR_NO.get(key, key) for key in map(label_key, cells) if key not in MISSING}


def share_labels(table: Table, names: list[str]) -> bool:
    """Whether shared values link all the columns that have any."""
    value_sets = list(filter(None, (_labels(table, name) for name in names)))
    known = set().union(*value_sets[:1])
    while linked := [values for values in value_sets if values & known]:
        known.update(*linked)
        value_sets = [values for values in value_sets if not values <= known]
    return not value_sets
