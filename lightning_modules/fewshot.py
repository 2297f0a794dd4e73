"""Simulating one held-out annotator's onboarding from their labels in the corpus."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
from annoshot.core.seeds import derive_seed
from annoshot.datamodules import AnnotatorDataModule
from annoshot.datamodules.held_out import HeldOutAnnotator
from annoshot.lightning_modules.adapters.contract import AdaptedModel, Shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.runs.adaptations import Adaptation
from annoshot.samplers.registry import pick
from annoshot.stream_sim.forgetting import CURVES, ForgetfulAnnotator


def adapt_annotator(
    model: FittedModel, data: AnnotatorDataModule, annotator: int, digest: str = ""
) -> tuple[Adaptation, AdaptedModel | None]:
    """Picks k items, asks for their labels, adapts and predicts. Seeds follow the name, not the rank.

    Returns:
        The record, and the model that it scored unless there were no shots, or they wait for `with_shots`.
    """
    started, panel, name = time.perf_counter(), model.panel, data.annotations.annotators[annotator]
    person = data.held_out_annotator(annotator, _forgetful(model, name))
    candidates = CorpusTexts(model, person.pool_items)
    pool = replace(
        person.pool,
        texts=candidates.strings,
        design=candidates.design.believing(model.belief(name)),
        reference=model.reference.design,
        rounds=panel.adapt.rounds,
    )
    shots = person.shots(pick(panel.adapt.sampler, pool, panel.adapt.k, derive_seed(panel.seed, "shots", name)))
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


def with_shots(model: FittedModel, data: AnnotatorDataModule, adaptations: dict[int, Adaptation]) -> FittedModel:
    """Returns the model with everyone's shots in it, if its adapter puts them there."""
    names = data.annotations.annotators
    if not model.learns_jointly:
        return model
    asked = {annotator: run.shots for annotator, run in adaptations.items() if run.shots["item"]}
    return model.joined_by([_for_adapter(model, shots, names[annotator]) for annotator, shots in asked.items()])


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
