"""When two texts count as the same."""

import unicodedata


def canonical(text: str) -> str:
    """Returns a key that is equal for texts that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
