"""The report of one run."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.console import number
from annoshot.core.errors import InputError, listing
from annoshot.reporting.page import Block, Chart, ReportTable, Section, question_pages, write_report
from annoshot.reporting.published import Published
from annoshot.reporting.style import COLOURS, GREY, INK, house_style, panels, shared_legend, short_name
from annoshot.reporting.titles import title
from annoshot.runs.folder import read_config
from annoshot.runs.layout import METRICS, REPORT
from annoshot.runs.questions import folders_for
from annoshot.runs.results import Results, question_scores
from annoshot.scoring.bootstrap import RESAMPLES, Resampler
from annoshot.scoring.constant import always
from annoshot.scoring.groups import flat_groups
from annoshot.scoring.intervals import Interval
from annoshot.scoring.scores import mean_of_defined
from annoshot.scoring.summary import ANNOTATOR_HEADINGS
from annoshot.training.summary import (
    annotator_scores,
    compared_models,
    coverage_notes,
    group_scores,
    labels_used,
    question_table,
    score_titles,
)

_MOST_DRAWN = 40


@house_style()
def run_report(results: Results, settings: dict[str, Any], record: dict[str, Any]) -> Path:
    """Writes the report of a finished run, and returns its page."""
    folder, heading = results.folder / REPORT, f"Run: {results.folder.resolve().name}"
    facts, sections = run_page(results, settings, record)
    if questions := results.questions:
        for (name, own), own_folder in zip(questions.items(), folders_for(folder, len(questions)), strict=True):
            write_report(own_folder, f"{heading}, {name}", *run_page(own, settings, record))
        sections.append(question_pages(questions))
    return write_report(folder, heading, facts, sections)


def finished_run(folder: Path) -> tuple[Results, dict[str, Any], dict[str, Any]]:
    """Returns the results, settings and record."""
    settings, record = read_config(folder)
    if not (folder / METRICS).exists():
        raise InputError(f"The run in {folder} has not finished. Run its training command again first.")
    return Results.load(folder), settings, record


def run_page(
    results: Results, settings: dict[str, Any], record: dict[str, Any]
) -> tuple[dict[str, str], list[Section]]:
    """Returns the report's facts and sections."""
    metrics = results.metrics
    who = "simulated annotators" if settings["data.corpus"] == "demo" else "annotators"
    adapting = (
        settings["adapt.method"],
        settings["adapt.sampler"],
        metrics["k"],
        settings["adapt.forgetting"],
    )
    tuning = f"at epoch {metrics['best_epoch']} of {metrics['epochs']}"
    facts = {
        "Stage 1": f"{len(record['stage1_annotators']):,} {who}: {listing(record['stage1_annotators'])}",
        "Adapting": title("two_stage", *adapting),
        "Encoder": f"{Path(settings['model.encoder']).name}, {tuning if metrics['epochs'] else 'frozen'}",
        "Labels used": labels_used(metrics),
    }
    if results.questions:
        caption = (
            "Scores over all of each question's test labels. A score is n/a where a class is too rare to give one."
        )
        table = ReportTable("questions", caption, question_table(metrics), question_scores(metrics).reset_index())
        return facts, [Section("Scores", [table])]
    annotators = annotator_scores(metrics).sort_values(["stage", "labels"], ascending=False, ignore_index=True)
    averaged = annotators.nlargest(len(annotators) - metrics["too_few_labels"], "labels")
    scores: list[Block] = [
        _scores(metrics, settings, record),
        *coverage_notes(metrics),
        _differences(results, averaged),
    ]
    sections = [
        Section("Scores", scores),
        Section("Annotators", [_chart(annotators, metrics), _annotator_table(annotators)]),
    ]
    if metrics["groups"]:
        sections.insert(1, Section("Groups", [_group_table(metrics)]))
    return facts, sections


def _scores(metrics: dict[str, Any], settings: dict[str, Any], record: dict[str, Any]) -> ReportTable:
    titles, team = score_titles(metrics), metrics["annotators_scored"]
    models = {name: [model[key] for key in titles] for name, model in compared_models(metrics).items()}
    values = pd.DataFrame(models, dtype=float)
    shown, caption = values.map(number), "Scores on the test split."
    if metrics["annotators_averaged"] < team:
        caption += f" Means over annotators cover {metrics['annotators_averaged']:,} of the {team:,}."
    published = Published.for_corpus(settings["data.corpus"], metrics["classes"])
    setup = len(record["stage1_annotators"]) / team, "two_stage", settings["adapt.sampler"], metrics["k"]
    theirs = [published.value(key, *setup) for key in titles]
    if not np.isnan(theirs).all():
        values["Paper"], shown["Paper"] = theirs, [number(value, "") for value in theirs]
        caption += f" The paper's are means over subsets: {published.caveat(team)}"
    shown.insert(0, "Score", list(titles.values()))
    values.insert(0, "score", list(titles))
    return ReportTable("scores", caption, shown, values)


def _differences(results: Results, averaged: pd.DataFrame) -> ReportTable:
    """Returns the gains in F1 over both baselines. `averaged` are the annotators with enough labels."""
    metrics, task, titles = results.metrics, results.task, score_titles(results.metrics)
    adapted, unadapted = (
        task.indexed(table[table["split"] == "test"]).rename(columns={"item_id": "item", "annotator": "group"})
        for table in (results.predictions, results.unadapted_predictions())
    )
    constant = always(adapted, task.classes.index(metrics["constant_class"]))
    resampler, names = Resampler(pd.Index(adapted["item"].unique()), len(task.classes)), pd.Index(averaged["annotator"])
    ours, rows = resampler.f1(adapted, names), []
    for name, other in zip(list(compared_models(metrics))[1:], (unadapted, constant), strict=True):
        each, gains = ours - resampler.f1(other, names), {}
        if "f1_pooled" in titles:
            first, second = (resampler.f1(table.assign(group=0), pd.Index([0]))[0] for table in (adapted, other))
            gains["f1_pooled"] = first - second
        gains["f1_overall"] = mean_of_defined(each, axis=0)
        gains["f1_fs"] = mean_of_defined(each[averaged["stage"] == "fs"], axis=0)
        rows += [(titles[key], name, Interval.of_resamples(gain)) for key, gain in gains.items()]
    shown = pd.DataFrame([(*row[:2], row[2].text()) for row in rows], columns=["Score", "Baseline", "Gain"])
    values = pd.DataFrame([(*row[:2], *row[2]) for row in rows], columns=["who", "minus", *Interval._fields])
    caption = f"The adapted model's gains, with 95% intervals from {RESAMPLES:,} paired resamples of the test items."
    return ReportTable("differences", caption, shown, values, name_columns=2)


def _annotator_table(annotators: pd.DataFrame) -> ReportTable:
    counts = {"annotator": "Annotator", "stage": "Stage", "labels": "Test labels"}
    scores = {
        heading: annotators[name].map(number) for name, heading in ANNOTATOR_HEADINGS.items() if name in annotators
    }
    shown = annotators[list(counts)].astype(str).rename(columns=counts).assign(**scores)
    return ReportTable("annotators", "Each annotator's test scores.", shown, annotators, name_columns=2)


def _group_table(metrics: dict[str, Any]) -> ReportTable:
    caption = (
        "F1 and log loss over each group's test labels, and the disparity among its members. The 95% intervals come "
        "from resampling the test items, so they hold for these people, not for others with the same trait."
    )
    return ReportTable("groups", caption, group_scores(metrics), flat_groups(metrics["groups"]))


def _chart(annotators: pd.DataFrame, metrics: dict[str, Any]) -> Chart:
    drawn = annotators.nlargest(_MOST_DRAWN, "labels").sort_index()
    figure, (axes,) = panels(height=1.3 + 0.22 * len(drawn))
    places, new = np.arange(len(drawn)), (drawn["stage"] == "fs").to_numpy()
    axes.hlines(places, drawn["f1_unadapted"], drawn["f1"], color=GREY, linewidth=1)
    axes.plot(drawn["f1_constant"], places, "|", color=GREY, markersize=9, label=list(compared_models(metrics))[-1])
    axes.plot(drawn["f1"][~new], places[~new], "s", color=COLOURS[2], label="Stage 1")
    axes.plot(drawn["f1_unadapted"][new], places[new], "x", color=INK, label="Unadapted")
    axes.plot(drawn["f1"][new], places[new], "o", color=COLOURS[0], label="Adapted")
    axes.set_yticks(places, list(map(short_name, drawn["annotator"])))
    axes.set(xlabel="Test F1", ylim=(len(drawn) - 0.5, -0.5))
    shared_legend(figure)
    who = "Each annotator" if len(drawn) == len(annotators) else f"The {len(drawn)} with the most test labels"
    return Chart("annotators", f"{who}, before and after adapting.", figure)
