"""Leaving in the run folder what `select`, `adapt` and `predict` need."""

from dataclasses import replace
from pathlib import Path

from annoshot.corpus.annotations import Annotations
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.people import Item, Person, changing_people
from annoshot.runs.pool import StoredTexts


def export_model(folder: Path, model: FittedModel, annotations: Annotations, adapted: dict[int, Adaptation]) -> None:
    """Writes the panel, the texts that newcomers can be asked about, and each newcomer's files."""
    pool = annotations.items.iloc[model.panel.pool_items]
    with changing_people(folder) as people:
        StoredTexts(pool["id"].tolist(), pool["text"].tolist(), list(model.reference.strings)).save(folder)
        model.panel.save(folder)
        for annotator, adaptation in adapted.items():
            person = held_out_person(model, annotations, annotator, adaptation)
            people[person.name] = _with_later_items(person, people.get(person.name))
        Newcomers(folder, model).save(list(people.values()), people.values())


def held_out_person(model: FittedModel, annotations: Annotations, annotator: int, adaptation: Adaptation) -> Person:
    """Returns a held-out annotator with their shots. The labels are their own, never simulated errors."""
    shots = adaptation.shots
    asked = annotations.items.iloc[shots["item"]]
    rows = zip(asked["id"], asked["text"], shots["true_label"], shots["selection_log_odds"], strict=True)
    items = [
        Item(item_id, text, "training", label, selection_log_odds=log_odds) for item_id, text, label, log_odds in rows
    ]
    return Person(annotations.annotators[annotator], model.panel.coordinates_digest, items)


def _with_later_items(person: Person, stored: Person | None) -> Person:
    """Keeps what the person was given or has answered since an earlier, shorter training."""
    if stored is None:
        return person
    later = [item for item in stored.items if item.source != "training"]
    answered = {item.text for item in later if item.label is not None}
    shots = [item for item in person.items if item.text not in answered]
    taken = {item.text for item in shots}
    return replace(stored, items=shots + [item for item in later if item.text not in taken])
