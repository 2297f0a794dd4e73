"""Fitting to the validation labels what the training labels cannot tell: how far the tuned encoder can be trusted."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.team.model import Team
from annoshot.team.projection import FIRST_UNSEEN_VARIANCE, Projection

# The priors' means and spreads: for the log of the position's scale, its shift, the log of the axes' scale,
# and the log of the items' variance.
_USUAL = np.array([0, 0, np.log(0.6), np.log(1.25 * FIRST_UNSEEN_VARIANCE)])
_SPREADS = np.array([0.1, 0.25, 0.25, 0.35])
_HEAD_WEIGHT_SPREAD = 0.2
_MOST_NUMBERS = 2_000_000


def pooled(by_team: Floats, by_head: Floats, head_weight: float) -> Floats:
    """Returns the weighted geometric mean of two predictions."""
    mixed = by_team ** (1 - head_weight) * by_head.clip(1e-30) ** head_weight
    return np.asarray(mixed / mixed.sum(axis=1, keepdims=True))


def blend(
    projection: Projection,
    team: Team,
    coordinates: Features,
    item: Indices,
    person: Indices,
    label: Indices,
    by_head: Floats,
) -> tuple[Projection, float]:
    """Returns the projection corrected for unseen texts, and the weight of a stage-1 annotator's own head.

    Args:
        projection: Uncorrected.
        team: Fitted to the training labels.
        coordinates: Of texts.
        item: Each validation label's row of those.
        person: Who gave it.
        label: Its class index.
        by_head: Shape (labels, classes): the predictions of their own head.
    """
    link, size = team.link, team.link.size
    moved = link.text_size
    some = slice(None, None, 1 + len(label) * team.means.shape[1] * max(size, 8) // _MOST_NUMBERS)
    coordinates, person, label, by_head = coordinates[item[some]], person[some], label[some], by_head[some]
    centre = team.parameters.pivot - team.shared.weights[0]
    offsets, axes = coordinates[:, :size].astype(np.float64), coordinates[:, size:]
    regression, shared_doubt = team.shared.predict(axes)
    regression -= team.shared.weights[0]
    rows = team.design(coordinates).basis[:, 0]
    doubt = shared_doubt + np.einsum("ni,nij,nj->n", rows, team.covariances[person], rows)

    def probabilities(values: Floats) -> Floats:
        scale, axis_scale, variance = np.exp(values[[0, 2, 3]])
        latent = offsets.copy()
        latent[:, :moved] = scale * (offsets[:, :moved] - centre) + team.parameters.pivot + axis_scale * regression
        latent[:, :moved] += values[1] * (moved == 1)
        basis = team.parameters.basis(team.parameters.terms(latent[:, :moved], axis_scale * axes))
        return link.probabilities(latent + np.einsum("nij,nj->ni", basis, team.means[person]), variance + doubt)

    def loss(predictions: Floats) -> float:
        return float(-np.log(predictions[np.arange(len(label)), label] + 1e-3 / link.classes).sum())

    def correction_cost(steps: Floats) -> float:
        return loss(probabilities(_USUAL + _SPREADS * steps)) + float(steps @ steps) / 2

    def pooling_cost(weight: float) -> float:
        return loss(pooled(by_team, by_head, weight)) + ((weight - 0.5) / _HEAD_WEIGHT_SPREAD) ** 2 / 2

    values = _USUAL + _SPREADS * minimize(correction_cost, np.zeros(len(_USUAL)), tol=1e-3).x
    by_team = probabilities(values)
    weight = minimize_scalar(pooling_cost, bounds=(0, 1))
    scale, shift = np.ones_like(projection.scale), np.zeros_like(projection.shift)
    scale[:moved], scale[size:] = np.exp(values[[0, 2]])
    shift[:moved] = (1 - scale[0]) * centre + values[1] * (moved == 1)
    return replace(projection, scale=scale, shift=shift, unseen_variance=float(np.exp(values[3]))), float(weight.x)
