"""The array types of the whole package."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Features = NDArray[np.floating]


def count_pairs(rows: Indices, columns: Indices, shape: tuple[int, int]) -> Indices:
    """Returns a table of how often each pair occurs."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def sums_by(groups: Indices, values: Floats, count: int) -> Floats:
    """Returns shape (count, columns): the sum of each group's rows."""
    return np.column_stack([np.bincount(groups, column, count) for column in values.T]).astype(np.float64)


def positions_in(ascending: Indices, values: Indices) -> Indices:
    """Returns where each value stands, or -1 if it does not."""
    places = ascending.searchsorted(values)
    return np.where(ascending.searchsorted(values, side="right") > places, places, -1)
