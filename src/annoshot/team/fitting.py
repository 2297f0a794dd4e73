"""Fitting a team's model to all its labels at once.

Each label sends its item a Gaussian message, as in expectation propagation, so that a person is always judged
against what everyone else's labels say of a text. A sweep updates the shared part, the people and the messages.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices, positions_in, sums_by
from annoshot.team import slips
from annoshot.team.labels import Items, Labels
from annoshot.team.links import Link, Score
from annoshot.team.model import Team
from annoshot.team.population import Parameters, Population
from annoshot.team.projection import Projection
from annoshot.team.shared import Shared

_SWEEPS = 20
# Each part waits until those before it have roughly settled, or it would be blamed for their errors.
_SWEEPS_BEFORE_PEOPLE, _SWEEPS_BEFORE_SLIPS, _SWEEPS_BEFORE_POPULATION = 2, 5, 7
_DAMPING = 0.7
_LONGEST_STEP = 2.0
_NUMBERS_AT_ONCE = 500_000
_MOST_LABELS_FOR_THE_LINK = 50_000


def fit_team(
    link: Link, items: Items, labels: Labels, groups: Floats, unseen_variance: float, factor_scale: float = 1.0
) -> Team:
    """Returns the posterior. It does not depend on the order of the labels, and takes time in step with their number.

    Args:
        link: Where its own parameters start.
        items: At least those that have a label.
        labels: Someone without any gets the prior.
        groups: Shape (people, groups), with a 1 for each group that a person is in.
        unseen_variance: Where the variance of the items' own effects starts, for texts that the encoder has not seen.
        factor_scale: Widens where the spreads of the factors and the slope start.
    """
    return _swept(link, items, labels[_by_person(labels)], groups, unseen_variance, factor_scale).team()


@dataclass(frozen=True)
class TeamData:
    """All that a fit reads. The attributes are as for `fit_team`."""

    projection: Projection
    items: Items
    labels: Labels
    groups: Floats

    def only(self, rows: NDArray[np.bool_]) -> "TeamData":
        """Returns it with just these labels."""
        return replace(self, labels=self.labels[np.flatnonzero(rows)])

    def coordinates(self, keys: Indices) -> Features:
        distinct, first = np.unique(self.items.keys, return_index=True)
        return self.items.coordinates[first[positions_in(distinct, keys)]]

    def fit(self) -> Team:
        return self._swept().team()

    def fit_leaving_one_out(self) -> tuple[Team, Floats, Floats]:
        """Also returns, for each label, its text's position and variance as all the other labels give them."""
        fit = self._swept()
        team, place = fit.team(), _by_person(self.labels).argsort()
        return team, fit.position[place], (fit.variance + fit.noise)[place]

    def _swept(self) -> "_Fit":
        first, labels = self.projection, self.labels[_by_person(self.labels)]
        return _swept(first.link, self.items, labels, self.groups, first.unseen_variance, first.factor_scale)


def _by_person(labels: Labels) -> Indices:
    return np.lexsort([labels.label, labels.key, labels.person])


def _swept(
    link: Link, items: Items, labels: Labels, groups: Floats, unseen_variance: float, factor_scale: float
) -> "_Fit":
    fit = _Fit(link, items, labels, groups, unseen_variance, factor_scale)
    for sweep in range(_SWEEPS if len(labels) else 0):
        fit.update_items(learn_spreads=sweep > _SWEEPS_BEFORE_PEOPLE)
        if sweep == _SWEEPS_BEFORE_PEOPLE:
            fit.find_pivot()
        if sweep >= _SWEEPS_BEFORE_PEOPLE:
            fit.update_link()
            fit.update_people(sweep)
        fit.update_messages()
    return fit


class _Fit:
    """The state between sweeps. The labels are in order of person."""

    def __init__(
        self, link: Link, items: Items, labels: Labels, groups: Floats, unseen_variance: float, factor_scale: float
    ) -> None:
        self.link, self.labels, self.groups, self.unseen_variance = link, labels, groups, unseen_variance
        self.keys, self.item = np.unique(labels.key, return_inverse=True)
        distinct, first = np.unique(items.keys, return_index=True)
        rows = first[positions_in(distinct, self.keys)]
        self.offsets = items.coordinates[rows, : link.size].astype(np.float64)
        self.axes = items.coordinates[rows, link.size :]
        self.seen = np.bincount(self.item, labels.trained_on, len(self.keys)) > 0
        # What the encoder memorised of a text is less true of those who did not teach it.
        self.noise = unseen_variance * (self.seen[self.item] & ~labels.trained_on)
        self.first_shared = self.shared = Shared.first(self.axes.shape[1], link.text_size, unseen_variance)
        self.parameters = Parameters.of(
            link, self.axes if len(labels) else items.coordinates[:, link.size :], factor_scale
        )
        self.factor_axes = self.axes[:, : len(self.parameters.axis_scales)].copy()
        self.population = Population.first(self.parameters, groups.shape[1])
        self.means = np.zeros((len(groups), len(self.parameters.kinds)))
        self.covariances = np.tile(self.population.covariance, (len(groups), 1, 1))
        self.slip_rates = np.full(len(groups), slips.FIRST_RATE)
        self.if_slip = slips.by_chance(labels.label, link.classes, 0.0 if labels.tilt is None else labels.tilt)
        self.precision, self.pull = np.zeros(len(labels)), np.zeros((len(labels), link.text_size))
        # The typical annotator is the mean of those who tuned the encoder, or else of everyone.
        self.weights = np.bincount(labels.person, labels.trained_on if self.seen.any() else None, len(groups))

    def update_items(self, learn_spreads: bool) -> None:
        """Sets each item's posterior, and for each label that of its item without it."""
        offsets, count = self.offsets[:, : self.link.text_size], len(self.keys)
        precision = np.bincount(self.item, self.precision, count).astype(np.float64)
        pull = sums_by(self.item, self.pull, count)
        self.shared, mean, variance = self.shared.refitted(
            self.axes, self.seen, precision, pull - precision[:, None] * offsets
        )
        mean += offsets
        if learn_spreads:
            shrinking = 1 + variance * precision
            surprise = (pull - precision[:, None] * mean) / shrinking[:, None]
            self.shared = self.shared.with_learnt_spreads(self.first_shared, self.seen, surprise, precision / shrinking)
        self.item_precision, self.item_pull = precision + 1 / variance, pull + mean / variance[:, None]
        self.variance = 1 / (self.item_precision[self.item] - self.precision)
        self.position = self.variance[:, None] * (self.item_pull[self.item] - self.pull)

    def find_pivot(self) -> None:
        pivot = np.average(self.position, axis=0, weights=self.precision + 1e-12)
        self.parameters = replace(self.parameters, pivot=pivot)

    def update_link(self) -> None:
        if self.link.size > self.link.text_size:
            some = slice(None, None, 1 + len(self.labels) // _MOST_LABELS_FOR_THE_LINK)
            variance = self.variance[some] + self.noise[some]
            self.link = self.link.refitted(self._latent(some)[0], variance, self.labels.label[some])

    def update_people(self, sweep: int) -> None:
        """Takes one Newton step for each person, and then one for the population."""
        people, size = self.means.shape
        sums, slip_evidence = np.zeros((people, size, size + 1)), np.zeros((people, len(slips.RATES)))
        for part in self._parts():
            score, basis, meant = self._score(part, 0.0)
            weighted = np.concatenate([_product(score.information, basis), score.gradient[:, :, None]], axis=2)
            weighted *= meant[:, None, None]
            person = self.labels.person[part]
            starts = np.flatnonzero(np.diff(person, prepend=-1))
            rows, weighted = basis.reshape(-1, size), weighted.reshape(-1, size + 1)
            bounds = (self.link.size * np.append(starts, len(person))).tolist()
            for who, start, end in zip(person[starts].tolist(), bounds, bounds[1:], strict=False):
                sums[who] += rows[start:end].T @ weighted[start:end]
            evidence = slips.rate_log_likelihoods(score.of(self.labels.label[part]), self.if_slip[part])
            slip_evidence[person[starts]] += np.add.reduceat(evidence, starts)
        precision = np.linalg.inv(self.population.covariance)
        self.covariances = np.linalg.inv(sums[:, :, :-1] + precision)
        gradient = sums[:, :, -1] - (self.means - self.population.means(self.groups)) @ precision
        step = (self.covariances @ gradient[:, :, None])[:, :, 0]
        self.means += step / (np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP).clip(1)
        self._centre_people()
        chances = slips.rate_chances(slip_evidence, self.population.slip_shares)
        if sweep >= _SWEEPS_BEFORE_SLIPS:
            self.slip_rates = chances @ slips.RATES
        if sweep >= _SWEEPS_BEFORE_POPULATION:
            self.population = self.population.refitted(
                self.parameters, self.means, self.covariances, self.groups, chances
            )

    def update_messages(self) -> None:
        moved, doubt = self.link.text_size, self.covariances[:, 0, 0].copy()
        for part in self._parts():
            person = self.labels.person[part]
            score, _, meant = self._score(part, doubt[person])
            slope, curvature = 1 + self.means[person, self.link.size], meant * score.curvature
            # The score has the item's own variance in it, which its message must not.
            sharpening = 1 / (1 - self.variance[part] * curvature).clip(0.05)
            precision = slope**2 * curvature * sharpening
            gradient = (slope * meant * sharpening)[:, None] * score.gradient[:, :moved]
            self.precision[part] += _DAMPING * (precision - self.precision[part])
            self.pull[part] += _DAMPING * (precision[:, None] * self.position[part] + gradient - self.pull[part])

    def team(self) -> Team:
        self.update_items(learn_spreads=False)
        return Team(
            link=self.link,
            parameters=self.parameters,
            shared=self.shared,
            population=self.population,
            keys=self.keys,
            positions=self.item_pull / self.item_precision[:, None],
            variances=1 / self.item_precision + self.unseen_variance * self.seen,
            means=self.means,
            covariances=self.population.widened(self.covariances, self.groups),
            slip_rates=self.slip_rates,
        )

    def _centre_people(self) -> None:
        """Conditions on a weighted mean of zero, or the people and the shared part would slowly trade places.

        Styles and slipping people are left out. Little holds those, so they would be moved in place of the rest.
        """
        weights, centred = self.weights * (1 - self.slip_rates) ** 2, ~self.parameters.is_style
        gains = weights[:, None, None] * self.covariances[:, :, centred]
        excess = np.linalg.solve(np.tensordot(weights, gains, axes=1)[centred], weights @ self.means[:, centred])
        self.means -= gains @ excess

    def _parts(self) -> Iterator[slice]:
        step = max(1, _NUMBERS_AT_ONCE // max(self.link.size * self.means.shape[1], self.link.classes))
        return (slice(start, start + step) for start in range(0, len(self.labels), step))

    def _latent(self, part: slice) -> tuple[Floats, Floats]:
        """Returns the latent numbers behind these labels, and their basis."""
        item: Indices = self.item[part]
        latent = self.offsets[item]
        latent[:, : self.link.text_size] = self.position[part]
        basis = self.parameters.basis(self.parameters.terms(self.position[part], self.factor_axes[item]))
        return latent + np.einsum("nij,nj->ni", basis, self.means[self.labels.person[part]]), basis

    def _score(self, part: slice, doubt: Floats | float) -> tuple[Score, Floats, Floats]:
        """Returns the labels' score and basis, and the chance that each was meant."""
        labels, (latent, basis) = self.labels[part], self._latent(part)
        variance = self.variance[part] + self.noise[part] + doubt
        score = self.link.score(latent, variance, labels.label, 0.0 if labels.tilt is None else labels.tilt)
        meant = slips.chance_meant(score.of(labels.label), self.if_slip[part], self.slip_rates[labels.person])
        return score, basis, meant


def _product(matrices: Floats, basis: Floats) -> Floats:
    """numpy is slow at stacks of matrices that are single numbers."""
    return matrices * basis if matrices.shape[1] == 1 else matrices @ basis
