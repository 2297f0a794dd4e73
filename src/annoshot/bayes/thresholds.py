"""From probabilities to yes or no, without reading a label."""

import numpy as np

from annoshot.bayes.posterior import Floats


def choose_threshold(unlabelled: Floats, rule: str) -> float:
    """Returns the probability above which to say yes, given those of some texts that were not trained on.

    Saying yes to the m likeliest texts has an expected F1 of about 2 Σ(top m) / (m + Σ all), and one
    more yes pays while its probability is above half of that.
    """
    if rule == "half":
        return 0.5
    hits = np.cumsum(np.sort(unlabelled)[::-1])
    return float(np.max(hits / (np.arange(1, len(hits) + 1) + hits[-1])))
