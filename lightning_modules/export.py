"""Leaving in the run folder what `select`, `adapt` and `predict` need."""

import json
from pathlib import Path

import numpy as np
from scipy.special import expit

from annoshot.bayes.panel import PANEL_FORMAT, POOL, Panel
from annoshot.bayes.people import Item, Person, changing_people, load_people
from annoshot.bayes.thresholds import choose_threshold
from annoshot.files import write_text
from annoshot.lightning_modules.fewshot import Adaptation
from annoshot.lightning_modules.stage1 import Stage1


def export_panel(folder: Path, stage1: Stage1, checkpoint: Path, origin: str, adapted: dict[int, Adaptation]) -> None:
    """Writes the panel, the texts that newcomers can be asked about, and a file for each held-out annotator."""
    annotations, rule = stage1.data.annotations, stage1.settings.model.decision
    training = annotations.items_in("train")
    weights, bias = stage1.network.heads.log_odds_weights()
    probabilities = expit(stage1.features[stage1.reference].cpu().numpy() @ weights.T + bias)
    checkpoint, root = checkpoint.absolute(), folder.absolute()
    pool = annotations.items.iloc[training][["id", "text"]].to_dict("list")
    write_text(folder / POOL, json.dumps({"format_version": PANEL_FORMAT} | pool))
    Panel(
        checkpoint=str(checkpoint.relative_to(root) if checkpoint.is_relative_to(root) else checkpoint),
        origin=origin,
        classes=annotations.classes,
        decision=rule,
        seed=stage1.settings.seed,
        annotators=tuple(stage1.data.names(stage1.data.stage1)),
        head_weights=weights,
        head_bias=bias,
        thresholds=np.array([choose_threshold(own, rule) for own in probabilities.T]),
        reference_probabilities=probabilities,
        prior=stage1.prior,
        reference=stage1.coordinates[stage1.reference],
        pool=stage1.coordinates[training],
    ).save(folder)
    with changing_people(folder):
        known = load_people(folder)
        for annotator, adaptation in adapted.items():
            name = annotations.annotators[annotator]
            _with_shots(known.get(name, Person(name, origin)), origin, stage1, adaptation).save(folder)


def _with_shots(person: Person, origin: str, stage1: Stage1, adaptation: Adaptation) -> Person:
    """Replaces the shots of an earlier, shorter training, and keeps what the person was given since."""
    later = [item for item in person.items if not item.from_training]
    table, taken, shots = stage1.data.annotations.items, {item.text for item in later}, []
    columns = (adaptation.shots[name] for name in ("item", "label", "selection_log_odds"))
    for position, label, favour in zip(*columns, strict=True):
        shot = Item(
            table["id"].iloc[position],
            table["text"].iloc[position],
            label=label,
            from_training=True,
            selection_log_odds=favour,
        )
        shot.place(stage1.coordinates[position])
        if shot.text not in taken:
            shots.append(shot)
    return Person(person.name, person.origin if later else origin, shots + later)
