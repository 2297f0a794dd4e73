"""The page of a campaign, and its curve in W&B."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from annoshot.campaigns import charts
from annoshot.campaigns.dataset import dataset_parts
from annoshot.campaigns.people import People, all_questions, describe_question
from annoshot.campaigns.planning import check_budget
from annoshot.campaigns.quality import (
    FEWEST_CHECKS,
    STEP,
    WORTHWHILE_GAIN,
    Quality,
    forecast,
    labels_worth_buying,
    measure_quality,
)
from annoshot.campaigns.state import Campaign, QuestionState
from annoshot.core.arrays import Floats
from annoshot.core.console import say
from annoshot.core.errors import listing
from annoshot.core.task import Task, class_probabilities
from annoshot.reporting.page import Alert, Block, ReportTable, Section, question_pages, write_report
from annoshot.reporting.style import house_style
from annoshot.runs.aliases import question_aliases
from annoshot.runs.folder import read_config
from annoshot.runs.layout import REPORT
from annoshot.runs.questions import folders_for
from annoshot.scoring.groups import flat_groups, score_trait_groups
from annoshot.scoring.intervals import Interval
from annoshot.settings import Settings
from annoshot.settings.loading import load_settings
from annoshot.tracking.privacy import shareable_config
from annoshot.tracking.relay import Relay
from annoshot.training.report import finished_run, run_page
from annoshot.training.summary import group_scores

_USUAL_BUDGETS, _HORIZON = (100, 1000), 2000
_CONTESTED_TEXTS, _MOST_CHARACTERS = 20, 300
_NO_LABELS = Section("Progress", ["No label counts yet. Hand some texts out with annoshot plan."])
_TOO_FEW_CHECKS = Alert(
    f"Quality is measured once {FEWEST_CHECKS} randomly drawn texts have come back. Plan another round."
)


@house_style()
def campaign_report(campaign: Campaign, budgets: Sequence[int]) -> Path:
    """Writes the page and returns it. A run that `train` began keeps that report, below the campaign's.

    With several questions, the page is an overview, and each has one of its own.
    """
    for budget in budgets:
        check_budget(campaign.run, budget)
    run, count = campaign.run, len(campaign.questions)
    budgets, (stored, record) = sorted({*_USUAL_BUDGETS, *(one // count for one in budgets)}), read_config(run.folder)
    title, horizon, findings = f"Campaign: {run.folder.resolve().name}", max(_HORIZON, *budgets), []
    if campaign.counted:
        campaign.require_labels_and_texts()
        gains, contested = forecast(campaign, horizon), _most_contested(campaign)
        for question, own_gains, texts in zip(campaign.questions, gains, contested, strict=True):
            findings.append(_Findings(measure_quality(question), own_gains, *describe_question(question), texts))
        say(advice := _advice(gains.mean(axis=0), horizon, count))
        _track(campaign, load_settings(Settings(), stored), f"{record['tracking_id']}-campaign", findings)
    trained = finished_run(run.folder) if record["kind"] == "run" else None
    for number, (question, folder) in enumerate(
        zip(campaign.questions, folders_for(run.folder / REPORT, count), strict=True)
    ):
        name = question.panel.question
        sections = _sections(question, findings[number], budgets, horizon) if findings else [_NO_LABELS]
        if trained:
            own = run_page(trained[0].questions.get(name, trained[0]), *trained[1:])[1]
            sections += [Section(f"{part.title} after training", part.blocks) for part in own]
        page = write_report(folder, title if count == 1 else f"{title}, {name}", _facts(campaign, [question]), sections)
    if count == 1:
        return page
    names = [question.name for question in run.asked]
    sections = _overview(dict(zip(names, findings, strict=True)), advice) if findings else [_NO_LABELS]
    facts = _facts(campaign, campaign.questions)
    return write_report(run.folder / REPORT, title, facts, [*sections, question_pages(names)])


class _Findings(NamedTuple):
    """What is known of one question."""

    quality: Quality
    gains: Floats
    people: People
    views: Floats
    contested: pd.DataFrame


def _sections(question: QuestionState, found: _Findings, budgets: list[int], horizon: int) -> list[Section]:
    sections = [
        Section("Progress", _progress(found.quality, found.gains)),
        Section("What to buy", [_advice(found.gains, horizon), _forecast_table(found.gains, budgets)]),
        Section("People", _people(question, found.people, found.views)),
        Section("Results by group", _groups(question, found.quality)),
        Section("Contested texts", [_contested(question.panel.task, found.contested)]),
    ]
    return [section for section in sections if section.blocks]


def _overview(findings: dict[str, _Findings], advice: str) -> list[Section]:
    measured = {name: own.quality.curve.iloc[-1] for name, own in findings.items() if len(own.quality.predictions)}
    progress: list[Block] = [_TOO_FEW_CHECKS]
    if measured:
        points = pd.DataFrame(measured).T.astype({"labels": int, "encoder": int}).reset_index(names="question")
        shown = _shown_points(points).assign(Question=points["question"])[["Question", "Labels", "Log loss", "F1"]]
        progress = [ReportTable("questions", "The last point of each question's learning curve.", shown, points)]
    people = all_questions({name: own.people for name, own in findings.items()})
    values = pd.DataFrame(
        [(name, one.labels, one.awaited, " ".join(one.flags), one.excluded) for name, one in people.annotators.items()],
        columns=["annotator", "labels", "awaited", "flags", "excluded"],
    )
    shown = values.assign(excluded=values["excluded"].map({True: "yes", False: ""})).astype(str)
    shown = shown.set_axis(["Annotator", "Labels", "Out", "Flags", "Excluded"], axis=1)
    table = ReportTable("people", "Each person's labels and flags, over all questions.", shown, values)
    return [
        Section("Progress", progress),
        Section("What to buy", [advice]),
        Section("People", [*map(Alert, people.notes()), table]),
    ]


def _facts(campaign: Campaign, questions: Sequence[QuestionState]) -> dict[str, str]:
    counted, settings = pd.concat(own.ledger for own in questions), read_config(campaign.run.encoder_folder)[0]
    awaited = sum(item.is_awaited for own in questions for person in own.people.values() for item in person.items)
    taught = sum(int(own.all_data.labels.trained_on.sum()) for own in questions)
    asked = {"Questions": listing(own.panel.question for own in questions)}
    facts = {
        "Texts": f"{len(campaign.texts):,}, of which {counted['key'].nunique():,} have a label",
        **(asked if len(questions) > 1 else {"Classes": listing(questions[0].panel.task.classes)}),
        "Labels": f"{len(counted):,} from {counted['annotator'].nunique():,} people, and {awaited:,} still out",
        "Encoder": f"{Path(settings['model.encoder']).name}, {f'tuned on {taught:,} labels' if taught else 'frozen'}",
    }
    return facts | ({"Excluded": listing(sorted(campaign.excluded))} if campaign.excluded else {})


def _shown_points(curve: pd.DataFrame) -> pd.DataFrame:
    shown = pd.DataFrame({"Labels": curve["labels"].map("{:,}".format)})
    for score, title in {"log_loss": "Log loss", "f1": "F1"}.items():
        shown[title] = [Interval(*row).level() for row in curve[[score, f"{score}_low", f"{score}_high"]].to_numpy()]
    return shown


def _progress(quality: Quality, gains: Floats) -> list[Block]:
    if quality.predictions.empty:
        return [_TOO_FEW_CHECKS]
    which = "on texts that were drawn at random" if quality.of_checks else "that came from files of your own"
    scored = f"Each point scores the same {len(quality.predictions):,} labels {which}, by fits without those texts."
    curve = quality.curve.astype({"labels": int, "encoder": int})
    shown = _shown_points(curve)
    if curve["encoder"].any():
        shown["Times retrained"] = curve["encoder"].astype(str)
        scored += " Points from before a retraining are as they were measured then."
    return [charts.learning_curve(curve, gains, scored), ReportTable("curve", "The same points.", shown, curve)]


def _advice(gains: Floats, horizon: int, questions: int = 1) -> str:
    """With several `questions`, each of the gains takes a label of each."""
    worth, loss = labels_worth_buying(gains), "the log loss" if questions == 1 else "the questions' mean log loss"
    rule = f"{STEP * questions:,} labels take less than {WORTHWHILE_GAIN} off {loss}"
    if worth == 0:
        return f"You can stop: the next {rule}."
    if worth:
        return f"Go on for about {worth * questions:,} labels. After those, {rule}."
    if len(gains) < horizon:
        left = len(gains) * questions
        return f"Labels remain worthwhile until everyone has labelled every text, which takes {left:,} more."
    return f"Go on: the point at which {rule} is more than {horizon * questions:,} labels away."


def _forecast_table(gains: Floats, budgets: list[int]) -> ReportTable:
    falls = [float(gains[:budget][-1]) if len(gains) else 0.0 for budget in budgets]
    shown = pd.DataFrame(
        {"More labels": [f"{one:,}" for one in budgets], "Fall in log loss": [f"{one:.3f}" for one in falls]}
    )
    caption = "What the model expects of labels that annoshot plan chooses, with the present encoder and team."
    return ReportTable("forecast", caption, shown, pd.DataFrame({"labels": budgets, "fall_in_log_loss": falls}))


def _people(question: QuestionState, people: People, views: Floats) -> list[Block]:
    caption = (
        "Rate is how often they would give the class, or their mean rating, over all texts. Likeness is the "
        "correlation of their labels with the others' view. "
        "Trend is their rate as each third of their labels gives it, in order."
    )
    values = pd.DataFrame([{"annotator": name, **vars(one)} for name, one in people.annotators.items()])
    values = values.assign(
        **{name: values[name].map(lambda own: " ".join(map(str, own))) for name in ("flags", "trend")}
    )
    blocks: list[Block] = [*map(Alert, people.notes()), ReportTable("people", caption, people.table(), values)]
    if len(views) > 2:
        first_trait = {name: next(iter(question.campaign.traits_of(name).values()), "") for name in question.names}
        blocks.insert(-1, charts.annotator_map(people, list(question.names), views, first_trait))
    return blocks


def _groups(question: QuestionState, quality: Quality) -> list[Block]:
    campaign = question.campaign
    members: dict[tuple[str, str], list[str]] = {pair: [] for pair in question.panel.traits.members}
    for name in campaign.counted:
        for pair in campaign.traits_of(name).items():
            members[pair].append(name)
    if quality.predictions.empty or not any(members.values()):
        return []
    groups = score_trait_groups(quality.predictions, len(question.panel.task.classes), members, FEWEST_CHECKS // 4)
    caption = "The curve's last point for each group, with 95% intervals over texts."
    return (
        [ReportTable("campaign-groups", caption, group_scores({"groups": groups}), flat_groups(groups))]
        if groups
        else []
    )


def _most_contested(campaign: Campaign) -> list[pd.DataFrame]:
    """Returns, for each question, the texts on which the team is surest to be split."""
    tasks, tops = [question.panel.task for question in campaign.questions], []
    for part in dataset_parts(campaign, "item"):
        ranked = (table.assign(rank=_split(task, table)) for task, table in zip(tasks, part.values(), strict=True))
        tops.append([table.nlargest(_CONTESTED_TEXTS, "rank") for table in ranked])
    return [pd.concat(own).nlargest(_CONTESTED_TEXTS, "rank").drop(columns="rank") for own in zip(*tops, strict=True)]


def _split(task: Task, table: pd.DataFrame) -> "pd.Series[float]":
    shares, values = class_probabilities(table), np.array(task.ratings)
    split = shares @ values**2 - (shares @ values) ** 2 if task.ratings else 1 - np.square(shares).sum(axis=1)
    return (1 - (table["interval_high"] - table["interval_low"]) / 2).mul(split)


def _contested(task: Task, top: pd.DataFrame) -> ReportTable:
    classes = [task.classes[1]] * len(top) if task.binary else top["prediction"]
    votes = zip(classes, top["probability"], top["interval_low"], top["interval_high"], strict=True)
    shown = pd.DataFrame(
        {
            "Item": top["item_id"],
            "Text": [text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…" for text in top["text"]],
            "Labels": top["labels"].astype(str),
            "Share of the team": [f"{share:.0%} {name} [{low:.0%}, {high:.0%}]" for name, share, low, high in votes],
        }
    )
    caption = "The texts on which the team is most likely to be divided, with 90% intervals."
    return ReportTable("contested", caption, shown, top, name_columns=2)


def _track(campaign: Campaign, settings: Settings, run_id: str, findings: list[_Findings]) -> None:
    """Sends the curves alone. Each new one is a run in one group, as its earlier points change too."""
    aliases = question_aliases([question.name for question in campaign.run.asked], settings.tracking.real_names)
    curves = {alias: own.quality.curve for alias, own in zip(aliases.values(), findings, strict=True)}
    if any(map(len, curves.values())):
        with Relay(
            campaign.run.folder, settings.tracking, run_id, "campaign", shareable_config(settings), say
        ) as relay:
            for alias, curve in curves.items():
                name, config = (f"curve-{alias}", {"question": alias}) if len(curves) > 1 else ("curve", {})
                if points := curve.add_prefix("campaign/").to_dict("records"):
                    relay.child(name, "campaign", config, "campaign/labels", points, version=curve.to_csv())
