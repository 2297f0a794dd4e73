"""Ways of spending a round's labels. Each sees only the labels that it has bought."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Indices
from annoshot.core.plugins import import_named
from annoshot.core.seeds import random_stream
from annoshot.corpus.subsets import subset_size
from annoshot.samplers.allocation import Knowledge, Member, allocate, even_shares
from annoshot.samplers.informative import View, most_informative
from annoshot.settings import Settings
from annoshot.team.labels import Items, Labels
from annoshot.team.model import Team

_MOST_SHARE_FOR_SHOTS = 0.25


@dataclass(frozen=True)
class Round:
    """What a plan may know. Texts are the rows of the corpus's training split.

    Attributes:
        features: The frozen encoder's.
        pool: The same texts as the team's model reads them. Each one's key is its row.
        labels: Those bought so far.
        is_open: Shape (texts, people). Whether that label exists and has not been bought.
        team: Fitted to `labels`.
        settings: Their `seed` is the same in every round of a replay.
    """

    features: Features
    pool: Items
    labels: Labels
    is_open: NDArray[np.bool_]
    team: Team
    settings: Settings

    def open_pairs(self, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """Returns the text and person of each open label, shuffled."""
        text, person = rng.permutation(np.argwhere(self.is_open)).T
        return text, person


# Returns the text and the person of at most so many open labels.
Plan = Callable[[Round, int, np.random.Generator], tuple[Indices, Indices]]


def as_plan_does(state: Round, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    team = state.team
    members = [Member([team.posterior(person)], np.flatnonzero(~own)) for person, own in enumerate(state.is_open.T)]
    knowledge = Knowledge(team.design_of, state.pool, state.pool, team.shared)
    allocation = allocate([knowledge], members, count, rng)
    return allocation.item, allocation.member


def spread(state: Round, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Gives each text one label, from a random person, before any gets two."""
    text, person = state.open_pairs(rng)
    earlier = np.bincount(state.labels.key, minlength=len(state.pool))[text] + pd.Series(text).groupby(text).cumcount()
    first = np.lexsort([rng.random(len(state.pool))[text], earlier])[:count]
    return text[first], person[first]


def same_texts(state: Round, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Has everyone label the same texts, in a random order."""
    return _in_step(state, *state.open_pairs(rng), count)


def two_stages(state: Round, count: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Has `stage1.budget` of the people label the same texts, and each of the others `adapt.k` informative ones."""
    settings, team, people = state.settings, state.team, state.is_open.shape[1]
    order = random_stream(settings.seed, "annotators").permutation(people)
    stage1, newcomers = np.split(order, [subset_size(settings.stage1.budget, people)])
    given = np.bincount(state.labels.person, minlength=people)[newcomers]
    room = np.minimum(settings.adapt.k - given, state.is_open[:, newcomers].sum(axis=0))
    design, pairs = team.design_of(state.pool), []
    for newcomer, shots in zip(newcomers, even_shares(int(_MOST_SHARE_FOR_SHOTS * count), room, rng), strict=True):
        if shots:
            rows = np.flatnonzero(state.is_open[:, newcomer])
            picks = rows[most_informative([View(team.posterior(newcomer), design[rows], design)], shots, rng)]
            pairs += [(pick, newcomer) for pick in picks]
    text, person = state.open_pairs(rng)
    first = np.isin(person, stage1)
    pairs += zip(*_in_step(state, text[first], person[first], count - len(pairs)), strict=True)
    text, person = np.array(pairs, np.int64).reshape(-1, 2).T
    return text, person


def _in_step(state: Round, text: Indices, person: Indices, count: int) -> tuple[Indices, Indices]:
    place = random_stream(state.settings.seed, "texts").permutation(len(state.pool))
    first = place[text].argsort(kind="stable")[:count]
    return text[first], person[first]


BUILT_IN: dict[str, Plan] = {
    "annoshot": as_plan_does,
    "spread": spread,
    "same_texts": same_texts,
    "two_stages": two_stages,
}
TITLES = {
    "annoshot": "annoshot plan",
    "spread": "Random spread",
    "same_texts": "Everyone labels the same texts",
    "two_stages": "Two stages",
}


def load_plan(name: str) -> Plan:
    plan: Plan = BUILT_IN.get(name) or import_named("replay.plans", name)
    return plan
