"""Compares one run on several questions with a run for each.

    python benchmarks/questions.py CORPORA --out runs/questions [KEY=VALUE ...]

Name parts with --only. Finished runs in --out are used again. A log loss is the mean over questions and seeds, and an
interval is a paired bootstrap over texts.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import annoshot
from annoshot.core.task import class_probabilities
from annoshot.datamodules import AnnotatorDataModule, read_corpus
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import CorpusTexts
from annoshot.runs.results import Results
from annoshot.scoring.bootstrap import resample_weights
from annoshot.scoring.intervals import Interval
from annoshot.scoring.scores import label_losses
from machine import alone
from ours import our_further_epoch

CORPORA = {
    "brexit": ("brexit", "data.path={}", "data.task=hate,offensive,aggressive"),
    "convabuse": (
        *("custom", "data.path={}/convabuse", "data.text_column=prev_agent,prev_user,agent,user"),
        "data.label_column=is_abuse.{{class}},type.*,target.*,direction.*",
    ),
}
LABEL = ["seed", "question", "item_id", "annotator"]


class Bench:
    def __init__(self, arguments, name):
        preset, *reading = (word.format(arguments.corpora) for word in CORPORA[name])
        quiet = ["tracking.mode=disabled", "trainer.enable_progress_bar=false"]
        self.settings = lambda *more: annoshot.load_settings(preset, [*reading, *quiet, *arguments.overrides, *more])
        self.name, self.out, self.arguments = name, arguments.out / name, arguments
        self.corpus = read_corpus(self.settings().data)

    def epoch(self):
        """One more epoch with its validation and checkpoints, by turns so that both meet the same machine."""

        def seconds(corpus):
            return our_further_epoch(AnnotatorDataModule(self.settings(), corpus), epochs=1)

        turns = [[alone(seconds, own)[0] for own in (self.corpus.by_question[0], self.corpus)] for _ in range(3)]
        (one, every), count = np.median(turns, axis=0), len(self.corpus.questions)
        print(f"{self.name}: an epoch of one question takes {one:.1f} s, of {count} {every:.1f} s: {every / one:.2f} ×")

    def accuracy(self):
        together, apart, one_answer = [], [], []
        for seed in range(self.arguments.seeds):
            run = self.trained(self.corpus, seed, "together")
            together.append(self.losses(run, seed))
            one_answer.append(self.newcomers_without_borrowing(run, together[-1]))
            if seed < self.arguments.separate_seeds:
                for number, own in enumerate(self.corpus.by_question):
                    apart.append(self.losses(self.trained(own, seed, f"question-{number + 1}"), seed, own.question))
        together, one_answer = pd.concat(together), pd.concat(one_answer)
        print(f"\n{self.name}: log loss on {self.arguments.split}")
        if apart:
            apart = pd.concat(apart)
            compare("One run against a run for each question", together, apart)
            compare("The same, for newcomers", together, apart[apart["stage"] == "fs"])
        compare("Newcomers who answer every question, against only the one scored", together, one_answer)

    def trained(self, corpus, seed, name):
        if not ((out := self.out / f"seed-{seed}" / name) / "metrics.json").exists():
            alone(lambda: annoshot.train(self.settings(f"seed={seed}", f"out={out}"), annotations=corpus) and None)
        return out

    def losses(self, run, seed, question=None):
        results, parts = Results.load(run), []
        for name, own in (results.questions or {question: results}).items():
            rows = own.task.indexed(own.predictions[own.predictions["split"] == self.arguments.split])
            loss = label_losses(class_probabilities(rows), rows["label"].to_numpy())
            parts.append(rows.assign(seed=seed, question=name, loss=loss))
        return pd.concat(parts)[[*LABEL, "stage", "label", "loss"]]

    def newcomers_without_borrowing(self, run, losses):
        """As they are stored, a run's models know only their own question's labels."""
        models, parts = {model.panel.question: model for model in FittedModel.load(run)}, []
        for (question, name), rows in losses[losses["stage"] == "fs"].groupby(["question", "annotator"]):
            texts = CorpusTexts(models[question], pd.Index(self.corpus.items["id"]).get_indexer(rows["item_id"]))
            chances = models[question].person(name).probabilities(texts)
            parts.append(rows.assign(loss=label_losses(chances, rows["label"].to_numpy())))
        return pd.concat(parts)


def compare(title, ours, theirs):
    pairs = ours.merge(theirs, on=LABEL, suffixes=("", "_theirs")).assign(count=1)
    sums = pairs.pivot_table(["loss", "loss_theirs", "count"], "question", "item_id", "sum", fill_value=0)
    weights = resample_weights(sums["count"].shape[1])
    ours, theirs = (
        sums[own].to_numpy() @ weights / (sums["count"].to_numpy() @ weights) for own in ("loss", "loss_theirs")
    )
    difference, better = Interval.of_resamples((ours - theirs).mean(axis=0)), (ours[:, 0] < theirs[:, 0]).sum()
    print(
        f"  {title}, {pairs['seed'].nunique()} seeds: {ours[:, 0].mean():.4f} against {theirs[:, 0].mean():.4f}, "
        f"{difference.text(4)}; better on {better} of {len(ours)} questions"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/questions"))
    parser.add_argument("--only", action="append", choices=["epoch", "accuracy"])
    parser.add_argument("--corpus", action="append", choices=CORPORA)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--separate-seeds", type=int, default=1000, help="fewer for the runs on one question")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    arguments = parser.parse_intermixed_args()
    for name in arguments.corpus or CORPORA:
        for part in arguments.only or ["epoch", "accuracy"]:
            getattr(Bench(arguments, name), part)()


if __name__ == "__main__":
    main()
