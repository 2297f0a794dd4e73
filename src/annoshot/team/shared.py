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
_MOST_TEXTS_FOR_CURVATURE = 30_000  # With more, it comes from a sample, and a few steps do the work of one.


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
        return self._mean(axes), self._variance(axes)

    def refitted(
        self, axes: Features, seen: NDArray[np.bool_], precision: Floats, pull: Floats
    ) -> tuple["Shared", Floats, Floats]:
        """Takes a Newton step for the weights, with the items' own effects integrated out.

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
        prior_precision = 1 / _prior_variances(self.weight_variances, axes.shape[1])
        step = 1 + len(axes) // _MOST_TEXTS_FOR_CURVATURE
        rows = with_intercept(axes[::step])
        rows *= np.sqrt(step * precision[::step])[:, None]
        covariance = np.linalg.inv(np.diag(prior_precision) + rows.T @ rows).astype(np.float64)
        residuals = pull - precision[:, None] * self._mean(axes)
        gradient = np.vstack([residuals.sum(axis=0), (residuals.T.astype(axes.dtype) @ axes).T])
        weights = self.weights + covariance @ (gradient - prior_precision[:, None] * self.weights)
        fitted = replace(self, weights=weights, covariance=covariance)
        mean, variance = fitted._mean(axes), fitted._variance(axes[::step])
        if step > 1:  # Among so many, no item has a noticeable hold on its own prediction.
            variance = np.full(len(axes), variance.mean())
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

    def _mean(self, axes: Features) -> Floats:
        return np.asarray(self.weights[0] + axes @ self.weights[1:].astype(axes.dtype))

    def _variance(self, axes: Features) -> Floats:
        rows = with_intercept(axes)
        return np.asarray(np.einsum("ij,ij->i", rows @ self.covariance.astype(axes.dtype), rows).clip(0), np.float64)


def _bands(axes: int) -> Indices:
    return np.searchsorted(_BAND_STARTS, np.arange(axes), side="right") - 1


def _prior_variances(by_band: Floats, axes: int) -> Floats:
    return np.append(_INTERCEPT_VARIANCE, by_band[_bands(axes)])


def with_intercept(axes: Features) -> Features:
    return np.hstack([np.ones((len(axes), 1), axes.dtype), axes])
