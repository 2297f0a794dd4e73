"""Compares `export` with other ways of finishing a dataset from two random labels an item. It needs the `peers` extra.

python benchmarks/aggregation.py brexit

The truth is the whole panel's share of yes, and its majority where it has one. The peers estimate one true label, not
a share, so each gets a cross-validated regression onto the true shares, which a user would not have. `export` does not.
"""

import tempfile
import warnings

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from crowdkit.aggregation import MACE, DawidSkene
from scipy.special import logit
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

import annoshot
from annoshot.runs.panel import Panel
from campaigns import Team, arguments
from peers import tuned_classifier


def by_crowd_kit(model, kept):
    table = kept.rename(columns={"item_id": "task", "annotator": "worker"})[["task", "worker", "label"]]
    return model.fit_predict_proba(table)[1].astype(float)


def by_crowdlab(kept, axes, seed):
    given = kept.pivot(index="item_id", columns="annotator", values="label").loc[axes.index]
    votes = get_majority_vote_label(given, verbose=False)
    classifier, folds = tuned_classifier(axes, votes, seed)
    held_out = cross_val_predict(classifier, axes, votes, cv=folds, method="predict_proba")
    quality = get_label_quality_multiannotator(given, held_out, verbose=False)["label_quality"]
    sure = quality["consensus_quality_score"]
    return sure.where(quality["consensus_label"] == 1, 1 - sure)


def errors(truth, share, majority):
    clear = truth != 0.5
    return {
        "squared_error": ((share - truth) ** 2).mean(),
        "wrong_majorities": (majority != (truth > 0.5))[clear].mean(),
    }


def compare(team, seed):
    kept = team.training.groupby("item_id").sample(2, random_state=seed).drop(columns="split")
    with team.new_run() as run:
        annoshot.adapt(run, kept)
        annoshot.export(run, out=run / "dataset.parquet")
        ours = pd.read_parquet(run / "dataset.parquet").set_index("item_id")
        axes = pd.DataFrame(Panel.load(run).coordinates[:, 1:], ours.index)
    truth, votes = (rows.groupby("item_id")["label"].mean()[ours.index] for rows in (team.training, kept))
    inside = truth.between(ours["interval_low"] - 1e-6, ours["interval_high"] + 1e-6).mean()
    yield {"method": "export", **errors(truth, ours["probability"], ours["prediction"]), "interval_holds": inside}
    peers = {
        "votes": votes,
        "Dawid-Skene": by_crowd_kit(DawidSkene(), kept),
        "MACE": by_crowd_kit(MACE(random_state=seed), kept),
        "CROWDLAB": by_crowdlab(kept, axes, seed),
    }
    for name, chance in peers.items():
        chance = chance[ours.index]
        inputs = np.column_stack([chance, logit(chance.clip(0.01, 0.99)), votes])
        share = cross_val_predict(LinearRegression(), inputs, truth).clip(0, 1)
        yield {"method": name, **errors(truth, chance, chance > 0.5)}
        yield {"method": f"{name}, calibrated", **errors(truth, share, share > 0.5)}


def main():
    chosen = arguments(__doc__, seeds=10).parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        team = Team(chosen, scratch)
        rows = [row for seed in range(chosen.seeds) for row in compare(team, seed)]
    print(pd.DataFrame(rows).groupby("method", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
