"""Estimates with 95% intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from annoshot.core.arrays import Floats
from annoshot.core.console import number, signed


class Interval(NamedTuple):
    """An estimate with its 95% interval. Any of the three may be NaN."""

    estimate: float
    low: float
    high: float

    @classmethod
    def of_resamples(cls, statistic: Floats) -> "Interval":
        """Returns the percentile interval of a statistic of each column of `resample_weights`."""
        estimate, resampled = float(statistic[0]), statistic[1:]
        if np.isnan(resampled).all():
            return cls(estimate, np.nan, np.nan)
        return cls(estimate, *np.nanquantile(resampled, [0.025, 0.975]))

    @classmethod
    def of_spread(cls, statistic: Floats) -> "Interval":
        """Does so for a spread among annotators, around its estimate. Resampling adds noise, which inflates it."""
        if np.isnan(statistic[1:]).all():
            return cls.of_resamples(statistic)
        shifted = statistic[1:] - np.nanmedian(statistic[1:]) + statistic[0]
        return cls.of_resamples(np.append(statistic[0], shifted.clip(0)))

    @classmethod
    def of_mean(cls, values: ArrayLike) -> "Interval":
        """Returns the mean with Student's interval, which one value cannot give."""
        sample = np.asarray(values, dtype=float)
        mean = float(sample.mean())
        if len(sample) < 2:
            return cls(mean, np.nan, np.nan)
        margin = float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / np.sqrt(len(sample)))
        return cls(mean, mean - margin, mean + margin)

    def level(self) -> str:
        """Returns it without signs, as suits a score."""
        return number(self.estimate) if np.isnan(self.low) else f"{self.estimate:.3f} [{self.low:.3f}, {self.high:.3f}]"

    def text(self, digits: int = 3) -> str:
        """Returns it with signs, as suits a difference."""
        estimate, low, high = (signed(value, digits) for value in self)
        return estimate if np.isnan(self.low) else f"{estimate} [{low}, {high}]"
