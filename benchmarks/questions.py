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
from annoshot.lightning_modules.borrowing import informing_each_other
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

        turns = [[alone(seconds, own)[0] for own in (self.corpus.by_question[0], self.corpus)] for _ in range(2)]
        (one, every), count = np.mean(turns, axis=0), len(self.corpus.questions)
        print(f"{self.name}: an epoch of one question takes {one:.1f} s, of {count} {every:.1f} s: {every / one:.2f} ×")

    def accuracy(self):
        runs = [self.trained(self.corpus, seed, "together") for seed in range(self.arguments.seeds)]
        together = pd.concat(self.losses(run, seed) for seed, run in enumerate(runs))
        print(f"\n{self.name}: log loss on {self.arguments.split}")
        if apart := [
            self.losses(self.trained(own, seed, f"question-{number}"), seed, own.question)
            for seed in range(min(self.arguments.seeds, self.arguments.separate_seeds))
            for number, own in enumerate(self.corpus.by_question, start=1)
        ]:
            compare("One run against a run for each question", together, pd.concat(apart))
        newcomers = together[together["stage"] == "fs"]
        own, first, none = (self.rescored(runs, newcomers, keep) for keep in (each_alone, first_only, no_answer))
        compare("Newcomers who answer every question, against only the first", newcomers, first)
        compare("The same, against only the question that is scored", newcomers, own)
        skipped = first[first["question"] != self.corpus.questions[0].name]
        compare("On the other questions, answers to the first against none", skipped, none)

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

    def rescored(self, runs, losses, keep):
        """Returns the losses under models that keep only some of the newcomers' answers."""
        models = [{own.panel.question: own for own in keep(FittedModel.load(run))} for run in runs]
        ids, parts = pd.Index(self.corpus.items["id"]), []
        for (seed, question, name), rows in losses.groupby(["seed", "question", "annotator"]):
            model = models[seed][question]
            chances = model.person(name).probabilities(CorpusTexts(model, ids.get_indexer(rows["item_id"])))
            parts.append(rows.assign(loss=label_losses(chances, rows["label"].to_numpy())))
        return pd.concat(parts)


def each_alone(models):
    """As they are stored, a run's models know only their own question's labels."""
    return models


def first_only(models):
    return informing_each_other([models[0], *(model.joined_by([]) for model in models[1:])])


def no_answer(models):
    return informing_each_other([model.joined_by([]) for model in models])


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
