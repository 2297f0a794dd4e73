"""Scores of a table of predictions. Validation curves and final results both come from here.

An undefined score is NaN in tables and None in summaries, never 0.
"""

from typing import Any

import numpy as np
import pandas as pd

SCORES = ("f1", "precision", "recall", "mcc", "auc", "log_loss")
AVERAGES = ("f1_overall", "f1_mtl", "f1_fs", "disparity", "f1_worst", *SCORES[1:])
_EPSILON = np.finfo(np.float64).eps


def score_annotators(predictions: pd.DataFrame) -> pd.DataFrame:
    """Returns each annotator's counts and `SCORES` for the positive class.

    Args:
        predictions: Columns `annotator`, `label`, `prediction` and `probability`.
    """
    annotator, probability = predictions["annotator"], predictions["probability"]
    positive, said_yes = predictions["label"] == 1, predictions["prediction"] == 1
    likelihood = probability.where(positive, 1 - probability).clip(_EPSILON, 1 - _EPSILON)
    terms = {
        "labels": 1.0,
        "positives": positive,
        "said_yes": said_yes,
        "hits": positive & said_yes,
        "positive_ranks": probability.groupby(annotator).rank() * positive,
        "surprise": -np.log(likelihood),
    }
    sums = pd.DataFrame(terms).astype(float).groupby(annotator, sort=False).sum(min_count=1)
    labels, positives, yeses, hits, ranks, surprise = (sums[name] for name in terms)
    pairs = positives * (labels - positives)
    return pd.DataFrame(
        {
            "labels": labels.astype(int),
            "positives": positives.astype(int),
            "f1": _ratio(2 * hits, positives + yeses),
            "precision": _ratio(hits, yeses),
            "recall": _ratio(hits, positives),
            "mcc": _ratio(labels * hits - positives * yeses, (pairs * yeses * (labels - yeses)) ** 0.5),
            "auc": _ratio(ranks - positives * (positives + 1) / 2, pairs),
            "log_loss": surprise / labels,
        }
    )


def summarise(predictions: pd.DataFrame) -> dict[str, Any]:
    """Returns the averages over annotators and each one's scores, ready for JSON.

    Averages leave out undefined scores, and `undefined` counts the annotators left out of each.

    Args:
        predictions: As for `score_annotators`, with a `stage` column of `mtl` or `fs`.
    """
    scores = score_annotators(predictions)
    stage = predictions.groupby("annotator")["stage"].first().reindex(scores.index)
    f1 = scores["f1"].dropna()
    summary = {
        "f1_overall": f1.mean(),
        "f1_mtl": scores["f1"][stage == "mtl"].mean(),
        "f1_fs": scores["f1"][stage == "fs"].mean(),
        "disparity": f1.std(ddof=1),
        "f1_worst": f1.min(),
        "worst_annotator": f1.idxmin() if len(f1) else None,
        **{name: scores[name].mean() for name in SCORES if name != "f1"},
        "undefined": {name: int(scores[name].isna().sum()) for name in SCORES},
        "annotators": scores.assign(stage=stage).to_dict("index"),
    }
    return {key: _for_json(value) for key, value in summary.items()}


def always_positive(predictions: pd.DataFrame) -> pd.DataFrame:
    """Returns the baseline that says yes to everything. It has no probabilities."""
    return predictions.assign(prediction=1, probability=np.nan)


def _ratio(numerator: "pd.Series[float]", denominator: "pd.Series[float]") -> "pd.Series[float]":
    return numerator / denominator.where(denominator > 0)


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return None if np.isnan(value) else float(value)
    return value
