"""The page of a campaign, and its curve in W&B."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.campaigns import charts
from annoshot.campaigns.dataset import Dataset
from annoshot.campaigns.people import describe_people
from annoshot.campaigns.planning import MAX_LABELS
from annoshot.campaigns.quality import (
    FEWEST_CHECKS,
    STEP,
    WORTHWHILE_GAIN,
    Quality,
    forecast,
    labels_worth_buying,
    measure_quality,
)
from annoshot.campaigns.state import Campaign
from annoshot.core.arrays import Floats
from annoshot.core.console import say
from annoshot.core.errors import InputError, listing
from annoshot.core.task import class_probabilities
from annoshot.reporting.page import Alert, Block, ReportTable, Section, write_report
from annoshot.reporting.style import house_style
from annoshot.runs.folder import read_config
from annoshot.runs.layout import REPORT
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


@house_style()
def campaign_report(campaign: Campaign, budgets: Sequence[int]) -> Path:
    """Writes the page and returns it. A run that `train` began keeps that report, below the campaign's."""
    if any(not 1 <= budget <= MAX_LABELS for budget in budgets):
        raise InputError(f"--labels must be from 1 to {MAX_LABELS:,}.")
    folder, budgets = campaign.run.folder, sorted({*_USUAL_BUDGETS, *budgets})
    stored, record = read_config(folder)
    sections = [Section("Progress", ["No label counts yet. Hand some texts out with annoshot plan."])]
    if set(campaign.names) - campaign.excluded:
        campaign.require_texts()
        quality, horizon = measure_quality(campaign), max(_HORIZON, *budgets)
        gains = forecast(campaign, campaign.data.fit(), horizon)
        advice = _advice(gains, horizon)
        sections = [
            Section("Progress", _progress(quality, gains)),
            Section("What to buy", [advice, _forecast_table(gains, budgets)]),
            Section("People", _people(campaign)),
            Section("Results by group", _groups(campaign, quality)),
            Section("Contested texts", [_contested(campaign)]),
        ]
        say(advice)
        _track(folder, load_settings(Settings(), stored), f"{record['tracking_id']}-campaign", quality.curve)
    if record["kind"] == "run":
        sections += [
            Section(f"{part.title} after training", part.blocks) for part in run_page(*finished_run(folder))[1]
        ]
    title = f"Campaign: {folder.resolve().name}"
    return write_report(folder / REPORT, title, _facts(campaign), [part for part in sections if part.blocks])


def _facts(campaign: Campaign) -> dict[str, str]:
    ledger, settings = campaign.all_ledger, read_config(campaign.run.encoder_folder)[0]
    counted, texts = ledger[~ledger["annotator"].isin(campaign.excluded)], len(campaign.texts[0])
    awaited = sum(item.is_awaited for person in campaign.people.values() for item in person.items)
    taught = int(campaign.all_data.labels.trained_on.sum())
    facts = {
        "Texts": f"{texts:,}, of which {counted['key'].nunique():,} have a label",
        "Classes": listing(campaign.panel.task.classes),
        "Labels": f"{len(counted):,} from {counted['annotator'].nunique():,} people, and {awaited:,} still out",
        "Encoder": f"{Path(settings['model.encoder']).name}, {f'tuned on {taught:,} labels' if taught else 'frozen'}",
    }
    return facts | ({"Excluded": listing(sorted(campaign.excluded))} if campaign.excluded else {})


def _progress(quality: Quality, gains: Floats) -> list[Block]:
    if quality.predictions.empty:
        return [
            Alert(f"Quality is measured once {FEWEST_CHECKS} randomly drawn texts have come back. Plan another round.")
        ]
    which = "on texts that were drawn at random" if quality.of_checks else "that came from files of your own"
    scored = f"Each point scores the same {len(quality.predictions):,} labels {which}, by fits without those texts."
    curve = quality.curve.astype({"labels": int, "encoder": int})
    shown = pd.DataFrame({"Labels": curve["labels"].map("{:,}".format)})
    for score, title in {"log_loss": "Log loss", "f1": "F1"}.items():
        shown[title] = [Interval(*row).level() for row in curve[[score, f"{score}_low", f"{score}_high"]].to_numpy()]
    if curve["encoder"].any():
        shown["Times retrained"] = curve["encoder"].astype(str)
        scored += " Points from before a retraining are as they were measured then."
    return [charts.learning_curve(curve, gains, scored), ReportTable("curve", "The same points.", shown, curve)]


def _advice(gains: Floats, horizon: int) -> str:
    worth, rule = labels_worth_buying(gains), f"{STEP} labels take less than {WORTHWHILE_GAIN} off the log loss"
    if worth == 0:
        return f"You can stop: the next {rule}."
    if worth:
        return f"Go on for about {worth:,} labels. After those, {rule}."
    if len(gains) < horizon:
        return f"Labels remain worthwhile until everyone has labelled every text, which takes {len(gains):,} more."
    return f"Go on: the point at which {rule} is more than {horizon:,} labels away."


def _forecast_table(gains: Floats, budgets: list[int]) -> ReportTable:
    falls = [float(gains[:budget][-1]) if len(gains) else 0.0 for budget in budgets]
    shown = pd.DataFrame(
        {"More labels": [f"{one:,}" for one in budgets], "Fall in log loss": [f"{one:.3f}" for one in falls]}
    )
    caption = "What the model expects of labels that annoshot plan chooses, with the present encoder and team."
    return ReportTable("forecast", caption, shown, pd.DataFrame({"labels": budgets, "fall_in_log_loss": falls}))


def _people(campaign: Campaign) -> list[Block]:
    people, views = describe_people(campaign)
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
    if len(campaign.names) > 2:
        first_trait = {name: next(iter(campaign.traits_of(name).values()), "") for name in campaign.names}
        blocks.insert(-1, charts.annotator_map(people, list(campaign.names), views, first_trait))
    return blocks


def _groups(campaign: Campaign, quality: Quality) -> list[Block]:
    members: dict[tuple[str, str], list[str]] = {pair: [] for pair in campaign.panel.traits.members}
    for name in campaign.counted:
        for pair in campaign.traits_of(name).items():
            members[pair].append(name)
    if quality.predictions.empty or not any(members.values()):
        return []
    groups = score_trait_groups(quality.predictions, len(campaign.panel.task.classes), members, FEWEST_CHECKS // 4)
    caption = "The curve's last point for each group, with 95% intervals over texts."
    return (
        [ReportTable("campaign-groups", caption, group_scores({"groups": groups}), flat_groups(groups))]
        if groups
        else []
    )


def _contested(campaign: Campaign) -> ReportTable:
    """Returns the texts on which the team is surest to be split."""
    task, tops = campaign.panel.task, []
    for table in Dataset(campaign).tables("item"):
        shares = class_probabilities(table)
        values = np.array(task.ratings)
        split = shares @ values**2 - (shares @ values) ** 2 if task.ratings else 1 - np.square(shares).sum(axis=1)
        doubt = table["interval_high"] - table["interval_low"]
        tops.append(table.assign(rank=split * (1 - doubt / 2)).nlargest(_CONTESTED_TEXTS, "rank"))
    top = pd.concat(tops).nlargest(_CONTESTED_TEXTS, "rank").drop(columns="rank")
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


def _track(folder: Path, settings: Settings, run_id: str, curve: pd.DataFrame) -> None:
    """Sends the curve alone. Each new one is a run in one group, as its earlier points change too."""
    if len(curve):
        points = curve.add_prefix("campaign/").to_dict("records")
        with Relay(folder, settings.tracking, run_id, "campaign", shareable_config(settings), say) as relay:
            relay.child("curve", "campaign", {}, "campaign/labels", points, version=curve.to_csv())
