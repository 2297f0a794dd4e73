"""Declaring settings, and checking their values."""

import math
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar

from annoshot.core.errors import InputError
from annoshot.core.plugins import IMPORT_PATH
from annoshot.settings.lists import split_list


def setting(default: Any, meaning: str, **rules: Any) -> Any:
    """Declares a setting.

    The rules `choices`, `at_least`, `above` and `at_most` hold for a value, or for each in a list.
    With `extensible`, a choice may also be `package.module:Name`.
    With `by_question`, it may be several, each after `QUESTION:`.
    A list needs an entry, unless it `may_be_empty`.
    `replaced_by` names the keys that unset this one when a later file or an override gives them.
    """
    metadata = {"meaning": meaning, **rules}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class Schema:
    """All the settings of one command.

    Attributes:
        preset_folders: Below `configs/`. A preset is its file in each of these that has one, in turn.
        default_out: The output folder, with `{}` for the preset's or file's name.
    """

    preset_folders: ClassVar[tuple[str, ...]]
    default_out: ClassVar[str]

    out: str = setting("runs/run", "The output folder; unset is in runs/, named after the preset or file")

    def check(self) -> None:
        """Raises one `InputError` that lists every value outside its range."""
        faults = [
            f"{key} must be {demand}, not {one!r}."
            for key, declared, value in walk(self)
            for one in (value if isinstance(value, list) and value else [value])
            if one is not None and (demand := _unmet_demand(declared, one))
        ]
        if faults:
            raise InputError(" ".join(faults))

    def flat(self) -> dict[str, Any]:
        """Returns the values by dotted key."""
        values: dict[str, Any] = {}
        for key, _, value in walk(self):
            values |= {f"{key}.{name}": one for name, one in value.items()} if isinstance(value, dict) else {key: value}
        return values


def walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """Yields the dotted key, declaration and value of each setting."""
    for declared in fields(section):
        value = getattr(section, declared.name)
        if is_dataclass(value):
            yield from walk(value, f"{prefix}{declared.name}.")
        else:
            yield prefix + declared.name, declared, value


def _unmet_demand(declared: Field[Any], value: Any) -> str | None:
    rules = declared.metadata
    if value == [] and rules.get("may_be_empty"):
        return None
    if value in ("", []):
        return "filled in"
    chosen = [one.rpartition(":")[2] for one in split_list("", value)] if rules.get("by_question") else [value]
    if "choices" in rules and any(one not in rules["choices"] for one in chosen):
        if not rules.get("extensible"):
            return f"one of {', '.join(rules['choices'])}"
        if not IMPORT_PATH.fullmatch(str(value)):
            return f"one of {', '.join(rules['choices'])}, or your own as package.module:Name"
    if isinstance(value, list):
        return "a single value"
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if "at_least" in rules and value < rules["at_least"]:
        return f"at least {rules['at_least']}"
    if "above" in rules and value <= rules["above"]:
        return f"above {rules['above']}"
    if "at_most" in rules and value > rules["at_most"]:
        return f"at most {rules['at_most']}"
    return None
