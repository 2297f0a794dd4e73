"""A run's predictions and the scores computed from them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.csv_files import read_csv, write_csv
from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import write_text
from annoshot.core.task import Task
from annoshot.corpus.traits import Traits
from annoshot.runs.layout import METRICS, METRICS_FORMAT, PREDICTIONS, SHOTS, UNADAPTED
from annoshot.runs.upgrades import upgrade_metrics
from annoshot.scoring.constant import always, constant_baseline
from annoshot.scoring.groups import score_trait_groups
from annoshot.scoring.scores import score_annotators
from annoshot.scoring.summary import COVERAGE, SCORES, all_together, pooled_scores, summarise

MOST_TRACKED_ANNOTATORS = 50  # With more, loggers get a table rather than a chart and a run for each.


@dataclass(frozen=True)
class Results:
    """What a finished run left in its folder.

    Attributes:
        folder: The run folder.
        metrics: The content of `metrics.json`.
        predictions: The content of `predictions.csv`.
    """

    folder: Path
    metrics: dict[str, Any]
    predictions: pd.DataFrame

    @classmethod
    def load(cls, folder: str | Path) -> "Results":
        """Reads the results of a finished run.

        Raises:
            InputError: A file is missing or damaged, or the predictions are not those that were scored.
        """
        folder = Path(folder)
        with _rebuildable(folder / METRICS):
            metrics = json.loads((folder / METRICS).read_bytes())
            refuse_newer_format(folder / METRICS, metrics["format_version"], METRICS_FORMAT)
            upgrade_metrics(metrics)
        summaries = {"test": metrics, "val": metrics["validation"]}
        return cls(folder, metrics, _read_predictions(folder / PREDICTIONS, _task(metrics), summaries))

    @property
    def task(self) -> Task:
        return _task(self.metrics)

    def unadapted_predictions(self) -> pd.DataFrame:
        """Reads `predictions_unadapted.csv`, and checks it as `load` does."""
        splits = {"test": self.metrics, "val": self.metrics["validation"]}
        summaries = {name: split["baselines"]["unadapted"] for name, split in splits.items()}
        return _read_predictions(self.folder / UNADAPTED, self.task, summaries)


def save_results(
    folder: Path,
    task: Task,
    predictions: pd.DataFrame,
    unadapted: pd.DataFrame,
    shots: pd.DataFrame,
    constant_class: int,
    min_labels: int,
    traits: Traits,
    facts: dict[str, Any],
) -> None:
    """Writes the tables, then scores them as they read back. `metrics.json` comes last and marks the end."""
    for name, table in ((PREDICTIONS, predictions), (UNADAPTED, unadapted), (SHOTS, shots)):
        write_csv(folder / name, task.named(table))
    predictions, unadapted = (task.indexed(read_csv(folder / name)) for name in (PREDICTIONS, UNADAPTED))
    baselines = {"unadapted": unadapted, constant_baseline(len(task.classes)): always(predictions, constant_class)}

    def scores(split: str) -> dict[str, Any]:
        def summary(table: pd.DataFrame) -> dict[str, Any]:
            return summarise(table[table["split"] == split], task.ratings, min_labels)

        return summary(predictions) | {"baselines": {name: summary(table) for name, table in baselines.items()}}

    described = {"classes": task.classes, "ratings": task.ratings, "constant_class": task.classes[constant_class]}
    metrics = {"format_version": METRICS_FORMAT, **facts, **described, **scores("test"), "validation": scores("val")}
    metrics["groups"] = score_trait_groups(
        predictions[predictions["split"] == "test"], len(task.classes), traits.members, min_labels
    )
    write_text(folder / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def scalars(metrics: dict[str, Any], tracked_names: dict[str, str]) -> dict[str, float]:
    """Returns the defined scores, and whom they cover, under the keys that loggers get."""
    summaries = {"test": metrics, "val": metrics["validation"]}
    summaries |= {f"test_{name}": summary for name, summary in metrics["baselines"].items()}
    values = {"labels_used": metrics["labels_used"]}
    for prefix, summary in summaries.items():
        values |= {f"{prefix}/{key}": summary[key] for key in (*SCORES, *COVERAGE) if key in summary}
    if len(tracked_names) <= MOST_TRACKED_ANNOTATORS:
        values |= {f"test_f1/{tracked_names[name]}": scores["f1"] for name, scores in metrics["annotators"].items()}
    return {key: value for key, value in values.items() if value is not None}


def _task(metrics: dict[str, Any]) -> Task:
    return Task(tuple(metrics["classes"]), tuple(metrics["ratings"]))


def _read_predictions(path: Path, task: Task, summaries: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """Reads a file and scores it again. Unlike a checksum, that serves older runs, and allows other line endings."""
    with _rebuildable(path):
        predictions = read_csv(path)
        indexed = task.indexed(predictions)
        for split, summary in summaries.items():
            _check_scores(indexed[indexed["split"] == split], task, summary)
    return predictions


def _check_scores(predictions: pd.DataFrame, task: Task, summary: dict[str, Any]) -> None:
    """Raises `ValueError` unless one split's predictions give its stored summary."""
    stored = pd.DataFrame.from_dict(summary["annotators"], orient="index")
    if len(predictions) != (scored := stored["labels"].sum()):
        raise ValueError(f"a split has {len(predictions):,} labels, where {METRICS} scored {scored:,}")
    same_stages = (predictions["annotator"].map(stored.pop("stage")) == predictions["stage"]).all()
    found = score_annotators(predictions, task.ratings).reindex_like(stored)
    pooled = pooled_scores(all_together(predictions, task.ratings), SCORES.keys() & summary.keys())
    pairs = (found, stored), (pooled, [summary[key] for key in pooled.columns])
    if not (
        same_stages and all(np.allclose(now, np.asarray(then, float), 1e-7, equal_nan=True) for now, then in pairs)
    ):
        raise ValueError(f"it no longer gives the scores in {METRICS}")


@contextmanager
def _rebuildable(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(
            f"{path} is missing, cut short or edited ({cause}). Restore it, or delete "
            f"{path.with_name(METRICS)} and run the training command again, which rebuilds the results."
        ) from error
