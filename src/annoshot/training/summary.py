"""A run's scores as the terminal and the report both show them."""

from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.console import number
from annoshot.core.errors import listing
from annoshot.runs.results import question_scores
from annoshot.scoring.constant import CONSTANT_TITLES
from annoshot.scoring.groups import GROUP_SCORES
from annoshot.scoring.intervals import Interval
from annoshot.scoring.summary import ANNOTATOR_HEADINGS, SCORES, headline

_BASELINE_TITLES = {"unadapted": "Unadapted (k = 0)", **CONSTANT_TITLES}


def compared_models(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the summaries of the run, its unadapted model and the constant baseline, by title."""
    baselines = {_BASELINE_TITLES[name]: summary for name, summary in metrics["baselines"].items()}
    return {f"Adapted (k = {metrics['k']})": metrics, **baselines}


def score_titles(metrics: dict[str, Any]) -> dict[str, str]:
    """Returns the title of each score to show, with the headline first."""
    titles = {key: score.title for key, score in SCORES.items() if key in metrics}
    averaged, scored = metrics["annotators_averaged"], metrics["annotators_scored"]
    hidden = {"macro_f1", "macro_f1_pooled"} if len(metrics["classes"]) > 2 else set()  # F1 is macro-F1 already.
    if headline(averaged, scored) == "f1_overall":
        hidden |= {"f1_pooled", "log_loss_pooled"}
    else:
        titles["f1_overall"] = f"F1, {averaged:,} of {scored:,} annotators"
    return {key: title for key, title in titles.items() if key not in hidden}


def annotator_scores(metrics: dict[str, Any]) -> pd.DataFrame:
    """Returns a row for each annotator, stage 1 first, with their F1 under both baselines too."""
    table, unadapted, constant = (
        pd.DataFrame.from_dict(model["annotators"], orient="index") for model in compared_models(metrics).values()
    )
    table = table.astype(dict.fromkeys(table.columns.intersection(list(ANNOTATOR_HEADINGS)), float))
    table = table.assign(f1_unadapted=unadapted["f1"].astype(float), f1_constant=constant["f1"].astype(float))
    return table.sort_values("stage", ascending=False, kind="stable").reset_index(names="annotator")


def group_scores(metrics: dict[str, Any]) -> pd.DataFrame:
    """Returns a row of text for each group of annotators."""
    rows = []
    for group in metrics["groups"]:
        intervals = {key: Interval(*np.array(group[key], float)) for key in GROUP_SCORES}
        texts = {GROUP_SCORES[key]: own.text() if key == "f1_gap" else own.level() for key, own in intervals.items()}
        rows.append({"Group": f"{group['trait']}: {group['group']}", "People": f"{group['annotators']:,}"} | texts)
    return pd.DataFrame(rows)


def question_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Returns a row of text for each of several questions, and one for their mean. All are over all test labels."""
    scores = question_scores(metrics)
    headings = {
        "f1_pooled": "F1",
        "f1_pooled_unadapted": "F1 (k = 0)",
        "log_loss_pooled": "Log loss",
        "log_loss_pooled_unadapted": "Log loss (k = 0)",
    }
    shown = pd.concat([scores, scores.mean().to_frame("Mean").T])[list(headings)].map(number).rename(columns=headings)
    shown.insert(0, "Test labels", [*map("{:,}".format, scores["labels"]), ""])
    return shown.reset_index(names="Question")


def coverage_notes(metrics: dict[str, Any]) -> list[str]:
    """Returns a sentence for each kind of annotator whom the averages leave out."""
    notes = []
    if few := metrics["too_few_labels"]:
        counts = sorted(annotator["labels"] for annotator in metrics["annotators"].values())
        notes.append(
            f"Averages over annotators leave out the {few:,} with fewer test labels than scores.min_labels, "
            f"who gave {sum(counts[:few]):,} of the {sum(counts):,}."
        )
    if undefined := [
        f"{ANNOTATOR_HEADINGS[name]} for {count:,}" for name, count in metrics["undefined"].items() if count
    ]:
        notes.append(f"Annotators left out of an average, as their score is undefined (n/a): {listing(undefined)}.")
    return notes


def labels_used(metrics: dict[str, Any]) -> str:
    """Returns the total with its parts."""
    parts = [f"{count:,} {use.replace('_', ' ')}" for use, count in metrics["labels_used_for"].items() if count]
    return f"{metrics['labels_used']:,} ({listing(parts)})"
