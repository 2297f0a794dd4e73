"""Assigning texts to splits so that no text is in two."""

import numpy as np
import pandas as pd

from annoshot.seeding import random_stream

SPLITS = ("train", "val", "test")


def draw_splits(text_keys: "pd.Series[str]", seed: int) -> "pd.Series[str]":
    """Splits the distinct texts 80/10/10."""
    text_number, distinct = pd.factorize(text_keys, sort=True)
    tenth = max(1, round(len(distinct) / 10))
    place = random_stream(seed, "split").permutation(len(distinct))[text_number]
    splits = np.select([place < tenth, place < 2 * tenth], ["test", "val"], "train")
    return pd.Series(splits, index=text_keys.index, dtype=str)


def separate_splits(text_keys: "pd.Series[str]", published: "pd.Series[str]") -> "pd.Series[str]":
    """Keeps published splits, but moves all copies of a text to the last split that has one.

    That direction never turns a test label into a training label.
    """
    order = published.map(SPLITS.index).groupby(text_keys).transform("max")
    return order.map(dict(enumerate(SPLITS))).astype(str)
