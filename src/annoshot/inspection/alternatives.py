"""Trying the readings of an ambiguous file, to say what each would give."""

import shlex
import time
from collections.abc import Callable

from annoshot.core.errors import InputError
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.readings import MOST_READINGS, Ambiguous, Reading

_MOST_SECONDS, _MOST_TRIALS = 15, 60  # Then the rest are offered untried.


def with_counts(doubt: Ambiguous, read: Callable[[list[str]], Annotations]) -> Ambiguous:
    """Returns the doubt with its readings counted. One that leaves another doubt is followed up until it is whole.

    Args:
        doubt: What reading the file raised.
        read: Reads it again, with these settings added.
    """
    waiting, counted, started = list(doubt.readings), list[Reading](), time.monotonic()
    for _ in range(_MOST_TRIALS):
        if not waiting or len(counted) == MOST_READINGS or time.monotonic() - started > _MOST_SECONDS:
            break
        reading = waiting.pop(0)
        try:
            counted.append(reading._replace(counts=_counts(read(shlex.split(reading.settings)))))
        except Ambiguous as further:
            # Each of the first readings keeps a place.
            room = max(1, MOST_READINGS - len(counted) - len(waiting))
            waiting[:0] = (_both(reading, other) for other in further.readings[: min(room, 3)])
        except InputError:
            continue
    return Ambiguous(doubt.problem, [*counted, *waiting] or doubt.readings)


def _both(first: Reading, second: Reading) -> Reading:
    words = {word.partition("=")[0]: word for word in shlex.split(f"{first.settings} {second.settings}")}
    return Reading(f"{first.condition}, and {second.condition}", shlex.join(words.values()))


def _counts(read: Annotations) -> str:
    asked = f"{len(read.questions)} questions" if read.questions else f"{len(read.classes)} classes"
    return f"{len(read.items):,} items, {len(read.annotators):,} annotators, {len(read.labels):,} labels, {asked}"
