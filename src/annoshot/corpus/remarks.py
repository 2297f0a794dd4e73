"""What to tell the user about a corpus that was read."""

from collections import Counter

import numpy as np
import pandas as pd

from annoshot.core.arrays import count_pairs
from annoshot.core.errors import listing
from annoshot.core.texts import canonical
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.splits import SPLITS

FEW_LABELS = 20
_LONG_TEXT_CHARACTERS = 2_000  # About 512 tokens of English


def describe_classes(annotations: Annotations) -> list[str]:
    """Returns a line on the classes, or one for each set of questions that have the same."""
    if not annotations.questions:
        return [f"Classes: {_classes(annotations.classes, annotations.ratings)}"]
    alike: dict[str, list[str]] = {}
    for question in annotations.questions:
        alike.setdefault(_classes(question.classes, question.ratings, "QUESTION:"), []).append(question.name)
    return [f"Questions: {listing(names)}: {classes}" for classes, names in alike.items()]


def _classes(classes: tuple[str, ...], ratings: tuple[float, ...], whose: str = "") -> str:
    if len(classes) == 2:
        return f"{classes[0]} and {classes[1]}; the positive one is {classes[1]}"
    if ratings:
        return f"ordinal, {' < '.join(classes)} (data.scale={whose}nominal if they have no order)"
    return f"nominal, {listing(classes)} (data.scale={whose}ordinal if they have an order)"


def describe_splits(annotations: Annotations, origin: str) -> str:
    """Returns a line on the splits' sizes, and on which came from `origin` and which were drawn."""
    sizes = listing(f"{len(annotations.items_in(split)):,} {split}" for split in SPLITS)
    if len(drawn := annotations.drawn_splits) == 2:
        return f"Splits: {sizes}, drawn by data.split_seed"
    return f"Splits: {sizes}, from {origin}" + "".join(f", with {split} drawn from train" for split in drawn)


def remarks(annotations: Annotations) -> list[str]:
    """Counts what is unusual but was kept as it is."""
    counts = _unusual_items(annotations) | _unusual_annotators(annotations)
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def _unusual_items(annotations: Annotations) -> dict[str, int]:
    texts = annotations.items["text"].tolist()
    copied = sum(count > 1 for count in Counter(map(canonical, texts)).values())
    long = sum(len(text) > _LONG_TEXT_CHARACTERS for text in texts)
    unanimous = all(_is_unanimous(own.labels) for own in annotations.by_question)
    empty = [split for split in SPLITS if not len(annotations.items_in(split))]
    return {
        "Texts that stand under several ids, kept as separate items of one split": copied,
        f"Texts of over {_LONG_TEXT_CHARACTERS:,} characters, which model.max_tokens may cut": long,
        "Nobody ever disagrees, so these may be agreed labels and not each person's own. Items": unanimous * len(texts),
        f"Splits without a text ({listing(empty)}), which training needs": len(empty),
    }


def _is_unanimous(labels: pd.DataFrame) -> bool:
    return len(labels) > labels["item"].nunique() == len(labels.drop_duplicates(["item", "label"]))


def _unusual_annotators(annotations: Annotations) -> dict[str, int]:
    names = np.array(annotations.annotators, dtype=object)
    given = [
        count_pairs(own.labels["annotator"].to_numpy(), own.labels["label"].to_numpy(), (len(names), len(own.classes)))
        for own in annotations.by_question
    ]
    few = np.max([own.sum(axis=1) for own in given], axis=0) < FEW_LABELS
    constant = np.all([np.count_nonzero(own, axis=1) <= 1 for own in given], axis=0)
    spellings = Counter(map(canonical, annotations.annotators))
    people = {
        f"with fewer than {FEW_LABELS} labels": names[few],
        "who gave one class throughout": names[~few & constant],
        "whose names differ only in case or spacing": [name for name in names if spellings[canonical(name)] > 1],
    }
    return {f"Annotators {what} ({listing(found, most=3)}), kept": len(found) for what, found in people.items()}
