"""Column settings with placeholders, such as `{annotator}_{question}`."""

import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from annoshot.core.errors import InputError
from annoshot.corpus.formats.columns import without_prefix
from annoshot.corpus.formats.table import column_key

_PLACEHOLDER = re.compile(r"\{(annotator|question|class|slot|text)\}")
_JOINTS = " _-.:"


def placeholders(pattern: str) -> list[str]:
    return _PLACEHOLDER.findall(pattern)


def having(placeholder: str, patterns: Iterable[str | None]) -> list[str]:
    return [pattern for pattern in patterns if pattern and placeholder in placeholders(pattern)]


def stem(pattern: str) -> str:
    """Returns what a pattern says beside its placeholders: `rude` for `rude.{class}`."""
    return without_prefix(_PLACEHOLDER.sub("", pattern).replace("*", "")).strip(_JOINTS)


def cut_out(name: str, start: int, end: int) -> str:
    """Returns a name without a part of it, and without the character that joined that part on."""
    before, after = name[:start].rstrip(_JOINTS), name[end:]
    return before + after if before else after.lstrip(_JOINTS)


def matches_pattern(name: str, pattern: str) -> bool:
    """For a name, or a pattern with `*` and no placeholder."""
    return column_key(name) == column_key(pattern) or fnmatchcase(column_key(name), column_key(pattern))


def match_columns(pattern: str, names: Sequence[str]) -> dict[str, re.Match[str]]:
    """Returns the columns that fit, with what each placeholder stands for.

    `Bo Li_hate_speech` can be cut in three places. The cut that leaves the fewest gaps among all columns is taken.
    """
    used = placeholders(pattern)
    if len(set(used)) < len(used):
        raise InputError(f"{pattern} has the same placeholder twice. Use * for a part that does not matter.")
    cuts = [_matches(pattern, names, joint, anything) for joint in (r"\g<0>", "[ _]") for anything in (".+?", ".+")]
    cuts = [found for found in cuts if len(found) == len(cuts[-1])]
    return min(cuts, key=lambda found: math.prod(len({match[part] for match in found.values()}) for part in used))


def _matches(pattern: str, names: Sequence[str], joint: str, anything: str) -> dict[str, re.Match[str]]:
    pieces = _PLACEHOLDER.split(pattern)
    pieces[::2] = (re.sub(r"\\ |_", joint, re.escape(piece)).replace(r"\*", ".*") for piece in pieces[::2])
    pieces[1::2] = (f"(?P<{part}>{anything})" for part in pieces[1::2])
    expression, found = re.compile("".join(pieces), re.IGNORECASE | re.DOTALL), {}
    for name in names:
        after_prefix = len(name) - len(without_prefix(name))
        if match := expression.fullmatch(name, after_prefix) or expression.fullmatch(name):
            found[name] = match
    return found
