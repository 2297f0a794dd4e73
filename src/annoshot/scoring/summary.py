"""The table of a model's scores, and computing them. The terminal, reports and W&B all follow that table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from annoshot.core.json_values import json_ready
from annoshot.scoring import scores
from annoshot.scoring.scores import Measure, Outcomes, score_annotators, score_groups


@dataclass(frozen=True)
class Score:
    """One figure for a whole team of annotators.

    Attributes:
        title: As a row's name.
        heading: As a narrow column's name.
        measure: What is measured.
        statistic: How the annotators' values are combined. `pooled` measures all their labels as one group instead.
        stage: Whom it covers: `mtl`, `fs`, or None for everyone.
    """

    title: str
    heading: str
    measure: Measure
    statistic: Literal["mean", "std", "min", "pooled"] = "mean"
    stage: str | None = None

    @property
    def column(self) -> str:
        """The measure's name in a table of annotators."""
        return self.measure.__name__


# The keys are those of metrics.json, of a study's tables, and of W&B.
SCORES = {
    "f1_pooled": Score("F1, all labels", "Pooled F1", scores.f1, "pooled"),
    "f1_overall": Score("F1, all annotators", "F1", scores.f1),
    "f1_mtl": Score("F1, stage 1", "Stage 1's F1", scores.f1, stage="mtl"),
    "f1_fs": Score("F1, few-shot", "Newcomers' F1", scores.f1, stage="fs"),
    "f1_worst": Score("F1, worst annotator", "Worst F1", scores.f1, "min"),
    "disparity": Score("Disparity", "Disparity", scores.f1, "std"),
    "mae": Score("Mean absolute error", "MAE", scores.mae),
    "macro_f1": Score("Macro-F1", "Macro-F1", scores.macro_f1),
    "macro_f1_pooled": Score("Macro-F1, all labels", "Pooled macro-F1", scores.macro_f1, "pooled"),
    "precision": Score("Precision", "Precision", scores.precision),
    "recall": Score("Recall", "Recall", scores.recall),
    "mcc": Score("MCC", "MCC", scores.mcc),
    "auc": Score("AUC", "AUC", scores.auc),
    "log_loss": Score("Log loss", "Log loss", scores.log_loss),
    "log_loss_pooled": Score("Log loss, all labels", "Pooled log loss", scores.log_loss, "pooled"),
    "soft_cross_entropy": Score("Soft cross-entropy", "Soft CE", scores.soft_cross_entropy, "pooled"),
    "majority_f1": Score("Majority micro-F1", "Majority F1", scores.majority_f1, "pooled"),
    "soft_distance": Score("Soft distance", "Soft distance", scores.soft_distance, "pooled"),
    "perspectivist_error": Score("Perspectivist error", "Persp. error", scores.perspectivist_error, "pooled"),
}
# How many annotators have labels in the split, and how many of them are in `f1_overall`
COVERAGE = ("annotators_scored", "annotators_averaged")
# The heading of each column that `score_annotators` measures
ANNOTATOR_HEADINGS = {
    score.column: score.heading for score in SCORES.values() if score.statistic == "mean" and not score.stage
}


def average_teams(annotators: pd.DataFrame, team: "pd.Series[Any]", min_labels: int = 1) -> pd.DataFrame:
    """Returns a row for each team, with `COVERAGE` and those `SCORES` that combine the annotators' values.

    Args:
        annotators: From `score_annotators`. The scores of one stage need a column `stage`.
        team: Says which rows belong together, such as those of one model.
        min_labels: What an annotator needs to be averaged. Undefined values are left out too.
    """
    enough, averages = annotators["labels"] >= min_labels, {}
    teams = team.groupby(team).size()
    for key, score in SCORES.items():
        if score.statistic == "pooled" or score.column not in annotators or (score.stage and "stage" not in annotators):
            continue
        covered = enough & (annotators["stage"] == score.stage) if score.stage else enough
        averages[key] = annotators[score.column].where(covered).groupby(team).agg(score.statistic)
    averaged = (enough & annotators["f1"].notna()).groupby(team).sum()
    return pd.DataFrame(averages).assign(annotators_scored=teams, annotators_averaged=averaged)


def average_annotators(annotators: pd.DataFrame, min_labels: int = 1) -> dict[str, float]:
    """Returns `average_teams` for one team."""
    averages = average_teams(annotators, pd.Series(0, annotators.index), min_labels)
    return {str(key): values.get(0, np.nan) for key, values in averages.items()}


def pooled_scores(outcomes: Outcomes, keys: Collection[str] = SCORES) -> pd.DataFrame:
    """Returns a row for each group, with those of these `SCORES` that pool its labels."""
    return pd.DataFrame({key: SCORES[key].measure(outcomes) for key in keys if SCORES[key].statistic == "pooled"})


def all_together(predictions: pd.DataFrame, ratings: Sequence[float] = ()) -> Outcomes:
    """Returns rows of `predictions.csv` as one group."""
    numbered = predictions.assign(item=pd.factorize(predictions["item_id"])[0])
    return Outcomes.of(numbered, np.zeros(len(predictions), np.int64), ratings)


def summarise(predictions: pd.DataFrame, ratings: Sequence[float] = (), min_labels: int = 1) -> dict[str, Any]:
    """Returns one model's `SCORES` and each annotator's, ready for JSON.

    Averages leave out the annotators that `too_few_labels` counts, and the values that `undefined` counts.
    `pooled` has every measure of an annotator for all labels together.

    Args:
        predictions: As for `score_annotators`, with `item_id`, and a `stage` of `mtl` or `fs`.
        ratings: The classes' values.
        min_labels: What an annotator needs to be averaged.
    """
    everyone = score_annotators(predictions, ratings)
    everyone["stage"] = predictions.groupby("annotator")["stage"].first()
    measured = everyone.columns.intersection(list(ANNOTATOR_HEADINGS))
    averaged = everyone.loc[everyone["labels"] >= min_labels, measured]
    together = all_together(predictions, ratings)
    summary = {
        **average_annotators(everyone, min_labels),
        **pooled_scores(together).iloc[0],
        "worst_annotator": averaged["f1"].idxmin() if averaged["f1"].notna().any() else None,
        "pooled": score_groups(together)[measured].iloc[0].to_dict(),
        "too_few_labels": len(everyone) - len(averaged),
        "undefined": averaged.isna().sum().to_dict(),
        "annotators": everyone.to_dict("index"),
    }
    return dict(json_ready(summary))


def headline(averaged: float, scored: float) -> str:
    """Returns the key of the score to lead with: the mean over annotators, unless that leaves some of them out."""
    return "f1_overall" if averaged == scored else "f1_pooled"
