"""Scores for each group of annotators who share a trait."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.json_values import json_ready
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval

# Each has an estimate and a 95% interval.
GROUP_SCORES = {"f1": "F1", "f1_gap": "F1 minus the others'", "log_loss": "Log loss", "disparity": "Disparity"}
FEWEST_IN_A_TRACKED_GROUP = 5


def score_trait_groups(
    predictions: pd.DataFrame, classes: int, members: Mapping[tuple[str, str], Sequence[str]], min_labels: int
) -> list[dict[str, Any]]:
    """Returns a row for each group that has labels here, ready for JSON.

    F1 and log loss pool the group's labels. The others are those with another value of the same trait.
    Disparity is among the members who have `min_labels`.

    Args:
        predictions: Rows of `predictions.csv`, with classes as indices.
        classes: Their number.
        members: The names in each group, by trait and group.
        min_labels: As the setting.
    """
    if not members:
        return []
    predictions, counts = predictions.rename(columns={"item_id": "item"}), predictions["annotator"].value_counts()
    resampler, averaged = Resampler(pd.Index(predictions["item"].unique()), classes), counts.index[counts >= min_labels]
    own_f1, rows = resampler.f1(predictions.assign(group=predictions["annotator"]), averaged), []
    for trait in dict.fromkeys(trait for trait, _ in members):
        group_of = {name: group for (own, group), names in members.items() if own == trait for name in names}
        group_of = {name: group for name, group in group_of.items() if name in counts}
        known = predictions.assign(group=predictions["annotator"].map(group_of))
        groups = pd.Index([*group_of.values()]).unique()
        f1, others = resampler.f1(known, groups), resampler.f1(known, groups, of_the_rest=True)
        for group, own, rest, log_loss in zip(groups, f1, others, resampler.log_loss(known, groups), strict=True):
            names = counts.index.intersection(list(members[trait, group]))
            disparity = pd.DataFrame(own_f1[averaged.isin(names)]).std().to_numpy(np.float64)
            intervals = [*map(Interval.of_resamples, (own, own - rest, log_loss)), Interval.of_spread(disparity)]
            row = {"trait": trait, "group": group, "annotators": len(names), "labels": counts[names].sum()}
            rows.append(row | dict(zip(GROUP_SCORES, map(list, intervals), strict=True)))
    return list(json_ready(rows))


def flat_groups(groups: list[dict[str, Any]]) -> pd.DataFrame:
    """Returns those rows with the ends of each interval as `NAME_low` and `NAME_high`."""
    table = pd.DataFrame(groups)
    for key in GROUP_SCORES:
        table[[key, f"{key}_low", f"{key}_high"]] = np.array(table.pop(key).tolist(), float)
    return table
