"""The labels that each kind of model learns from."""

from dataclasses import replace

import numpy as np
import pandas as pd

from annoshot.core.seeds import derive_seed, random_stream
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.subsets import trainable
from annoshot.samplers import Pool
from annoshot.samplers.registry import pick
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.grid import Model

ONE_HEAD_FOR_ALL = ("majority_vote", "pooled")


def training_view(annotations: Annotations, model: Model, seed: int) -> tuple[Annotations, list[str]]:
    """Returns the corpus as the model may see it, with the same items, and who gets a head."""
    labels, names = annotations.labels, annotations.annotators
    if model.kind == "majority_vote":
        labels = _majority_votes(annotations, seed)
    if model.kind in ONE_HEAD_FOR_ALL:
        return replace(annotations, labels=labels.assign(annotator=0)), [names[0]]
    if model.kind in ANNOTATOR_MODELS:
        annotations = replace(annotations, labels=labels[_read_by_both_stages(annotations, model, seed)])
        return annotations, [names[annotator] for annotator in trainable(annotations)]
    able = trainable(annotations)
    if model.kind == "multitask":
        annotations = replace(annotations, labels=labels[_share_of_each(annotations, model.size / len(able), seed)])
    return annotations, [names[annotator] for annotator in model.annotators or able]


def stage1_labels(annotations: Annotations, model: Model, seed: int, tuned: bool = True) -> int:
    """Returns how many training labels the model reads, and validation labels if the encoder is `tuned`."""
    if model.kind == "no_stage1":
        return 0
    splits = ("train", "val") if tuned else ("train",)
    if model.kind in ONE_HEAD_FOR_ALL:
        return len(annotations.labels_in(*splits))
    return len(learnt_labels(annotations, model, seed, *splits))


def learnt_labels(annotations: Annotations, model: Model, seed: int, *splits: str) -> pd.DataFrame:
    """Returns the labels of these splits that reach the model's heads."""
    view, names = training_view(annotations, model, seed)
    labels = view.labels_in(*splits)
    return labels[labels["annotator"].isin(np.flatnonzero(pd.Index(view.annotators).isin(names)))]


def _read_by_both_stages(annotations: Annotations, model: Model, seed: int) -> "pd.Series[bool]":
    """Marks the subset's labels, and the very shots that the `random` sampler asks of everyone else."""
    read, training = annotations.labels["annotator"].isin(model.annotators), annotations.labels_in("train")
    for annotator, own in training[~read[training.index]].groupby("annotator"):
        own_seed = derive_seed(seed, "shots", annotations.annotators[int(str(annotator))])
        unasked = Pool(np.zeros((len(own), 2), np.int64), own["label"].to_numpy().take)
        read[own.index[pick("random", unasked, model.shots, own_seed)]] = True
    return read


def _majority_votes(annotations: Annotations, seed: int) -> pd.DataFrame:
    """Returns one label an item. Ties are broken at random."""
    votes = annotations.votes(annotations.labels)
    majority = (votes + random_stream(seed, "ties").random(votes.shape)).argmax(axis=1)
    voted = np.flatnonzero(votes.any(axis=1))
    return pd.DataFrame({"item": voted, "annotator": 0, "label": majority[voted]})


def _share_of_each(annotations: Annotations, share: float, seed: int) -> "pd.Series[bool]":
    """Marks a random share of each annotator's labels in each split. A larger share contains a smaller one."""
    labels = annotations.labels
    lots = pd.Series(random_stream(seed, "share").random(len(labels)), labels.index)
    own = lots.groupby([labels["annotator"].to_numpy(), annotations.items["split"].to_numpy()[labels["item"]]])
    return own.rank(method="first") <= (share * own.transform("size")).round().clip(lower=1)
