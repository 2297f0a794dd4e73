"""A run's predictions and the scores computed from them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from annoshot.errors import InputError, first_line, refuse_newer_format
from annoshot.files import write_text
from annoshot.lightning_modules.metrics import AVERAGES, always_positive, summarise
from annoshot.tables import read_csv, write_csv

METRICS_FORMAT = 1
METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
UNADAPTED = "predictions_unadapted.csv"
SHOTS = "shots.csv"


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
        """Reads the results of a finished run."""
        folder = Path(folder)
        try:
            metrics = json.loads((folder / METRICS).read_bytes())
            predictions = read_csv(folder / PREDICTIONS)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read {METRICS} and {PREDICTIONS} in {folder} ({first_line(error)}). "
                f"Delete {METRICS} if it is there, and run the training command again to rebuild them."
            ) from error
        refuse_newer_format(folder / METRICS, metrics["format_version"], METRICS_FORMAT)
        return cls(folder, metrics, predictions)


def save_results(
    folder: Path, predictions: pd.DataFrame, unadapted: pd.DataFrame, shots: pd.DataFrame, facts: dict[str, Any]
) -> None:
    """Writes the tables, then scores them as they read back. `metrics.json` comes last and marks the end."""
    for name, table in ((PREDICTIONS, predictions), (UNADAPTED, unadapted), (SHOTS, shots)):
        write_csv(folder / name, table)
    saved = read_csv(folder / PREDICTIONS), read_csv(folder / UNADAPTED)
    metrics = {
        "format_version": METRICS_FORMAT,
        **facts,
        **_with_baselines(*saved, "test"),
        "validation": _with_baselines(*saved, "val"),
    }
    write_text(folder / METRICS, json.dumps(metrics, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def _with_baselines(predictions: pd.DataFrame, unadapted: pd.DataFrame, split: str) -> dict[str, Any]:
    predictions, unadapted = (table[table["split"] == split] for table in (predictions, unadapted))
    baselines = {"unadapted": summarise(unadapted), "always_positive": summarise(always_positive(predictions))}
    return summarise(predictions) | {"baselines": baselines}


def scalars(metrics: dict[str, Any], tracked_names: dict[str, str]) -> dict[str, float]:
    """Returns the defined scores under the keys that loggers get."""
    summaries = {"test": metrics, "val": metrics["validation"]}
    summaries |= {f"test_{name}": summary for name, summary in metrics["baselines"].items()}
    values = {"labels_used": metrics["labels_used"]}
    for prefix, summary in summaries.items():
        values |= {f"{prefix}/{name}": summary[name] for name in AVERAGES}
    for name, scores in metrics["annotators"].items():
        values[f"test_f1/{tracked_names[name]}"] = scores["f1"]
    return {key: value for key, value in values.items() if value is not None}
