"""Tables with a row per person and a column per text, as Qualtrics and Google Forms write them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError
from annoshot.corpus.formats import wide
from annoshot.corpus.formats.columns import Finder, is_closed, plain, usual
from annoshot.corpus.formats.patterns import match_columns
from annoshot.corpus.formats.table import Table
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings.lists import list_override

_IMPORT_ID = re.compile(r'\{\s*"ImportId"\s*:\s*"([^"]*)"')
_NO_RESPONSE = ("survey preview", "survey test", "spam", "1", "2", "8")  # Qualtrics's Status, as words or as codes
_NAMES = ("name", "yourname", "email", "emailaddress", "username", "responseid")
_FORMALITY = re.compile(r"\bconsent|\bagree to (take part|participate)", re.IGNORECASE)
# How a grid, or a loop, puts its question and its text into one heading
_GRIDS = ("{question} [{text}]", "{question} - {text}", "{text} - {question}")
_WORDS_OF_A_SENTENCE = 4


def is_survey(table: Table) -> bool:
    """Whether it is Qualtrics's, or has sentences for headings and no column of texts."""
    sentences = sum(len(name.split()) >= _WORDS_OF_A_SENTENCE for name in table.names)
    return _is_qualtrics(table) or (sentences > 1 and not usual(table.names, "text"))


def unfold_survey(table: Table, patterns: Sequence[str], who: str | None) -> Table:
    """Returns a row for each answer, with the columns `annotator`, `text`, `label` and perhaps `question`.

    Args:
        table: Has a row per person.
        patterns: Of the headings, each with `{text}`. Without any, they are found.
        who: The column of names, if the user has given it.
    """
    asked = None
    if _is_qualtrics(table):
        table, asked = _with_wordings(table)
    finder = Finder(table, "data.{}_column=")
    names = [name for wanted in _NAMES for name in finder.free if plain(name) == wanted]
    who = finder.find("annotator", who) or next(iter(names), None)
    closed = [name for name in finder.unexplained() if name != who and is_closed(table, name)]
    closed = [name for name in closed if not _FORMALITY.search(name) and (asked is None or name in asked)]
    matches = {name: match for pattern in patterns for name, match in match_columns(pattern, closed).items()}
    if not (matches := matches if patterns else _usual_headings(table, closed, is_qualtrics=asked is not None)):
        raise InputError(f"No column of {table.source} has answers about a text. {finder.contents()}.")
    people = table.column(who) if who else pd.Categorical([f"row {number}" for number in table.numbers[table.rows]])
    others = {name: name for name in table.without([*matches, who or "", "text", "label", "question"]).names}
    table, parts = table.with_column("annotator", people), []
    for name, match in matches.items():
        part = table.renamed(others | {"annotator": "annotator", name: "label"})
        for role in {"text", "question"} & match.groupdict().keys():
            part = part.with_column(role, pd.Categorical([match[role].strip()]).repeat(len(part)))
        parts.append(part.keep(part.column("label") != ""))
    return table.stacked(parts)


def _usual_headings(table: Table, closed: list[str], is_qualtrics: bool) -> dict[str, re.Match[str]]:
    """The texts are the rows of a grid, or else the headings of the columns that share one set of answers."""
    for pattern in _GRIDS:
        found = match_columns(pattern, closed)
        texts_of = Counter(match["question"] for match in found.values())
        found = {name: match for name, match in found.items() if texts_of[match["question"]] > len(texts_of)}
        if len(found) > len(closed) / 2:
            return found
    alike = wide.alike_columns(table, closed, set())
    if wide.share_labels(table, alike) and (is_qualtrics or all(" " in name for name in alike)):
        return match_columns("{text}", alike)
    raise Ambiguous(
        f"{table.source} has a row per person, as a survey has. Cannot tell which of its headings are texts. "
        "A pattern such as 'data.label_column=Is this rude? {text}' says so.",
        [Reading("every heading above a few answers is a text", list_override("data.label_column", ["{text}"]))],
    )


def _is_qualtrics(table: Table) -> bool:
    return len(table) > 1 and bool(_IMPORT_ID.match(str(table.peek(table.names[0])[1])))


def _with_wordings(table: Table) -> tuple[Table, list[str]]:
    """Qualtrics's second row has each question's wording, and its third says which columns are questions.

    Returns:
        The responses with those wordings as headings, and the wordings.
    """
    wordings = {}
    for name in table.names:
        wording, import_id = map(str, table.peek(name)[:2])
        if (found := _IMPORT_ID.match(import_id)) and "QID" in found[1] and not found[1].endswith("_TEXT"):
            wordings[name] = wording
    if twice := [wording for wording, count in Counter(wordings.values()).items() if count > 1]:
        raise InputError(
            f"Several columns of {table.source} have the wording {twice[0][:80]!r}, so their texts are not in the "
            "file. Put each one's text into its second row."
        )
    kept = {name: name for name in table.names if not re.match(r"(\d+_)?Q\d", name)}
    table = table.keep(np.arange(len(table)) > 1).renamed(kept | wordings)
    status = table.column("Status")
    unreal = status.isin([word for word in status.categories if word.casefold() in _NO_RESPONSE])
    return table.keep(~unreal, "Previews, tests and spam"), list(wordings.values())
