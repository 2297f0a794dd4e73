"""What annotators and questions are called outside this machine."""

import re
from collections.abc import Sequence


def aliases(names: Sequence[str], allowed: bool, kind: str = "annotator") -> dict[str, str]:
    """Returns what W&B calls each: a number, unless their names are allowed out."""
    return {name: name if allowed else f"{kind}-{number}" for number, name in enumerate(names, start=1)}


def question_aliases(names: Sequence[str], allowed: bool) -> dict[str, str]:
    """These are parts of keys, which W&B nests at dots and slashes."""
    return {name: re.sub("[./]", "_", alias) for name, alias in aliases(names, allowed, "question").items()}
