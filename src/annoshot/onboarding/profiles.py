"""What a newcomer's answers say about them."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from annoshot.core.arrays import Floats
from annoshot.core.seeds import random_stream
from annoshot.core.task import Task
from annoshot.lightning_modules.adapters.contract import Shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.samplers.informative import affordable_texts, most_informative
from annoshot.scoring.scores import f1_by_class, scored_classes
from annoshot.team.posterior import Design, Posterior

NEXT_ROUND = 16
WORTHWHILE_F1_GAIN = 0.01
_DRAWS = 200
_MOST_TEXTS = 1000
_FULL_DRAWS_UP_TO_CLASSES = 11  # With more, fewer draws play another round.


@dataclass(frozen=True)
class Profile:
    """One person after `adapt`. Rates are the Bayesian model's estimates for texts like the run's validation split.

    Attributes:
        name: The annotator.
        labels: All their labels so far.
        rows: The file's rows that were `new`, `changed`, `known` already, or `blank`.
        positive_class: What a yes means. Of more than two classes, the one whose rate is most unlike the others'.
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


def describe(model: FittedModel, shots: Shots, rows: Counter[str]) -> Profile:
    """Compares a person with the stage-1 annotators, using draws from their posterior."""
    panel, posterior = model.panel, model.posterior(shots)
    rng, most_texts = random_stream(panel.seed, "profile"), affordable_texts(len(panel.task.classes), _MOST_TEXTS)
    sample = slice(None, None, 1 + len(panel.reference_items) // most_texts)
    reference = CorpusTexts(model, panel.reference_items[sample]).design
    others = panel.reference_probabilities[:, sample]
    draws = rng.multivariate_normal(posterior.mean, posterior.covariance, _DRAWS, method="cholesky")
    # The reference texts are only a sample of their kind, so each draw weighs them anew.
    weights = rng.dirichlet(np.ones(len(reference)), _DRAWS)
    class_rates = np.array([own @ reference.probabilities(draw) for own, draw in zip(weights, draws, strict=True)])
    usual_rates = others.mean(axis=(0, 1), dtype=np.float64)
    yes = 1 if panel.task.binary else int(abs(class_rates.mean(axis=0) - usual_rates).argmax())
    rates, others_rates = class_rates[:, yes], weights @ others[:, :, yes].mean(axis=0)
    distances = np.abs(others - posterior.probabilities(reference)).mean(axis=(1, 2))
    candidates = CorpusTexts(model, panel.pool_items[:: 1 + len(panel.pool_items) // most_texts]).design
    next_round = candidates[most_informative(posterior, candidates, reference, NEXT_ROUND, rng, len(shots.labels))]
    simulated = draws[: _DRAWS * _FULL_DRAWS_UP_TO_CLASSES // len(panel.task.classes)]
    low, high = np.quantile(rates, [0.05, 0.95]).tolist()
    return Profile(
        name=shots.annotator,
        labels=len(shots.labels),
        rows={kind: rows[kind] for kind in ("new", "changed", "known", "blank")},
        positive_class=panel.task.classes[yes],
        yes_rate=float(rates.mean()),
        yes_rate_interval=(low, high),
        others_yes_rate=float(usual_rates[yes]),
        chance_of_more_yes=float((rates > others_rates).mean()),
        closest=panel.annotators[int(distances.argmin())],
        expected_f1_gain=_expected_f1_gain(posterior, simulated, next_round, reference, panel.task, rng),
    )


def _expected_f1_gain(
    posterior: Posterior, draws: Floats, asked: Design, reference: Design, task: Task, rng: np.random.Generator
) -> float:
    """Lets each draw play the person: it answers the next round, and F1 is compared before and after."""
    asked = replace(asked.believing(posterior), slip_shares=None)
    before, gains = posterior.probabilities(reference), []
    for draw in draws:
        answers = rng.multinomial(1, asked.probabilities(draw)).argmax(axis=1)
        after, truth = Posterior.fit(asked, answers).probabilities(reference), reference.probabilities(draw)
        gains.append(_expected_f1(after, truth, task) - _expected_f1(before, truth, task))
    return max(float(np.mean(gains)), 0.0)


def _expected_f1(believed: Floats, truth: Floats, task: Task) -> float:
    said = np.eye(len(task.classes))[task.decide(believed, task.thresholds(believed))]
    f1 = f1_by_class((said * truth).sum(axis=0), (said + truth).sum(axis=0))
    return float(np.nanmean(f1[scored_classes(len(task.classes))]))
