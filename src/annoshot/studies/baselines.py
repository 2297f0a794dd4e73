"""The labels that each kind of model learns from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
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
        votes = [
            _majority_votes(own, seed).assign(question=number) for number, own in enumerate(annotations.by_question)
        ]
        labels = pd.concat(votes, ignore_index=True)[labels.columns]
    if model.kind in ONE_HEAD_FOR_ALL:
        return replace(annotations, labels=labels.assign(annotator=0)), [names[0]]
    if model.kind in ANNOTATOR_MODELS:
        annotations = replace(annotations, labels=_of_whole_texts(annotations, _read_by_both_stages, model, seed))
        return annotations, [names[annotator] for annotator in trainable(annotations)]
    able = trainable(annotations)
    if model.kind == "multitask":
        annotations = replace(
            annotations, labels=_of_whole_texts(annotations, _share_of_each, model.size / len(able), seed)
        )
    return annotations, [names[annotator] for annotator in model.annotators or able]


def stage1_labels(annotations: Annotations, model: Model, seed: int, tuned: bool = True) -> Indices:
    """Returns how many of each question's training labels the model reads, and validation labels if `tuned`."""
    splits = () if model.kind == "no_stage1" else ("train", "val") if tuned else ("train",)
    is_one_head = model.kind in ONE_HEAD_FOR_ALL
    labels = annotations.labels_in(*splits) if is_one_head else learnt_labels(annotations, model, seed, *splits)
    return (
        np.bincount(labels["question"], minlength=len(annotations.questions))
        if annotations.questions
        else np.array([len(labels)])
    )


def learnt_labels(annotations: Annotations, model: Model, seed: int, *splits: str) -> pd.DataFrame:
    """Returns the labels of these splits that reach the model's heads."""
    view, names = training_view(annotations, model, seed)
    labels = view.labels_in(*splits)
    return labels[labels["annotator"].isin(np.flatnonzero(pd.Index(view.annotators).isin(names)))]


def _of_whole_texts(
    annotations: Annotations, mark: "Callable[..., pd.Series[bool]]", *arguments: object
) -> pd.DataFrame:
    """Returns the marked labels. Someone's answers to all questions about a text count as one."""
    labels = annotations.labels
    pair = labels.groupby(["item", "annotator"]).ngroup().to_numpy()
    firsts = labels.take(np.unique(pair, return_index=True)[1])
    return labels[mark(replace(annotations, labels=firsts), *arguments).to_numpy()[pair]]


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
