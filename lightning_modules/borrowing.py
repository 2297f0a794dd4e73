"""Letting the models of a run's questions inform each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from annoshot.lightning_modules.adapters.contract import Shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.team.borrowing import Intercepts, Message, borrow


def informing_each_other(models: Sequence[FittedModel], later: Sequence[Sequence[Shots]] = ()) -> list[FittedModel]:
    """Returns each question's model with what all the others know of each person.

    Args:
        models: One for each question.
        later: For each, the labels since stage 1, if some of them may not be in its fit yet.
    """
    if len(models) == 1:
        return list(models)
    alone, later = [replace(model, borrowed={}) for model in models], later or [()] * len(models)
    traits = {shots.annotator: shots.traits for own in later for shots in own}
    names = list(dict.fromkeys([*(name for model in alone for name in model.numbers), *traits]))
    groups = alone[0].panel.traits.memberships(names, traits)
    intercepts = [_intercepts(model, own, names, groups) for model, own in zip(alone, later, strict=True)]
    designs = [model.reference.design for model in alone]
    messages = borrow(intercepts, [design.latent[:, : design.link.text_size] for design in designs])
    return [
        replace(model, borrowed=dict(zip(names, map(Message, *message), strict=True)))
        for model, message in zip(alone, messages, strict=True)
    ]


def _intercepts(model: FittedModel, later: Sequence[Shots], names: list[str], groups: np.ndarray) -> Intercepts:
    team, row_of = model.team, {name: row for row, name in enumerate(names)}
    assert team is not None
    size, population = team.link.text_size, team.population
    prior_means = population.means(groups)[:, :size]
    prior_variances = (1 + population.doubt_about_mean(groups))[:, None] * np.diag(population.covariance)[:size]
    means, variances, rows = prior_means.copy(), prior_variances.copy(), [row_of[name] for name in model.numbers]
    means[rows], variances[rows] = team.means[:, :size], np.einsum("nii->ni", team.covariances)[:, :size]
    for shots in later:
        if not model.holds(shots).all():
            posterior, row = model.posterior(shots), row_of[shots.annotator]
            means[row], variances[row] = posterior.mean[:size], np.diag(posterior.covariance)[:size]
    return Intercepts(prior_means, prior_variances, means, variances)
