"""From probabilities to yes or no, without reading a label."""

import numpy as np
import pandas as pd
import torch

from annoshot.datamodules.annotations import Indices
from annoshot.errors import AnnoshotError
from annoshot.lightning_modules.heads import AnnotatorHeads, Probabilities

POSITIVE = 1


def choose_threshold(unlabelled: Probabilities, rule: str) -> float:
    """Returns the probability above which to say yes, given those of some texts that were not trained on.

    Saying yes to the m likeliest texts has an expected F1 of about 2 Σ(top m) / (m + Σ all), and one
    more yes pays while its probability is above half of that.
    """
    if rule == "half":
        return 0.5
    hits = np.cumsum(np.sort(unlabelled)[::-1])
    return float(np.max(hits / (np.arange(1, len(hits) + 1) + hits[-1])))


def predict(
    heads: AnnotatorHeads, head: int, features: torch.Tensor, items: Indices, reference: Indices, rule: str
) -> pd.DataFrame:
    """Returns `probability`, `threshold` and `prediction` under one head, indexed by item.

    Args:
        heads: The trained heads.
        head: Which of them.
        features: One row per item.
        items: Sorted positions in the corpus.
        reference: Those of the items whose probabilities set the threshold.
        rule: The setting `model.decision`.
    """
    probability = heads.probabilities(features, head)[:, POSITIVE]
    if not np.isfinite(probability).all():
        raise AnnoshotError("Training diverged: the model's outputs are not numbers. Lower the learning rate.")
    threshold = choose_threshold(probability[np.searchsorted(items, reference)], rule)
    prediction = (probability > threshold).astype(np.int64)
    return pd.DataFrame({"probability": probability, "threshold": threshold, "prediction": prediction}, index=items)
