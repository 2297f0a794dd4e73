"""How good a campaign's model is, and what more labels should buy."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.campaigns.state import Campaign, QuestionState
from annoshot.core.arrays import Floats
from annoshot.core.seeds import random_stream
from annoshot.onboarding.handing_out import keys_had
from annoshot.samplers.allocation import Knowledge, Member, allocate
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval
from annoshot.team.holding_out import predict_held_out
from annoshot.team.model import Team
from annoshot.team.posterior import Posterior

FEWEST_CHECKS = 20
STEP, WORTHWHILE_GAIN = 100, 0.001  # Labels, and what they must take off the log loss
CURVE_COLUMNS = ["labels", "encoder", "log_loss", "log_loss_low", "log_loss_high", "f1", "f1_low", "f1_high"]
_FOLDS, _ENOUGH_CHECKS = 5, 2000
_POINTS, _FIRST_POINT = 6, 30


@dataclass(frozen=True)
class Quality:
    """Scores of labels that the model did not choose, by fits that have not seen their texts.

    Attributes:
        curve: `CURVE_COLUMNS`, with 95% intervals. `encoder` counts how often it had been replaced.
        predictions: Those of the last point, with the annotators by name.
        of_checks: False if too few texts were drawn at random, and labels from people's own files stand in.
    """

    curve: pd.DataFrame
    predictions: pd.DataFrame
    of_checks: bool


def fair_labels(question: QuestionState) -> tuple[NDArray[np.bool_], bool]:
    """Returns which labels are fit to measure quality, and whether those are checks."""
    unseen, ledger = ~question.data.labels.trained_on, question.ledger
    checks, unchosen = (unseen & column.to_numpy() for column in (ledger["is_check"], ~ledger["is_chosen"]))
    return (checks, True) if checks.sum() >= FEWEST_CHECKS or unchosen.sum() < FEWEST_CHECKS else (unchosen, False)


def measure_quality(question: QuestionState) -> Quality:
    """Replays the labels in the order in which they came, and scores the same ones at every point."""
    data, task, earlier = question.data, question.panel.task, question.panel.earlier_curve
    curve = pd.DataFrame(earlier, columns=CURVE_COLUMNS, dtype=float)
    fair, of_checks = fair_labels(question)
    if fair.sum() < FEWEST_CHECKS:
        return Quality(curve, pd.DataFrame(), of_checks)
    reference, fold = question.model.reference.located, data.labels.key % _FOLDS
    folds = [
        fair & (fold == number) for number in np.unique(fold[fair])[: math.ceil(_FOLDS * _ENOUGH_CHECKS / fair.sum())]
    ]
    place = question.ledger["order"].to_numpy().argsort().argsort()
    first = max(min(len(place), _FIRST_POINT), place[data.labels.trained_on].max(initial=-1) + 1, len(place) // 32)
    counts = np.unique(np.geomspace(first, len(place), _POINTS).round().astype(int))
    predictions = pd.concat(
        predict_held_out(task, data, reference, held_out, place < count).assign(group=count)
        for count in counts
        for held_out in folds
    )
    resampler, points = Resampler(pd.Index(predictions["item"].unique()), len(task.classes)), pd.Index(counts)
    encoder = curve["encoder"].max() + 1 if len(curve) else 0
    rows = [
        (count, encoder, *Interval.of_resamples(log_loss), *Interval.of_resamples(f1))
        for count, log_loss, f1 in zip(
            counts, resampler.log_loss(predictions, points), resampler.f1(predictions, points), strict=True
        )
    ]
    last = predictions[predictions["group"] == counts[-1]].reset_index(drop=True)
    return Quality(
        pd.DataFrame([*curve.to_numpy(), *rows], columns=CURVE_COLUMNS, dtype=float),
        last.assign(annotator=np.array(question.names, object)[last["annotator"]]),
        of_checks,
    )


def forecast(campaign: Campaign, labels: int) -> Floats:
    """Returns how far each question's log loss should have fallen after each of its next labels, if `plan` chose them.

    The shape is (questions, labels). It ends early if the team would have labelled everything.
    """
    run, teams = campaign.run, [question.data.fit() for question in campaign.questions]
    members, knowledge = [], []
    for name in campaign.counted:
        posteriors = [_belief(question, team, name) for question, team in zip(campaign.questions, teams, strict=True)]
        members.append(Member(posteriors, keys_had(run, name, campaign.people, awaited=False)))
    for question, team in zip(campaign.questions, teams, strict=True):
        pool = question.items[np.unique(question.items.keys, return_index=True)[1]]
        knowledge.append(Knowledge(team.design_of, pool, pool, team.shared))
    return allocate(knowledge, members, labels, random_stream(run.panel.seed, "forecast")).gain.cumsum(axis=0).T


def _belief(question: QuestionState, team: Team, name: str) -> Posterior:
    if name in question.number_of:
        return team.posterior(question.number_of[name])
    return team.population.prior(
        question.panel.traits.memberships([name], {name: question.campaign.traits_of(name)})[0]
    )


def labels_worth_buying(gains: Floats) -> int | None:
    """Returns after how many more labels the next `STEP` would no longer pay, or None if that is beyond `gains`."""
    by_step = np.diff(gains[STEP - 1 :: STEP], prepend=0)
    poor = np.flatnonzero(by_step < WORTHWHILE_GAIN)
    return int(STEP * poor[0]) if len(poor) else None
