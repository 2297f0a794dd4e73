"""Files of named arrays and plain values, which load without running any code."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import fields as declared_fields
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import Transaction, atomic_write


def save_archive(path: Path, fields: Mapping[str, Any], version: int, transaction: Transaction | None = None) -> None:
    """Writes an `.npz` file. Values that are not arrays go into one JSON entry."""
    arrays: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in fields.items() if name not in arrays}
    with transaction.open(path) if transaction else atomic_write(path) as file:
        np.savez(file, json=json.dumps(others | {"format_version": version}), **arrays)


def load_archive(path: Path, newest: int, remedy: str) -> tuple[dict[str, Any], int]:
    """Returns what `save_archive` was given: the fields and their format's version."""
    try:
        with np.load(path) as archive:
            fields = dict(archive)
        fields |= json.loads(str(fields.pop("json")))
        version = fields.pop("format_version")
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is missing or damaged ({first_line(error)}). {remedy}") from error
    refuse_newer_format(path, version, newest)
    return fields, version


def flattened(value: Any, prefix: str = "") -> dict[str, Any]:
    """Returns a dataclass's fields, and those of the dataclasses in it under dotted names."""
    flat: dict[str, Any] = {}
    for field in declared_fields(value):
        inner, name = getattr(value, field.name), prefix + field.name
        flat |= flattened(inner, f"{name}.") if is_dataclass(inner) else {name: inner}
    return flat


def unflattened(flat: Mapping[str, Any], parts: Mapping[str, Callable[..., Any]]) -> dict[str, Any]:
    """Undoes `flattened`, given what builds the part of each name."""
    fields, inner = {}, dict[str, dict[str, Any]]()
    for key, value in flat.items():
        name, _, rest = key.partition(".")
        if rest:
            inner.setdefault(name, {})[rest] = value
        else:
            fields[name] = tuple(value) if isinstance(value, list) else value
    return fields | {name: parts[name](**unflattened(own, parts)) for name, own in inner.items()}
