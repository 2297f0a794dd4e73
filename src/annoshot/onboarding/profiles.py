"""What a person's answers say about them."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from annoshot.core.arrays import Features, Floats
from annoshot.core.seeds import random_stream
from annoshot.core.task import Task
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.runs.people import Person
from annoshot.samplers.informative import View, affordable_texts, most_informative
from annoshot.scoring.scores import f1_by_class, scored_classes
from annoshot.team.posterior import Design, Posterior

NEXT_ROUND = 16
WORTHWHILE_F1_GAIN = 0.01
_DRAWS = 200
_MOST_TEXTS = 1000
_MOST_PEERS = 200
_FULL_DRAWS_UP_TO_CLASSES = 11  # With more, fewer draws play another round.


@dataclass(frozen=True)
class Profile:
    """One person after `adapt`. Rates are the Bayesian model's estimates for texts like the run's validation split.

    Attributes:
        name: The annotator.
        labels: All their labels so far.
        rows: The rows just read that were `new`, `changed`, `known` already, or `blank`.
        positive_class: What a yes means. Of more than two classes, the one whose rate is most unlike the others'.
        yes_rate: The share of texts that they would say yes to.
        yes_rate_interval: A 90% credible interval for it.
        others_yes_rate: The mean of the other stage-1 annotators, or without a stage 1 of the rest of the team.
        chance_of_more_yes: The posterior probability that their rate is above that mean.
        closest: The one of those whose probabilities are nearest to theirs. Empty if there is nobody.
        question: Which one all this is about, in a run that has several.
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
    _estimate_gain: Callable[[], float] = field(repr=False, compare=False)
    question: str = ""

    @cached_property
    def expected_f1_gain(self) -> float:
        """What another `NEXT_ROUND` labels from `select` should add to their F1. It takes a simulation."""
        return self._estimate_gain()

    @property
    def worth_more_labels(self) -> bool:
        return self.expected_f1_gain >= WORTHWHILE_F1_GAIN

    @property
    def heading(self) -> str:
        rows = ", ".join(f"{count:,} {kind}" for kind, count in self.rows.items() if count)
        return f"{self.name}{self.question and f', {self.question}'}: {self.labels:,} labels in all (just read: {rows})"

    def __str__(self) -> str:
        low, high = self.yes_rate_interval
        sure = max(self.chance_of_more_yes, 1 - self.chance_of_more_yes)
        direction = "more" if self.chance_of_more_yes > 0.5 else "less"
        difference = f"{direction} often ({min(sure, 0.99):.0%} sure)"
        difference = f"This person says it {difference}" if sure >= 0.8 else "That is no clear difference"
        advice = "worth asking for" if self.worth_more_labels else "not worth asking for"
        comparison = f"  The others average {self.others_yes_rate:.0%}. {difference}.\n  Most like {self.closest}.\n"
        return (
            f"{self.heading}\n"
            f'  Would say "{self.positive_class}" to {self.yes_rate:.0%} of texts '
            f"(90% interval {low:.0%} to {high:.0%}).\n"
            f"{comparison if self.closest else ''}"
            f"  Another {NEXT_ROUND} labels should add about {self.expected_f1_gain:.3f} to their F1: {advice}."
        )


class Profiler:
    """Compares people with the stage-1 annotators, or in a run without those with the rest of the team."""

    def __init__(self, question: Newcomers, people: Mapping[str, Person], named: bool) -> None:
        self._question, self._people, self._panel = question, people, question.panel
        self._name = question.panel.question if named else ""
        self._most_texts = affordable_texts(len(question.panel.task.classes), _MOST_TEXTS)
        self._sample = slice(None, None, 1 + len(question.panel.reference_items) // self._most_texts)
        self._reference = CorpusTexts(question.fitted, question.panel.reference_items[self._sample]).design

    def describe(self, name: str, rows: Counter[str]) -> Profile:
        """Uses draws from their posterior."""
        person = self._people[name]
        task, reference, shots = self._panel.task, self._reference, self._question.shots(person)
        posterior, rng = self._question.fitted.posterior(shots), random_stream(self._panel.seed, "profile")
        draws = rng.multivariate_normal(posterior.mean, posterior.covariance, _DRAWS, method="cholesky")
        # The reference texts are only a sample of their kind, so each draw weighs them anew.
        weights = rng.dirichlet(np.ones(len(reference)), _DRAWS)
        class_rates = np.array([own @ reference.probabilities(draw) for own, draw in zip(weights, draws, strict=True)])
        own, peers = posterior.probabilities(reference), {**self._peers}
        peers.pop(person.name, None)
        usual = np.array(list(peers.values()) or [own]).mean(axis=0, dtype=np.float64)
        yes = 1 if task.binary else int(abs(class_rates.mean(axis=0) - usual.mean(axis=0)).argmax())
        rates, first_keys = class_rates[:, yes], self._question.fitted.first_labels(person.name).key
        low, high = np.quantile(rates, [0.05, 0.95]).tolist()
        return Profile(
            name=person.name,
            labels=len(shots.labels) + int((~np.isin(first_keys, shots.texts.keys)).sum()),
            rows={kind: rows[kind] for kind in ("new", "changed", "known", "blank")},
            positive_class=task.classes[yes],
            yes_rate=float(rates.mean()),
            yes_rate_interval=(low, high),
            others_yes_rate=float(usual[:, yes].mean()),
            chance_of_more_yes=float((rates > weights @ usual[:, yes]).mean()),
            closest=min(peers, key=lambda peer: np.abs(peers[peer] - own).mean(), default=""),
            _estimate_gain=partial(self._gain, posterior, draws, len(shots.labels), rng),
            question=self._name,
        )

    @cached_property
    def _peers(self) -> dict[str, Features]:
        """Their probabilities for the reference texts."""
        panel, model = self._panel, self._question.fitted
        excluded = {name for name, person in self._people.items() if person.excluded}
        if len(panel.reference_probabilities):
            stage1 = zip(panel.annotators, panel.reference_probabilities[:, self._sample], strict=True)
            return {name: own for name, own in stage1 if name not in excluded}
        labelled = [person for person in self._people.values() if person.answered and not person.excluded]
        busiest = sorted(labelled, key=lambda person: -len(person.items))
        names = list(dict.fromkeys([*(person.name for person in busiest), *panel.annotators]))[:_MOST_PEERS]
        return {name: model.belief(name).probabilities(self._reference) for name in names if name not in excluded}

    def _gain(self, posterior: Posterior, draws: Floats, labels: int, rng: np.random.Generator) -> float:
        pool, task = self._panel.pool_items, self._panel.task
        candidates = CorpusTexts(self._question.fitted, pool[:: 1 + len(pool) // self._most_texts]).design
        next_round = candidates[
            most_informative([View(posterior, candidates, self._reference)], NEXT_ROUND, rng, labels)
        ]
        simulated = draws[: _DRAWS * _FULL_DRAWS_UP_TO_CLASSES // len(task.classes)]
        return _expected_f1_gain(posterior, simulated, next_round, self._reference, task, rng)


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
