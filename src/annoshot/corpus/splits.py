"""Assigning texts to splits so that no text is in two."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from annoshot.core.seeds import derive_seed
from annoshot.core.texts import canonical

SPLITS = ("train", "val", "test")
SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def draw_splits(text_keys: "pd.Series[str]", seed: int, drawn: Sequence[str] = ("val", "test")) -> "pd.Series[str]":
    """Gives each drawn split about a tenth of the texts, by a hash of each, so that adding texts moves no other.

    Only where a split of a tiny corpus would stay empty does it take a text from the largest.
    """
    text_number, distinct = pd.factorize(text_keys)
    draws = np.array([derive_seed(seed, "split", key) for key in distinct.tolist()]) / 2**32
    splits = np.select([draws < 0.1, draws < 0.2], ["test", "val"], "train")
    splits[~np.isin(splits, drawn)] = "train"
    for split in ("train", *reversed(drawn)):
        largest = max((np.flatnonzero(splits == other) for other in SPLITS), key=len)
        if split not in splits and len(largest) > 1:
            splits[largest[draws[largest].argmin()]] = split
    return pd.Series(splits[text_number], index=text_keys.index, dtype=str)


def fill_splits(items: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Draws `val` and `test`, where empty, from the training texts. Also returns which those were."""
    empty = tuple(split for split in ("val", "test") if not (items["split"] == split).any())
    training = items[items["split"] == "train"]
    if not empty or training.empty:
        return items, ()
    drawn = draw_splits(training["text"].map(canonical), seed, empty).reindex(items.index)
    return items.assign(split=drawn.fillna(items["split"])), empty


def separate_splits(text_keys: "pd.Series[str]", published: "pd.Series[str]") -> "pd.Series[str]":
    """Returns, for each row, the last published split that has its text."""
    order = published.map(SPLITS.index).groupby(text_keys).transform("max")
    return order.map(dict(enumerate(SPLITS))).astype(str)
