"""Tables 1 to 6 of the paper, from a study's own results."""

import itertools
import math
from typing import Any

import pandas as pd

from annoshot.core.console import number
from annoshot.reporting.page import MISSING, Alert, Block, ReportTable
from annoshot.reporting.published import MAIN_SAMPLER
from annoshot.reporting.titles import title
from annoshot.scoring.summary import SCORES
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.report.view import StudyView
from annoshot.studies.setups import SETUP, where, with_k_as_text

Row = dict[str, Any]
_WITH_A_BUDGET = ("two_stage", "multitask", *ANNOTATOR_MODELS)
_BASELINES: list[Row] = [{"model": "multitask"}, {"model": "two_stage", "k": 0}]
_MAIN_SCORES = ("f1_overall", "disparity", "mcc", "auc", "log_loss", "soft_cross_entropy", "mae")


def score_text(setup: dict[Any, Any] | None, score: str) -> str:
    """Returns a table's entry, which says so if some of its cells have not run."""
    if setup is None:
        return ""
    if not setup["done"]:
        return MISSING
    spread, lacking = setup.get(f"{score}_sd", math.nan), setup["cells"] - setup["done"]
    text = number(setup[score]) + ("" if math.isnan(spread) else f" ({spread:.3f})")
    return f"{text}, {lacking} of {setup['cells']} {MISSING}" if lacking else text


def overall_table(view: StudyView) -> Block:
    rows = [*_BASELINES, *_few_shot_rows(view, view.main_sampler_and(MAIN_SAMPLER))]
    caption = (
        f"{view.headline_title} by budget. Multitask reads that share of every annotator's labels. "
        "The other rows read all labels of that share of the annotators, and k from each of the rest."
    )
    return _by_budget(view, "Table 1", caption, view.results.headline, rows)


def newcomer_table(view: StudyView) -> Block:
    rows = [*_BASELINES, *_few_shot_rows(view, view.samplers)]
    caption = f"The held-out annotators' {view.f1_title}. Multitask has none, so it shows everyone's."
    return _by_budget(view, "Table 2", caption, "f1_fs", rows)


def disparity_table(view: StudyView) -> Block:
    rows = [*_BASELINES, *_few_shot_rows(view, view.samplers)]
    caption = f"Disparity: the standard deviation of {view.f1_title} over annotators. Lower is better."
    return _by_budget(view, "Table 3", caption, "disparity", rows)


def no_stage1_table(view: StudyView) -> Block:
    setups = where(view.setups, model="no_stage1")
    if setups.empty:
        return Alert("Table 4 is missing: it needs no_stage1 in study.baselines.")
    score, shown = view.results.headline, {}
    for method, own in setups.groupby("method", sort=False):
        shown[method] = {f"k = {setup['k']}": score_text(setup, score) for setup in own.to_dict("records")}
    setups = setups.assign(paper=[view.published.value(score, 0, "no_stage1", k=k) for k in setups["k"]])
    if setups["paper"].notna().any():
        shown["Paper"] = {f"k = {k}": number(value, "") for k, value in zip(setups["k"], setups["paper"], strict=True)}
    caption = f"{view.headline_title} without stage 1: everyone is learnt from k random labels alone."
    if view.has_seeds:
        caption += " In brackets, the standard deviation over seeds."
    table = pd.DataFrame(shown).T.reset_index(names="Method")
    return ReportTable("table-4", caption, table, _values(setups, score), number="Table 4")


def sampler_tables(view: StudyView) -> list[Block]:
    """Tables 5 and 6 have one form. The paper shows its second label, Care, in the first."""
    rows, classes = [_BASELINES[0], *_few_shot_rows(view, view.samplers)], view.annotations.classes
    label = f", for the label “{classes[1]}”" if len(classes) == 2 else ""
    caption = f"{view.headline_title} with every sampler{label}."
    if view.results.settings["data.task"] not in (None, "hate", "Moral"):
        return [_by_budget(view, "Table 5", caption, view.results.headline, rows)]
    return [
        "Table 5 repeats Table 6 for a second label. It takes a study of its own, with another data.task.",
        _by_budget(view, "Table 6", caption, view.results.headline, rows),
    ]


def forgetting_table(view: StudyView) -> Block:
    rows = _few_shot_rows(view, [view.main_sampler])
    rows = [_BASELINES[1], *(row | {"forgetting": curve} for row in rows for curve in ("none", *view.curves))]
    caption = f"The {view.f1_title} of newcomers whose shots pass through the forgetting model."
    return _by_budget(view, "Forgetting", caption, "f1_fs", rows)


def baseline_table(view: StudyView) -> Block:
    """Shows several scores, since F1 alone can hide a worse model."""
    setups, headline = where(view.setups), view.results.headline
    main = (setups["sampler"] == view.main_sampler) & (setups["k"] == view.usual_k)
    setups = setups[(setups["k"] == 0) | main | (setups["k"] > max(view.ks, default=0))]
    keys = [key for key in dict.fromkeys([headline, *_MAIN_SCORES]) if key in setups]
    headings, shown = {key: SCORES[key].heading for key in keys}, []
    for setup in setups.to_dict("records"):
        line = {
            "Model": title(**{key: setup[key] for key in SETUP}),
            "Budget": view.budget(setup["size"]) if setup["model"] in _WITH_A_BUDGET else "100%",
            "Labels": f"{setup['labels_used']:,.0f}" if setup["done"] else MISSING,
        }
        line |= {heading: number(setup[key], "") for key, heading in headings.items()}
        shown.append(line | {headings[headline]: score_text(setup, headline)})
    constant = {key: view.constant_scores[key] for key in keys}
    shown.append({"Model": view.constant_title} | {headings[key]: number(constant[key], "") for key in keys})
    values = pd.concat([with_k_as_text(view.setups), pd.DataFrame([{"model": "constant"} | constant]).dropna(axis=1)])
    caption = view.caption("Test scores of the baselines, the ablations and the main setups.", _averaging(view))
    return ReportTable("setups", caption, pd.DataFrame(shown).fillna(""), values.convert_dtypes(), name_columns=2)


def _averaging(view: StudyView) -> str:
    return "Means over subsets" + (", with the standard deviation over seeds in brackets." if view.has_seeds else ".")


def _few_shot_rows(view: StudyView, samplers: list[str]) -> list[Row]:
    choices = itertools.product(view.methods, view.ks, samplers)
    return [{"model": "two_stage", "method": method, "k": k, "sampler": sampler} for method, k, sampler in choices]


def _by_budget(view: StudyView, table_number: str, caption: str, score: str, rows: list[Row]) -> Block:
    shown, values = [], []
    for row in rows:
        line = {"Model": title(**row)}
        own_score = "f1_overall" if (score, row["model"]) == ("f1_fs", "multitask") else score
        for size in sorted({*view.sizes, view.team_size}):
            setup, budget, paper = view.setup(size=size, **row), size / view.team_size, math.nan
            if "forgetting" not in row:
                paper = view.published.value(score, budget, row["model"], row.get("sampler", ""), row.get("k", 0))
            line[view.budget(size)] = score_text(setup, own_score)
            line[f"Paper {view.published.budget(budget):.0%}"] = number(paper, "")
            if setup:
                values.append(
                    setup | {score: setup[own_score], f"{score}_sd": setup[f"{own_score}_sd"], "paper": paper}
                )
        shown.append(line)
    if not values:
        return Alert(f"{table_number} is missing: the grid has none of its cells.")
    table, caption = pd.DataFrame(shown), f"{caption} {_averaging(view)}"
    if SCORES[score].statistic != "pooled":
        caption = view.caption(caption)
    name, table = table_number.lower().replace(" ", "-"), table.loc[:, (table != "").any()]
    if table.columns.str.startswith("Paper").any():
        caption += f" Paper: {view.published.caveat(len(view.annotations.annotators))}"
    return ReportTable(name, caption, table, _values(pd.DataFrame(values), score), number=table_number)


def _values(setups: pd.DataFrame, score: str) -> pd.DataFrame:
    return with_k_as_text(setups[[*SETUP, "cells", "done", score, f"{score}_sd", "paper"]])
