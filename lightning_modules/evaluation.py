"""Assembling every annotator's validation and test predictions once all adaptations are done."""

from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.decisions import predict
from annoshot.lightning_modules.fewshot import Adaptation
from annoshot.lightning_modules.results import save_results
from annoshot.lightning_modules.stage1 import Stage1


def prediction_tables(stage1: Stage1, adaptations: dict[int, Adaptation]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the rows of `predictions.csv`, with and without adaptation."""
    data, heads, rule = stage1.data, stage1.network.heads, stage1.settings.model.decision
    head_of, mean_head = {annotator: head for head, annotator in enumerate(data.stage1)}, heads.mean_head()
    adapted, unadapted = [], []
    for _, labels in data.annotations.labels_in("val", "test").groupby("annotator"):
        annotator = labels["annotator"].iloc[0]
        items = data.items_to_predict(annotator)
        own_heads, head = (heads, head_of[annotator]) if annotator in head_of else (mean_head, 0)
        before = predict(own_heads, head, stage1.features[items], items, stage1.reference, rule)
        after = None if annotator in head_of else adaptations[annotator].prediction_table()
        labels = labels.assign(stage="mtl" if annotator in head_of else "fs")
        unadapted.append(labels.join(before, on="item"))
        adapted.append(labels.join(before if after is None else after, on="item"))
    columns = ["item_id", "annotator", "stage", "split", "label", "prediction", "probability"]
    return _named(data, pd.concat(adapted))[columns], _named(data, pd.concat(unadapted))[columns]


def evaluate(folder: Path, stage1: Stage1, adaptations: dict[int, Adaptation], facts: dict[str, Any]) -> None:
    """Saves the predictions with and without adaptation, their scores, and the labels that they cost."""
    shots = pd.DataFrame(
        [
            (item, annotator, label)
            for annotator, run in adaptations.items()
            for item, label in zip(run.shots["item"], run.shots["label"], strict=True)
        ],
        columns=["item", "annotator", "label"],
        dtype=int,
    )
    shots = _named(stage1.data, shots)[["item_id", "annotator", "label"]]
    save_results(
        folder, *prediction_tables(stage1, adaptations), shots, facts | _label_budget(stage1.data, adaptations)
    )


def _named(data: AnnotatorDataModule, labels: pd.DataFrame) -> pd.DataFrame:
    items = data.annotations.items[["id", "split"]].rename(columns={"id": "item_id"})
    return labels.join(items, on="item").assign(annotator=data.names(labels["annotator"].to_numpy()))


def _label_budget(data: AnnotatorDataModule, adaptations: dict[int, Adaptation]) -> dict[str, Any]:
    counts = {"stage1_training": len(data.training_labels), "stage1_validation": len(data.validation_labels)}
    for purpose in ("shots", "oracle", "validation"):
        counts[f"fewshot_{purpose}"] = sum(run.labels_read[purpose] for run in adaptations.values())
    return {"labels_used": sum(counts.values()), "labels_used_for": counts}
