"""Plays campaigns through the public functions, and scores `predict` on the test split before and after `retrain`.

python benchmarks/campaign_loop.py brexit --labels 580 --retrain model.encoder=FacebookAI/roberta-base
"""

import tempfile

import numpy as np
import pandas as pd

import annoshot
from annoshot.onboarding.prediction import Predictor
from annoshot.scoring.scores import score_annotators
from campaigns import Team, arguments

ROUNDS = 6


def scores(team, run):
    test = team.rows.query("split == 'test'")
    predictions = Predictor(run)(test[["item_id", "text"]].drop_duplicates()).merge(test)
    annoshot.export(run, out=run.parent / "dataset.parquet")
    shares = pd.read_parquet(run.parent / "dataset.parquet").set_index("item_id")["probability"]
    error = ((shares - team.training.groupby("item_id")["label"].mean()) ** 2).mean()
    means, pooled = (score_annotators(rows).mean() for rows in (predictions, predictions.assign(annotator="")))
    return means[["f1", "log_loss"]].to_dict() | {"log_loss_pooled": pooled["log_loss"], "export_error": error}


def main():
    parser = arguments(__doc__, seeds=3)
    spending = parser.add_mutually_exclusive_group(required=True)
    spending.add_argument("--labels", type=int, help="For `plan` to spend")
    spending.add_argument("--labels-a-text", type=int, help="Drawn at random, in a corpus too sparse to follow a plan")
    parser.add_argument("--retrain", nargs="*", default=[], help="Settings for it")
    chosen, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        team = Team(chosen, scratch)
        for seed in range(chosen.seeds):
            with team.new_run() as run:
                if chosen.labels:
                    totals = np.geomspace(chosen.labels / 10, chosen.labels, ROUNDS).round().astype(int)
                    team.plan_and_answer(run, totals, seed)
                else:
                    annoshot.adapt(
                        run, team.training.groupby("item_id").sample(chosen.labels_a_text, random_state=seed)
                    )
                rows.append({"seed": seed, "encoder": "frozen"} | scores(team, run))
                verdict = annoshot.retrain(run, [f"seed={seed}", "trainer.enable_progress_bar=false", *chosen.retrain])
                rows.append({"seed": seed, "encoder": "after retrain", "kept": verdict.kept} | scores(team, run))
            print(pd.DataFrame(rows[-2:]).round(4).to_string(), flush=True)
    print(pd.DataFrame(rows).drop(columns="seed").groupby("encoder", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
