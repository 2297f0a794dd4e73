"""Several files as one table: splits, parts, a file for each annotator, or labels beside their texts."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats import wide
from annoshot.corpus.formats.columns import prefix, spelt_like, usual
from annoshot.corpus.formats.files import FILE_TYPES
from annoshot.corpus.formats.sources import read_table
from annoshot.corpus.formats.table import Table, each, first_row
from annoshot.corpus.names import normalise_name
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.corpus.splits import SPLIT_OF_WORD
from annoshot.settings import DataSettings
from annoshot.settings.lists import list_override, override, split_list

FILE_NAME = "{file}"
_NOBODY = re.compile(r"(all|part|chunk|export|data|labels?|backup|copy|old|new|v|day|week)?")


def named_paths(path: str) -> list[Path]:
    """Returns the file or folder of `data.path`, or the several files that it lists."""
    whole = Path(path).expanduser()
    parts = [Path(part).expanduser() for part in split_list("data.path", path)] if "," in path[:100_000] else []
    return parts if len(parts) > 1 and parts[0].is_file() else [whole]


def table_files(folder: Path) -> list[Path]:
    """Returns the files of a folder whose endings are those of a supported format."""
    return [file for file in sorted(folder.glob("[!.~]*")) if file.suffix.casefold() in FILE_TYPES]


def split_files(files: Sequence[Path]) -> dict[str, Path]:
    """Returns those that are named after a split, such as `train.csv` or `MP_dev.json`."""
    found: dict[str, Path] = {}
    for file in files:
        splits = {SPLIT_OF_WORD[word] for word in re.split(r"[\W_]+", file.stem.casefold()) if word in SPLIT_OF_WORD}
        if len(splits) == 1 and found.setdefault(split := splits.pop(), file) != file:
            raise InputError(
                f"{file.parent} has two {split} files, {found[split].name} and {file.name}. Keep only one."
            )
    return found


def read_files(
    paths: Sequence[Path], data: DataSettings, read_elsewhere: Sequence[Path]
) -> tuple[Table, dict[str, str]]:
    """Returns the rows of a file, a folder or several files, and each file's split if its name gives one."""
    expected = [*(data.text_column or ()), data.annotator_column, *(data.label_column or ())]
    if len(paths) == 1 and not paths[0].is_dir():
        table = read_table(paths[0], expected)
        return _named_after_file(table) if data.annotator_column == FILE_NAME else table, {}
    source, elsewhere = listing(map(str, paths), most=3), [path.resolve() for path in read_elsewhere]
    files = [file for path in paths for file in (table_files(path) if path.is_dir() else [path])]
    if not (files := [file for file in dict.fromkeys(files) if file.resolve() not in elsewhere]):
        inside = [path.name for path in sorted(paths[0].glob("[!.]*/"))]
        raise InputError(f"{source} holds no table." + (f" Name one of its folders: {listing(inside)}." * bool(inside)))
    if "train" in (splits := split_files(files)):
        table = Table.concat(source, [read_table(file, expected) for file in splits.values()])
        if others := [file.name for file in files if file not in splits.values()]:
            table.left_out[f"Files named after no split ({listing(others, most=5)})"] = len(others)
        return table, {str(file): split for split, file in splits.items()}
    if splits:
        raise InputError(
            f"{source} has no file named after train, to go with {listing(file.name for file in splits.values())}. "
            "Name one file in data.path, or rename them."
        )
    tables = [read_table(file, expected) for file in files]
    with_texts = [table for table in tables if _text_columns(table, data)]
    if len(with_texts) == 1 < len(tables) and not data.texts_file and not _names_people(with_texts[0], data):
        labels = _concat(source, [table for table in tables if table is not with_texts[0]], data)
        return join_texts(labels, with_texts[0], data.id_column), {}
    return _concat(source, tables, data), {}


def join_texts(labels: Table, texts: Table, id_column: str | None) -> Table:
    """Adds the columns of a table of texts to each label's row. An id that is not named becomes `item_id`."""
    shared = [(same[0], name) for name in texts.names if (same := spelt_like(name, labels.names))]
    if id_column:
        pairs = [spelt_like(id_column, labels.names), spelt_like(id_column, texts.names) or usual(texts.names, "id")]
        shared = [(pairs[0][0], pairs[1][0])] if all(pairs) else []
    elif not shared and all(pairs := [usual(table.names, "id") for table in (labels, texts)]):
        shared = [(pairs[0][0], pairs[1][0])]
    if len(shared) > 1:
        shared = [pair for pair in shared if len(texts.peek(pair[1]).categories) == len(texts)] or shared
    if len(shared) != 1:
        raise Ambiguous(
            f"Cannot tell which column joins {labels.source} to {texts.source}. Give both the same column of ids.",
            [Reading(f"it is {name}", override("data.id_column", name)) for name, _ in shared],
        )
    (own_id, their_id), *_ = shared
    own, theirs = each(normalise_name, labels.column(own_id)), each(normalise_name, texts.column(their_id))
    distinct = pd.DataFrame({name: texts.peek(name).codes for name in texts.names}).drop_duplicates().index.to_numpy()
    if (twice := pd.Series(theirs[distinct]).duplicated().to_numpy()).any():
        row = distinct[first_row(twice)]
        raise InputError(f"{texts.where(row)} has the {their_id} {theirs[row]} of an earlier row. Keep one of them.")
    rows = pd.Index(np.asarray(theirs[distinct])).get_indexer(own.categories)[own.codes]
    if (rows < 0).any():
        row = first_row(rows < 0)
        raise InputError(
            f"{labels.where(row)} has the {own_id} {own[row]!r}, which {texts.source} lacks. Add its text."
        )
    joined = labels.with_column(own_id, own) if id_column else labels.without([own_id]).with_column("item_id", own)
    for name in texts.without([their_id, *joined.names]).names:
        joined = joined.with_column(name, texts.column(name)[distinct[rows]])
    return joined


def _concat(source: str, tables: list[Table], data: DataSettings) -> Table:
    """Files that name nobody are one person's each, if they hold labels of the same texts."""
    if data.annotator_column == FILE_NAME:
        return Table.concat(source, list(map(_named_after_file, tables)))
    table = Table.concat(source, tables)
    if len(tables) == 1 or data.wide_columns or _names_people(table, data) or wide.numbered_people(table.names):
        return table
    if any(map(wide.says_person, table.without(["annotator"]).names)):
        return table
    stems = [Path(own.source).stem for own in tables]
    odd = [stem for stem in stems if wide.names_a_summary(word := re.sub(r"\d+", "", stem)) or _NOBODY.fullmatch(word)]
    text = (_text_columns(table, data) or usual(table.names, "id") or table.names)[-1]
    texts = [set(own.peek(text).categories) for own in tables]
    if not odd and len(set.union(*texts)) < sum(map(len, texts)):
        return Table.concat(source, [_named_after_file(own, "annotator") for own in tables])
    readings = [Reading("each file is one person's, and has their name", override("data.annotator_column", FILE_NAME))]
    if 1 < len(others := [own.source for own, stem in zip(tables, stems, strict=True) if stem not in odd]) < len(stems):
        readings.insert(0, Reading(f"that holds for all but {listing(odd)}", list_override("data.path", others)))
    raise Ambiguous(
        f"Cannot tell who gave the labels in {source}: {listing(stems, most=5)} have no column of annotators. "
        "If each annotator has a column, set data.wide_columns.",
        readings,
    )


def _named_after_file(table: Table, column: str = FILE_NAME) -> Table:
    return table.with_column(column, pd.Categorical([Path(table.source).stem]).repeat(len(table)))


def _text_columns(table: Table, data: DataSettings) -> list[str]:
    named = [name for wanted in data.text_column or () for name in spelt_like(wanted, table.names)]
    return named or usual(table.names, "text") or [name for name in table.names if prefix(name) in ("input", "text")]


def _names_people(table: Table, data: DataSettings) -> bool:
    if data.annotator_column:
        return "{" in data.annotator_column or bool(spelt_like(data.annotator_column, table.names))
    return any(map(table.is_filled, usual(table.names, "annotator") + usual(table.names, "user")))
