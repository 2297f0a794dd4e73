"""Adds simulated careless people to a corpus's real ones, 100 labels each, and counts whom `people` flags.

python benchmarks/careless.py brexit

Each takes a real person's texts and spoils their labels. A drifter answers at random from the middle on. They come one
at a time in a team of fewer than ten, and otherwise all four together. The texts are random, or chosen by `plan`.
"""

import tempfile

import numpy as np
import pandas as pd

import annoshot
from campaigns import Team, arguments

LABELS = 100
SPOILERS = {
    "random": lambda labels, rng: rng.integers(2, size=len(labels)),
    "constant": lambda labels, rng: np.full(len(labels), rng.integers(2)),
    "inverted": lambda labels, rng: 1 - labels,
    "drifting": lambda labels, rng: np.append(labels[: LABELS // 2], rng.integers(2, size=len(labels) - LABELS // 2)),
}


def trials(team, texts, seed):
    rng = np.random.default_rng(seed)
    if texts == "random":
        real = team.training.groupby("annotator").sample(LABELS, random_state=seed).drop(columns="split")
    else:
        with team.new_run() as run:
            real = team.plan_and_answer(run, np.arange(1, 5) * LABELS // 4 * len(team.names), seed)
    for kinds in [list(SPOILERS)] if len(team.names) >= 10 else [[kind] for kind in SPOILERS]:
        models = {kind: real[real["annotator"] == rng.choice(team.names)] for kind in kinds}
        careless = [own.assign(annotator=kind, label=SPOILERS[kind](own["label"], rng)) for kind, own in models.items()]
        with team.new_run() as run:
            annoshot.adapt(run, pd.concat([real, *careless]))
            for name, one in annoshot.people(run).annotators.items():
                yield {"texts": texts, "who": name if name in kinds else "real", "flagged": bool(one.flags)}


def main():
    chosen = arguments(__doc__, seeds=10).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        team = Team(chosen, scratch)
        rows = [
            row for texts in ("random", "plan") for seed in range(chosen.seeds) for row in trials(team, texts, seed)
        ]
    print(pd.DataFrame(rows).groupby(["texts", "who"])["flagged"].agg(["sum", "size", "mean"]).round(3).to_string())


if __name__ == "__main__":
    main()
