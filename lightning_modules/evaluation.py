"""Assembling every annotator's validation and test predictions once all adaptations are done."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Floats
from annoshot.core.task import class_probabilities
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.borrowing import informing_each_other
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.predictions import predict_labels
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.results import Outcome, save_results


def predict_by_heads(model: FittedModel, data: AnnotatorDataModule, labels: pd.DataFrame) -> pd.DataFrame:
    """Adds predictions to rows of `Annotations.labels`. Whoever has no head gets the mean one."""
    assert model.features is not None
    head = pd.Index(data.stage1 if model.panel.has_own_heads else []).get_indexer(pd.Index(labels["annotator"]))
    table = predict_labels(
        data.task, model.heads, model.features, labels["item"].to_numpy(), head, data.reference_items
    )
    return labels.join(table.set_axis(labels.index))


def predict_by_team(
    model: FittedModel, data: AnnotatorDataModule, labels: pd.DataFrame, by_heads: Floats
) -> pd.DataFrame:
    """Adds predictions to rows of `Annotations.labels`, given the probabilities of `predict_by_heads` for them."""
    items, place = np.unique(labels["item"], return_inverse=True)
    design, (probabilities, thresholds) = CorpusTexts(model, items).design, np.empty((2, *by_heads.shape))
    for annotator, rows in labels.groupby("annotator").indices.items():
        person = model.person(data.annotations.annotators[int(str(annotator))])
        probabilities[rows] = person.pooled(partial(design.__getitem__, place[rows]), by_heads[rows])
        thresholds[rows] = person.thresholds
    table = data.task.table(probabilities, data.task.decide(probabilities, thresholds))
    return labels[["item", "annotator", "label"]].join(table.set_axis(labels.index))


def predict_unadapted(model: FittedModel, data: AnnotatorDataModule, by_heads: pd.DataFrame) -> pd.DataFrame:
    """Returns everyone's predictions before any newcomer has labelled, given the table of `predict_by_heads`."""
    return by_heads if model.panel.keep_heads else predict_by_team(model, data, by_heads, class_probabilities(by_heads))


def predict_adapted(
    model: FittedModel,
    data: AnnotatorDataModule,
    unadapted: pd.DataFrame,
    by_heads: Floats,
    adaptations: dict[int, Adaptation],
) -> pd.DataFrame:
    """Returns the `unadapted` table as the shots change it. Where they join the team, `model` must hold them."""
    if model.joint is None and not (model.learns_jointly and model.borrowed):
        return with_adaptations(unadapted, adaptations)
    changed = np.full(len(unadapted), not model.panel.keep_heads)
    changed |= unadapted["annotator"].isin([annotator for annotator, run in adaptations.items() if run.shots["item"]])
    adapted = predict_by_team(model, data, unadapted[changed], by_heads[changed])
    return pd.concat([unadapted[~changed], adapted]).loc[unadapted.index]


def with_adaptations(unadapted: pd.DataFrame, adaptations: dict[int, Adaptation]) -> pd.DataFrame:
    """Returns the table with the adapted annotators' predictions in place of their earlier ones."""
    rows = unadapted.groupby("annotator").indices
    columns = {name: unadapted[name].to_numpy(copy=True) for name in unadapted.columns}
    for annotator, adaptation in adaptations.items():
        if adaptation.predictions and (own := rows.get(annotator)) is not None:
            places = np.searchsorted(adaptation.predictions["item"], columns["item"][own])
            for name in columns.keys() & adaptation.predictions.keys():
                columns[name][own] = np.take(adaptation.predictions[name], places)
    return pd.DataFrame(columns)


def prediction_tables(
    before: FittedModel, model: FittedModel, data: AnnotatorDataModule, adaptations: dict[int, Adaptation]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns one question's rows of `predictions.csv` with and without adaptation, given its model `before` that."""
    labels = data.annotations.labels_in("val", "test").sort_values(["annotator", "item"])
    by_heads = predict_by_heads(model, data, labels)
    unadapted = predict_unadapted(before, data, by_heads)
    stage = unadapted["annotator"].isin(data.stage1).map({True: "mtl", False: "fs"}).to_numpy()
    columns = ["item_id", "annotator", "stage", "split", *unadapted.columns.drop(["item", "annotator"])]
    adapted = predict_adapted(model, data, unadapted, class_probabilities(by_heads), adaptations)
    return _named(data, adapted.assign(stage=stage))[columns], _named(data, unadapted.assign(stage=stage))[columns]


def evaluate(
    folder: Path,
    models: Sequence[FittedModel],
    data: AnnotatorDataModule,
    adaptations: Sequence[dict[int, Adaptation]],
    facts: dict[str, Any],
) -> None:
    """Saves the predictions with and without adaptation, their scores, and the labels that they cost."""
    outcomes, unadapted = {}, informing_each_other([model.joined_by([]) for model in models])
    for before, model, own, runs in zip(unadapted, models, data.questions, adaptations, strict=True):
        rows = [
            (item, annotator, label)
            for annotator, run in runs.items()
            for item, label in zip(run.shots["item"], run.shots["label"], strict=True)
        ]
        shots = _named(own, pd.DataFrame(rows, columns=["item", "annotator", "label"], dtype=int))
        checked = len(own.validation_labels) if model.panel.has_own_heads else 0  # A frozen encoder needs none.
        counts = {"stage1_training": len(own.training_labels), "stage1_validation": checked}
        counts |= fewshot_labels(runs.values())
        outcomes[own.annotations.question] = Outcome(
            own.task,
            *prediction_tables(before, model, own, runs),
            shots[["item_id", "annotator", "label"]],
            own.constant_class,
            counts,
        )
    save_results(folder, outcomes, data.settings.scores.min_labels, data.annotations.traits, facts)


def fewshot_labels(adaptations: Iterable[Adaptation]) -> dict[str, int]:
    read = sum((Counter(run.labels_read) for run in adaptations), Counter[str]())
    return {f"fewshot_{purpose}": read[purpose] for purpose in ("shots", "oracle", "validation")}


def _named(data: AnnotatorDataModule, labels: pd.DataFrame) -> pd.DataFrame:
    items = data.annotations.items[["id", "split"]].rename(columns={"id": "item_id"})
    return labels.join(items, on="item").assign(annotator=data.names(labels["annotator"].to_numpy()))
