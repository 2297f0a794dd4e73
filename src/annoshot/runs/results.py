"""A run's predictions and the scores computed from them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.csv_files import guard, read_cells, typed, write_csv
from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import write_text
from annoshot.core.json_values import json_ready
from annoshot.core.task import Task, with_questions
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
        questions: With several, the results of each by name, as a run of that one alone would have them.
        question: The name, in one of those.
    """

    folder: Path
    metrics: dict[str, Any]
    predictions: pd.DataFrame
    questions: "dict[str, Results]" = field(default_factory=dict)
    question: str = ""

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
            for own in (asked := metrics.get("questions", {"": metrics})).values():
                upgrade_metrics(own)
        tables = _read_predictions(folder / PREDICTIONS, asked, lambda summary: summary)
        if len(asked) == 1:
            return cls(folder, metrics, tables[""])
        questions = {name: cls(folder, own, tables[name], question=name) for name, own in asked.items()}
        return cls(folder, metrics, with_questions(tables).reset_index(drop=True), questions)

    @property
    def task(self) -> Task:
        """That of a single question."""
        return _task(self.metrics)

    def unadapted_predictions(self) -> pd.DataFrame:
        """Reads `predictions_unadapted.csv`, and checks it as `load` does."""
        asked = self.metrics.get("questions", {self.question: self.metrics})
        tables = _read_predictions(self.folder / UNADAPTED, asked, lambda summary: summary["baselines"]["unadapted"])
        return with_questions(tables).reset_index(drop=True)


class Outcome(NamedTuple):
    """What a run found on one question.

    Attributes:
        labels_used_for: The labels that it cost, by purpose.
    """

    task: Task
    predictions: pd.DataFrame
    unadapted: pd.DataFrame
    shots: pd.DataFrame
    constant_class: int
    labels_used_for: dict[str, int]


def save_results(
    folder: Path, outcomes: Mapping[str, Outcome], min_labels: int, traits: Traits, facts: dict[str, Any]
) -> None:
    """Writes the tables, then scores them as they read back. `metrics.json` comes last and marks the end."""
    for file, part in {PREDICTIONS: "predictions", UNADAPTED: "unadapted", SHOTS: "shots"}.items():
        write_csv(
            folder / file, with_questions({name: own.task.named(getattr(own, part)) for name, own in outcomes.items()})
        )
    tasks = {name: own.task for name, own in outcomes.items()}
    predictions, unadapted = (_read_tables(folder / file, tasks) for file in (PREDICTIONS, UNADAPTED))
    scored = {
        name: _scored(own._replace(predictions=predictions[name], unadapted=unadapted[name]), min_labels, traits)
        for name, own in outcomes.items()
    }
    if len(scored) == 1:
        (metrics,) = scored.values()
    else:
        used = {
            use: sum(own.labels_used_for[use] for own in outcomes.values())
            for use in next(iter(outcomes.values())).labels_used_for
        }
        metrics = _spent(used) | _averaged(list(scored.values()))
        metrics["validation"] = _averaged([own["validation"] for own in scored.values()])
        metrics["questions"] = {name: facts | own for name, own in scored.items()}
    content = {"format_version": METRICS_FORMAT, **facts, **metrics}
    write_text(folder / METRICS, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def scalars(
    metrics: dict[str, Any], tracked_names: dict[str, str], tracked_questions: dict[str, str]
) -> dict[str, float]:
    """Returns the defined scores, and whom they cover, under the keys that loggers get."""
    summaries = {"test": metrics, "val": metrics["validation"]}
    summaries |= {f"test_{name}": summary for name, summary in metrics["baselines"].items()}
    for name, own in metrics.get("questions", {}).items():
        summaries |= {f"test/{tracked_questions[name]}": own, f"val/{tracked_questions[name]}": own["validation"]}
    values = {"labels_used": metrics["labels_used"]}
    for prefix, summary in summaries.items():
        values |= {f"{prefix}/{key}": summary[key] for key in (*SCORES, *COVERAGE) if key in summary}
    if len(tracked_names) <= MOST_TRACKED_ANNOTATORS:
        values |= {f"test_f1/{tracked_names[name]}": own["f1"] for name, own in metrics.get("annotators", {}).items()}
    return {key: value for key, value in values.items() if value is not None}


def question_scores(metrics: dict[str, Any]) -> pd.DataFrame:
    """Returns the main test scores of each of several questions, beside those without adaptation."""
    rows = {
        name: {"labels": sum(one["labels"] for one in own["annotators"].values())}
        | {key: own[key] for key in ("f1_overall", "f1_pooled", "auc", "log_loss", "log_loss_pooled")}
        | {f"{key}_unadapted": own["baselines"]["unadapted"][key] for key in ("f1_pooled", "log_loss_pooled")}
        for name, own in metrics["questions"].items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", dtype=float).astype({"labels": int}).rename_axis("question")


def _scored(outcome: Outcome, min_labels: int, traits: Traits) -> dict[str, Any]:
    task, constant = outcome.task, outcome.constant_class
    predictions, unadapted = task.indexed(outcome.predictions), task.indexed(outcome.unadapted)
    baselines = {"unadapted": unadapted, constant_baseline(len(task.classes)): always(predictions, constant)}

    def scores(split: str) -> dict[str, Any]:
        def summary(table: pd.DataFrame) -> dict[str, Any]:
            return summarise(table[table["split"] == split], task.ratings, min_labels)

        return summary(predictions) | {"baselines": {name: summary(table) for name, table in baselines.items()}}

    described = {"classes": task.classes, "ratings": task.ratings, "constant_class": task.classes[constant]}
    tested = predictions[predictions["split"] == "test"]
    groups = score_trait_groups(tested, len(task.classes), traits.members, min_labels)
    return (
        _spent(outcome.labels_used_for) | described | scores("test") | {"validation": scores("val"), "groups": groups}
    )


def _spent(labels_used_for: dict[str, int]) -> dict[str, Any]:
    return {"labels_used": sum(labels_used_for.values()), "labels_used_for": labels_used_for}


def _averaged(questions: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the mean of each score over the questions for which it is defined."""

    def means(summaries: list[dict[str, Any]]) -> dict[str, Any]:
        table = pd.DataFrame([{key: own[key] for key in SCORES if key in own} for own in summaries], dtype=float)
        return dict(json_ready(table.mean().to_dict()))

    return means(questions) | {"baselines": {"unadapted": means([own["baselines"]["unadapted"] for own in questions])}}


def _task(metrics: dict[str, Any]) -> Task:
    return Task(tuple(metrics["classes"]), tuple(metrics["ratings"]))


def _read_tables(path: Path, tasks: Mapping[str, Task]) -> dict[str, pd.DataFrame]:
    cells = read_cells(path)
    if "question" not in cells:
        return dict.fromkeys(tasks, typed(cells))
    rows = cells.groupby("question").indices
    return {name: typed(task.own_columns(cells.take(np.asarray(rows[guard(name)])))) for name, task in tasks.items()}


def _read_predictions(
    path: Path, asked: dict[str, dict[str, Any]], part: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, pd.DataFrame]:
    """Reads a file and scores it again. Unlike a checksum, that serves older runs, and allows other line endings.

    Args:
        path: The file.
        asked: The metrics of each question.
        part: Picks from a split's scores those of this file.
    """
    with _rebuildable(path):
        tables = _read_tables(path, {name: _task(metrics) for name, metrics in asked.items()})
        for name, metrics in asked.items():
            indexed = (task := _task(metrics)).indexed(tables[name])
            for split, summary in {"test": metrics, "val": metrics["validation"]}.items():
                _check_scores(indexed[indexed["split"] == split], task, part(summary))
    return tables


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
