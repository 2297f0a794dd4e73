"""Reading annotators' traits, from columns beside their labels or from a file of their own."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats import sources, wide
from annoshot.corpus.formats.columns import Finder, is_bookkeeping, plain, spelt_like
from annoshot.corpus.formats.folders import named_paths
from annoshot.corpus.formats.table import Table
from annoshot.corpus.labels import MISSING, is_number, label_key
from annoshot.corpus.names import normalise_name
from annoshot.corpus.traits import Traits
from annoshot.settings import DataSettings

LEWIDI_GROUP = "annotator_group"
_LEWIDI_FILE = "*_annotators_meta.json"
_MOST_ROWS = 1_000_000


def traits_file(data: DataSettings) -> Path | None:
    """Returns the file that the settings name, or else the one that LeWiDi keeps beside a corpus's splits."""
    if data.traits_file:
        return Path(data.traits_file).expanduser()
    found = sorted(named_paths(data.path)[0].glob(_LEWIDI_FILE)) if data.path and data.traits != [] else []
    return found[0] if len(found) == 1 and data.corpus == "custom" else None


def read_traits_file(path: Path, data: DataSettings, annotators: Sequence[str]) -> Traits:
    """Reads a row for each person. Unless `data.traits` names some, all other columns are traits."""
    table = sources.read_table(path, [data.annotator_column, *(data.traits or ())], _MOST_ROWS)
    finder = Finder(table, None)
    plain_names = [name for name in finder.free if plain(name) in ("name", "id", "participantid")]
    who = finder.find("annotator", preferred=[data.annotator_column]) or finder.find("user", preferred=plain_names)
    if who is None:
        raise finder.doubt("annotator", [], found_none=True)
    wide.refuse_totals(table, who)
    if data.traits is None:
        columns = [name for name in finder.free if not is_bookkeeping(name) and name not in plain_names]
    else:
        columns = [finder.require("trait", name) for name in data.traits]
    values = _values(table, who, columns)
    if columns and annotators and not any(name in cells for cells in values.values() for name in annotators):
        raise InputError(
            f"{path} has traits for none of the annotators ({listing(annotators, most=5)}). "
            f"Its column {who} holds {listing(table.column(who).categories, most=5)}."
        )
    if data.traits is None:  # Nobody shares an email address or a comment.
        values = {trait: cells for trait, cells in values.items() if _makes_groups(list(cells.values()))}
    return Traits.of(values)


def trait_columns(finder: Finder, data: DataSettings) -> list[str]:
    """Takes the columns of a table of labels that describe the annotators."""
    if traits_file(data):
        for name in filter(None, (spelt_like(name, finder.free) for name in data.traits or ())):
            finder.take(name, "trait")
        return []
    if data.traits is None:
        return [finder.take([LEWIDI_GROUP], "trait")] if LEWIDI_GROUP in finder.free else []
    return [finder.require("trait", name) for name in data.traits]


def read_trait_columns(table: Table, annotator: str | None, columns: Sequence[str]) -> Traits:
    if columns and not annotator:
        raise InputError(
            f"{table.source} has a column for each annotator, so its rows cannot describe them. "
            "Put the traits into a file with a row for each, and name it in data.traits_file."
        )
    return Traits.of(_values(table, annotator, columns) if annotator else {})


def _values(table: Table, who: str, columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """Returns each column's value for each person. One filled row is enough, but two must agree."""
    values = {}
    for column in columns:
        rows = pd.DataFrame({"name": table.column(who), "cell": table.column(column)}).drop_duplicates().astype(str)
        rows = rows.assign(name=rows["name"].map(normalise_name), key=rows["cell"].map(label_key))
        rows = rows[(rows["name"] != "") & ~rows["key"].isin(MISSING)].drop_duplicates(["name", "key"])
        if len(twice := rows[rows["name"].duplicated()]):
            name = twice["name"].iloc[0]
            first, second = rows.index[rows["name"] == name][:2]
            raise InputError(
                f"{name} has two values of {column}: {rows['cell'][first]} ({table.where(first)}) and "
                f"{rows['cell'][second]} ({table.where(second)}). A trait has one value for each person."
            )
        values["group" if column == LEWIDI_GROUP else column] = dict(zip(rows["name"], rows["cell"], strict=True))
    return values


def _makes_groups(cells: list[str]) -> bool:
    """Whether a column holds mostly numbers, or values that people share."""
    keys = list(map(label_key, cells))
    return len(set(keys)) <= max(2, 0.8 * len(keys)) or sum(map(is_number, keys)) > len(keys) / 2
