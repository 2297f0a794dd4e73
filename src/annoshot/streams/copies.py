"""Telling which texts are retweets or duplicates of each other."""

import html
import re
from collections.abc import Sequence

import numpy as np

from annoshot.stream_sim.forgetting import Indices
from annoshot.texts import canonical

_RETWEET = re.compile(r"\b[rm]t:? ?@\w+:?")
_CUT_OFF = re.compile(r" ?\S*\.\.\.$")  # The last word may be incomplete.
_NOT_CONTENT = re.compile(r"https?:\S*|(?:\bvia )?@\w+|\W")
_SHORTEST_STEM = 30


def text_families(texts: Sequence[str]) -> Indices:
    """Numbers the texts so that copies share a number.

    Copies may differ in case, spacing, punctuation, links and mentions. A retweet may add a
    comment in front, and may be cut short with an ellipsis.
    """
    keys, stems = [], set()
    for text in texts:
        plain = canonical(html.unescape(text))
        quoted = _RETWEET.split(plain)[-1]
        stem = _NOT_CONTENT.sub("", _CUT_OFF.sub("", quoted))
        if quoted.endswith("...") and len(stem) >= _SHORTEST_STEM:
            stems.add(stem)
            keys.append(stem)
        else:
            keys.append(_NOT_CONTENT.sub("", quoted) or plain)
    numbers: dict[str, int] = {}
    head = ""
    for key in sorted(set(keys)):  # All that continue a stem follow it.
        if not (head in stems and key.startswith(head)):
            head = key
        numbers[key] = numbers.get(head, len(numbers))
    return np.array([numbers[key] for key in keys], dtype=np.int64)
