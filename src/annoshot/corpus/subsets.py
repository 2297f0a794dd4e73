"""Choosing the annotators of stage 1."""

import itertools
import math

import numpy as np

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import random_stream
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.splits import SPLITS
from annoshot.settings import Stage1Settings


def check_splits(annotations: Annotations) -> None:
    if empty := [split for split in SPLITS if not len(annotations.items_in(split))]:
        raise InputError(f"No text is in the {' or '.join(empty)} split. Each split needs texts of its own.")
    for own in annotations.by_question if annotations.questions else ():
        if empty := [split for split in SPLITS if own.labels_in(split).empty]:
            raise InputError(
                f"The question {own.question} has no label in the {' or '.join(empty)} split. "
                "Leave it out, or try another data.split_seed."
            )


def trainable(annotations: Annotations) -> Indices:
    """Returns the annotators who have training labels."""
    return np.unique(annotations.labels_in("train")["annotator"])


def subset_size(budget: float, annotators: int) -> int:
    return max(1, math.floor(budget * annotators + 0.5))


def choose_stage1(annotations: Annotations, settings: Stage1Settings, seed: int) -> Indices:
    """Returns the named annotators, or a share of the `trainable` ones and one more for any question left out."""
    names = annotations.annotators
    if settings.annotators is None:
        able = trainable(annotations)
        order = random_stream(seed, "annotators").permutation(able)
        chosen = order[: subset_size(settings.budget, len(able))]
        for own, split in itertools.product(annotations.by_question if annotations.questions else (), ("train", "val")):
            if not np.isin(chosen, answering := own.labels_in(split)["annotator"].unique()).any():
                chosen = np.append(chosen, order[np.isin(order, answering)][:1])
        return np.sort(chosen)
    position = {name: place for place, name in enumerate(names)}
    if unknown := [name for name in settings.annotators if name not in position]:
        raise InputError(f"Unknown annotator {listing(unknown)} in stage1.annotators. The data has {listing(names)}.")
    return np.unique([position[name] for name in settings.annotators])
