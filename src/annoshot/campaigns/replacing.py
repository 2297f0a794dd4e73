"""Comparing a newly tuned encoder with a run's own, and putting it in that one's place."""

from dataclasses import replace

import numpy as np
import pandas as pd

from annoshot.campaigns.quality import measure_quality
from annoshot.campaigns.state import Campaign
from annoshot.core.arrays import Indices, positions_in
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.known_texts import encoded
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.attempts import Attempt, Verdict
from annoshot.runs.panel import Panel
from annoshot.runs.people import all_at_once, changing_people
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval
from annoshot.team.holding_out import predict_held_out
from annoshot.team.labels import Items, Labels
from annoshot.team.projection import Projection


def judge(campaign: Campaign, attempt: Attempt) -> Verdict:
    """Fits the team's model to the same labels under each encoder, and scores both on the attempt's `test` split."""
    tuned, corpus, panel = Panel.load(attempt.folder), attempt.corpus(), campaign.panel
    assert isinstance(tuned.projection, Projection)
    labels, held_out = _as_labels(corpus, campaign.names), (corpus["split"] == "test").to_numpy()
    own, reference = campaign.all_data, campaign.run.model.reference.located
    taught = own.labels[np.flatnonzero(own.labels.trained_on)]
    before = replace(
        own, items=own.items + reference, labels=replace(labels, trained_on=labels.are_in(taught, "label"))
    )
    items = Items(tuned.keys, tuned.coordinates)
    after = replace(own, projection=tuned.projection, items=items, labels=labels)
    predictions = pd.concat(
        predict_held_out(panel.task, data, texts, held_out).assign(group=number)
        for number, (data, texts) in enumerate([(before, reference), (after, items[tuned.reference_items])])
    )
    resampler = Resampler(pd.Index(predictions["item"].unique()), len(panel.task.classes))
    old, new = resampler.log_loss(predictions, pd.Index([0, 1]))
    gain, low, high = map(float, Interval.of_resamples(old - new))
    return Verdict(gain > 0, int(held_out.sum()), float(old[0]), float(new[0]), low, high)


def replace_encoder(run: TrainedRun, attempt: Attempt) -> None:
    """Encodes the run's texts anew. Writing the panel is the one step that switches; all else follows from that."""
    tuned, old, campaign = FittedModel.load(attempt.folder), run.panel, Campaign.read(run)
    assert old.labels is not None and tuned.panel.heads is not None
    corpus = attempt.corpus().query("split == 'train'")
    names = (*old.annotators, *sorted(set(corpus["annotator"]) - set(old.annotators)))
    taught = _as_labels(corpus, names)
    labels = replace(old.labels, trained_on=np.zeros(len(old.labels), bool))
    labels = labels[np.flatnonzero(~labels.are_in(taught))] + taught
    own_keys = old.keys[np.append(old.pool_items, old.reference_items)]
    items = _located(tuned, np.append(own_keys, np.setdiff1d(labels.key, own_keys)), campaign)
    panel = replace(
        tuned.panel,
        task=old.task,
        coordinates=items.coordinates,
        keys=items.keys,
        pool_items=np.arange(len(old.pool_items)),
        reference_items=np.arange(len(old.pool_items), len(own_keys)),
        seed=old.seed,
        annotators=names,
        labels=labels,
        validation_labels=old.validation_labels,
        twin_labels=old.twin_labels,
        head_weight=0.0,
        heads=tuned.panel.heads.mean(),
        reference_probabilities=np.empty((0, 0, 0)),
        checkpoints=tuple(str((attempt.folder / name).relative_to(run.folder)) for name in tuned.panel.checkpoints),
        earlier_curve=measure_quality(campaign).curve.to_numpy(),
    )
    model = replace(tuned, panel=panel, joint=None)
    run = TrainedRun(run.folder, replace(model, panel=replace(panel, team=model.team_data([])[0].fit())))
    with changing_people(run.folder) as people:
        with all_at_once(run.folder) as transaction:
            run.panel.save(run.folder, transaction)
            attempt.save(transaction)
        run.newcomers.save(list(people.values()), people.values())


def _as_labels(corpus: pd.DataFrame, names: tuple[str, ...]) -> Labels:
    person = pd.Index(names).get_indexer(pd.Index(corpus["annotator"]))
    keys, is_training = np.array(corpus["item_id"], np.int64), (corpus["split"] == "train").to_numpy()
    return Labels(keys, person, corpus["label"].to_numpy(np.int64), is_training)


def _located(tuned: FittedModel, keys: Indices, campaign: Campaign) -> Items:
    """The texts that it was tuned on keep the coordinates that allow for that."""
    distinct, rows = np.unique(keys, return_inverse=True)
    order = tuned.panel.keys.argsort()
    places = positions_in(tuned.panel.keys[order], distinct)
    coordinates = tuned.panel.coordinates[order[places]]
    coordinates[places < 0] = encoded(tuned, [campaign.text_of[key] for key in distinct[places < 0].tolist()])
    return Items(keys, coordinates[rows])
