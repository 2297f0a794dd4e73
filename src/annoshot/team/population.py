"""How people differ, learnt from all of them, and so what to expect of one who has labelled nothing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.team import slips
from annoshot.team.links import Link
from annoshot.team.posterior import Posterior

# Where the spreads start, in log-odds: of the intercepts, styles, slope and factors. The labels then move them.
_FIRST_SPREADS = np.array([2.0, 0.5, 0.12, 0.7])
_MOST_SLOPE_WIDENING = 3.0
_FIRST_TRAIT_SHARE = 1.0
# How much evidence each starting value counts for, in people or in parameters
_SPREAD_COUNT = 8
_TRAIT_COUNT = 30
_INDEPENDENCE_COUNT = 20
_SLIP_COUNT = 20
_ROUNDS_FOR_SPREADS = 5
_MOST_FACTOR_AXES = 12
_MOST_FACTORS = 24


@dataclass(frozen=True)
class Parameters:
    """What each person has: an intercept for each latent number, a slope, and factors for kinds of text.

    Attributes:
        pivot: The typical annotator's latent numbers around which the slope turns.
        axis_scales: One for each of the texts' first axes that has factors.
        first_spreads: Where the spread of each kind of parameter starts.
    """

    size: int
    pivot: Floats
    axis_scales: Floats
    first_spreads: Floats

    @classmethod
    def of(cls, link: Link, axes: Features, factor_scale: float, factors: int | None = None) -> "Parameters":
        used = axes[:, : (factors or min(_MOST_FACTOR_AXES * link.text_size, _MOST_FACTORS)) // link.text_size]
        spread = np.sqrt(np.square(used).sum(dtype=np.float64) / max(len(used), 1))
        first_spreads = _FIRST_SPREADS * [1, 1, min(factor_scale, _MOST_SLOPE_WIDENING), factor_scale]
        return cls(link.size, np.zeros(link.text_size), np.full(used.shape[1], 1 / (spread or 1)), first_spreads)

    @property
    def kinds(self) -> Indices:
        """Each parameter's position in `first_spreads`."""
        moved = len(self.pivot)
        return np.repeat(np.arange(4), [moved, self.size - moved, 1, moved * len(self.axis_scales)])

    @property
    def is_style(self) -> NDArray[np.bool_]:
        return np.asarray(self.kinds == 1)

    def terms(self, position: Floats, axes: Features) -> Floats:
        """Returns all that `basis` needs of each text."""
        return np.hstack([position - self.pivot, axes[:, : len(self.axis_scales)] * self.axis_scales])

    def basis(self, terms: Floats) -> Floats:
        """Returns shape (texts, size, parameters)."""
        size, moved, axes = self.size, len(self.pivot), len(self.axis_scales)
        basis = np.zeros((len(terms), size, size + 1 + moved * axes))
        basis[:, np.arange(size), np.arange(size)] = 1
        basis[:, :moved, size] = terms[:, :moved]
        for number in range(moved):
            basis[:, number, size + 1 + number * axes : size + 1 + (number + 1) * axes] = terms[:, moved:]
        return basis


@dataclass(frozen=True)
class Population:
    """A Gaussian over people's parameters, whose mean follows their traits.

    Attributes:
        covariance: Among people with the same traits.
        effects: Shape (1 + groups, parameters): everyone's mean, then what belonging to each group adds.
        effect_covariance: What is not known about those, in multiples of `covariance`.
        trait_share: The variance of a group's effect, likewise.
        slip_shares: How common each of `slips.RATES` is.
    """

    covariance: Floats
    effects: Floats
    effect_covariance: Floats
    trait_share: float
    slip_shares: Floats

    @classmethod
    def first(cls, parameters: Parameters, groups: int) -> "Population":
        spreads = parameters.first_spreads[parameters.kinds]
        effects, known = np.zeros((1 + groups, len(spreads))), np.zeros((1 + groups, 1 + groups))
        return cls(np.diag(spreads**2), effects, known, _FIRST_TRAIT_SHARE, slips.FIRST_SHARES)

    def means(self, groups: Floats) -> Floats:
        """Takes rows with a 1 for each group that a person is in."""
        return np.asarray(self.effects[0] + groups @ self.effects[1:])

    def prior(self, groups: Floats | None = None) -> Posterior:
        """Returns what to believe of a newcomer. Without their groups, they may be in any."""
        if groups is None or not groups.any():
            spread = self.effects[1:].T @ self.effects[1:] / max(len(self.effects) - 1, 1)
            return Posterior(self.effects[0], (1 + self.effect_covariance[0, 0]) * self.covariance + spread)
        row = np.append(1, groups)
        return Posterior(self.means(groups), (1 + row @ self.effect_covariance @ row) * self.covariance)

    def doubt_about_mean(self, groups: Floats) -> Floats:
        """Returns the variance of each person's `means`, in multiples of `covariance`."""
        rows = np.column_stack([np.ones(len(groups)), groups])
        return np.asarray(((rows @ self.effect_covariance) * rows).sum(axis=1))

    def widened(self, covariances: Floats, groups: Floats) -> Floats:
        """Adds to people's posteriors what is not known about the mean towards which each was drawn."""
        unknown = self.doubt_about_mean(groups)
        return np.asarray(
            covariances + unknown[:, None, None] * (covariances @ np.linalg.inv(self.covariance) @ covariances)
        )

    def refitted(
        self, parameters: Parameters, means: Floats, covariances: Floats, groups: Floats, slip_chances: Floats
    ) -> "Population":
        """Takes one step of empirical Bayes, given each person's posterior."""
        people, precision, unknown = len(means), np.linalg.inv(self.covariance), covariances.sum(axis=0)
        rows = np.column_stack([np.ones(people), groups])
        penalties = np.append(1, np.full(groups.shape[1], 1 / self.trait_share))
        effects = np.linalg.solve(rows.T @ rows + np.diag(penalties), rows.T @ means)
        # Someone with few labels says little about their groups.
        known = 1 - covariances[:, 0, 0] / self.covariance[0, 0]
        effect_covariance = np.linalg.inv(rows.T * known @ rows + np.diag(penalties))
        residuals = means - rows @ effects
        squares = residuals.T @ residuals + (effects.T * penalties) @ effects
        # MacKay's update divides by how many parameters the labels have settled, and converges far faster than EM.
        settled = people - np.einsum("ij,ji->i", unknown, precision)
        kinds, first = parameters.kinds, parameters.first_spreads**2
        variances = first[kinds]
        for _ in range(_ROUNDS_FOR_SPREADS):
            # Those of a kind are drawn towards their geometric mean, which one large spread cannot dominate.
            logs = np.bincount(kinds, np.log(variances), 4) + np.log(first)
            usual = np.exp(logs / (np.bincount(kinds, minlength=4) + 1))
            variances = (np.diag(squares) + _SPREAD_COUNT * usual[kinds]) / (settled.clip(0) + _SPREAD_COUNT)
        settled_effects = (1 - penalties * np.diag(effect_covariance))[1:].sum() * settled.sum() / (known.sum() + 1e-9)
        effect_squares = ((effects[1:] @ precision) * effects[1:]).sum()
        return Population(
            (squares + unknown + _INDEPENDENCE_COUNT * np.diag(variances)) / (people + _INDEPENDENCE_COUNT),
            effects,
            effect_covariance.astype(np.float64),
            float((effect_squares + _TRAIT_COUNT * _FIRST_TRAIT_SHARE) / (settled_effects + _TRAIT_COUNT)),
            (slip_chances.sum(axis=0) + _SLIP_COUNT * slips.FIRST_SHARES) / (people + _SLIP_COUNT),
        )
