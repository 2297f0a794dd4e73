"""A study's main figures, for the terminal and for W&B."""

import json
import re

import rich
from rich.text import Text

from annoshot.core.console import new_table, number, say
from annoshot.core.json_values import json_ready
from annoshot.reporting.titles import title
from annoshot.scoring.summary import COVERAGE, SCORES
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.results import StudyResults
from annoshot.studies.setups import few_shot, where, with_k_as_text
from annoshot.tracking.relay import Relay

_CURVES = ("f1_pooled", "f1_overall", "f1_fs", "disparity", "log_loss", "labels_used")


def show_summary(results: StudyResults) -> None:
    """Prints the baselines, and the main sampler at the fewest and the most shots."""
    setups, adapted = where(results.setups), few_shot(results.setups, sampler=results.main_sampler)
    ends = adapted.index[adapted["k"].isin([adapted["k"].min(), adapted["k"].max()])]
    shown = setups[((setups["k"] == 0) | setups.index.isin(ends)) & (setups["done"] > 0)]
    scores = list(dict.fromkeys([results.headline, "f1_overall", "disparity"]))
    table = new_table("Test split", "Annotators", "Labels", *(SCORES[key].heading for key in scores))
    for row in shown.to_dict("records"):
        name = Text(title(row["model"], row["method"], row["sampler"], row["k"]))
        size = str(row["size"]) if row["model"] in ("two_stage", *ANNOTATOR_MODELS) else "all"
        table.add_row(name, size, f"{row['labels_used']:,.0f}", *(number(row[key]) for key in scores))
    rich.get_console().print(table)
    if results.coverage_note:
        say(f"Pooled F1 covers every test label. {results.coverage_note}")


def log_summary(relay: Relay, results: StudyResults) -> None:
    """Sends one table of all setups, and a run for each budget and method with its curves against k."""
    relay.table("setups", json_ready(with_k_as_text(results.setups).to_dict("records")))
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
