"""The report of a study."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from annoshot.core.console import say
from annoshot.core.errors import listing
from annoshot.core.task import with_questions
from annoshot.reporting.page import MISSING, Alert, Block, ReportTable, Section, question_pages, write_report
from annoshot.reporting.style import house_style
from annoshot.runs.layout import REPORT
from annoshot.runs.questions import folders_for
from annoshot.studies.report import paper_figures, paper_tables
from annoshot.studies.report.annotator_models import annotator_model_tables
from annoshot.studies.report.comparisons import PairedComparisons
from annoshot.studies.report.mixed_effects import mixed_effects
from annoshot.studies.report.spending import advice, spending
from annoshot.studies.report.view import StudyView
from annoshot.studies.results import StudyResults
from annoshot.studies.setups import few_shot, with_k_as_text
from annoshot.studies.summary import MEANS_OVER_QUESTIONS, summary_table

_MOST_FAILURES = 10


@house_style()
def study_report(results: StudyResults, budgets: Sequence[int] = ()) -> Path:
    """Writes the report of whatever has finished, and returns its page. It prints what to buy with each budget."""
    folder, title = results.store.root / REPORT, f"Study: {results.store.root.resolve().name}"
    if not (questions := results.questions):
        return _question_report(results, folder, title, budgets)
    for (name, own), own_folder in zip(questions.items(), folders_for(folder, len(questions)), strict=True):
        shares = [budget // len(questions) for budget in budgets]
        _question_report(own, own_folder, f"{title}, {name}", shares, f"{name}: ")
    shown, values = summary_table(results)
    overall = [*_gaps(results), ReportTable("overall", MEANS_OVER_QUESTIONS, shown, with_k_as_text(values))]
    cells = with_questions({name: own.cells.drop(columns="fit") for name, own in questions.items()}, after="branch")
    facts = {"Questions": listing(questions), "Encoder": Path(results.settings["model.encoder"]).name}
    sections = [Section("Overall", overall), question_pages(questions)]
    return write_report(folder, title, facts, sections, {"cells.csv": with_k_as_text(cells)})


def _question_report(results: StudyResults, folder: Path, title: str, budgets: Sequence[int], prefix: str = "") -> Path:
    view = StudyView(results)
    comparisons = PairedComparisons(view)
    fairness = [paper_tables.disparity_table(view), *paper_figures.by_annotator(view)]
    if view.annotations.traits:
        fairness.append(comparisons.group_table())
    recommendations = [advice(view, labels) for labels in budgets]
    sections = [
        Section("What to buy", [*_gaps(results), *recommendations, *spending(view)]),
        Section(
            "Overall",
            [
                paper_tables.overall_table(view),
                paper_tables.baseline_table(view),
                comparisons.main_table(),
                *annotator_model_tables(view),
            ],
        ),
        Section("Size of stage 1", paper_figures.stage1_by_size(view)),
        Section("Samplers", [paper_tables.newcomer_table(view), *paper_tables.sampler_tables(view)]),
        Section("Fairness", fairness),
        Section("Ablations", [paper_tables.no_stage1_table(view), paper_figures.full_budget(view)]),
        Section("Who is in stage 1", [*mixed_effects(view), paper_figures.agreement_and_score(view)]),
    ]
    if view.curves:
        sections.append(Section("Forgetting", [paper_tables.forgetting_table(view)]))
    if search := _search(results):
        sections.append(Section("Search", search))
    cells = {"cells.csv": with_k_as_text(results.cells.drop(columns="fit"))}
    page = write_report(folder, title, _facts(view), sections, cells)
    for recommendation in recommendations:
        say(prefix + recommendation)
    return page


def _facts(view: StudyView) -> dict[str, str]:
    results, annotations, settings = view.results, view.annotations, view.results.settings
    who = "simulated annotators" if settings["data.corpus"] == "demo" else "annotators"
    subsets = results.cells[results.cells["model"] == "two_stage"].groupby("size")["branch"].nunique()
    facts = {
        "Data": f"{len(annotations.labels):,} labels from {len(annotations.annotators):,} {who}, "
        f"with {len(annotations.items_in('test')):,} test items",
        "Classes": listing(annotations.classes)
        + (" (the second is positive)" if len(annotations.classes) == 2 else ""),
        "Encoder": Path(settings["model.encoder"]).name,
        "Subsets": listing(f"{count} with {size} annotators" for size, count in subsets.items()),
        "Seeds": listing(map(str, results.branches[0].seeds)),
        "Cells": f"{(results.cells['state'] == 'done').sum():,} of {len(results.cells):,} done",
    }
    for method in view.methods:
        ran_on = few_shot(results.cells, method=method).groupby("size")["branch"].nunique()
        if (ran_on < subsets[ran_on.index]).any():
            facts["Subsets"] += f"; {method} ran on the first {ran_on.max()} of each size"
    if results.coverage_note:
        facts["Coverage"] = f"Pooled F1 covers every test label. {results.coverage_note}"
    if view.published:
        facts["Paper"] = view.published.caveat(len(annotations.annotators))
    return facts


def _gaps(results: StudyResults) -> list[Block]:
    gaps = []
    if undone := (results.cells["state"] != "done").sum():
        gaps.append(f"This study is unfinished: {undone:,} cells are {MISSING}, and entries that lack some say so.")
    failed = [f"Failed: {file}: {cause}" for file, cause in results.failures.items()]
    gaps += failed[:_MOST_FAILURES]
    if len(failed) > _MOST_FAILURES:
        gaps.append(f"{len(failed) - _MOST_FAILURES:,} more failed.")
    return [Alert(gap) for gap in gaps]


def _search(results: StudyResults) -> list[Block]:
    searched = [branch for branch in results.branches if len(branch.candidates) > 1]
    chosen = [(branch.model.kind, *fits[0].rates) for branch in searched if (fits := results.store.chosen_fits(branch))]
    if not chosen:
        return []
    counts = pd.DataFrame(chosen, columns=["model", "lr", "weight_decay"]).value_counts(sort=False).reset_index()
    shown = counts.astype(str).set_axis(["Model", "Learning rate", "Weight decay", "Times chosen"], axis=1)
    caption = f"The rates with the best validation {results.settings['stage1.select_by']}, for each model's first seed."
    return [ReportTable("search", caption, shown, counts)]
