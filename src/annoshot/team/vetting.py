"""Telling careless answers from a view of one's own.

Several accounts of a person's labels compete by their Bayesian evidence. Each kind allows any rate, and one
account lets them follow the texts in a way that nobody else does. So being unusual is never what raises a flag.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.team.fitting import TeamData
from annoshot.team.links import Link
from annoshot.team.model import Team
from annoshot.team.population import Parameters
from annoshot.team.posterior import Design, Posterior

FEWEST_LABELS = 20
_FEWEST_FOR_DRIFT = 40
_MOST_NUMBERS, _MOST_LABELS = 20_000, 2000
_MOST_FACTORS = 48
_INTERCEPT_SPREAD, _COIN_SPREAD, _STYLE_SPREAD = 2.5, 0.4, 0.7
_CUTS = (0.3, 0.5, 0.7)
# Constant answers have less than this share of the exceptions that a typical person would make. Those must be
# many: 4 in 100 labels, or 10 in 40.
_SHARE_OF_EXCEPTIONS, _LEAST_EXCEPTIONS_TIMES_LABELS = 0.05, 400
# Log Bayes factors
_EVIDENCE_FOR_A_FLAG, _EVIDENCE_FOR_DRIFT = 2.0, 4.5


class _Account(NamedTuple):
    """A prior over someone's parameters, and its `share` among the accounts of its kind.

    `following` is how closely they follow the others, where 1 is typical. A `coin` gives each class about as often.
    """

    share: float
    following: float
    following_spread: float = 1e-3
    factor_spread: float = 1e-3
    coin: bool = False


_ACCOUNTS = {
    "sincere": [_Account(0.9, 1, 0.35, 0.7), _Account(0.1, 0.4, 0.5, 4.0)],
    "random": [_Account(0.85, 0, coin=True), _Account(0.15, 0)],
    "inverted": [_Account(1, -1, 0.35, 0.7)],
}


@dataclass(frozen=True)
class Answers:
    """One person's labels, in the order in which they gave them.

    Attributes:
        latent: Shape (labels, link.size). The typical annotator's, as the other labels give them.
        variance: Of those.
        axes: Of the texts.
    """

    link: Link
    latent: Floats
    variance: Floats
    axes: Features
    label: Indices

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: Indices | slice) -> "Answers":
        return Answers(self.link, self.latent[rows], self.variance[rows], self.axes[rows], self.label[rows])

    @property
    def expected(self) -> Floats:
        """Shape (labels, classes): what a typical annotator would say."""
        return self.link.probabilities(self.latent, self.variance)


def fit_with_answers(data: TeamData) -> tuple[Team, Answers]:
    """Returns the fit, and all labels as `Answers`."""
    team, position, variance = data.fit_leaving_one_out()
    coordinates, link = data.coordinates(data.labels.key), team.link
    latent = np.hstack([position, coordinates[:, link.text_size : link.size]])
    return team, Answers(link, latent, variance, coordinates[:, link.size :][:, :_MOST_FACTORS], data.labels.label)


def find_flags(answers: Answers, unordered: int = 0) -> list[str]:
    """Returns at most one of `constant`, `drifting`, `random` and `inverted`.

    The order of the first `unordered` answers is not known, so they say nothing about drift.
    """
    if len(answers) < FEWEST_LABELS:
        return []
    if _are_constant(answers):
        return ["constant"]
    if _evidence_of_change(_thinned(answers[unordered:])) > _EVIDENCE_FOR_DRIFT:
        return ["drifting"]
    evidence = _evidence(_thinned(answers))
    likeliest = max(("random", "inverted"), key=evidence.__getitem__)
    return [likeliest] if evidence[likeliest] - evidence["sincere"] > _EVIDENCE_FOR_A_FLAG else []


def _are_constant(answers: Answers) -> bool:
    commonest = np.bincount(answers.label).argmax()
    exceptions, expected = (answers.label != commonest).sum(), (1 - answers.expected[:, commonest]).sum()
    is_telling = expected * len(answers) >= _LEAST_EXCEPTIONS_TIMES_LABELS
    return bool(is_telling and exceptions < _SHARE_OF_EXCEPTIONS * expected)


def _evidence_of_change(answers: Answers) -> float:
    """Returns how much better two accounts, one after the other, fit than any one."""
    if len(answers) < _FEWEST_FOR_DRIFT:
        return -np.inf

    def by_any_account(part: Answers) -> float:
        return float(logsumexp(list(_evidence(part).values())))

    cuts = [round(share * len(answers)) for share in _CUTS]
    in_two = [by_any_account(answers[:cut]) + by_any_account(answers[cut:]) for cut in cuts]
    return float(logsumexp(in_two, b=1 / len(cuts))) - by_any_account(answers)


def _evidence(answers: Answers) -> dict[str, float]:
    """Returns the log marginal likelihood of `sincere` answers and of each careless kind, by Laplace's method."""
    link, position = answers.link, answers.latent[:, : answers.link.text_size]
    parameters = replace(Parameters.of(link, answers.axes, 1.0, _MOST_FACTORS), pivot=position.mean(axis=0))
    basis, kinds = parameters.basis(parameters.terms(position, answers.axes)), parameters.kinds
    even = link.latent_of(np.zeros((1, link.classes - 1)), 0.0)[0, : link.text_size]

    def of(account: _Account) -> float:
        spreads = np.array(
            [
                _COIN_SPREAD if account.coin else _INTERCEPT_SPREAD,
                _STYLE_SPREAD,
                account.following_spread,
                account.factor_spread,
            ]
        )[kinds]
        prior = Posterior((account.following - 1.0) * (kinds == 2), np.diag(spreads**2))
        prior.mean[kinds == 0] = account.coin * (even - parameters.pivot)
        design = Design(link, answers.latent, answers.variance, basis, prior)
        fit = Posterior.fit(design, answers.label)
        likelihood = np.log(design.probabilities(fit.mean)[np.arange(len(answers)), answers.label].clip(1e-12)).sum()
        narrowing = np.linalg.slogdet(fit.covariance / np.outer(spreads, spreads))[1]
        return float(likelihood - np.square((fit.mean - prior.mean) / spreads).sum() / 2 + narrowing / 2)

    return {kind: float(logsumexp([of(one) + np.log(one.share) for one in own])) for kind, own in _ACCOUNTS.items()}


def _thinned(answers: Answers) -> Answers:
    return answers[:: 1 + len(answers) // min(_MOST_LABELS, _MOST_NUMBERS // answers.link.size)]
