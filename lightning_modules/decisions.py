"""Tables of probabilities and the decisions that follow from them."""

import numpy as np
import pandas as pd
import torch

from annoshot.bayes.posterior import Floats
from annoshot.bayes.thresholds import choose_threshold
from annoshot.datamodules.annotations import Indices
from annoshot.errors import AnnoshotError
from annoshot.lightning_modules.heads import AnnotatorHeads

POSITIVE = 1


def decide(probability: Floats, items: Indices, reference: Indices, rule: str) -> pd.DataFrame:
    """Returns `probability`, `threshold` and `prediction`, indexed by item.

    Args:
        probability: One annotator's chance of a yes for each item.
        items: Sorted positions in the corpus.
        reference: Those of the items whose probabilities set the threshold.
        rule: The setting `model.decision`.
    """
    if not np.isfinite(probability).all():
        raise AnnoshotError("Training diverged: the model's outputs are not numbers. Lower the learning rate.")
    threshold = choose_threshold(probability[np.searchsorted(items, reference)], rule)
    prediction = (probability > threshold).astype(np.int64)
    return pd.DataFrame({"probability": probability, "threshold": threshold, "prediction": prediction}, index=items)


def predict(
    heads: AnnotatorHeads, head: int, features: torch.Tensor, items: Indices, reference: Indices, rule: str
) -> pd.DataFrame:
    """Returns `decide`'s table under one head, from one row of features per item."""
    return decide(heads.probabilities(features, head)[:, POSITIVE], items, reference, rule)
