"""Times annoshot beside its baselines in one run, on the same data, encoder and precision.

    python benchmarks/speed.py data.path=CORPORA

It uses a GPU if there is one. Name parts with --only, and change any setting as for `annoshot train`.
"""

import argparse
import dataclasses
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import annoshot
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.precision import fastest_precision
from annoshot.settings import StudySettings
from annoshot.settings.loading import load
from machine import DEVICE, GPU, alone, product_rate, seconds_of, training_flops
from ours import (
    our_curve,
    our_epoch,
    our_finetuning,
    our_fits,
    our_further_epoch,
    our_grid,
    our_predictions,
    our_seconds_a_token,
)
from paper_style import PaperStyle
from tuned_trainer import TunedTrainer, pipeline_predictions

SMALL_ENCODER = ["stage1.lr=1e-4", "stage1.head_lr=2e-3"]

transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()


class Bench:
    def __init__(self, arguments):
        self.arguments, self.overrides = arguments, [*arguments.overrides, "tracking.mode=disabled"]
        settings = annoshot.load_settings("brexit", self.overrides)
        self.encoder, self.config = (
            settings.model.encoder,
            transformers.AutoConfig.from_pretrained(settings.model.encoder),
        )
        self.precision = {"32": "32-true"}.get(str(chosen := settings.trainer["precision"]), chosen)
        if self.precision == "auto":
            self.precision = alone(fastest_precision, DEVICE.type, self.config.hidden_size)[0]
        self.overrides += [
            f"trainer.precision={self.precision.removesuffix('-true')}",
            "trainer.enable_progress_bar=false",
        ]
        self.rate = alone(product_rate, self.precision)[0]
        where = alone(torch.cuda.get_device_name)[0] if GPU else f"{torch.get_num_threads()} CPU threads"
        print(f"{self.encoder} in {self.precision} on {where}, with torch {torch.__version__}")
        print(f"A bare matrix product runs at {self.rate / 1e12:.3g} TFLOP/s.", flush=True)

    def data(self, corpus, *changes):
        settings = annoshot.load_settings(corpus, [*self.overrides, *changes])
        return AnnotatorDataModule(settings, read_corpus(settings.data))

    def show(self, title, rows, lengths=None):
        """Prints contenders' seconds and peak memory, ours first. `lengths` are those of the texts trained on."""
        print(f"\n{title}")
        ours = next(iter(rows.values()))[0]
        for name, (seconds, memory) in rows.items():
            line = f"  {name:<38}{seconds:9.2f} s{seconds / ours:8.2f} ×{memory:7.1f} GB"
            if lengths is not None:
                share = training_flops(self.config, lengths) / seconds / self.rate
                line += f"{lengths.sum() / seconds:11,.0f} tokens/s{share:7.1%} of the product's rate"
            print(line, flush=True)

    def lengths(self, corpus, *changes):
        def training_texts():
            data = self.data(corpus, *changes)
            return data.tokens.lengths[data.training_items]

        return alone(training_texts)[0]

    def epoch(self):
        """One training epoch over every annotator."""
        for corpus in self.arguments.corpora:

            def data(corpus=corpus):
                return self.data(corpus, "stage1.budget=1")

            rows = {"annoshot": alone(lambda: our_epoch(data()))}
            for grouped in (False, True):
                rows[trainer_name(grouped)] = alone(
                    lambda own=grouped: seconds_of(TunedTrainer(data(), self.precision, own).fit, 1, False)
                )
            rows["Paper-style, projected"] = alone(lambda: PaperStyle(data(), self.precision).epoch_seconds())
            self.show(f"Stage-1 epoch, {corpus}, every annotator", rows, self.lengths(corpus, "stage1.budget=1"))

    def further(self):
        """One more epoch of `annoshot train`, with its validation and checkpoints. The baseline only trains."""
        choice = self.arguments.corpora[0], "stage1.budget=1"
        rows = {"annoshot": alone(lambda: our_further_epoch(self.data(*choice)))}
        rows["Paper-style, projected"] = alone(lambda: PaperStyle(self.data(*choice), self.precision).epoch_seconds())
        self.show(f"One more epoch, {choice[0]}, every annotator", rows, self.lengths(*choice))

    def fit(self):
        """Whole fits of the first corpus's preset with validation, one after another in a cold process."""
        corpus, count = self.arguments.corpora[0], self.arguments.fits
        epochs = annoshot.load_settings(corpus, self.overrides).stage1.epochs

        def trainer_fits(*variant):
            trainer = TunedTrainer(self.data(corpus), self.precision, *variant)
            return [seconds_of(trainer.fit, epochs) for _ in range(count)]

        runs = {"annoshot": alone(lambda: our_fits(self.data(corpus), count))}
        for compiled in (False, True)[: 1 + (GPU and not self.arguments.no_compile)]:
            runs |= {
                trainer_name(grouped, compiled): alone(trainer_fits, grouped, compiled) for grouped in (False, True)
            }
        lengths = np.tile(self.lengths(corpus), epochs)
        self.show(f"One stage-1 fit, {corpus}", {name: (own[0], peak) for name, (own, peak) in runs.items()}, lengths)
        twenty = {name: (sum(own) + (20 - count) * own[-1], peak) for name, (own, peak) in runs.items()}
        self.show(f"20 fits in a row{f', projected from {count}' * (count < 20)}", twenty, np.tile(lengths, 20))

    def finetune(self):
        """Both sides first take a step, as stage 1 would have left the libraries warm."""
        for corpus, k in ((name, k) for name in self.arguments.corpora for k in (16, 128)) if GPU else [("brexit", 16)]:

            def data(corpus=corpus, k=k):
                return self.data(corpus, "adapt.method=finetune", "adapt.sampler=random", f"adapt.k={k}")

            (cold, warm), peak = alone(lambda: our_finetuning(data(), self.precision))
            rows = {"annoshot": (cold, peak)} | ({"annoshot, in a study": (warm, peak)} if GPU else {})
            rows["Paper-style"] = alone(lambda: paper_finetuning(PaperStyle(data(), self.precision)))
            self.show(f"finetune for every held-out annotator, {corpus}, k = {k}", rows)

    def predict(self):
        """Real texts of both corpora, and beyond their number the same with their words shuffled."""
        rng, texts = random.Random(0), []
        for corpus in self.arguments.corpora:
            texts += read_corpus(annoshot.load_settings(corpus, self.overrides).data).items["text"].tolist()
        texts += [" ".join(rng.sample(words := text.split(), len(words))) for text in texts * 10]
        texts = rng.sample(texts[: max(len(texts) // 11, self.arguments.texts)], self.arguments.texts)
        with tempfile.TemporaryDirectory() as scratch:
            run, as_pipeline = Path(scratch), ["stage1.epochs=1", "model.keep_heads=true"]  # It has only the heads.
            alone(lambda: bool(annoshot.train("brexit", [*self.overrides, *as_pipeline, f"out={run}"])))
            runs = {"annoshot": alone(our_predictions, run, texts)}
            for precision in dict.fromkeys([self.precision, "32-true"]):
                runs[f"Pipeline, {precision}"] = alone(pipeline_predictions, run, self.encoder, texts, precision)
        self.show(f"predict, {len(texts):,} texts", {name: (own[0], peak) for name, (own, peak) in runs.items()})
        for name, ((_, labels), _) in list(runs.items())[1:]:
            same = (labels == runs["annoshot"][0][1]).all(axis=1).mean()
            print(
                f"  {name} gives every annotator the same label for {same:.2%} of texts; {labels.mean():.0%} are yes."
            )

    def quality(self):
        """The time to the paper-style baseline's best validation F1, on a small encoder that has real weights."""
        for corpus in self.arguments.corpora:

            def data(corpus=corpus):
                return self.data(corpus, f"model.encoder={self.arguments.small_encoder}", *SMALL_ENCODER)

            curves = {lr: alone(lambda lr=lr: PaperStyle(data(), self.precision).learn(lr))[0] for lr in (5e-5, 2e-4)}
            lr = max(curves, key=lambda lr: max(f1 for _, f1 in curves[lr]))
            seconds, goal = max(curves[lr], key=lambda point: point[1])
            ours = alone(lambda: our_curve(data()))[0]
            reached = next((f"{at:.1f} s ({seconds / at:.1f} ×)" for at, f1 in ours if f1 >= goal), "never")
            print(f"\nValidation F1, {corpus}: paper-style peaks at {goal:.3f} after {seconds:.1f} s, with rate {lr}")
            print(
                f"  annoshot reaches that in {reached}. By epoch: {', '.join(f'{f1:.3f}' for _, f1 in ours)}",
                flush=True,
            )

    def annotators(self):
        """What a step costs with one annotator, with six, and with a million labels from 10,000, on the same texts."""

        def crowd():
            data, rng, texts = self.data("brexit"), np.random.default_rng(0), 200_000
            items = data.annotations.items.sample(texts, replace=True, random_state=0, ignore_index=True)
            who = (rng.integers(10_000, size=(texts, 1)) + 1999 * np.arange(5)) % 10_000
            labels = {
                "item": np.arange(texts).repeat(5),
                "annotator": who.ravel(),
                "label": rng.integers(2, size=who.size),
            }
            names = tuple(map(str, range(10_000)))
            return AnnotatorDataModule(data.settings, Annotations(items, pd.DataFrame(labels), names, ("no", "yes")))

        corpora = {
            "One annotator": lambda: self.data("brexit", "stage1.annotators=Ann1"),
            "Six": lambda: self.data("brexit", "stage1.budget=1"),
            "10,000, half in stage 1": crowd,
        }
        rows = {name: alone(lambda data=data: our_seconds_a_token(data())) for name, data in corpora.items()}
        self.show("Training on 100,000 tokens", {name: (1e5 * own, peak) for name, (own, peak) in rows.items()})

    def grid(self):
        """Projects the paper's grid with bayes for one worker, from two timed fits and one subset's cells."""
        print()
        for corpus in self.arguments.corpora:
            with tempfile.TemporaryDirectory() as scratch:
                papers = dataclasses.replace(load(StudySettings, f"{corpus}-paper").study, methods=["bayes"])
                settings = load(StudySettings, corpus, [*self.overrides, f"out={scratch}"])
                fits, fit, people, person = alone(our_grid, dataclasses.replace(settings, study=papers))[0]
            print(
                f"The paper's grid on {corpus}, projected: {(fits * fit + people * person) / 60:.0f} minutes", end=" "
            )
            print(
                f"({fits:,} fits of {fit:.2f} s, and every cell of {people:,} newcomers at {person:.2f} s)", flush=True
            )

    def startup(self):
        loading = (
            "import sys, lightning, torch, transformers as hf; hf.AutoTokenizer.from_pretrained(sys.argv[1]);"
            f"hf.AutoModel.from_pretrained(sys.argv[1]).to('{DEVICE}'); import os; os._exit(0)"
        )
        training = (
            "import os, annoshot.cli, annoshot.lightning_modules as parts;"
            "parts.MultiTaskModule.training_step = lambda *_: os._exit(0); annoshot.cli.main()"
        )
        with tempfile.TemporaryDirectory() as scratch:
            commands = [loading, self.encoder], [training, "train", "brexit", *self.overrides, f"out={scratch}"]
            floor, ours = (min(command_seconds(words) for _ in range(2)) for words in commands)
        print(f"\nStart-up to the first step: {ours:.1f} s, against {floor:.1f} s to import and load the encoder")


def trainer_name(grouped, compiled=False):
    return "Trainer" + ", grouped by length" * grouped + ", compiled" * compiled


def command_seconds(words):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", *words], check=True, capture_output=True)
    return time.perf_counter() - started


def paper_finetuning(baseline):
    baseline.warm_up()
    return seconds_of(baseline.adapt_everyone)


def main():
    parts = ["epoch", "further", "fit", "finetune", "predict", "quality", "annotators", "grid", "startup"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--only", action="append", choices=parts, help="may be repeated")
    parser.add_argument("--corpora", type=lambda names: names.split(","), default=["brexit", "mfsc"])
    parser.add_argument("--fits", type=int, default=3, choices=range(1, 21), metavar="1-20")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile, which takes minutes")
    parser.add_argument("--texts", type=int, default=20_000 if GPU else 1000)
    parser.add_argument("--small-encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_intermixed_args()
    bench = Bench(arguments)
    for part in arguments.only or (parts[2:] if GPU else ["epoch", "finetune", "predict", "annotators", "startup"]):
        getattr(bench, part)()


if __name__ == "__main__":
    main()
