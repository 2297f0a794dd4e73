"""Settings that hold a list, as they are typed on a command line."""

import json
import re
import shlex
from collections.abc import Callable, Iterable

import yaml

from annoshot.core.errors import InputError

_ITEM = re.compile(r"""(?:^|,)\s*(?:('(?:[^']|'')*'|"(?:[^"\\]|\\.)*")\s*(?=,|$)|([^,]*))""")
_NEEDS_QUOTES = re.compile(r"""[,\n\[\]]|^['"\s]|\s$""")


def split_list(key: str, text: str) -> list[str]:
    """Returns the items of `a,b` or `[a, 'b, c']`. Only commas and quotes mean anything, so `010` and `*` stay."""
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    elif text.startswith("[") and "]" not in text:
        raise InputError(f"Cannot read the value of {key}: {text!r}. Check brackets and quotes.")
    try:
        items = [yaml.safe_load(quoted) if quoted else bare.strip() for quoted, bare in _ITEM.findall(text)]
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read the value of {key}: {text!r}. Check its backslashes.") from error
    return [item for item in items if item]


def join_list(items: Iterable[str]) -> str:
    """Undoes `split_list`."""
    return ",".join(json.dumps(item, ensure_ascii=False) if _NEEDS_QUOTES.search(item) else item for item in items)


def by_question(items: Iterable[str], is_question: Callable[[str], bool]) -> dict[str, list[str]]:
    """Divides `a,b,tone:low,high` into what is said of each question. What comes before any is under `""`."""
    found: dict[str, list[str]] = {}
    current = ""
    for item in items:
        name = next((item[:end] for end, mark in enumerate(item) if mark == ":" and is_question(item[:end])), "")
        if name:
            found[current := name], item = [], item[len(name) + 1 :].strip()
        found.setdefault(current, []).append(item)
    return found


def override(key: str, value: str) -> str:
    """Returns `key=value` as one word for a shell."""
    return shlex.quote(f"{key}={value}")


def list_override(key: str, items: Iterable[str]) -> str:
    """Returns `key=a,b` as one word for a shell, such that the setting gets exactly these items."""
    text = join_list(items)
    return shlex.quote(f"{key}=[{text}]" if text in ("None", "null") else f"{key}={text}")
