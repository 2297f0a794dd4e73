"""Tuning the encoder on a campaign's labels, as a run of its own that can use DDP and be resumed."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace

import filelock
import numpy as np
import pandas as pd

from annoshot.campaigns.quality import fair_labels
from annoshot.campaigns.replacing import judge, replace_encoder
from annoshot.campaigns.state import Campaign
from annoshot.core.console import say
from annoshot.core.errors import InputError, listing
from annoshot.corpus.annotations import Annotations
from annoshot.lightning_modules.trainer import check_trainer_settings, is_first_rank
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.attempts import Attempt, Verdict
from annoshot.runs.folder import read_config
from annoshot.runs.layout import LOCK
from annoshot.runs.people import changing_people
from annoshot.settings import DataSettings, Settings, Stage1Settings
from annoshot.settings.loading import Overrides, load_settings
from annoshot.settings.run import LIMITS, PLACEMENT
from annoshot.training.running import run_training

FEWEST_HELD_OUT = 30
_MOST_TEXTS_HELD_OUT = 1000
_SHARE_FOR_VALIDATION, _SHARE_TO_JUDGE_BY = 0.1, 0.2
_FIXED = (
    "out",
    "data.",
    "adapt.",
    "stage1.annotators",
    "stage1.budget",
    "model.keep_heads",
    "model.heads",
    "checkpoint.resume",
)


def retrain_encoder(run: TrainedRun, overrides: Overrides) -> Verdict | None:
    """Returns None on every rank but the first, and if a limit ended the training early."""
    run.require_team("This command needs")
    settings = _settings(run, overrides)
    with ExitStack() as stack:
        if is_first_rank():
            try:
                stack.enter_context(filelock.FileLock(run.folder / LOCK).acquire(blocking=False))
            except filelock.Timeout:
                raise InputError(f"Another process is training {run.folder}. Wait for it.") from None
        attempt = _attempt(run, settings)
        if attempt.verdict:
            say(f"These settings have been tried on these labels already. {attempt.verdict}")
            return attempt.verdict
        first, several = run.asked[0], run.asked if len(run.asked) > 1 else []
        annotations = Annotations.from_frame(attempt.corpus(), first.classes, questions=several)
        annotations = replace(annotations, layout=first.layout, traits=run.panel.traits)
        if not several:
            annotations = replace(annotations, ratings=first.ratings, question=first.name)
        results = run_training(replace(settings, out=str(attempt.folder)), annotations, show_scores=False)
        if not is_first_rank() or not results.metrics["finished"]:
            return None
        verdict = judge(Campaign.read(run), attempt)
        if verdict.kept:
            replace_encoder(run, replace(attempt, verdict=verdict))
        else:
            replace(attempt, verdict=verdict).save()
        in_use = attempt.folder if verdict.kept else run.encoder_folder
        for other in Attempt.load_all(run.folder):
            if other.verdict:
                other.remove_large_files(keep_best=other.folder == in_use)
    say(str(verdict))
    return verdict


def _settings(run: TrainedRun, overrides: Overrides) -> Settings:
    """Begins with those that made the present encoder, and has everyone in stage 1."""
    stored, plain = read_config(run.encoder_folder)[0], Settings()
    kept = {key: value for key, value in stored.items() if not key.startswith((*_FIXED, *LIMITS))}
    kept |= {"stage1.epochs": stored["stage1.epochs"] or Stage1Settings().epochs, "stage1.budget": 1, "adapt.k": 0}
    base = load_settings(replace(plain, data=DataSettings("custom")), kept)
    settings = load_settings(base, overrides)
    before, after = base.flat(), settings.flat()
    if fixed := [key for key in before if key.startswith(_FIXED) and before[key] != after[key]]:
        raise InputError(
            f"`retrain` uses all the run's labels and stays in its folder, so it takes no {listing(fixed)}."
        )
    if not settings.stage1.epochs:
        raise InputError("`retrain` needs stage1.epochs of at least 1.")
    check_trainer_settings(settings.trainer)
    return settings


def _attempt(run: TrainedRun, settings: Settings) -> Attempt:
    """Returns the one to continue, or begins another. All ranks find the same, whatever labels arrive meanwhile."""
    free = ("out", "tracking.", *PLACEMENT, *LIMITS)
    experiment = _digest(sorted(pair for pair in settings.flat().items() if not pair[0].startswith(free)))
    with changing_people(run.folder) as people:
        same = [attempt for attempt in Attempt.load_all(run.folder) if attempt.settings == experiment]
        if same and not same[-1].verdict:
            return same[-1]
        campaign = Campaign(run, people)
        counted = (question.ledger[["annotator", "key", "label"]] for question in campaign.questions)
        labels = _digest("".join(own.sort_values(["annotator", "key"]).to_csv(index=False) for own in counted))
        if same and same[-1].labels == labels and same[-1].verdict:
            was_replaced_since = same[-1].verdict.kept and same[-1].folder != run.encoder_folder
            if not was_replaced_since:
                return same[-1]
        return Attempt.begin(run.folder, experiment, labels, _corpus(campaign))


def _digest(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def _corpus(campaign: Campaign) -> pd.DataFrame:
    """Returns a row a label. The split `test` is for the verdict, so the present encoder has not seen it either."""
    campaign.require_labels_and_texts()
    ledgers, validation = [], []
    for number, question in enumerate(campaign.questions):
        fair, of_checks = fair_labels(question)
        trained_on = question.data.labels.trained_on
        ledgers.append(question.ledger.assign(question=number, is_fair=fair & of_checks, trained_on=trained_on))
        validation.append(question.validation_ledger.assign(question=number))
    ledger, judged = pd.concat(ledgers), pd.concat(validation)
    keys = ledger["key"].to_numpy()
    draws, is_unseen = keys % 10_000 / 10_000, ~np.isin(keys, keys[ledger["trained_on"]])
    is_test = is_unseen & ledger["is_fair"].to_numpy()
    if is_test.sum() + len(judged) < 2 * FEWEST_HELD_OUT:
        is_test |= is_unseen & (draws < _SHARE_TO_JUDGE_BY)
    splits = np.full(len(ledger), "train", object)
    most = int(np.clip(_SHARE_TO_JUDGE_BY * ledger["key"].nunique(), 2 * FEWEST_HELD_OUT, _MOST_TEXTS_HELD_OUT))
    for split, is_in in {"val": draws >= 1 - _SHARE_FOR_VALIDATION, "test": is_test}.items():
        splits[np.isin(keys, np.unique(keys[is_in])[:most])] = split
    rows = pd.concat([judged.assign(split="test"), ledger.assign(split=splits)], ignore_index=True)
    rows.loc[rows["key"].isin(judged["key"]), "split"] = "test"
    sizes = rows["split"].value_counts().reindex(["train", "val", "test"], fill_value=0)
    if sizes["test"] < FEWEST_HELD_OUT or not sizes.all():
        raise InputError(
            f"Too few labels to tell whether a new encoder is better: {sizes['test']} can be held out, and that takes "
            f"{FEWEST_HELD_OUT}. Collect more first, on texts that the present encoder was not tuned on."
        )
    answered = rows[rows["split"] != "test"].groupby("question")["split"].nunique()
    if short := [own.name for number, own in enumerate(campaign.run.asked) if answered.get(number, 0) < 2]:
        raise InputError(f"Too few labels for {listing(short)} to train and to validate on. Collect more first.")
    rows = rows.drop_duplicates(["annotator", "key", "question"], keep="last").assign(item_id=rows["key"].astype(str))
    return rows.assign(text=rows["key"].map(campaign.text_of))[
        ["item_id", "text", "annotator", "question", "label", "split"]
    ]
