"""annoshot's side of each comparison."""

import copy
import dataclasses
import tempfile
from pathlib import Path

import lightning
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch.callbacks import LambdaCallback
from threadpoolctl import threadpool_limits

from annoshot.corpus.corpora import read_corpus
from annoshot.datamodules.batches import labelled_batch
from annoshot.lightning_modules import MultiTaskModule
from annoshot.lightning_modules.checkpoints import BestCheckpoint, LatestCheckpoint
from annoshot.lightning_modules.fewshot import adapt_annotator
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.precision import autocast
from annoshot.lightning_modules.stage1 import encode_corpus, finish_stage1
from annoshot.lightning_modules.trainer import build_trainer, quiet_lightning
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.panel import Panel
from annoshot.studies.fitting import Fitter
from annoshot.studies.grid import Fit, Model, Rates, expand
from annoshot.studies.jobs import Job
from annoshot.studies.store import Store
from annoshot.studies.worker import Worker
from machine import DEVICE, GPU, now, seconds_of


@quiet_lightning()
def lightning_fit(module, **arguments):
    arguments = {"logger": False, "enable_checkpointing": False} | arguments
    trainer = build_trainer(module.settings.trainer, module.network.encoder.width, **arguments)
    trainer.fit(module, datamodule=module.data)
    return trainer


def our_epoch(data):
    module = MultiTaskModule(data.settings, data).to(DEVICE)
    return seconds_of(lambda: lightning_fit(module, max_epochs=1, limit_val_batches=0))


def our_further_epoch(data, epochs=4):
    """The mean of some epochs after the first, with the validation and checkpoints of `annoshot train`."""
    starts = []
    with tempfile.TemporaryDirectory() as scratch:
        callbacks = [
            LambdaCallback(on_train_epoch_start=lambda *_: starts.append(now())),
            LatestCheckpoint(Path(scratch, "last.ckpt"), data.settings.checkpoint.every_seconds),
            AlwaysBest(Path(scratch, "best.ckpt"), data.settings.stage1.select_by, beside_latest=True),
        ]
        steps = (1 + epochs) * data.plan.steps_per_epoch + 1
        module = MultiTaskModule(data.settings, data)
        lightning_fit(module, max_steps=steps, callbacks=callbacks, enable_checkpointing=True)
    return (starts[-1] - starts[1]) / epochs


class AlwaysBest(BestCheckpoint):
    def _score(self, validation):
        return 0.0


def our_fits(data, count):
    """As a study's worker runs them, which includes keeping the best epoch."""
    fitter, stage1 = Fitter(data.settings, data.annotations), data.settings.stage1
    model = Model("two_stage", len(data.stage1), tuple(data.stage1))
    fits = [Fit(model, seed, Rates(stage1.lr, stage1.weight_decay)) for seed in range(count)]
    return [seconds_of(lambda fit: fitter.fit(fitter.module(fitter.data(fit))), fit) for fit in fits]


def our_grid(settings):
    """Returns the number and seconds of the fits, and of the held-out annotators with all their variants."""
    threadpool_limits(settings.study.threads)  # As in a worker's process
    annotations, store = read_corpus(settings.data), Store(Path(settings.out))
    store.save_plan(annotations, branches := expand(settings, annotations))
    subsets = [branch for branch in branches if branch.model.kind == "two_stage"]
    worker, sample = Worker(settings), subsets[len(subsets) // 2]

    def job(candidates, variants=()):
        return Job(dataclasses.replace(sample, candidates=sample.candidates[:candidates], variants=variants), 0)

    def held_out(branch):
        return (len(annotations.annotators) - branch.model.size) * bool(branch.variants)

    worker.run(job(1))
    fit, person = seconds_of(worker.run, job(3)) / 2, seconds_of(worker.run, job(3, sample.variants)) / held_out(sample)
    fits = sum(len(branch.candidates) + len(branch.seeds) - 1 for branch in branches)
    return fits, fit, sum(held_out(branch) * len(branch.seeds) for branch in branches), person


class Stopwatch(lightning.Callback):
    def __init__(self):
        self.started, self.epochs, self.scores = now(), [], []

    def on_train_epoch_end(self, trainer, module):
        self.epochs.append(now() - self.started)
        self.scores.append(float(trainer.callback_metrics.get("stage1/val_f1", 0)))


def our_curve(data):
    module = MultiTaskModule(data.settings, data).to(DEVICE)
    lightning_fit(module, max_epochs=5, callbacks=[watch := Stopwatch()])
    return list(zip(watch.epochs, watch.scores, strict=True))


def our_seconds_a_token(data, warm_up=4, steps=200 if GPU else 16):
    """Times the steps after the first few, in whichever epochs they fall."""
    marks, tokens = [], []

    def mark(trainer, module, batch, number):
        tokens.append((batch.texts.text >= 0).sum())
        if len(tokens) - 1 in (warm_up, warm_up + steps):
            marks.append(now())

    stopwatch = LambdaCallback(on_train_batch_start=mark)
    module = MultiTaskModule(data.settings, data)
    lightning_fit(module, max_steps=warm_up + steps + 1, limit_val_batches=0, callbacks=[stopwatch])
    return (marks[1] - marks[0]) / int(sum(tokens[warm_up:-1]))


def our_finetuning(data, precision):
    """Returns the seconds with nothing recorded yet, as in `train`, and those of a repeat, as in a study."""
    network = MultiTaskModule(data.settings, data).network.to(DEVICE)
    with autocast(DEVICE, precision):
        loss = network.loss(move_data_to_device(labelled_batch(data.tokens, data.plan, 0), DEVICE))
    loss.backward()
    network.optimizer(1e-6, None, 0).step()
    network.zero_grad()
    frozen = FrozenNetwork(network, data.tokens.tokenizer, precision)
    (model,) = finish_stage1([frozen], data, data.settings, encode_corpus(frozen, data))

    def adapt_everyone():
        fresh = dataclasses.replace(model)
        for annotator in data.held_out:
            adapt_annotator([fresh], data, annotator)

    cold = seconds_of(adapt_everyone)
    if not GPU:
        return cold, cold
    frozen.spare = copy.deepcopy(network.encoder)
    adapt_everyone()
    return cold, seconds_of(adapt_everyone)


def our_predictions(run, texts):
    predictor = Predictor(run, Panel.load(run).annotators)
    predictor(texts[:8])
    started = now()
    table = predictor(texts)
    return now() - started, table["prediction"].to_numpy().reshape(len(texts), -1)
