"""Giving people texts, and writing their sheets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.core.seeds import random_stream
from annoshot.core.texts import text_id
from annoshot.corpus.sheets import read_answers
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.onboarding.matching import ItemFinder, group_by_person
from annoshot.onboarding.sheets import sheet_bytes, sheet_rows
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.layout import POOL
from annoshot.runs.people import Everyone, Item, Person, all_at_once
from annoshot.samplers.allocation import Knowledge, Member, allocate
from annoshot.stream_sim.ordering import against_forgetting
from annoshot.team.labels import Items


class Candidates(NamedTuple):
    """Distinct texts to choose from.

    Attributes:
        rows: The id and text of each. An id may be empty.
        pools: The same texts, as each question's model reads them.
    """

    rows: Sequence[tuple[str, str]]
    pools: list[Items]

    @classmethod
    def known(cls, run: TrainedRun, places: Indices) -> "Candidates":
        """Returns those at these places among the run's own."""
        if not len(places):
            raise InputError(f"The run has no {POOL}. Give texts with --texts.")
        rows = run.questions[0].known.rows
        return cls([rows[place] for place in places.tolist()], [one.known.at(places) for one in run.questions])


def keys_had(run: TrainedRun, name: str, people: Everyone, awaited: bool = True) -> Indices:
    """Returns the keys of the texts about which someone has answered any question, or that are `awaited` from them."""
    items = [item for own in people if name in own for item in own[name].items]
    texts = {item.text for item in items if item.label is not None or (awaited and item.is_awaited)}
    first = [question.fitted.first_labels(name).key for question in run.questions]
    return np.unique(np.concatenate([*first, run.questions[0].known.keys_of(list(texts))]))


def choose_items(
    run: TrainedRun,
    people: Everyone,
    caps: Mapping[str, float],
    budget: int,
    candidates: Candidates,
    references: Sequence[Items],
) -> dict[str, list[Item]]:
    """Adds items to the people who have a cap, and returns each one's in the order of their sheet.

    Args:
        run: Its models are brought up to date.
        people: All of the run's.
        caps: The most texts for each of those who are present.
        budget: The texts for all of them together.
        candidates: What to choose from.
        references: For each question, texts of the kind that will be predicted.
    """
    run.catch_up(people)
    present, members = sorted(caps), []
    for name in present:
        posteriors = [one.fitted.posterior(one.shots(own[name])) for one, own in run.each(people)]
        members.append(Member(posteriors, keys_had(run, name, people), caps[name]))
    knowledge = list(map(_knowledge, run.questions, people, candidates.pools, references))
    rng = random_stream(run.panel.seed, "plan", *(f"{name} {len(people[0][name].items)}" for name in present))
    allocation, chosen, lead = allocate(knowledge, members, budget, rng), {}, knowledge[0]
    for number, (name, member) in enumerate(zip(present, members, strict=True)):
        if len(own := np.flatnonzero(allocation.member == number)):
            design = lead.design(lead.pool[allocation.item[own]])
            own = own[against_forgetting(member.posteriors[0].probabilities(design))]
            rows = [candidates.rows[row] for row in allocation.item[own].tolist()]
            for question, person, pool in zip(run.questions, run.person(name, people), candidates.pools, strict=True):
                chosen[name] = _give(question, person, rows, pool[allocation.item[own]], allocation.is_check[own])
        drawn = [lead.pool.keys[row] for whose, row in allocation.earlier_checks if whose == number]
        for person in run.person(name, people) if drawn else ():
            for place in np.flatnonzero(np.isin(_keys(run.questions[0], person), drawn)):
                person.items[place].is_check = True
    return chosen


def _knowledge(question: Newcomers, people: dict[str, Person], pool: Items, reference: Items) -> Knowledge:
    model = question.fitted
    if not (model.team and model.learns_jointly):
        return Knowledge(model.design, pool, reference)
    counted = [person for person in people.values() if not person.excluded]
    for person in counted:
        question.place_items(person)
    awaited = question.located([item for person in counted for item in person.items if item.is_awaited])
    return Knowledge(model.design, pool, reference, model.team.shared, awaited)


def _give(
    question: Newcomers, person: Person, rows: list[tuple[str, str]], located: Items, are_checks: NDArray[np.bool_]
) -> list[Item]:
    """The new items take the place of any withdrawn ones with the same texts."""
    picks = zip(rows, are_checks.tolist(), strict=True)
    items = [Item(item_id or text_id(text), text, "sheet", is_check=is_check) for (item_id, text), is_check in picks]
    question.place(items, located.coordinates)
    again = np.isin(_keys(question, person), located.keys)
    person.items = [item for item, is_again in zip(person.items, again, strict=True) if not is_again] + items
    return items


def _keys(question: Newcomers, person: Person) -> Indices:
    return question.known.keys_of([item.text for item in person.items])


def write_sheets(
    run: TrainedRun, people: Everyone, chosen: Mapping[str, list[Item]], paths: Mapping[str, Path]
) -> pd.DataFrame:
    """Writes the sheets and has the run remember them. It does both or neither, and returns all their rows."""
    tables = []
    with all_at_once(run.folder) as transaction:
        run.write(chosen, people, transaction)
        for name, items in chosen.items():
            texts = pd.DataFrame(
                [(item.id, name, item.text) for item in items], columns=["item_id", "annotator", "text"]
            )
            tables.append(sheet_rows(texts, run.asked))
            transaction.write(paths[name], sheet_bytes(texts, paths[name].suffix, run.asked))
    return pd.concat(tables, ignore_index=True)


def items_on_spent_sheet(run: TrainedRun, path: Path, people: Everyone) -> list[Item]:
    """Returns the items in a file that is to be replaced. It must be a sheet whose answers the run already has."""
    if not path.exists() or not path.stat().st_size:
        return []
    refusal = InputError(f"{path} holds something that the run does not. Adapt from it first, or choose another --out.")
    items = []
    try:
        by_question = read_answers(path, run.asked)
        for answers, known in zip(by_question, people, strict=True):
            for name, own in group_by_person(run, answers, None, known).items():
                finder = ItemFinder(known.get(name, Person(name, "")))
                for answer in own:
                    item = finder.find(answer)
                    if item and answer.label in (None, item.label, *(entry.label for entry in item.history)):
                        items.append(item)
    except InputError:
        raise refusal from None
    if not 0 < sum(map(len, by_question)) == len(items):
        raise refusal
    return items
