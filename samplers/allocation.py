"""Dividing a budget of labels among a team: which texts, and to whom.

Each label is the one that most lowers the expected log loss of the people present. It can do so in three ways: by what
it says of the shared regression, of its own text, and of its giver. How much it says hardly depends on its value, so a
whole round can be planned unseen. With several questions, a pick is one person's answers to all of them about one text.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices, positions_in
from annoshot.samplers.informative import PersonalGains, affordable_texts, jitter
from annoshot.team.labels import Items
from annoshot.team.posterior import Design, Posterior
from annoshot.team.shared import Shared, with_intercept

LABELS_A_CHECK = 6
# A large budget is spent in blocks, each on a shortlist of its own, so that time grows in step with it.
_LABELS_A_BLOCK, _SHORTLIST, _SCREENED_FOR_EACH_LISTED = 500, 3000, 7
_MOST_REFERENCE_TEXTS = 500
_TURNS_A_PERSON, _LONGEST_TURN = 4, 16


@dataclass(frozen=True)
class Member:
    """Someone who can be given texts.

    Attributes:
        posteriors: What their labels so far say of them, for each question.
        had: The keys of the texts that they have labelled or still hold.
        cap: The most texts to give them.
    """

    posteriors: Sequence[Posterior]
    had: Indices
    cap: float = math.inf


@dataclass(frozen=True)
class Knowledge:
    """What one question's fitted model knows.

    Attributes:
        design: Gives texts as the model sees them.
        pool: The texts to choose from. Their keys are distinct, and the same for every question.
        reference: Texts of the kind that will be predicted.
        shared: None if a label only ever informs its giver's model.
        awaited: Texts that are out on sheets, once for each. They count as if they were labelled.
    """

    design: Callable[[Items], Design]
    pool: Items
    reference: Items
    shared: Shared | None = None
    awaited: Items | None = None


class Allocation(NamedTuple):
    """One entry a pick, in the order in which they were chosen.

    Attributes:
        member: A position among the members.
        item: A row of the pool.
        is_check: Whether it was drawn at random, and so is fit to measure quality.
        gain: Shape (picks, questions). How much it should lower the log loss on new texts.
        earlier_checks: The member and item of each random draw that they had already.
    """

    member: Indices
    item: Indices
    is_check: NDArray[np.bool_]
    gain: Floats
    earlier_checks: list[tuple[int, int]]


def allocate(
    questions: Sequence[Knowledge], members: Sequence[Member], budget: int, rng: np.random.Generator
) -> Allocation:
    """Makes as many picks as the budget says, or as the caps and the pool allow."""
    planner = _Planner(questions, members, budget, rng)
    while planner.quotas.any():
        planner.plan_block()
    picks = np.array(planner.picks, float).reshape(-1, 3 + len(questions))
    member, item, is_check = picks[:, :3].astype(np.int64).T
    return Allocation(member, item, is_check > 0, picks[:, 3:], planner.earlier_checks)


def even_shares(budget: int, room: Indices, rng: np.random.Generator) -> Indices:
    """Divides a budget as evenly as each one's room allows. Chance decides who gets a remainder."""
    shares, order = np.zeros_like(room), np.lexsort([rng.random(len(room)), room])
    for done, place in enumerate(order):
        shares[place] = min(room[place], budget // (len(room) - done))
        budget -= shares[place]
    return shares


class _Planner:
    """Carries what the earlier picks will have taught from block to block.

    Attributes:
        quotas: How many texts each member is still to get. Following the gains instead did no better.
    """

    def __init__(
        self, questions: Sequence[Knowledge], members: Sequence[Member], budget: int, rng: np.random.Generator
    ) -> None:
        self._pool, self._rng = (pool := questions[0].pool), rng
        order = pool.keys.argsort()
        ascending = pool.keys[order]
        places = (positions_in(ascending, member.had) for member in members)
        self._had = [set(order[own[own >= 0]].tolist()) for own in places]
        room = [min(member.cap, len(pool) - len(had)) for member, had in zip(members, self._had, strict=True)]
        self.quotas = even_shares(budget, np.array(room, np.int64), rng)
        self.picks: list[tuple[float, ...]] = []
        self.earlier_checks: list[tuple[int, int]] = []
        self._questions = [
            _QuestionGains(own, [member.posteriors[number] for member in members])
            for number, own in enumerate(questions)
        ]

    def plan_block(self) -> None:
        """People take short turns, so that nobody gets all the best texts."""
        quotas, earlier = even_shares(_LABELS_A_BLOCK, self.quotas, self._rng), len(self.picks)
        self.quotas -= quotas
        checks = self._draw_checks(quotas, (earlier + quotas.sum()) // LABELS_A_CHECK - earlier // LABELS_A_CHECK)
        rows = np.union1d(self._shortlist(quotas), np.array([item for own in checks.values() for item in own], int))
        for question in self._questions:
            question.consider(rows)
        for member, own in checks.items():
            self._take_turn(member, rows, rows.searchsorted(own).tolist())
        longest = np.clip(quotas.max() // _TURNS_A_PERSON, 1, _LONGEST_TURN)
        while quotas.any():
            for member in self._rng.permutation(np.flatnonzero(quotas)).tolist():
                count = min(longest, quotas[member])
                self._take_turn(member, rows, [None] * count)
                quotas[member] -= count

    def _draw_checks(self, quotas: Indices, count: int) -> dict[int, list[int]]:
        """Draws from all texts, and takes the new ones off the quotas. Those not chosen before are the easy ones."""
        checks: dict[int, list[int]] = {}
        for member in self._rng.choice(np.repeat(np.arange(len(quotas)), quotas), count, replace=False).tolist():
            if (item := int(self._rng.integers(len(self._pool)))) in self._had[member]:
                self.earlier_checks.append((member, item))
            else:
                self._had[member].add(item)
                checks.setdefault(member, []).append(item)
                quotas[member] -= 1
        return checks

    def _shortlist(self, quotas: Indices) -> Indices:
        """Draws texts by how much a label could say of them, and enough that are new to each person."""
        classes = max(question.classes for question in self._questions)
        size, most = len(self._pool), affordable_texts(classes, _SHORTLIST, _LABELS_A_BLOCK)
        if size <= most:
            return np.arange(size)
        rows = self._rng.choice(size, min(size, _SCREENED_FOR_EACH_LISTED * most), replace=False)
        impurity = np.sum([question.impurity(rows) for question in self._questions], axis=0)
        listed = set(rows[np.argsort(self._rng.exponential(size=len(rows)) / (impurity**2 + 1e-12))[:most]].tolist())
        for member in np.flatnonzero(quotas):
            if len(listed - self._had[member]) < quotas[member]:
                new = np.setdiff1d(np.arange(size), list(self._had[member]))
                listed.update(self._rng.choice(new, quotas[member], replace=False).tolist())
        return np.array(sorted(listed))

    def _take_turn(self, member: int, rows: Indices, places: Sequence[int | None]) -> None:
        """Gives someone the texts at these places among `rows`, and the best one for each None."""
        for question in self._questions:
            question.turn_to(member)
        is_new = ~np.isin(rows, list(self._had[member]))
        for drawn in places:
            on_new_texts, on_own_text = np.stack([question.of_each() for question in self._questions], axis=1)
            worth = (on_new_texts + on_own_text).sum(axis=0) * jitter(self._rng, len(rows))
            place = int(np.where(is_new, worth, -np.inf).argmax()) if drawn is None else drawn
            is_new[place] = False
            self._had[member].add(int(rows[place]))
            self.picks.append((member, rows[place], drawn is not None, *on_new_texts[:, place] / 2))
            for question in self._questions:
                question.take(place)


class _QuestionGains:
    """What the members' answers to one question would say."""

    def __init__(self, knowledge: Knowledge, posteriors: Sequence[Posterior]) -> None:
        self._knowledge, self._posteriors = knowledge, posteriors
        self._covariances = [posterior.covariance for posterior in posteriors]
        self._importances: dict[int, Floats] = {}
        self.classes = knowledge.design(knowledge.reference[:1]).classes
        most = affordable_texts(self.classes, _MOST_REFERENCE_TEXTS)
        reference = knowledge.reference[:: math.ceil(len(knowledge.reference) / most)]
        self._reference, self._common = knowledge.design(reference), None
        if knowledge.shared is not None:
            self._common = _CommonGains(knowledge.shared, reference, self._reference, max(len(knowledge.pool), 1))
            if knowledge.awaited:
                self._common.expect(knowledge.awaited, knowledge.design(knowledge.awaited))

    def impurity(self, rows: Indices) -> Floats:
        design = self._knowledge.design(self._knowledge.pool[rows])
        return np.asarray(1 - np.square(design.link.probabilities(design.latent, design.variance)).sum(axis=1))

    def consider(self, rows: Indices) -> None:
        """Makes these rows of the pool the texts that the methods below speak of."""
        self._design = self._knowledge.design(texts := self._knowledge.pool[rows])
        if self._common:
            self._common.consider(texts, self._design)

    def turn_to(self, member: int) -> None:
        """Likewise, the person."""
        posterior, moved = self._posteriors[member], self._design.link.text_size
        if member not in self._importances:
            wanted = posterior.evidence(self._reference)
            curvature = np.tensordot(wanted, wanted, axes=([0, 1], [0, 1]))
            self._importances[member] = curvature / len(wanted) / len(self._posteriors)
        self._member, evidence = member, posterior.evidence(self._design)
        self._personal = PersonalGains(evidence, self._covariances[member], self._importances[member])
        self._curvature = np.square(evidence[:, :moved, :moved]).sum(axis=(1, 2)) / moved

    def of_each(self) -> Floats:
        """Returns two rows: twice what a label of each text would gain on new texts, and on that text itself."""
        gains = np.array(self._common.of_each(self._curvature)) if self._common else np.zeros((2, len(self._design)))
        gains[0] += self._personal.of_each()
        return gains

    def take(self, place: int) -> None:
        self._personal.take(place)
        self._covariances[self._member] = self._personal.covariance
        if self._common:
            self._common.take(place, self._curvature[place])


class _CommonGains:
    """What labels would say of the shared regression and of their own texts. Both count for everyone."""

    def __init__(self, shared: Shared, reference: Items, design: Design, pool_size: int) -> None:
        self._link, self._pool_size, self._item_variance = design.link, pool_size, float(shared.item_variances[0])
        self._shared, self._covariance = shared, shared.covariance.copy()
        rows = self._rows(reference).astype(np.float64)
        self._importance = self._link.text_size * (rows.T * _usual_curvature(design)) @ rows / len(rows)
        self._planned: dict[int, float] = {}  # By key: the precision that labels yet to come will add

    def expect(self, texts: Items, design: Design) -> None:
        """Counts a typical person's label of each."""
        curvature = _usual_curvature(design)
        precision = _label_precision(curvature, design.variance)
        for key, added in zip(texts.keys.tolist(), precision.tolist(), strict=True):
            self._planned[key] = self._planned.get(key, 0.0) + added
        rows = self._rows(texts) * np.sqrt(curvature)[:, None]
        self._covariance = np.linalg.inv(np.linalg.inv(self._covariance) + rows.T @ rows)

    def consider(self, texts: Items, design: Design) -> None:
        """Makes these the texts that the other methods speak of."""
        self._keys, self._x, self._variance = texts.keys, self._rows(texts), design.variance
        shifts = self._x @ self._covariance.astype(np.float32)
        self._doubt = np.einsum("ij,ij->i", shifts, self._x).astype(np.float64)
        self._worth = np.einsum("ij,ij->i", shifts @ self._importance.astype(np.float32), shifts).astype(np.float64)
        self._text_importance = self._link.text_size * _usual_curvature(design) / self._pool_size
        # A text's own labels tie it down, so that it follows the regression only by this share.
        own, first_doubt = self._item_variance, self._shared.predict(self._x[:, 1:])[1]
        loose = (2 * design.variance / (own + np.sqrt(own**2 + 4 * first_doubt * design.variance))).clip(max=1)
        planned = np.array([self._planned.get(key, 0.0) for key in texts.keys.tolist()])
        self._loose = loose / (1 + loose * own * planned)

    def of_each(self, curvature: Floats) -> tuple[Floats, Floats]:
        """Returns twice what a label of each text would gain on new texts, and on that text itself."""
        own = self._loose * self._item_variance
        spread = 1 / _label_precision(curvature, self._variance) + self._loose**2 * self._doubt + own
        return self._loose**2 * self._worth.clip(0) / spread, self._text_importance * own**2 / spread

    def take(self, row: int, curvature: float) -> None:
        precision, loose = float(_label_precision(curvature, self._variance[row])), self._loose[row]
        weight = loose**2 / (1 / precision + loose**2 * self._doubt[row] + loose * self._item_variance)
        shift = self._covariance @ self._x[row]
        felt = self._importance @ shift
        alike, linked = (self._x @ one.astype(np.float32) for one in (shift, self._covariance @ felt))
        self._doubt -= weight * alike**2
        self._worth -= weight * alike * (2 * linked - weight * alike * (shift @ felt))
        self._covariance -= np.outer(weight * shift, shift)
        self._loose[row] = loose / (1 + loose * self._item_variance * precision)
        key = int(self._keys[row])
        self._planned[key] = self._planned.get(key, 0.0) + precision

    def _rows(self, texts: Items) -> Features:
        return with_intercept(texts.coordinates[:, self._link.size :].astype(np.float32))


def _usual_curvature(design: Design) -> Floats:
    information = design.link.score(design.latent, design.variance, np.zeros(len(design), np.int64)).information
    moved = design.link.text_size
    return np.asarray(np.einsum("nii->n", information[:, :moved, :moved]) / moved)


def _label_precision(curvature: Floats | float, variance: Floats | float) -> Floats:
    """Takes out of a label's information the doubt about its text, which has blurred it."""
    return np.asarray(curvature / np.clip(1 - variance * curvature, 0.05, None) + 1e-12)
