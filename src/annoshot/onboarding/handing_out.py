"""Giving people texts, and writing their sheets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.core.seeds import random_stream
from annoshot.core.texts import text_id
from annoshot.corpus.sheets import read_answers
from annoshot.onboarding.matching import ItemFinder, group_by_person
from annoshot.onboarding.sheets import sheet_bytes
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.people import Item, Person, all_at_once
from annoshot.samplers.allocation import Knowledge, Member, allocate
from annoshot.stream_sim.ordering import against_forgetting
from annoshot.team.labels import Items

SHEET_COLUMNS = ["item_id", "annotator", "text"]


def keys_had(run: TrainedRun, person: Person) -> Indices:
    """Returns the keys of the texts that someone has labelled or still holds."""
    later = run.newcomers.known.keys_of([item.text for item in person.items if not item.withdrawn])
    return np.append(run.model.first_labels(person.name).key, later)


def choose_items(
    run: TrainedRun,
    people: Mapping[str, Person],
    caps: Mapping[str, float],
    budget: int,
    rows: Sequence[tuple[str, str]],
    pool: Items,
    reference: Items,
) -> dict[str, list[Item]]:
    """Adds items to the people who have a cap, and returns each one's in the order of their sheet.

    Args:
        run: Its model is brought up to date.
        people: All of the run's.
        caps: The most items for each of those who are present.
        budget: For all of them together.
        rows: The id and text of each candidate. An id may be empty.
        pool: The same texts, which are distinct.
        reference: Texts of the kind that will be predicted.
    """
    newcomers, present = run.newcomers, [people[name] for name in sorted(caps)]
    newcomers.catch_up(people.values())
    model = run.model
    members = [Member(model.posterior(newcomers.shots(one)), keys_had(run, one), caps[one.name]) for one in present]
    knowledge = Knowledge(model.design, reference)
    if model.team and model.learns_jointly:
        counted = [person for person in people.values() if not person.excluded]
        for person in counted:
            newcomers.place_items(person)
        awaited = newcomers.located([item for person in counted for item in person.items if item.is_awaited])
        knowledge = Knowledge(model.design, reference, model.team.shared, awaited)
    rng = random_stream(run.panel.seed, "plan", *(f"{person.name} {len(person.items)}" for person in present))
    allocation, chosen = allocate(knowledge, pool, members, budget, rng), {}
    for number, (person, member) in enumerate(zip(present, members, strict=True)):
        own = np.flatnonzero(allocation.member == number)
        if len(own):
            own = own[against_forgetting(member.posterior.probabilities(model.design(pool[allocation.item[own]])))]
            picks = zip(allocation.item[own].tolist(), allocation.is_check[own].tolist(), strict=True)
            items = [
                Item(rows[row][0] or text_id(rows[row][1]), rows[row][1], "sheet", is_check=is_check)
                for row, is_check in picks
            ]
            newcomers.place(items, pool.coordinates[allocation.item[own]])
            again = np.isin(
                newcomers.known.keys_of([item.text for item in person.items]), pool.keys[allocation.item[own]]
            )
            person.items = [item for item, is_again in zip(person.items, again, strict=True) if not is_again] + items
            chosen[person.name] = items
        if drawn := [pool.keys[row] for whose, row in allocation.earlier_checks if whose == number]:
            for place in np.flatnonzero(np.isin(newcomers.known.keys_of([item.text for item in person.items]), drawn)):
                person.items[place].is_check = True
    return chosen


def write_sheets(
    run: TrainedRun, people: Mapping[str, Person], chosen: Mapping[str, list[Item]], paths: Mapping[str, Path]
) -> pd.DataFrame:
    """Writes the sheets and has the run remember them. It does both or neither, and returns all their rows."""
    panel, tables = run.panel, []
    with all_at_once(run.folder) as transaction:
        run.newcomers.write([people[name] for name in chosen], transaction)
        for name, items in chosen.items():
            tables.append(pd.DataFrame([(item.id, name, item.text) for item in items], columns=SHEET_COLUMNS))
            transaction.write(
                paths[name], sheet_bytes(tables[-1], paths[name].suffix, panel.layout, panel.task.classes)
            )
    return pd.concat(tables, ignore_index=True)


def items_on_spent_sheet(run: TrainedRun, path: Path, people: dict[str, Person]) -> list[Item]:
    """Returns the items in a file that is to be replaced. It must be a sheet whose answers the run already has."""
    if not path.exists() or not path.stat().st_size:
        return []
    refusal = InputError(f"{path} holds something that the run does not. Adapt from it first, or choose another --out.")
    items = []
    try:
        answers = read_answers(path, run.panel.layout, run.panel.task.classes)
        for name, own in group_by_person(run, answers, None, people).items():
            finder = ItemFinder(people.get(name, Person(name, "")))
            for answer in own:
                item = finder.find(answer)
                if item and answer.label in (None, item.label, *(entry.label for entry in item.history)):
                    items.append(item)
    except InputError:
        raise refusal from None
    if not 0 < len(answers) == len(items):
        raise refusal
    return items
