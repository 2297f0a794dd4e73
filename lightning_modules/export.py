"""Leaving in the run folder what `select`, `adapt` and `predict` need."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from annoshot.corpus.annotations import Annotations
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.run_models import RunModels
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.people import Item, Person, changing_people
from annoshot.runs.pool import StoredTexts
from annoshot.runs.questions import folders_for, save_question_list


def export_model(
    folder: Path, models: Sequence[FittedModel], annotations: Annotations, adapted: Sequence[dict[int, Adaptation]]
) -> None:
    """Writes the texts that newcomers can be asked about, and for each question its panel and each newcomer's files."""
    pool, names = annotations.items.iloc[models[0].panel.pool_items], [model.panel.question for model in models]
    save_question_list(folder, names)
    with changing_people(folder) as people:
        StoredTexts(pool["id"].tolist(), pool["text"].tolist(), list(models[0].reference.strings)).save(folder)
        for model, own_folder, own, adaptations in zip(
            models, folders_for(folder, len(names)), people, adapted, strict=True
        ):
            model.panel.save(own_folder)
            for annotator, adaptation in adaptations.items():
                person = held_out_person(model, annotations, annotator, adaptation)
                own[person.name] = _with_later_items(person, own.get(person.name))
        RunModels(folder, models).save({name for own in people for name in own}, people)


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
