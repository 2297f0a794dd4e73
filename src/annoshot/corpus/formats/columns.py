"""Which column of a table is which."""

import functools
import re
import shlex
from collections.abc import Iterable, Sequence

from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.formats.delimited import HeaderScore
from annoshot.corpus.formats.table import Table, column_key
from annoshot.corpus.labels import MAX_CLASSES
from annoshot.corpus.readings import Ambiguous, Reading

PEOPLE = "annotator|rater|worker|coder|label+er|judge|participant|respondent|reviewer|contributor"
_THINGS = "text|tweet|post|comment|sentence|message|document|doc|utterance|review"
# Patterns for `plain` names. An earlier pattern wins over a later one, and two matches of one are ambiguous.
_USUAL = {
    "text": (f"({_THINGS}|full|raw)text|{_THINGS}|content|body",),
    "annotator": (f"({PEOPLE}|ann)(id)?|completedby|annotatedby", f"({PEOPLE})(name|email)"),
    "user": ("user(id|name)?",),
    "label": ("labels?|annotation|rating|answer|class|judge?ment|vote|choice",),
    "gold": ("gold(label)?|truelabel",),
    "id": ("itemid", f"({_THINGS}|instance|example|sample|unit)id", "id", "taskid|hitid"),
    "split": ("split",),
    "subset": ("(data)?(set|split)|subset|partition",),
    "time": ("time(stamp)?|createdat|date(time)?",),
}
_BOOKKEEPING = re.compile(
    r"unnamed:\d+|index(level\d+)?|(annotation|assignment|row)id|updatedat|leadtime|assignedto|notes?|argillastatus"
    r"|assignmentstatus|(submit|accept)time|worktimeinseconds|started(at)?|tainted|exampleveryunclear"
)
# Tools mark what was shown (`input`, or the fields of a `text`), what was answered, and who did it (`assignment`).
_PREFIX = re.compile(r"(input|answer|text)\.|(input|output|assignment):", re.IGNORECASE)
_BARRED_PREFIXES = {
    "text": ("answer",),
    "label": ("input", "text"),
    "annotator": ("input", "text", "answer"),
    "user": ("input", "text", "answer"),
}
_FEW_VALUES, _WORDS_OF_A_CLASS = 11, 4


@functools.lru_cache(4096)
def plain(name: str) -> str:
    """Returns a name without its case, its spacing or a tool's prefix."""
    return field_name(name).replace("_", "")


def field_name(name: str) -> str:
    """Returns the name that a column has in a joined text, however the file spells it."""
    return column_key(without_prefix(name))


def without_prefix(name: str) -> str:
    return name[found.end() :] if (found := _PREFIX.match(name)) else name


def prefix(name: str) -> str:
    found = _PREFIX.match(name)
    return (found[1] or found[2]).casefold().replace("output", "answer") if found else ""


def usual(names: Iterable[str], role: str) -> list[str]:
    """Returns those of the names that best fit a role."""
    names = list(names)
    for pattern in _USUAL[role]:
        if found := [name for name in names if re.fullmatch(pattern, plain(name))]:
            return found
    return []


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name says that it holds neither a text nor a label."""
    is_known = any(usual([name], role) for role in ("id", "split", "time"))
    return is_known or prefix(name) == "assignment" or bool(_BOOKKEEPING.fullmatch(plain(name)))


def is_closed(table: Table, name: str) -> bool:
    """Whether a column could hold answers from a fixed set: a few short values, which are not sentences or ids."""
    cells = table.peek(name)
    if len(values := [value for value in cells.categories[: 3 * MAX_CLASSES + 1] if value]) > 3 * MAX_CLASSES:
        return False
    repeat = len(values) <= int((cells != "").sum()) / 2
    return repeat or (len(values) <= _FEW_VALUES and all(len(value.split()) <= _WORDS_OF_A_CLASS for value in values))


def header_score(expected: Iterable[str | None]) -> HeaderScore:
    """Returns how to tell a header from the titles above it: by these names, the usual ones, and its width."""
    wanted = {plain(name) for name in expected if name}
    known = re.compile("|".join(pattern for patterns in _USUAL.values() for pattern in patterns))

    def score(cells: list[str]) -> int:
        names = {plain(cell) for cell in cells if len(cell) < 100}
        familiar = list(filter(known.fullmatch, names))
        has_texts = len(cells) > 1 and bool(usual(familiar, "text"))
        return 5 * len(names & wanted) + 3 * has_texts + 2 * len(familiar) + (len(cells) > 2)

    return score


class Finder:
    """Hands out each column of a table once, and never guesses among several.

    Args:
        table: Has the columns.
        setting: How the user names a role's column, such as `data.{}_column=`. None if they cannot.

    Attributes:
        free: The columns that hold something and have no role yet.
        taken: Those that have one.
        takes_settings: Whether the `data.*` settings apply.
    """

    def __init__(self, table: Table, setting: str | None) -> None:
        self.table, self._setting = table, setting
        self.free = [name for name in table.names if table.is_filled(name)]
        self.taken: set[str] = set()
        self.takes_settings = (setting or "").startswith("data.")

    def find(self, role: str, named: str | None = None, preferred: Sequence[str | None] = ()) -> str | None:
        """Returns the column that the user named, else the first preferred one that is filled, else the usual one."""
        if named:
            if not (found := spelt_like(named, self.table.names)):
                hint = suggest(named, self.table.names)
                raise InputError(f"There is no column {named} in {self.table.source}, for the {role}. {hint}")
            return self.take(found, role)
        barred = _BARRED_PREFIXES.get(role, ("answer", "text"))
        candidates = [name for name in self.free if prefix(name) not in barred]
        for name in filter(None, preferred):
            if found := spelt_like(name, candidates):
                return self.take(found, role)
        return self.take(found, role) if (found := usual(candidates, role)) else None

    def require(self, role: str, named: str | None = None, preferred: Sequence[str | None] = ()) -> str:
        """Does what `find` does, for a column that must be there."""
        if found := self.find(role, named, preferred):
            return found
        raise self.doubt(role, self.text_like() if role == "text" else self._unfamiliar(), found_none=True)

    def named_fields(self, names: Sequence[str]) -> list[str]:
        """Returns the columns of texts that the user listed."""
        return [self.require("text", name) for name in self.rejoined(names)]

    def rejoined(self, names: Sequence[str]) -> list[str]:
        """Returns a setting's list, or the one column whose name it is when split at its own commas."""
        whole = [name for name in self.table.names if [part.strip() for part in name.split(",")] == list(names)]
        return whole or list(names)

    def text_fields(self, preferred: Sequence[str] = ()) -> list[str]:
        """Returns the fields of a text that is an object, or else the one column of texts, if there is one."""
        if fields := self.with_prefix("text"):
            rivals = usual([name for name in self.free if not prefix(name)], "text")
            return [self.take([*rivals, name], "text") for name in fields]
        if inputs := self.with_prefix("input"):
            chosen = [name for wanted in preferred for name in spelt_like(wanted, inputs)][:1]
            found = chosen or usual(inputs, "text") or [name for name in inputs if not is_bookkeeping(name)]
            return [self.take(found, "text")] if found else []
        return [name] if (name := self.find("text", preferred=preferred)) else []

    def take(self, found: list[str], role: str) -> str:
        """Gives a role to the only column that fits it."""
        if len(found) > 1:
            raise self.doubt(role, found)
        self.free = [name for name in self.free if name != found[0]]
        self.taken.add(found[0])
        return found[0]

    def with_prefix(self, wanted: str) -> list[str]:
        return [name for name in self.free if prefix(name) == wanted]

    def unexplained(self) -> list[str]:
        """Returns the free columns that are not bookkeeping."""
        return [name for name in self.free if not is_bookkeeping(name)]

    def text_like(self) -> list[str]:
        """Returns the columns of unknown purpose that hold words, those with the most first."""
        sizes = {name: _words_size(self.table, name) for name in self._unfamiliar()}
        return sorted(filter(sizes.__getitem__, sizes), key=lambda name: -sizes[name])

    def doubt(self, role: str, candidates: list[str], found_none: bool = False) -> Ambiguous:
        """Returns an error with a line to paste for each column that could have a role."""
        role = "annotator" if role == "user" else role
        problem = f"Cannot tell which column of {self.table.source} holds the {role}. "
        problem += f"{self.contents()}." if found_none else f"It could be {listing(candidates)}."
        if self._setting is None or not candidates:
            return Ambiguous(f"{problem} Give it the name {role}, and no other column such a name.")
        setting = self._setting.format(role)
        return Ambiguous(problem, (Reading(f"it is {name[:40]}", shlex.quote(setting + name)) for name in candidates))

    def contents(self) -> str:
        names = (name[:40] if self.table.is_filled(name) else f"{name} (empty)" for name in self.table.names)
        return f"Its columns are {listing(names)}"

    def _unfamiliar(self) -> list[str]:
        return [name for name in self.unexplained() if not usual([name], "annotator") and not usual([name], "label")]


def spelt_like(wanted: str, names: Sequence[str]) -> list[str]:
    """Returns the columns with this name, or else those that differ from it in spacing or a tool's prefix."""
    exact = [name for name in names if column_key(name) == column_key(wanted)]
    return exact or [name for name in names if plain(name) == plain(wanted)]


def _words_size(table: Table, name: str) -> int:
    cells = table.peek(name).categories[:100].tolist()
    return sum(len(cell) for cell in cells if any(map(str.isalpha, cell)) and not cell.startswith(("[{", '["', '{"')))
