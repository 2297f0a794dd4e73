"""When two labels are the same, and which cells hold none."""

import functools
import re
from collections.abc import Iterable

from annoshot.core.errors import InputError
from annoshot.core.texts import canonical

MAX_CLASSES = 101  # A slider from 0 to 100
# These tables go by `label_key`.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
YES_OR_NO = {**dict.fromkeys(("0", "no", "n", "false"), 0), **dict.fromkeys(("1", "yes", "y", "true"), 1)}

_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*|,0{1,2})?|\.\d+)(e[+-]?\d\d?)?", re.ASCII)


@functools.lru_cache(4096)
def label_key(label: str) -> str:
    """Returns a key that is equal for `1` and `1.0`, and for `Yes.` and `yes `."""
    key = canonical(label).replace("\N{MINUS SIGN}", "-").removesuffix(".")
    return f"{float(key.replace(',', '.')) + 0.0:.15g}" if is_number(key) else key


def label_keys(labels: Iterable[str], classes: Iterable[str] = (), skipped: Iterable[str] = ()) -> dict[str, str]:
    """Returns the key of each label that is not missing. Where all say yes or no, `yes`, `true` and `1` share one.

    Args:
        labels: All the spellings in a column.
        classes: Names that are labels, even if they look like `NA`. They get keys too.
        skipped: Further values that mean no label.
    """
    declared = {name: label_key(name) for name in classes}
    missing = (MISSING - set(declared.values())) | set(map(label_key, skipped))
    keys = {label: key for label in labels if (key := label_key(label)) not in missing} | declared
    if set(keys.values()) <= YES_OR_NO.keys():
        return {label: str(YES_OR_NO[key]) for label, key in keys.items()}
    return keys


def yes_or_no(cell: str, where: str) -> int | None:
    """Returns the class in a published corpus's cell, or None if it is empty."""
    if (key := label_key(cell)) and key not in YES_OR_NO:
        raise InputError(f"{where} has the label {cell!r}. A label must be 0, 1, no or yes, or empty.")
    return YES_OR_NO.get(key)


def is_number(key: str) -> bool:
    return bool(_NUMBER.fullmatch(key))
