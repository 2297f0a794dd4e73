"""Figures 2, 3, 5 and 6 of the paper, from a study's own results."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import stats

from annoshot.core.console import signed
from annoshot.reporting.page import Alert, Block, Chart, ReportTable, p_value
from annoshot.reporting.published import FAIRNESS_SAMPLER
from annoshot.reporting.style import COLOURS, GREY, INK, look, panels, shared_legend, short_name
from annoshot.reporting.titles import title
from annoshot.settings.study import ALL_LABELS, ANNOTATOR_MODELS
from annoshot.studies.report.view import StudyView
from annoshot.studies.setups import few_shot, where

_MOST_ANNOTATORS = 24
_MOST_POINTS = 1500


def stage1_by_size(view: StudyView) -> list[Block]:
    """Returns Figure 2 and the correlation test of section 5.1."""
    cells = where(view.results.cells, k=0, state="done").dropna(subset="f1_mtl")
    cells = cells[
        (cells["model"] == "two_stage") | ((cells["model"] == "multitask") & (cells["size"] == view.team_size))
    ]
    if cells.empty:
        return [Alert("Figure 2 is missing: no stage-1 fit has finished.")]
    subsets = cells.groupby("branch")[["size", "f1_mtl"]].mean()
    by_size = cells.groupby(["size", "seed"])["f1_mtl"].mean().groupby("size").agg(["mean", "std"])
    figure, (axes,) = panels()
    axes.plot(subsets["size"], subsets["f1_mtl"], "o", color=GREY, alpha=0.5, label="One subset")
    label = "Mean ± SD over seeds" if by_size["std"].notna().any() else "Mean"
    _line_with_bars(axes, by_size.index, by_size["mean"], by_size["std"], label=label, marker="s")
    axes.set(xlabel="Annotators in stage 1", ylabel=f"{view.f1_title} of those annotators")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    shared_legend(figure)
    chart = Chart("figure-2", view.caption("Stage 1's score as it learns more annotators."), figure, "Figure 2")
    if len(subsets) < 3 or subsets.nunique().min() < 2:
        return [chart, Alert("The correlation test is missing: it needs three subsets, of two sizes or more.")]
    test = stats.pearsonr(subsets["size"], subsets["f1_mtl"])
    values = pd.DataFrame([{"subsets": len(subsets), "r": test.statistic, "p": test.pvalue}])
    shown = pd.DataFrame([{"Subsets": str(len(subsets)), "r": signed(test.statistic, 2), "p": p_value(test.pvalue)}])
    if view.published:
        shown["Paper"] = "r = −0.28, p > 0.05"
    caption = "Pearson's correlation of a subset's size and its stage-1 score. Subsets overlap, so p is approximate."
    return [chart, ReportTable("correlation", caption, shown, values, name_columns=0)]


def by_annotator(view: StudyView) -> list[Block]:
    """Returns Figure 3 for the main sampler, and on the paper's corpora also for the one that it shows."""
    main, *papers = view.main_sampler_and(FAIRNESS_SAMPLER) if view.published else [view.main_sampler]
    return [_by_annotator(view, main, "figure-3"), *(_by_annotator(view, name, "figure-3-paper") for name in papers)]


def _by_annotator(view: StudyView, sampler: str, name: str) -> Block:
    annotators = view.results.annotators
    ours = few_shot(annotators, method=view.main_method, sampler=sampler)
    if ours.empty:
        return Alert("Figure 3 is missing: no adaptation has finished.")
    shown = sorted(ours.groupby("annotator")["labels"].max().nlargest(_MOST_ANNOTATORS).index)
    figure, all_axes = panels(len(view.sizes), height=1.5 + 0.24 * len(shown), sharex=True, sharey=True)
    places, offsets = np.arange(len(shown)), np.linspace(-0.25, 0.25, len(view.ks) + 2)[1:-1]
    for axes, size in zip(all_axes, view.sizes, strict=True):
        baseline = where(annotators, model="multitask", size=size).groupby("annotator")["f1"].mean().reindex(shown)
        if baseline.notna().any():
            axes.plot(baseline, places, "|", color=INK, markersize=13, markeredgewidth=1.8, label="Multitask")
        for number, k in enumerate(view.ks):
            f1 = where(ours, size=size, k=k).groupby("annotator")["f1"].mean().reindex(shown)
            axes.plot(f1, places + offsets[number], linestyle="none", label=f"k = {k}", **look(number))
        axes.set(title=view.budget(size), xlabel=view.f1_title, ylim=(len(shown) - 0.5, -0.5))
    all_axes[0].set_yticks(places, [short_name(view.annotations.annotators[annotator]) for annotator in shown])
    shared_legend(figure)
    who = "Each annotator" if len(shown) == ours["annotator"].nunique() else f"The {len(shown)} busiest annotators"
    caption = f"{who} under multitask learning, and under both stages ({view.main_method}, {sampler}), by budget."
    return Chart(name, caption, figure, "Figure 3")


def full_budget(view: StudyView) -> Block:
    score, finished = view.results.headline, where(view.setups).query("done > 0")
    ours, baselines = where(finished, model="two_stage", k=ALL_LABELS), finished[finished["k"] == 0]
    partial = baselines["model"].isin(["multitask", *ANNOTATOR_MODELS]) & (baselines["size"] < view.team_size)
    baselines = baselines[(baselines["model"] != "two_stage") & ~partial]
    if ours.empty:
        return Alert("Figure 5 is missing: it needs all_labels in study.baselines.")
    figure, (axes,) = panels()
    for series, (method, own) in enumerate(ours.groupby("method", sort=False)):
        label = f"Both stages, {method}"
        _line_with_bars(axes, own["size"], own[score], own[f"{score}_sd"], label=label, **look(series))
    for model, value, dashes in zip(baselines["model"], baselines[score], itertools.cycle(("-", "--", ":", "-."))):
        axes.axhline(value, color=INK, linestyle=dashes, linewidth=1, label=title(model))
    axes.set(xlabel="Annotators in stage 1", ylabel=view.headline_title, xticks=view.sizes)
    shared_legend(figure)
    caption = "With every training label: stage 2 on all of them, against the baselines."
    if ours[f"{score}_sd"].notna().any():
        caption += " Bars are the standard deviation over seeds."
    return Chart("figure-5", caption, figure, "Figure 5")


def agreement_and_score(view: StudyView) -> Block:
    method, sampler, k = view.main_method, view.main_sampler, view.usual_k
    points = where(view.newcomers.assign(forgetting="none"), method=method, sampler=sampler, k=k)
    if (points := points.dropna(subset=["between", "f1"])).empty:
        return Alert("Figure 6 is missing: no adapted annotator shares training items with stage 1.")
    figure, all_axes = panels(len(view.sizes), sharex=True, sharey=True)
    for axes, size in zip(all_axes, view.sizes, strict=True):
        own = points[points["size"] == size].iloc[:: math.ceil(len(points) / _MOST_POINTS)]
        limits = {"vmin": 0, "vmax": points["rate"].max()}
        dots = axes.scatter(
            own["between"], own["f1"], 16, own["rate"], cmap="Blues", edgecolors=COLOURS[0], linewidths=0.4, **limits
        )
        axes.set(title=view.budget(size), xlabel="Kappa with stage 1")
    all_axes[0].set_ylabel(f"Newcomer's {view.f1_title}")
    name = short_name(view.annotations.classes[view.results.constant_class])
    figure.colorbar(dots, ax=all_axes, label=f"Their share of “{name}”")
    caption = f"A newcomer's score against their agreement with stage 1 ({method}, {sampler}, k = {k})."
    return Chart("figure-6", caption, figure, "Figure 6")


def _line_with_bars(axes: Axes, x: ArrayLike, y: ArrayLike, spread: "pd.Series[float]", **style: Any) -> None:
    """One seed has no spread, and gets no bars."""
    axes.errorbar(x, y, spread if spread.notna().any() else None, capsize=3, **style)
