"""Assembling every annotator's validation and test predictions once all adaptations are done."""

from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.adapters import Stage1
from annoshot.lightning_modules.decisions import predict
from annoshot.lightning_modules.fewshot import Adaptation
from annoshot.lightning_modules.results import save_results


def evaluate(folder: Path, stage1: Stage1, adaptations: dict[int, Adaptation], facts: dict[str, Any]) -> None:
    """Saves the predictions with and without adaptation, their scores, and the labels that they cost."""
    data, heads, rule = stage1.data, stage1.network.heads, stage1.settings.model.decision
    items, reference = data.annotations.items_in("val", "test"), data.annotations.items_in("val")
    with stage1.autocast():
        features = stage1.network.features(data.tokens, items)
    newcomer = predict(heads.mean_head(), 0, features, items, reference, rule)
    head_of = {annotator: head for head, annotator in enumerate(data.stage1)}
    adapted, unadapted = [], []
    for _, labels in data.annotations.labels_in("val", "test").groupby("annotator"):
        annotator = labels["annotator"].iloc[0]
        if annotator in head_of:
            before = after = predict(heads, head_of[annotator], features, items, reference, rule)
        else:
            own = adaptations[annotator].prediction_table()
            before, after = newcomer, newcomer if own is None else own
        labels = labels.assign(stage="mtl" if annotator in head_of else "fs")
        unadapted.append(labels.join(before, on="item"))
        adapted.append(labels.join(after, on="item"))
    shots = pd.DataFrame(
        [
            (item, annotator, label)
            for annotator, run in adaptations.items()
            for item, label in zip(run.shots["item"], run.shots["label"], strict=True)
        ],
        columns=["item", "annotator", "label"],
        dtype=int,
    )
    columns = ["item_id", "annotator", "stage", "split", "label", "prediction", "probability"]
    save_results(
        folder,
        _named(data, pd.concat(adapted))[columns],
        _named(data, pd.concat(unadapted))[columns],
        _named(data, shots)[["item_id", "annotator", "label"]],
        facts | _label_budget(data, adaptations),
    )


def _named(data: AnnotatorDataModule, labels: pd.DataFrame) -> pd.DataFrame:
    items = data.annotations.items[["id", "split"]].rename(columns={"id": "item_id"})
    return labels.join(items, on="item").assign(annotator=data.names(labels["annotator"].to_numpy()))


def _label_budget(data: AnnotatorDataModule, adaptations: dict[int, Adaptation]) -> dict[str, Any]:
    counts = {"stage1_training": len(data.training_labels), "stage1_validation": len(data.validation_labels)}
    for purpose in ("shots", "oracle", "validation"):
        counts[f"fewshot_{purpose}"] = sum(run.labels_read[purpose] for run in adaptations.values())
    return {"labels_used": sum(counts.values()), "labels_used_for": counts}
