"""What everyone has in common: a regression on the texts' axes, and an effect of each item's own."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices

# Where the variances start, and how many parameters' worth of evidence that counts for
_INTERCEPT_VARIANCE = 9.0
_FIRST_WEIGHT_VARIANCE, _WEIGHT_COUNT = 2.0, 1
_FIRST_SEEN_ITEM_VARIANCE, _ITEM_COUNT = 2.0, 4
_BAND_STARTS = (0, 8, 32)  # The axes of a band share a prior variance.
_TEXTS_AT_ONCE = 8192


@dataclass(frozen=True)
class Shared:
    """A Gaussian over the regression's weights.

    Attributes:
        weights: Shape (1 + axes, latent numbers that depend on the text). The first row is the intercept.
        covariance: That of each column.
        weight_variances: The prior's, for each band of axes.
        item_variances: Of the items' own effects: for texts that the encoder has not seen, and for those that it has.
    """

    weights: Floats
    covariance: Floats
    weight_variances: Floats
    item_variances: Floats

    @classmethod
    def first(cls, axes: int, size: int, unseen_variance: float) -> "Shared":
        variances = np.full(len(_BAND_STARTS), _FIRST_WEIGHT_VARIANCE)
        item_variances = np.array([unseen_variance, _FIRST_SEEN_ITEM_VARIANCE])
        return cls(np.zeros((1 + axes, size)), np.diag(_prior_variances(variances, axes)), variances, item_variances)

    def predict(self, axes: Features) -> tuple[Floats, Floats]:
        """Returns the regression's mean and variance for each text."""
        mean, variance = np.empty((len(axes), self.weights.shape[1])), np.empty(len(axes))
        weights, covariance = self.weights.astype(axes.dtype), self.covariance.astype(axes.dtype)
        for part in _parts(len(axes)):
            rows = _with_intercept(axes[part])
            mean[part], variance[part] = rows @ weights, np.einsum("ij,ij->i", rows @ covariance, rows)
        return mean, variance.clip(0)

    def refitted(
        self, axes: Features, seen: NDArray[np.bool_], precision: Floats, pull: Floats
    ) -> tuple["Shared", Floats, Floats]:
        """Fits the weights, with the items' own effects integrated out.

        Args:
            axes: Of the labelled items.
            seen: Whether the encoder trained on each.
            precision: How much each item's labels say about its position.
            pull: That times the position which they suggest.

        Returns:
            The fit, and the mean and variance of each item's position as the labels of all other items predict it.
        """
        own_variance = self.item_variances[seen.astype(int)]
        precision, pull = precision / (1 + own_variance * precision), pull / (1 + own_variance * precision)[:, None]
        squares, products = np.diag(1 / _prior_variances(self.weight_variances, axes.shape[1])), 0 * self.weights
        for part in _parts(len(axes)):
            rows = _with_intercept(axes[part])
            products += rows.T @ pull[part].astype(rows.dtype)
            rows *= np.sqrt(precision[part])[:, None]
            squares += rows.T @ rows
        covariance = np.linalg.inv(squares).astype(np.float64)
        fitted = replace(self, weights=covariance @ products, covariance=covariance)
        mean, variance = fitted.predict(axes)
        from_others = (1 - variance * precision).clip(1e-3)
        return fitted, (mean - variance[:, None] * pull) / from_others[:, None], own_variance + variance / from_others

    def with_learnt_spreads(
        self, first: "Shared", seen: NDArray[np.bool_], surprise: Floats, expected: Floats
    ) -> "Shared":
        """Takes one step of MacKay's update towards the most probable prior variances.

        Args:
            first: Where the fit began.
            seen: As for `refitted`.
            surprise: Each item's gradient of the evidence with respect to its predicted position.
            expected: The variance which that gradient should have.
        """
        size, kind, bands = self.weights.shape[1], seen.astype(int), _bands(len(self.weights) - 1)
        squares = self.item_variances**2 * np.bincount(kind, (surprise**2).sum(axis=1), 2)
        settled = self.item_variances * size * np.bincount(kind, expected, 2)
        item_variances = (squares + _ITEM_COUNT * first.item_variances) / (settled + _ITEM_COUNT)
        sizes = np.bincount(bands, (self.weights[1:] ** 2).sum(axis=1), len(_BAND_STARTS))
        shares = 1 - np.diag(self.covariance)[1:] / self.weight_variances[bands]
        settled = size * np.bincount(bands, shares, len(_BAND_STARTS)).clip(0)
        weight_variances = (sizes + _WEIGHT_COUNT * first.weight_variances) / (settled + _WEIGHT_COUNT)
        return replace(self, weight_variances=weight_variances, item_variances=item_variances)


def _bands(axes: int) -> Indices:
    return np.searchsorted(_BAND_STARTS, np.arange(axes), side="right") - 1


def _prior_variances(by_band: Floats, axes: int) -> Floats:
    return np.append(_INTERCEPT_VARIANCE, by_band[_bands(axes)])


def _with_intercept(axes: Features) -> Features:
    return np.hstack([np.ones((len(axes), 1), axes.dtype), axes])


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _TEXTS_AT_ONCE) for start in range(0, count, _TEXTS_AT_ONCE)]
