"""Comparing a newly tuned encoder with a run's own, and putting it in that one's place."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from annoshot.campaigns.quality import measure_quality
from annoshot.campaigns.state import Campaign, QuestionState
from annoshot.core.arrays import Features, positions_in
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.known_texts import SharedEncoding
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.attempts import Attempt, Verdict
from annoshot.runs.panel import Panel
from annoshot.runs.people import all_at_once, changing_people
from annoshot.runs.questions import question_folders
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval
from annoshot.scoring.scores import mean_of_defined
from annoshot.team.holding_out import predict_held_out
from annoshot.team.labels import Items, Labels
from annoshot.team.projection import Projection


def judge(campaign: Campaign, attempt: Attempt) -> Verdict:
    """Fits the team's model to the same labels under each encoder, and scores both on the attempt's `test` split."""
    corpus, losses = attempt.corpus(), []
    held_out = corpus[corpus["split"] == "test"]
    keys = pd.Index(held_out["item_id"].unique().astype(np.int64))
    for number, (question, folder) in enumerate(zip(campaign.questions, question_folders(attempt.folder), strict=True)):
        if (held_out["question"] == number).any():
            predictions = _under_both(question, Panel.load(folder), corpus[corpus["question"] == number])
            losses.append(Resampler(keys, len(question.panel.task.classes)).log_loss(predictions, pd.Index([0, 1])))
    old, new = mean_of_defined(np.array(losses), axis=0)
    gain, low, high = map(float, Interval.of_resamples(old - new))
    return Verdict(gain > 0, len(held_out), float(old[0]), float(new[0]), low, high)


def _under_both(question: QuestionState, tuned: Panel, corpus: pd.DataFrame) -> pd.DataFrame:
    """Returns the predictions of the held-out labels, with a `group` of 0 for the old encoder and 1 for the new."""
    assert isinstance(tuned.projection, Projection)
    labels, held_out = _as_labels(corpus, question.names), (corpus["split"] == "test").to_numpy()
    own, reference = question.all_data, question.model.reference.located
    taught = own.labels[np.flatnonzero(own.labels.trained_on)]
    before = replace(
        own, items=own.items + reference, labels=replace(labels, trained_on=labels.are_in(taught, "label"))
    )
    items = Items(tuned.keys, tuned.coordinates)
    after = replace(own, projection=tuned.projection, items=items, labels=labels)
    return pd.concat(
        predict_held_out(question.panel.task, data, texts, held_out).assign(group=number)
        for number, (data, texts) in enumerate([(before, reference), (after, items[tuned.reference_items])])
    )


def replace_encoder(run: TrainedRun, attempt: Attempt) -> None:
    """Encodes the run's texts anew. Writing the panels is the one step that switches; all else follows from that."""
    tuned, campaign = FittedModel.load(attempt.folder), Campaign.read(run)
    corpus, encoding = attempt.corpus().query("split == 'train'"), SharedEncoding(attempt.folder, tuned)
    names = (*run.panel.annotators, *sorted(set(corpus["annotator"]) - set(run.panel.annotators)))
    checkpoints = tuple(str((attempt.folder / name).relative_to(run.folder)) for name in tuned[0].panel.checkpoints)
    models = []
    for number, (question, model) in enumerate(zip(campaign.questions, tuned, strict=True)):
        taught = _as_labels(corpus[corpus["question"] == number], names)
        panel = _panel(question, model.panel, taught, partial(encoding.coordinates, number))
        model = replace(model, panel=replace(panel, annotators=names, checkpoints=checkpoints), joint=None)
        models.append(replace(model, panel=replace(model.panel, team=model.team_data([])[0].fit())))
    with changing_people(run.folder) as people:
        with all_at_once(run.folder) as transaction:
            for model, folder in zip(models, question_folders(run.folder), strict=True):
                model.panel.save(folder, transaction)
            attempt.save(transaction)
        TrainedRun(run.folder, models).save(people[0], people)


def _panel(question: QuestionState, tuned: Panel, taught: Labels, encode: Callable[[list[str]], Features]) -> Panel:
    """Returns the tuned panel with the run's own texts and labels."""
    old = question.panel
    assert old.labels is not None and tuned.heads is not None
    labels = replace(old.labels, trained_on=np.zeros(len(old.labels), bool))
    labels = labels[np.flatnonzero(~labels.are_in(taught))] + taught
    own_keys = old.keys[np.append(old.pool_items, old.reference_items)]
    keys = np.append(own_keys, np.setdiff1d(labels.key, own_keys))
    distinct, rows = np.unique(keys, return_inverse=True)
    # The texts that it was tuned on keep the coordinates that allow for that.
    order = tuned.keys.argsort()
    places = positions_in(tuned.keys[order], distinct)
    coordinates = tuned.coordinates[order[places]]
    coordinates[places < 0] = encode([question.campaign.text_of[key] for key in distinct[places < 0].tolist()])
    return replace(
        tuned,
        task=old.task,
        coordinates=coordinates[rows],
        keys=keys,
        pool_items=np.arange(len(old.pool_items)),
        reference_items=np.arange(len(old.pool_items), len(own_keys)),
        seed=old.seed,
        labels=labels,
        validation_labels=old.validation_labels,
        twin_labels=old.twin_labels,
        head_weight=0.0,
        heads=tuned.heads.mean(),
        reference_probabilities=np.empty((0, 0, 0)),
        earlier_curve=measure_quality(question).curve.to_numpy(),
    )


def _as_labels(corpus: pd.DataFrame, names: tuple[str, ...]) -> Labels:
    person = pd.Index(names).get_indexer(pd.Index(corpus["annotator"]))
    keys, is_training = np.array(corpus["item_id"], np.int64), (corpus["split"] == "train").to_numpy()
    return Labels(keys, person, corpus["label"].to_numpy(np.int64), is_training)
