"""Label Studio's tasks, as it imports and exports them."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from annoshot.corpus.formats.table import cell_text

# Its exports have an `annotator` of their own, which numbers the accounts, so ours goes by another name.
ASSIGNED_TO = "assigned_to"
PATH_JOINT = " › "
_KINDS = ("choices", "taxonomy", "rating", "number")


def tasks(items: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns the tasks to import, for rows of `item_id`, `annotator` and `text`."""
    return [{"data": row} for row in items.rename(columns={"annotator": ASSIGNED_TO}).to_dict("records")]


def is_task(entry: dict[str, Any]) -> bool:
    """Whether an entry is a task to import, or one from the JSON export."""
    wraps_all = entry.keys() <= {"id", "data", "predictions", "meta"}
    return isinstance(entry.get("data"), dict) and (wraps_all or "annotations" in entry or "completions" in entry)


def item(task: dict[str, Any]) -> dict[str, Any]:
    """The label is there even if nobody has answered, as in a sheet."""
    return {"task_id": task.get("id"), "input": task["data"], "answer": {"label": None}}


def labels(task: dict[str, Any]) -> Iterator[dict[str, Any] | str]:
    for annotation in task.get("annotations") or task.get("completions") or []:
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            yield "Cancelled annotations"
            continue
        answers: dict[str, list[Any]] = {}
        for result in annotation["result"]:
            if given := _answers(result.get("value", {})):
                answers.setdefault(result["from_name"], []).extend(given)
            else:
                yield "Results that are not a choice, a taxonomy or a rating of the whole text"
        who = annotation.get("completed_by")
        yield {
            "annotator": who.get("email") or who["id"] if isinstance(who, dict) else who,
            "answer": answers or {"label": []},
            "updated_at": annotation.get("updated_at") or annotation.get("created_at"),
        }


def unwrap(cell: str) -> str:
    """Returns the label in a cell of the CSV or JSON-MIN export, such as `[{"rating": 5}]`. Other cells stay."""
    if not cell.startswith(("{", "[{")):
        return cell
    try:
        values = json.loads(cell if cell.startswith("[") else f"[{cell}]")
        return cell_text([answer for value in values for answer in _answers(value)]) or cell
    except (ValueError, TypeError, RecursionError):
        return cell


def _answers(value: dict[str, Any]) -> list[Any]:
    """Returns what a result says about the whole text, which is nothing for a span or free text."""
    kind = next((kind for kind in _KINDS if kind in value), None)
    if kind is None or "start" in value:
        return []
    if kind == "taxonomy":
        return [PATH_JOINT.join(path) for path in value[kind]]
    return list(value[kind]) if kind == "choices" else [value[kind]]
