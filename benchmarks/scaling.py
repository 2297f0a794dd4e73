"""Measures what decides the use of several devices, and of large corpora.

    python benchmarks/scaling.py CORPORA

It uses a GPU if there is one. Name parts with --only. Large corpora are MD-Agreement's texts with their words
shuffled, and simulated labels.
"""

import argparse
import random
import resource
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import torch
import transformers
from lightning.pytorch.callbacks import LambdaCallback

import annoshot
from annoshot.datamodules import Annotations, AnnotatorDataModule, read_corpus
from annoshot.lightning_modules import MultiTaskModule
from annoshot.lightning_modules.scaling import ddp_speedup, estimated_speedup, gradient_bytes
from machine import GPU, alone, now, seconds_of, together
from ours import lightning_fit
from tuned_trainer import TunedTrainer

GROWN = "stage1.batch_size=null"
A6000_BYTES = 48e9
LINKS = 10e9, 20e9  # Bytes a second in an all-reduce

transformers.logging.set_verbosity(transformers.logging.CRITICAL)
transformers.logging.disable_progress_bar()


class Bench:
    def __init__(self, arguments):
        self.arguments = arguments
        self.overrides = ["tracking.mode=disabled", "trainer.enable_progress_bar=false", *arguments.overrides]
        self.md_agreement = f"data.path={next(arguments.corpora.rglob('MD-Agreement_dataset'))}"

    def settings(self, corpus, encoder, *changes):
        path = f"data.path={self.arguments.corpora}" if corpus == "brexit" else self.md_agreement
        return annoshot.load_settings(corpus, [path, f"model.encoder={encoder}", *self.overrides, *changes])

    def data(self, *choices, texts=None):
        settings = self.settings(*choices)
        corpus = read_corpus(settings.data)
        return AnnotatorDataModule(settings, enlarged(corpus, texts) if texts else corpus)

    def step(self):
        """A step of 16 texts on one GPU, without DDP and with it."""
        print("\nA step on HS-Brexit")
        for strategy in ("auto", "ddp"):
            (step, kernels), _ = alone(
                lambda own=strategy: step_seconds(
                    self.data("brexit", self.arguments.encoder, f"trainer.strategy={own}"), 49, 98
                )
            )
            print(f"  trainer.strategy={strategy:<5}{1000 * step:7.2f} ms, of which kernels take {1000 * kernels:.2f}")

    def node(self):
        """Four GPUs against one, from a model of A6000s and from this GPU's steps."""

        def facts():
            data = self.data("custom", self.arguments.encoder, GROWN, texts=100_000)
            network = MultiTaskModule(data.settings, data).network
            modelled = [estimated_speedup(network, data, 4, link) for link in LINKS]
            return data.settings.stage1.batch_size, data.tokens_a_step, gradient_bytes(network), modelled

        def timed(*changes):
            return step_seconds(self.data("custom", self.arguments.encoder, GROWN, *changes, texts=100_000), 6, 12)[0]

        batch_size, tokens, sent, modelled = alone(facts)[0]
        print(f"\n100,000 texts: steps of {batch_size} texts and {tokens:,.0f} tokens send {sent / 1e6:.0f} MB")
        print("  Four A6000s, modelled:", by_link(modelled))
        if GPU:
            whole = alone(timed)[0]
            share = alone(timed, f"stage1.batch_size={batch_size // 4}", "trainer.strategy=ddp")[0]
            print(f"  Here a step takes {1000 * whole:.1f} ms, and a quarter of it under DDP {1000 * share:.1f} ms")
            print("  Four of this GPU, modelled:", by_link(ddp_speedup(whole, share, sent, 4, own) for own in LINKS))

    def memory(self):
        """Both stages of `annoshot train` for a few steps, with no more GPU memory than an A6000 has."""

        def run(texts):
            with tempfile.TemporaryDirectory() as out, as_an_a6000() if GPU else nullcontext():
                settings = self.settings(
                    "custom", self.arguments.large_encoder, GROWN, "trainer.max_steps=20", f"out={out}"
                )
                annoshot.train(settings, annotations=enlarged(read_corpus(settings.data), texts))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

        print(f"\nPeak memory with {self.arguments.large_encoder}")
        for texts in self.arguments.texts:
            host, device = alone(run, texts)
            print(f"  {texts:,} texts: {host:.1f} GB on the host" + f", {device:.1f} GB on the GPU" * GPU, flush=True)

    def batch(self):
        """All of `annoshot train` on MD-Agreement, with its own batch size and with a small corpus's."""

        def scores(*changes):
            with tempfile.TemporaryDirectory() as out:
                everyone = "stage1.budget=1", "stage1.lr=1e-4", "stage1.head_lr=2e-3", f"out={out}"
                metrics = annoshot.train(
                    self.settings("custom", self.arguments.small_encoder, *everyone, *changes)
                ).metrics
            return [
                [own["pooled"][key] for key in ("f1", "auc", "log_loss")] for own in (metrics["validation"], metrics)
            ]

        print("\nF1, AUC and log loss over all of MD-Agreement's labels, as means over seeds")
        for size in ("stage1.batch_size=16", GROWN):
            runs = [alone(scores, size, f"seed={seed}")[0] for seed in range(self.arguments.seeds)]
            print("  {:<24}validation {}, test {}".format(size, *np.mean(runs, axis=0).round(3)), flush=True)

    def ranks(self):
        """An epoch on the CPU with a thread for each rank, at a small corpus's batch size and at MD-Agreement's."""
        for batch_size in (16, 64):

            def data(size=batch_size):
                torch.set_num_threads(1)
                changes = "trainer.accelerator=cpu", f"stage1.batch_size={size}"
                return self.data("brexit", self.arguments.small_encoder, *changes)

            def ours():
                watch = LambdaCallback(on_train_start=lambda *_: marks.append(now()))
                marks, own = [], data()
                module = MultiTaskModule(own.settings, own)
                trainer = lightning_fit(module, max_epochs=1, limit_val_batches=0, callbacks=[watch])
                return now() - marks[0], trainer.precision

            (one, precision), (two, _) = alone(ours)[0], together(2, ours)[0]
            print(f"\nHS-Brexit, {batch_size} texts a step: one rank {one:.1f} s, two {two:.1f} s ({one / two:.2f} ×)")
            for grouped in (False, True):
                theirs, _ = together(
                    2, lambda own=grouped, mixed=precision: seconds_of(TunedTrainer(data(), mixed, own).fit, 1, False)
                )
                print(f"  Trainer on two{', grouped by length' * grouped}: {theirs:.1f} s ({theirs / two:.2f} ×)")

    def members(self):
        """All of `annoshot train` on the CPU, with a thread for each device."""

        def run(count, out):
            torch.set_num_threads(1)
            changes = "trainer.accelerator=cpu", f"stage1.members={count}", f"out={out}/{count}"
            return seconds_of(annoshot.train, self.settings("brexit", self.arguments.small_encoder, *changes))

        with tempfile.TemporaryDirectory() as out:
            one, two = alone(run, 1, out)[0], together(2, run, 2, out)[0]
        print(f"\nOne member on one device: {one:.1f} s. Two on two: {two:.1f} s ({two / one:.2f} × the time)")


def as_an_a6000():
    """Limits this process's GPU memory, and returns a context in which the card reports that size."""
    real = torch.cuda.get_device_properties(0)
    torch.cuda.set_per_process_memory_fraction(min(1.0, A6000_BYTES / real.total_memory))
    a6000 = SimpleNamespace(major=real.major, minor=real.minor, name=real.name, total_memory=A6000_BYTES)
    return mock.patch("torch.cuda.get_device_properties", lambda *_: a6000)


def by_link(speedups):
    return ", ".join(f"{gain:.2f} × at {link / 1e9:.0f} GB/s" for gain, link in zip(speedups, LINKS, strict=True))


def enlarged(corpus, texts, annotators=20, labels_a_text=5):
    rng, order = np.random.default_rng(0), random.Random(0)
    words = corpus.items["text"].sample(texts, replace=True, random_state=0).str.split()
    items = pd.DataFrame(
        {"id": list(map(str, range(texts))), "split": np.resize(8 * ["train"] + ["val", "test"], texts)}
    )
    items["text"] = [" ".join(order.sample(own, len(own))) for own in words]
    who = (rng.integers(annotators, size=(texts, 1)) + 3 * np.arange(labels_a_text)) % annotators
    labels = {"item": np.arange(texts).repeat(labels_a_text), "annotator": who.ravel()}
    labels["label"] = rng.integers(2, size=who.size)
    return Annotations(items, pd.DataFrame(labels), tuple(map(str, range(annotators))), ("no", "yes"))


def step_seconds(data, warm_up, steps, profiled=5):
    """Returns the median time between steps once warm, and the time for which kernels run in a step."""
    profiler, ends = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]), []

    def mark(trainer, module, outputs, batch, number):
        if (number + 1) % trainer.accumulate_grad_batches == 0:
            ends.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
            if trainer.global_step == warm_up + steps:
                torch.cuda.synchronize()
                profiler.start()

    callbacks = [LambdaCallback(on_train_batch_end=mark, on_train_end=lambda *_: profiler.stop())]
    module = MultiTaskModule(data.settings, data)
    lightning_fit(module, max_steps=warm_up + steps + profiled, limit_val_batches=0, callbacks=callbacks)
    gaps = [ends[step - 1].elapsed_time(ends[step]) / 1000 for step in range(warm_up, warm_up + steps)]
    return np.median(gaps), sum(kernel.device_time_total for kernel in profiler.key_averages()) / profiled / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--only", action="append", choices=["step", "node", "memory", "batch", "ranks", "members"])
    parser.add_argument("--encoder", default="FacebookAI/roberta-base")
    parser.add_argument("--small-encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--large-encoder", default="FacebookAI/roberta-large")
    parser.add_argument("--seeds", type=int, default=2, help="for the part batch")
    parser.add_argument("--texts", type=int, nargs="+", default=[125_000, 500_000], help="for the part memory")
    bench = Bench(parser.parse_intermixed_args())
    for part in bench.arguments.only or (["step", "node", "memory", "batch"] if GPU else ["node", "ranks", "members"]):
        getattr(bench, part)()


if __name__ == "__main__":
    main()
