"""Simulating one held-out annotator's onboarding from their labels in the corpus."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices, positions_in
from annoshot.core.seeds import derive_seed
from annoshot.datamodules import AnnotatorDataModule
from annoshot.datamodules.held_out import HeldOutAnnotator
from annoshot.lightning_modules.adapters.contract import AdaptedModel, Shots
from annoshot.lightning_modules.borrowing import informing_each_other
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.runs.adaptations import Adaptation
from annoshot.samplers.registry import pick
from annoshot.stream_sim.forgetting import CURVES, ForgetfulAnnotator

Learnt = tuple[Adaptation, AdaptedModel | None]


def adapt_annotator(
    models: Sequence[FittedModel], data: AnnotatorDataModule, annotator: int, digests: Sequence[str] = ()
) -> list[Learnt]:
    """Picks k items, asks for their labels, adapts and predicts. Seeds follow the name, not the rank.

    They answer every question that they did answer about those items. One that this leaves out gets k of its own.

    Returns:
        For each question, the record and the model that it scored, unless there were no shots or they wait for
        `with_shots`.
    """
    started, name = time.perf_counter(), data.annotations.annotators[annotator]
    pairs = list(zip(models, data.questions, strict=True))
    people = [own.held_out_annotator(annotator, _forgetful(model, name)) for model, own in pairs]
    picks = [np.arange(0) for _ in people]
    waiting = sorted(
        (own for own, person in enumerate(people) if len(person.pool)), key=lambda own: -len(people[own].pool)
    )
    while waiting and models[0].panel.adapt.k:
        lead, *others = waiting
        picks[lead] = _pick([models[number] for number in waiting], people[lead], name)
        for number in others:
            places = positions_in(people[number].pool_items, people[lead].pool_items[picks[lead]])
            picks[number] = places[places >= 0]
        waiting = [number for number in others if not len(picks[number])]
    learnt = []
    for (model, own), person, picked, digest in zip(pairs, people, picks, digests or [""] * len(pairs), strict=True):
        learnt.append(_learn(model, own, annotator, person, picked, digest, started))
        started = time.perf_counter()
    return learnt


def _pick(models: Sequence[FittedModel], person: HeldOutAnnotator, name: str) -> Indices:
    """Picks among the items of the first model's question."""
    panel, candidates = models[0].panel, [CorpusTexts(model, person.pool_items) for model in models]
    first, *further = (
        (texts.design.believing(model.belief(name)), model.reference.design)
        for model, texts in zip(models, candidates, strict=True)
    )
    pool = replace(
        person.pool,
        texts=candidates[0].strings,
        design=first[0],
        reference=first[1],
        rounds=panel.adapt.rounds,
        further=further,
    )
    return pick(panel.adapt.sampler, pool, panel.adapt.k, derive_seed(panel.seed, "shots", name))


def _learn(
    model: FittedModel,
    data: AnnotatorDataModule,
    annotator: int,
    person: HeldOutAnnotator,
    picks: Indices,
    digest: str,
    started: float,
) -> Learnt:
    shots, panel, name = person.shots(picks), model.panel, data.annotations.annotators[annotator]
    adapted, predictions, curve = None, pd.DataFrame(), []
    if len(shots) and not model.learns_jointly:
        items = data.items_to_predict(annotator)
        adapted, probabilities = model.adapt(_for_adapter(model, shots, name, _validation(model, person)), items)
        predictions = panel.task.table(probabilities, panel.task.decide(probabilities, adapted.thresholds))
        predictions, curve = predictions.assign(item=items), model.adapter.curve(adapted.state)
    labels_read = {
        "shots": len(shots),
        "oracle": person.training_labels_read - len(shots),
        "validation": person.validation_labels_read,
    }
    columns = [{name: table[name].tolist() for name in table.columns} for table in (shots, predictions)]
    return Adaptation(digest, columns[0], labels_read, columns[1], curve, time.perf_counter() - started), adapted


def _forgetful(model: FittedModel, name: str) -> ForgetfulAnnotator | None:
    panel = model.panel
    if panel.adapt.forgetting == "none":
        return None
    seed = derive_seed(panel.seed, "forgetting", name)
    return ForgetfulAnnotator(CURVES[panel.adapt.forgetting], len(panel.task.classes), seed)


def with_shots(
    models: Sequence[FittedModel], data: AnnotatorDataModule, adaptations: Sequence[dict[int, Adaptation]]
) -> list[FittedModel]:
    """Returns each question's model with everyone's shots in it, if its adapter puts them there."""
    if not models[0].learns_jointly:
        return informing_each_other(models)
    names, joined = data.annotations.annotators, []
    for model, own in zip(models, adaptations, strict=True):
        asked = {annotator: run.shots for annotator, run in own.items() if run.shots["item"]}
        later = [_for_adapter(model, shots, names[annotator]) for annotator, shots in asked.items()]
        joined.append(model.joined_by(later))
    return informing_each_other(joined)


def _validation(model: FittedModel, person: HeldOutAnnotator) -> tuple[CorpusTexts, Indices] | None:
    if not (model.panel.adapt.select_on_validation and model.adapter.reads_validation):
        return None
    labels = person.read_validation()
    return (CorpusTexts(model, labels["item"].to_numpy()), labels["label"].to_numpy()) if len(labels) else None


def _for_adapter(
    model: FittedModel, shots: Any, name: str, validation: tuple[CorpusTexts, Indices] | None = None
) -> Shots:
    """Takes the columns of `HeldOutAnnotator.shots`."""
    order = np.argsort(np.asarray(shots["item"]), kind="stable")
    item, label, log_odds = (np.array(list(shots[column]))[order] for column in ("item", "label", "selection_log_odds"))
    seed = derive_seed(model.panel.seed, "adapt", name)
    return Shots(CorpusTexts(model, item), label, log_odds, seed, validation, name)
