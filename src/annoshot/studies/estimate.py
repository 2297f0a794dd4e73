"""The dry run: what a study would do and cost, from a few timed steps on this machine."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import rich
import torch
from lightning.fabric.utilities import move_data_to_device

from annoshot.core.console import new_table, say
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules.batches import labelled_batch
from annoshot.lightning_modules.precision import autocast
from annoshot.runs.layout import WEIGHTS
from annoshot.samplers.registry import is_oracle
from annoshot.settings import StudySettings
from annoshot.studies.baselines import learnt_labels, stage1_labels
from annoshot.studies.fitting import Fitter
from annoshot.studies.grid import Branch, Fit, Variant, encoder_adapters
from annoshot.studies.progress import list_cells
from annoshot.studies.store import Store
from annoshot.team.projection import axis_count

_TIMED_STEPS = 6
_TIMED_TEXTS = 256
_BAYES_SECONDS = 0.008  # For one annotator, with saving. It hardly depends on the encoder.
_TEAM_SECONDS = 5e-5  # For each label in a fit of the team's model, which has about half of them
_CELL_BYTES = 4096  # A file takes at least a block.


@dataclass(frozen=True)
class Estimate:
    """What is left of a study.

    Attributes:
        parts: For each kind of model and size: `fits` and `cells` to run, all `planned` cells, the
            `fewest_labels` and `most_labels` that a cell reads, one worker's `seconds`, and `bytes` to store.
        seconds: With all workers.
        peak_bytes: With the weights that are kept for a while.
    """

    parts: pd.DataFrame
    seconds: float
    peak_bytes: int

    def show(self) -> None:
        table = new_table("Model", "Annotators", "Fits", "Cells", "Labels a cell", "Worker time")
        table.padding = (0, 1)
        for part in self.parts.to_dict("records"):
            labels = " to ".join(dict.fromkeys(f"{part[end]:,}" for end in ("fewest_labels", "most_labels")))
            cells = f"{part['cells']:,} of {part['planned']:,}"
            table.add_row(
                part["model"], str(part["size"]), f"{part['fits']:,}", cells, labels, duration(part["seconds"])
            )
        rich.get_console().print(table)
        say(f"To run    {self.parts['fits'].sum():,} fits and {self.parts['cells'].sum():,} cells")
        say(f"Estimate  {duration(self.seconds)} at this machine's speed, and {self.peak_bytes / 1e6:,.0f} MB of disk")


def duration(seconds: float) -> str:
    amount, unit = (
        (seconds, "s") if seconds < 120 else (seconds / 60, "min") if seconds < 7200 else (seconds / 3600, "h")
    )
    return f"{amount:,.0f} {unit}"


def estimate(
    settings: StudySettings, annotations: Annotations, store: Store, branches: list[Branch], workers: int
) -> Estimate:
    """Reads the folder, if there is one, and writes nothing."""
    clock, cells = _Clock(settings, annotations, branches[0]), list_cells(store, branches)
    parts = pd.DataFrame(
        [_part(settings, clock, store, branches[own["branch"].iloc[0]], own) for _, own in cells.groupby("branch")]
    )
    combined = dict.fromkeys(parts.columns[2:], "sum") | {"fewest_labels": "min", "most_labels": "max"}
    weighty = cells[(cells["model"] == "two_stage") & (cells["state"] != "done")]
    kept = len(weighty.groupby(["branch", "seed"]))
    if not settings.study.keep_weights:
        kept = min(
            workers, len(weighty[weighty["method"].isin(encoder_adapters(settings))].groupby(["branch", "seed"]))
        )
    return Estimate(
        parts.groupby(["model", "size"], sort=False).agg(combined).reset_index(),
        parts["seconds"].sum() / workers,
        int(parts["bytes"].sum() + kept * clock.weight_bytes),
    )


def _part(
    settings: StudySettings, clock: "_Clock", store: Store, branch: Branch, cells: pd.DataFrame
) -> dict[str, Any]:
    annotations, model, left = clock.annotations, branch.model, cells[cells["state"] != "done"]
    first = Fit(model, branch.seeds[0], branch.candidates[0])
    counts = (own.labels_in("train")["annotator"].value_counts() for own in annotations.by_question)
    pools = np.concatenate([own.drop(list(model.annotators), errors="ignore") for own in counts])  # For each question
    fits = sum(store.state(Fit(model, first.seed, rates)) != "done" for rates in branch.candidates)
    fits += int(((left["k"] == 0) & (left["seed"] != first.seed)).sum())
    fitted = cells["fit"][(cells["k"] == 0) & (cells["state"] == "done")]
    finetuned = set(left["fit"][left["method"].isin(encoder_adapters(settings))])
    fits += sum(fit in finetuned and not (store.folder(fit) / WEIGHTS).exists() for fit in fitted)
    variants = [Variant(*row) for row in left[list(Variant._fields)].itertuples(index=False) if row.k]
    seconds = fits * clock.fit(first) + sum(clock.adapt(own, pools) for own in variants)
    base = stage1_labels(annotations, model, first.seed, tuned=settings.stage1.epochs > 0).sum().item()
    shots = [pools.sum() if is_oracle(own.sampler) else np.minimum(pools, own.k).sum() for own in branch.variants]
    questions = annotations.by_question
    classes = sum(len(own.classes) for own in questions)
    rows = len(annotations.labels_in("val", "test")) // len(questions)
    heads, reference = len(model.annotators), clock.reference_texts
    axes = len(questions) * axis_count(tuned=True)
    numbers = (axes + classes) * len(annotations.items) + 2 * (axes + heads * classes) * clock.width
    panel = 4 * (numbers + classes * (heads * reference + rows) + 6 * base)
    cell = len(questions) * _CELL_BYTES + 4 * classes * rows
    return {
        "model": model.kind,
        "size": model.size,
        "fits": fits,
        "cells": len(left),
        "planned": len(cells),
        "fewest_labels": base,
        "most_labels": base + int(max(shots, default=0)),
        "seconds": seconds,
        "bytes": (fits * panel if branch.variants else 0) + (fits + len(variants)) * cell,
    }


class _Clock:
    """Times a training step and encoding, as a worker would run them."""

    def __init__(self, settings: StudySettings, annotations: Annotations, branch: Branch) -> None:
        self.annotations, self._stage1, self._adapt = annotations, settings.stage1, settings.adapt
        threads, deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        torch.set_num_threads(settings.study.threads)
        try:
            self._measure(Fitter(settings, annotations), Fit(branch.model, branch.seeds[0], branch.candidates[0]))
        finally:
            torch.set_num_threads(threads)
            torch.use_deterministic_algorithms(deterministic)

    def fit(self, fit: Fit) -> float:
        annotations = self.annotations
        items = learnt_labels(annotations, fit.model, fit.seed, "train")["item"]
        epochs = 0 if fit.model.kind == "no_stage1" else self._stage1.epochs
        if fit.model.kind == "annotator_token":
            epoch = len(items) / self._texts_a_step * self._step + len(annotations.labels_in("val")) * self._text
            return epochs * epoch + len(annotations.labels_in("val", "test")) * self._text
        epoch = items.nunique() / self._texts_a_step * self._step + len(annotations.items_in("val")) * self._text
        return self._stage1.members * (epochs * epoch + len(annotations.items) * self._text)

    def adapt(self, variant: Variant, pools: np.ndarray) -> float:
        """An adapter that needs the encoder is taken to cost what `finetune` does."""
        adapt = self._adapt
        if not variant.needs_encoder:
            return len(pools) * _BAYES_SECONDS + _TEAM_SECONDS * len(self.annotations.labels_in("train")) / 2
        steps = adapt.epochs * np.minimum(pools, variant.k).sum() / self._texts_a_step
        predictions = len(pools) * (2 + adapt.epochs * adapt.select_on_validation) * self.reference_texts
        return self._stage1.members * float(steps * self._step + predictions * self._text)

    def _measure(self, fitter: Fitter, fit: Fit) -> None:
        network = fitter.module(data := fitter.data(fit)).network
        optimizer, items = network.optimizer(fit.rates.lr, None, 0), np.arange(len(self.annotations.items))
        items = items[:: math.ceil(len(items) / _TIMED_TEXTS)]
        batches = [
            labelled_batch(data.tokens, data.plan, step, gpu=fitter.device.type == "cuda")
            for step in range(_TIMED_STEPS)
        ]

        def train(number: int) -> None:
            with autocast(fitter.device, fitter.precision):
                loss = network.loss(move_data_to_device(batches[number], fitter.device), whole_step=True)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

        def encode(_: int) -> None:
            with autocast(fitter.device, fitter.precision):
                network.encoder.encode(data.tokens, items).cpu()

        self._step, self._text = _median_seconds(train, _TIMED_STEPS), _median_seconds(encode, 2) / len(items)
        self._texts_a_step = statistics.mean(batch.texts.text_count for batch in batches)
        self.reference_texts, self.width = len(data.reference_items), network.encoder.width
        self.weight_bytes = self._stage1.members * sum(weights.nbytes for weights in network.parameters())


def _median_seconds(work: Callable[[int], None], times: int) -> float:
    """Leaves out the first call, which warms up."""
    seconds = []
    for number in range(times):
        started = time.perf_counter()
        work(number)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])
