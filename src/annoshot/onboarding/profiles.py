"""What a newcomer's answers say about them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from annoshot.bayes.panel import Panel
from annoshot.bayes.people import Person
from annoshot.bayes.posterior import Design, Floats, Posterior
from annoshot.bayes.thresholds import choose_threshold
from annoshot.samplers.informative import most_informative
from annoshot.seeding import random_stream

NEXT_ROUND = 16
WORTHWHILE_F1_GAIN = 0.01
_DRAWS = 200
_MOST_TEXTS = 1000


@dataclass(frozen=True)
class Profile:
    """One person after `adapt`. Rates are the model's estimates for texts like the run's validation split.

    Attributes:
        name: The annotator.
        labels: All their labels so far.
        rows: The file's rows that were `new`, `changed`, `known` already, or `blank`.
        positive_class: What a yes means.
        yes_rate: The share of texts that they would say yes to.
        yes_rate_interval: A 90% credible interval for it.
        others_yes_rate: The stage-1 annotators' mean.
        chance_of_more_yes: The posterior probability that their rate is above that mean.
        closest: The stage-1 annotator whose probabilities are nearest to theirs.
        expected_f1_gain: What another `NEXT_ROUND` labels from `select` should add to their F1.
    """

    name: str
    labels: int
    rows: dict[str, int]
    positive_class: str
    yes_rate: float
    yes_rate_interval: tuple[float, float]
    others_yes_rate: float
    chance_of_more_yes: float
    closest: str
    expected_f1_gain: float

    @property
    def worth_more_labels(self) -> bool:
        return self.expected_f1_gain >= WORTHWHILE_F1_GAIN

    def __str__(self) -> str:
        rows = ", ".join(f"{count} {kind}" for kind, count in self.rows.items() if count)
        low, high = self.yes_rate_interval
        sure = max(self.chance_of_more_yes, 1 - self.chance_of_more_yes)
        direction = "more" if self.chance_of_more_yes > 0.5 else "less"
        difference = f"{direction} often ({min(sure, 0.99):.0%} sure)"
        difference = f"This person says it {difference}" if sure >= 0.8 else "That is no clear difference"
        advice = "worth asking for" if self.worth_more_labels else "not worth asking for"
        return (
            f"{self.name}: {self.labels} labels in all (this file: {rows})\n"
            f'  Would say "{self.positive_class}" to {self.yes_rate:.0%} of texts '
            f"(90% interval {low:.0%} to {high:.0%}).\n"
            f"  The stage-1 annotators average {self.others_yes_rate:.0%}. {difference}.\n"
            f"  Most like {self.closest}.\n"
            f"  Another {NEXT_ROUND} labels should add about {self.expected_f1_gain:.3f} to their F1: {advice}."
        )


def describe(panel: Panel, person: Person, rows: Counter[str]) -> Profile:
    """Compares a person with the stage-1 annotators, using draws from their posterior."""
    rng, posterior = random_stream(panel.seed, "profile"), person.posterior(panel.prior)
    spread = slice(None, None, 1 + len(panel.reference) // _MOST_TEXTS)
    reference, others = panel.reference_design[spread], panel.reference_probabilities[spread]
    draws = rng.multivariate_normal(posterior.mean, posterior.covariance, _DRAWS, method="cholesky")
    rates = expit(reference.log_odds + draws @ reference.basis.T).mean(axis=1)
    distances = np.abs(others - posterior.probability(reference)[:, None]).mean(axis=0)
    candidates = panel.prior.design(panel.pool[:: 1 + len(panel.pool) // _MOST_TEXTS])
    next_round = candidates[most_informative(posterior, candidates, reference, NEXT_ROUND, rng)]
    low, high = np.quantile(rates, [0.05, 0.95]).tolist()
    return Profile(
        name=person.name,
        labels=len(person.answered),
        rows={kind: rows[kind] for kind in ("new", "changed", "known", "blank")},
        positive_class=panel.classes[1],
        yes_rate=float(rates.mean()),
        yes_rate_interval=(low, high),
        others_yes_rate=float(others.mean()),
        chance_of_more_yes=float((rates > others.mean()).mean()),
        closest=panel.annotators[int(distances.argmin())],
        expected_f1_gain=_expected_f1_gain(posterior, draws, next_round, reference, panel.decision, rng),
    )


def _expected_f1_gain(
    posterior: Posterior, draws: Floats, asked: Design, reference: Design, rule: str, rng: np.random.Generator
) -> float:
    """Lets each draw play the person: it answers the next round, and F1 is compared before and after."""
    root = np.linalg.cholesky(posterior.covariance)
    # In these terms today's posterior is a standard normal prior.
    asked, rebased = (
        Design(texts.log_odds + texts.basis @ posterior.mean, texts.basis @ root) for texts in (asked, reference)
    )
    before, gains = posterior.probability(reference), []
    for draw in np.linalg.solve(root, (draws - posterior.mean).T).T:
        answers = rng.random(len(asked)) < expit(asked.log_odds + asked.basis @ draw)
        after, truth = (
            Posterior.fit(asked, answers).probability(rebased),
            expit(rebased.log_odds + rebased.basis @ draw),
        )
        gains.append(_expected_f1(after, truth, rule) - _expected_f1(before, truth, rule))
    return max(float(np.mean(gains)), 0.0)


def _expected_f1(believed: Floats, truth: Floats, rule: str) -> float:
    yes = believed > choose_threshold(believed, rule)
    return float(2 * truth[yes].sum() / (yes.sum() + truth.sum()))
