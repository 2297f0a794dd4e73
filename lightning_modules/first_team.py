"""The team's model as stage 1 leaves it, before any newcomer."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from annoshot.core.arrays import Features, Indices
from annoshot.datamodules import AnnotatorDataModule
from annoshot.team.blending import blend
from annoshot.team.calibration import as_if_unseen
from annoshot.team.fitting import fit_team
from annoshot.team.heads import LinearHeads, TrainedHeads
from annoshot.team.labels import Items, Labels
from annoshot.team.links import Link
from annoshot.team.model import Team
from annoshot.team.projection import Projection, link_for

# In log-odds. On the public corpora, heads stay below half of it.
_USUAL_DISAGREEMENT, _WIDENING = 2.0, 4.0
_MOST_HEADS_COMPARED = 50


class FirstTeam(NamedTuple):
    """Fields of a `Panel`."""

    projection: Projection
    coordinates: Features
    keys: Indices
    labels: Labels
    team: Team
    head_weight: float
    validation_labels: Labels
    twin_labels: Indices


def learn_team(data: AnnotatorDataModule, features: Features, keys: Indices, heads: TrainedHeads | None) -> FirstTeam:
    """Fits the training labels of stage 1. If they tuned the encoder, its validation labels then correct for that.

    Args:
        data: The corpus.
        features: Of all its items.
        keys: Of their texts.
        heads: Calibrated. None if the encoder is frozen.
    """
    annotations, tuned = data.annotations, heads is not None
    training, reference = annotations.items_in("train"), data.reference_items
    used = data.training_labels if len(data.stage1) else data.training_labels[:0]
    item, person, label = (used[name].to_numpy() for name in ("item", "annotator", "label"))
    labels = Labels(keys[item], person, label, np.full(len(label), tuned))
    varies = used.groupby([labels.key, person])["label"].transform("nunique").to_numpy() > 1
    twins = np.column_stack([training.searchsorted(item), person, label])[varies]
    seen = np.isin(keys, labels.key) & tuned
    log_odds = (heads or LinearHeads.blank(len(data.task.classes), features.shape[1])).mean().log_odds(features)
    link = link_for(data.task, log_odds[reference])
    projection = Projection.learn(link, features, log_odds, training, tuned)
    if heads is not None:
        projection = replace(projection, factor_scale=_factor_scale(link, heads, features[reference]))
        log_odds[seen] = as_if_unseen(log_odds[seen], log_odds[reference])
    coordinates, head_weight = projection.coordinates(features, log_odds), 0.0
    groups = annotations.traits.memberships(data.names(data.stage1))
    items = Items(keys[training], coordinates[training])
    team = fit_team(link, items, labels, groups, projection.unseen_variance, projection.factor_scale)
    checks = data.validation_labels.sort_values("annotator", kind="stable")
    item, person, label = (checks[name].to_numpy() for name in ("item", "annotator", "label"))
    kept = np.flatnonzero(np.isin(item, reference) & (len(data.stage1) > 0))
    validation = Labels(keys[item], person, label, np.zeros(len(label), bool))[kept]
    if heads is not None:
        rows_of = checks.groupby("annotator").indices
        by_head = np.vstack([heads.probabilities(features[item[rows]], person[rows[0]]) for rows in rows_of.values()])
        projection, head_weight = blend(projection, team, coordinates, item, person, label, by_head)
        coordinates[~seen] = projection.corrected(coordinates[~seen])
        team = team.with_unseen_variance(projection.unseen_variance)
    return FirstTeam(projection, coordinates, keys, labels, team, head_weight, validation, twins)


def _factor_scale(link: Link, heads: TrainedHeads, features: Features) -> float:
    """Where a few stage-1 annotators differ widely, a newcomer may well do so in ways that they do not."""
    some = range(0, len(heads), 1 + len(heads) // _MOST_HEADS_COMPARED)
    positions = np.array([link.latent_of(heads.log_odds(features, head), 0.0)[:, : link.text_size] for head in some])
    disagreement = np.sqrt((positions - positions.mean(axis=1, keepdims=True)).var(axis=0).mean())
    return 1 + _WIDENING * max(0.0, float(disagreement) - _USUAL_DISAGREEMENT)
