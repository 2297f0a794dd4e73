"""The layouts of labelling tools and of LeWiDi, turned into a row per label.

The rows name their columns as MTurk does: `input.*` was shown or attached, and `answer.*` was
answered. `text.*` are the fields of one text.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError
from annoshot.corpus.formats import label_studio
from annoshot.corpus.formats.columns import usual
from annoshot.corpus.formats.table import NONE_CHOSEN, Origin, Table, column_key, first_row
from annoshot.corpus.readings import Ambiguous, Reading

Entry = dict[str, Any]

_UNNAMED_SESSION = re.compile(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d$")
_USERS = ".responses.users"
_ARGILLA_STATUS = "argilla_status"
_ARGILLA_BOOKKEEPING = re.compile(r"\.responses|\.suggestion|^(id|status|_server_id|inserted_at|updated_at)$")
# Columns that mark a row as no label: the values that do so, and what such rows are called.
_MARKS = {
    "AssignmentStatus": (["rejected"], "Rejected assignments"),  # MTurk
    "assignment_status": (["rejected"], "Rejected assignments"),
    "ASSIGNMENT:status": (["rejected", "skipped", "expired", "active"], "Rejected or unfinished assignments"),  # Toloka
    "_tainted": (["true", "1"], "Tainted judgements"),  # CrowdFlower
    "example_very_unclear": (["true", "1"], "Rows marked as very unclear"),  # GoEmotions
    _ARGILLA_STATUS: (["draft", "discarded"], "Draft and discarded responses"),
}


class MalformedEntry(Exception):
    """An entry breaks its format's rules. The message follows the entry's place."""


class Export(NamedTuple):
    """A format that nests labels within items.

    Attributes:
        name: For messages.
        matches: Knows its first entry.
        item: Returns an entry's text and ids.
        labels: Yields each person's answers to it, and a plural noun for anything that is left out.
    """

    name: str
    matches: Callable[[Entry], bool]
    item: Callable[[Entry], Entry]
    labels: Callable[[Entry], Iterator[Entry | str]]


def find_export(frame: pd.DataFrame) -> Export | None:
    """Returns the format of a file's first rows, unless they are a plain table."""
    first = dict(zip(map(str, frame.columns), frame.iloc[0].tolist(), strict=True))
    return next((export for export in _EXPORTS if export.matches(first)), None)


def unpack(export: Export, frame: pd.DataFrame, origin: Origin, labels: bool) -> tuple[pd.DataFrame, Counter[str]]:
    """Returns a row per label, or per item, and counts what is left out. An item without labels keeps one row."""
    numbers, rows, left_out = [], [], Counter[str]()
    names = frame.columns.tolist()
    for number, *values in frame.itertuples(name=None):
        entry = {name: value for name, value in zip(names, values, strict=True) if not _is_absent(value)}
        try:
            item, found = export.item(entry), list(export.labels(entry)) if labels else []
        except MalformedEntry as error:
            raise InputError(f"{origin.row} {number} of {origin.file} {error}.") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            where = f"{origin.row} {number} of {origin.file}"
            raise InputError(f"{where} is not in {export.name}'s layout: {cause}.") from error
        for label in found or [{}]:
            if isinstance(label, str):
                left_out[label] += 1
            else:
                numbers.append(number)
                rows.append(item | label)
    return pd.DataFrame(rows, index=pd.Index(numbers), dtype=object), left_out


def accepted_rows(table: Table, label_columns: Sequence[str | None], all_submitted: bool | None = None) -> Table:
    """Leaves out the rows that a tool marks as rejected, unfinished or unclear.

    Args:
        table: Has a row per label.
        label_columns: Are read as labels, even if one is such a mark.
        all_submitted: The setting of that name, or None in a command without it.
    """
    for name, (values, what) in _MARKS.items():
        if table.find(name) and column_key(name) not in map(column_key, filter(None, label_columns)):
            marks = table.column(name)
            table = table.keep(~marks.isin([mark for mark in marks.categories if mark.casefold() in values]), what)
    if not len(table):
        raise InputError(f"No row of {table.source} is left." + "".join(f" {what}: all." for what in table.left_out))
    if table.find(_ARGILLA_STATUS) and not all_submitted and "unknown" in (marks := table.column(_ARGILLA_STATUS)):
        raise Ambiguous(
            f"{table.where(first_row(marks == 'unknown'))} does not say whether its responses were submitted, so they "
            "may be drafts or discarded. Export dataset.records.to_list(flatten=True) as JSON, which says so.",
            [] if all_submitted is None else [Reading("all were submitted", "data.all_submitted=true")],
        )
    return table


def refuse_unnamed_sessions(table: Table) -> None:
    if table.origins[0].format.startswith("Prodigy"):
        answered = np.any([table.peek(name) != "" for name in table.names if name.startswith("answer.")], axis=0)
        if (unnamed := answered & (table.column("annotator") == "")).any():
            raise InputError(
                f"{table.where(first_row(unnamed))} comes from an unnamed session. Put the person's name in its "
                "_annotator_id, or give a folder with a file for each person."
            )


def pair_labels(annotators: Any, labels: Any) -> list[tuple[str, Any]]:
    """Returns who gave which label, from two lists or two comma-separated strings."""
    names, given = (one.split(",") if isinstance(one, str) else one for one in (annotators, labels))
    if len(names) != len(given):
        raise MalformedEntry(f"has {len(names)} annotators but {len(given)} labels")
    return [(str(name).strip(), label) for name, label in zip(names, given, strict=True)]


def _is_absent(value: Any) -> bool:
    return value is pd.NA or (isinstance(value, float) and value != value)


def _is_lewidi(entry: Entry) -> bool:
    labelled = "annotations" in entry and ("annotators" in entry or isinstance(entry["annotations"], dict))
    return "text" in entry and (labelled or "annotation task" in entry)


def _lewidi_item(entry: Entry) -> Entry:
    text = entry["text"]
    if isinstance(text, str) and text.startswith('{"'):  # ConvAbuse's four turns
        with suppress(json.JSONDecodeError):
            text = json.loads(text)
    return {"text": text} | {name: entry[name] for name in ("id", "split") if name in entry}


def _lewidi_labels(entry: Entry) -> Iterator[Entry]:
    labels = entry["annotations"]
    pairs = list(labels.items()) if isinstance(labels, dict) else pair_labels(entry["annotators"], labels)
    if entry.get("annotation task") == "natural language inference":  # VariErrNLI allows several classes.
        pairs = [(annotator, str(label).split(",")) for annotator, label in pairs]
    info = entry.get("other_info") or {}
    others = info.get("other annotations") or info.get("other_annotations") or {}
    further = {task: cells for task, given in others.items() if len(cells := str(given).split(",")) == len(pairs)}
    if len(groups := str(info.get("annotators group")).split(",")) == len(pairs) and "annotators group" in info:
        further["annotator_group"] = [info.get(group.strip(), group) for group in groups]
    # The numbers restart in each split.
    ids = {"id": f"{entry['split']}-{entry['id']}"} if "id" in entry and "split" in entry else {}
    for place, (annotator, label) in enumerate(pairs):
        yield ids | {"annotator": annotator, "label": label} | {task: given[place] for task, given in further.items()}


def _prodigy_item(task: Entry) -> Entry:
    unread = ("answer", "accept", "label", "options", "config")
    shown = {key: value for key, value in task.items() if key not in unread and not key.startswith("_")}
    return {"task_id": task.get("_input_hash"), "input": shown}


def _prodigy_labels(task: Entry) -> Iterator[Entry | str]:
    answer, who = task["answer"], task.get("_annotator_id") or task.get("_session_id")
    if answer == "ignore" or (answer == "reject" and "accept" in task):
        yield "Ignored tasks and rejected choices"
        return
    if not who or _UNNAMED_SESSION.search(str(who)):
        who = None
    if "accept" in task:
        answers = {"accept": task["accept"] or NONE_CHOSEN}
    else:
        name = task.get("label", "accepted")
        answers = {name: {"accept": name, "reject": f"not {name}"}[answer]}
    yield {"annotator": who, "answer": answers, "timestamp": task.get("_timestamp")}


def _argilla_item(record: Entry) -> Entry:
    if "fields" in record:
        return {"task_id": record.get("id"), "text": record["fields"], "input": record.get("metadata") or {}}
    shown = {key: value for key, value in record.items() if not _ARGILLA_BOOKKEEPING.search(key)}
    return {"task_id": record.get("id"), "input": shown}


def _argilla_labels(record: Entry) -> Iterator[Entry]:
    answers: dict[tuple[str, str | None], Entry] = {}
    if "fields" in record:
        for question, responses in (record.get("responses") or {}).items():
            for response in _listed(responses):
                answers.setdefault((response["user_id"], response.get("status")), {})[question] = response["value"]
    for question in (key.removesuffix(_USERS) for key in record if key.endswith(_USERS)):
        pairs = pair_labels(_listed(record[question + _USERS]), _listed(record.get(f"{question}.responses")))
        statuses = _listed(record.get(f"{question}.responses.status")) or [None] * len(pairs)
        for (user, value), status in zip(pairs, statuses, strict=True):
            answers.setdefault((user, status), {})[question] = value
    for (user, status), given in answers.items():
        yield {"annotator": user, "answer": given, _ARGILLA_STATUS: status or "unknown"}


def _nested_key(entry: Entry) -> str | None:
    """Returns the key under which an entry lists its labels, each with its giver."""
    for key, value in entry.items():
        first = value[0] if isinstance(value, list | np.ndarray) and len(value) else None
        if isinstance(first, dict) and len(first) > 1 and (usual(first, "annotator") or usual(first, "user")):
            return key
    return None


def _is_nested(entry: Entry) -> bool:
    """A table with a row per label may list something else with its users, such as comments."""
    names = [name for name in entry if name != _nested_key(entry)]
    return (
        len(names) < len(entry) and not usual(names, "annotator") and not str(_nested_key(entry)).startswith("Comments")
    )


def _nested_item(entry: Entry) -> Entry:
    """The item's own `label` is an aggregate."""
    left_out = (_nested_key(entry), *usual(entry, "label"))
    item = {key: value for key, value in entry.items() if key not in left_out}
    if not usual(item, "text") and (tokens := [key for key in item if key.endswith("tokens")]):  # As in HateXplain
        item["text"] = " ".join(item.pop(tokens[0]))
    return item


def _nested_labels(entry: Entry) -> Iterator[Entry]:
    for label in entry[key] if (key := _nested_key(entry)) else ():
        who = (usual(label, "annotator") or usual(label, "user") or [""])[0]
        own = [name for name in label if not usual([name], "id") and not usual([name], "text")]  # Not the item's
        yield {"annotator" if name == who else name: label[name] for name in own}


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        raise MalformedEntry("holds its responses as text, not as lists. Export JSON or Parquet")
    return [] if values is None else list(values)


_EXPORTS = (
    Export("Label Studio", label_studio.is_task, label_studio.item, label_studio.labels),
    Export(
        "Prodigy",
        lambda entry: "answer" in entry and bool(entry.keys() & {"_input_hash", "_annotator_id", "_session_id"}),
        _prodigy_item,
        _prodigy_labels,
    ),
    Export(
        "Argilla",
        lambda entry: entry.keys() >= {"fields", "responses"} or any(key.endswith(_USERS) for key in entry),
        _argilla_item,
        _argilla_labels,
    ),
    Export("LeWiDi", _is_lewidi, _lewidi_item, _lewidi_labels),
    Export("nested", _is_nested, _nested_item, _nested_labels),
)
