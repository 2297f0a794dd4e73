"""Reading what earlier releases stored. Each function turns older content into today's, in memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from annoshot.core.seeds import random_stream
from annoshot.core.texts import canonical
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.brexit import GROUPS as BREXIT_GROUPS
from annoshot.corpus.labels import is_number
from annoshot.runs.layout import PANEL
from annoshot.settings import Settings

AnySettings = TypeVar("AnySettings", bound=Settings)
_FORMAT_1_STUDY_PANEL = "frozen.npz"


def upgrade_config(settings: dict[str, Any], record: dict[str, Any]) -> None:
    """Adds what an earlier `config.yaml` left unsaid."""
    record.setdefault("kind", "run")
    if record["kind"] == "run":
        settings.setdefault("adapt.forgetting", "none")
    if record["kind"] == "study" and record["format_version"] == 1:
        record |= {"oracle_samplers": ["balanced"], "encoder_adapters": ["finetune"]}
    if record["kind"] in ("run", "study") and "model.keep_heads" not in settings:
        record["begun_without_team"] = True
        settings |= {"model.heads": settings.get("model.heads", "linear"), "model.keep_heads": True}


def upgrade_checkpoint_settings(saved: dict[str, Any]) -> dict[str, Any]:
    """Before format 4, the default heads treated ratings as classes."""
    return {"model.heads": "linear"} | saved


def with_heads_as_begun(settings: AnySettings, record: dict[str, Any], resumed: dict[str, Any]) -> AnySettings:
    """Returns settings under which an earlier release's heads carry on.

    Args:
        settings: As they were given.
        record: That of their folder, if it has one.
        resumed: The settings in the checkpoint that they name, if any.
    """
    model, own_folder = settings.model, record.get("begun_without_team", False)
    if model.heads == "auto" and (own_folder or (resumed and "model.keep_heads" not in resumed)):
        model = replace(model, heads="linear")
    return replace(settings, model=replace(model, keep_heads=model.keep_heads or own_folder))


def ran_to_the_end(metrics: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Before format 3, a run did not record whether a limit had ended it early."""
    limited = any(key.startswith(("trainer.max_steps", "trainer.max_time")) for key in settings)
    return bool(metrics.get("finished", not limited))


def upgrade_metrics(metrics: dict[str, Any]) -> None:
    """Release 0.1.0 knew only two classes and averaged everyone. Neither it nor 0.2.0 said whom an average covers."""
    for key, value in {"classes": ["0", "1"], "ratings": [], "constant_class": "1", "groups": []}.items():
        metrics.setdefault(key, value)
    for split in (metrics, metrics["validation"]):
        for summary in (split, *split["baselines"].values()):
            scored, too_few = len(summary["annotators"]), summary.setdefault("too_few_labels", 0)
            summary.setdefault("annotators_scored", scored)
            summary.setdefault("annotators_averaged", scored - too_few - summary["undefined"]["f1"])
            if "pooled" in summary:
                summary.setdefault("f1_pooled", summary["pooled"]["f1"])


def with_stored_splits(annotations: Annotations, fingerprint: str | None) -> Annotations:
    """Returns the corpus with the splits that an earlier release made, if the stored fingerprint is of those."""
    if fingerprint in (None, annotations.fingerprint) or annotations.questions:
        return annotations
    moved = _with_copies_moved(annotations)
    return next((old for old in (moved, _with_shuffled_splits(moved)) if old.fingerprint == fingerprint), annotations)


def _with_copies_moved(annotations: Annotations) -> Annotations:
    """Before 0.4.0, an item whose text is also in a later split was moved there."""
    if annotations.copies is None:
        return annotations
    labels, items = annotations.labels, annotations.items.rename(columns={"id": "item_id"})
    rows = labels.join(items, on="item").assign(annotator=np.take(annotations.annotators, labels["annotator"]))
    moved = Annotations.from_frame(pd.concat([rows, annotations.copies], ignore_index=True), annotations.classes)
    return replace(annotations, items=moved.items, labels=moved.labels, annotators=moved.annotators, copies=None)


def _with_shuffled_splits(annotations: Annotations) -> Annotations:
    """Release 0.2.0 shuffled all the texts, where today each text draws its own split."""
    if not annotations.drawn_splits:
        return annotations
    items = annotations.items.copy()
    drawn_from = items["split"].isin(["train", *annotations.drawn_splits])
    text_number, distinct = pd.factorize(items["text"][drawn_from].map(canonical), sort=True)
    tenth = max(1, round(len(distinct) / 10))
    place = random_stream(annotations.split_seed, "split").permutation(len(distinct))[text_number]
    splits = np.select([place < tenth, place < 2 * tenth], ["test", "val"], "train")
    items.loc[drawn_from, "split"] = np.where(np.isin(splits, annotations.drawn_splits), splits, "train")
    return replace(annotations, items=items)


def upgrade_heads(weights: dict[str, Any], prefix: str) -> None:
    """Checkpoint format 1 did not scale the heads' offsets, and format 2 had another name for the scale."""
    if (bias := weights.get(f"{prefix}bias")) is not None:
        unscaled = bias.new_ones(len(bias), 1, 1)
        weights.setdefault(f"{prefix}offset_scale", weights.pop(f"{prefix}reach", unscaled))


def upgrade_moments(optimizer_state: dict[str, Any], embedding_shape: tuple[int, ...], trained_rows: Any) -> None:
    """Checkpoint format 1 has Adam's moments for every row of the word embeddings."""
    for moments in optimizer_state["state"].values():
        if moments["exp_avg"].shape == embedding_shape:
            moments |= {name: moments[name][trained_rows] for name in ("exp_avg", "exp_avg_sq")}


def upgrade_person(saved: dict[str, Any]) -> None:
    """Formats 1 and 2 did not tell a sheet's items from those of a person's own file, and 4 brought traits."""
    saved.setdefault("traits", {})
    saved.setdefault("excluded", False)
    if saved["format_version"] < 3:
        saved["weights_digest"] = saved.pop("origin")
        for item in saved["items"]:
            item["source"] = "training" if item.pop("from_training") else "sheet"
            item["selection_log_odds"] = np.atleast_1d(item["selection_log_odds"]).tolist()


def upgrade_pool(saved: dict[str, Any]) -> None:
    """Format 1 kept no reference texts. Its runs adapt by `bayes`, which needs none."""
    saved.setdefault("reference_text", [])


def upgrade_panel(fields: dict[str, Any], version: int) -> None:
    """Changes a panel's values, which are given by dotted name."""
    if version == 1:
        _add_class_axes(fields)
    if version <= 2:
        pool, reference = fields.pop("pool"), fields.pop("reference")
        fields |= {
            "coordinates": np.concatenate([pool, reference]),
            "pool_items": np.arange(len(pool)),
            "reference_items": len(pool) + np.arange(len(reference)),
            "prior.intercept_scale": fields.pop("prior.lean"),
            "checkpoints": [fields.pop("checkpoint")],
            "weights_digest": fields.pop("origin"),
            "layout": {
                "text_fields": fields.pop("text_fields", []),
                "class_labels": _class_labels(fields["task.classes"]),
            },
            "adapt.method": "bayes",  # These releases kept no fine-tuned weights, and served every run by `bayes`.
        }
    if version <= 3:
        fields["coordinates"] = fields["coordinates"].reshape(len(fields["coordinates"]), -1)
        for name in ("weights", "bias", "intercept_scale", "pivot"):
            fields[f"projection.{name}"] = fields.pop(f"prior.{name}")


def _class_labels(classes: list[str]) -> list[list[str]]:
    """A positive class made of ratings is named after them. Knowing those keeps a rating of 1 from passing for yes."""
    ratings = classes[1].split(" or ")
    if len(classes) > 2 or classes == ["0", "1"] or not all(map(is_number, ratings)):
        return []
    return [[label for label in ("0", "1") if label not in ratings], ratings]


def _add_class_axes(fields: dict[str, Any]) -> None:
    """Format 1 knew only two classes, so its arrays have no axis for them."""
    del fields["thresholds"]
    yes = fields["reference_probabilities"].T
    fields |= {
        "task.classes": fields.pop("classes"),
        "task.rule": fields.pop("decision"),
        "heads.weights": fields.pop("head_weights")[:, None],
        "heads.bias": fields.pop("head_bias")[:, None],
        "prior.weights": fields["prior.weights"][:, None],
        "prior.lean": np.array([[fields["prior.lean"]]]),
        "prior.pivot": np.array([fields["prior.pivot"]]),
        "reference_probabilities": np.stack([1 - yes, yes], axis=2),
        **{name: fields[name][..., None] for name in ("prior.bias", "reference", "pool")},
    }


def format_1_study_panel(fit_folder: Path) -> dict[str, Any] | None:
    """Returns all that a study of format 1 kept of a fit: the prior's arrays and `coordinates`."""
    if not (fit_folder / _FORMAT_1_STUDY_PANEL).exists():
        return None
    with np.load(fit_folder / _FORMAT_1_STUDY_PANEL) as archive:
        arrays = dict(archive)
    coordinates = arrays["coordinates"].reshape(len(arrays["coordinates"]), -1)
    return {"intercept_scale": arrays.pop("lean")} | arrays | {"coordinates": coordinates}


def has_calibrated_weights(fit_folder: Path) -> bool:
    """A study of format 1 kept a fit's weights after calibrating them. It wrote no panel beside them."""
    return not (fit_folder / PANEL).exists()


def upgrade_study_corpus(described: dict[str, Any]) -> None:
    """A study of format 1 kept only the text fields of its corpus's layout. Before format 3, none kept traits."""
    described.setdefault("questions", [])  # Since format 4
    is_brexit = described["public_names"] and set(described["annotators"]) == set(BREXIT_GROUPS)
    described.setdefault("traits", {"groups": {"group": BREXIT_GROUPS} if is_brexit else {}})
    if "layout" not in described:
        described["layout"] = {"text_fields": described.pop("text_fields")}
