"""A study's main figures, for the terminal and for W&B."""

import json
import re

import pandas as pd
import rich
from rich.text import Text

from annoshot.core.console import new_table, number, say
from annoshot.core.json_values import json_ready
from annoshot.core.task import with_questions
from annoshot.reporting.titles import title
from annoshot.runs.aliases import question_aliases
from annoshot.scoring.summary import COVERAGE, SCORES
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.results import StudyResults
from annoshot.studies.setups import few_shot, where, with_k_as_text
from annoshot.tracking.relay import Relay

MEANS_OVER_QUESTIONS = "Scores are over all test labels, and averaged over the questions for which they are defined."
_CURVES = ("f1_pooled", "f1_overall", "f1_fs", "disparity", "log_loss", "labels_used")


def summary_table(results: StudyResults) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the baselines and the main sampler at the fewest and the most shots, as text and as rows of `setups`."""
    setups, adapted = where(results.setups), few_shot(results.setups, sampler=results.main_sampler)
    ends = adapted.index[adapted["k"].isin([adapted["k"].min(), adapted["k"].max()])]
    chosen = setups[((setups["k"] == 0) | setups.index.isin(ends)) & (setups["done"] > 0)]
    scores = ["f1_pooled", "log_loss_pooled"] if results.questions else [results.headline, "f1_overall", "disparity"]
    scores, rows = list(dict.fromkeys(scores)), []
    for row in chosen.to_dict("records"):
        name = title(row["model"], row["method"], row["sampler"], row["k"])
        size = str(row["size"]) if row["model"] in ("two_stage", *ANNOTATOR_MODELS) else "all"
        rows.append((name, size, f"{row['labels_used']:,.0f}", *(number(row[key]) for key in scores)))
    headings = ["Test split", "Annotators", "Labels", *(SCORES[key].heading for key in scores)]
    return pd.DataFrame(rows, columns=headings), chosen


def show_summary(results: StudyResults) -> None:
    shown = summary_table(results)[0]
    table = new_table(*shown.columns)
    for row in shown.to_numpy():
        table.add_row(*map(Text, row))
    rich.get_console().print(table)
    if results.questions:
        say(MEANS_OVER_QUESTIONS)
    elif results.coverage_note:
        say(f"Pooled F1 covers every test label. {results.coverage_note}")


def log_summary(relay: Relay, results: StudyResults) -> None:
    """Sends one table of all setups, and a run for each budget and method with its curves against k."""
    relay.table("setups", json_ready(with_k_as_text(results.setups).to_dict("records")))
    if questions := results.questions:
        aliases = question_aliases(
            list(questions), results.annotations.public_names or results.settings["tracking.real_names"]
        )
        each = with_questions({aliases[name]: with_k_as_text(own.setups) for name, own in questions.items()}, "model")
        relay.table("questions", json_ready(each.to_dict("records")))
    counts = {f"cells_{state}": int((results.cells["state"] == state).sum()) for state in ("done", "failed")}
    averaged, scored = results.coverage
    relay.log(counts | dict(zip(COVERAGE, (scored, averaged), strict=True)))
    for (size, method), own in few_shot(results.setups).query("done > 0").groupby(["size", "method"]):
        wide = own.pivot(index="k", columns="sampler", values=list(_CURVES))
        # W&B nests a key at its dots, which a sampler's import path has.
        keys = [re.sub("[.:]", "_", "/".join(["shots", *names])) for names in wide.columns]
        curve = json_ready(wide.set_axis(keys, axis=1).reset_index(names="shots/k").to_dict("records"))
        config = {"stage1_annotators": json_ready(size), "method": method}
        relay.child(f"{size}-{method}", "study-part", config, "shots/k", curve, version=json.dumps(curve))
