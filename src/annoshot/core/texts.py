"""Making a text of several fields, and when two texts count as the same."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from annoshot.core.arrays import Indices


def join_fields(names: Sequence[str], values: Sequence[str]) -> str:
    """Returns one text: a lone field as it is, or a line `name: value` for each of several that is filled."""
    if len(names) == 1:
        return values[0].strip()
    return "\n".join(f"{name}: {value.strip()}" for name, value in zip(names, values, strict=True) if value.strip())


def canonical(text: str) -> str:
    """Returns a key that is equal for texts that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_id(text: str) -> str:
    """Returns an id that is the same in every file, and that no spreadsheet takes for a number."""
    return f"text-{hashlib.sha256(canonical(text).encode()).hexdigest()[:10]}"


def text_keys(texts: Iterable[str]) -> Indices:
    """Returns a number for each text, which is equal where the `canonical` forms are."""
    digests = (hashlib.blake2b(canonical(text).encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")
