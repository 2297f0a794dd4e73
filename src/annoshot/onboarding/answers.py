"""Adding a filled file's answers to a run."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.core.texts import canonical
from annoshot.corpus.menu import instruction
from annoshot.corpus.sheets import Answer, read_answers
from annoshot.onboarding.matching import ItemFinder, group_by_person, text_id
from annoshot.onboarding.profiles import Profile, describe
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.people import Item, Person, changing_people


def add_answers(
    run: TrainedRun, source: Path | pd.DataFrame, annotator: str | None, traits: Mapping[str, object]
) -> list[Profile]:
    """Stores all of a file's answers or none, each under its person and text. Reading it again changes nothing."""
    layout, classes = run.panel.layout, run.panel.task.classes
    answers, groups = read_answers(source, layout, classes), run.panel.traits.find(traits)
    if all(answer.label is None for answer in answers):
        name = source if isinstance(source, Path) else "The DataFrame"
        raise InputError(f"{name} has no labels yet. {instruction(layout, classes)}")
    with changing_people(run.folder) as people:
        updated = []
        by_person = group_by_person(run, answers, annotator, people)
        if groups and len(by_person) > 1:
            raise InputError(f"Traits are for one person, and these answers are from {listing(by_person)}.")
        for name, own in by_person.items():
            person = people.setdefault(name, Person(name, run.panel.coordinates_digest))
            person.traits |= groups
            counts = _merge(run, person, own)
            if person.answered:
                updated.append((person, counts))
        with run.noting_cut_texts():
            for person, _ in updated:
                run.newcomers.place_items(person)
        run.newcomers.save([person for person, _ in updated], people.values())
    return [describe(run.model, run.newcomers.shots(person), counts) for person, counts in updated]


def _merge(run: TrainedRun, person: Person, answers: list[Answer]) -> Counter[str]:
    """Applies answers to the person, and counts the `new`, `changed`, `known` and `blank` ones."""
    finder, counts = ItemFinder(person), Counter[str]()
    in_this_file: dict[str, Answer] = {}
    for answer in answers:
        if answer.label is None:
            counts["blank"] += 1
            continue
        known = finder.find(answer)
        earlier = in_this_file.setdefault(canonical(known.text if known else answer.text), answer)
        if earlier.label != answer.label:
            raise InputError(f"{answer.where} and {earlier.where} give one text different labels. Keep one.")
        if earlier is not answer or (known and known.label == answer.label):
            counts["known"] += 1
        elif known is None:
            counts["new"] += 1
            person.items.append(_new_item(run, answer))
        else:
            counts["new" if known.label is None else "changed"] += 1
            known.label = answer.label
            if known.source == "training":
                known.source = "sheet"  # Further training replaces the corpus's shots, and must keep this correction.
    return counts


def _new_item(run: TrainedRun, answer: Answer) -> Item:
    (place,), pool = run.newcomers.pool_places([answer.text]), run.newcomers.pool
    if place < 0 or not pool.id:
        return Item(answer.item_id or text_id(answer.text), answer.text.strip(), "file", answer.label)
    return Item(answer.item_id or pool.id[place], pool.text[place], "file", answer.label)
