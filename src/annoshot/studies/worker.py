"""Running jobs. Each cell is saved when it is done, and one that fails spares the rest."""

import gc
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import filelock
import numpy as np
import pandas as pd
import torch
from transformers.utils.logging import disable_progress_bar

from annoshot.core.errors import InputError, first_line
from annoshot.core.files import atomic_write, remove_leftovers, write_text
from annoshot.core.task import class_probabilities
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.borrowing import informing_each_other
from annoshot.lightning_modules.evaluation import fewshot_labels, predict_adapted, predict_by_heads, predict_unadapted
from annoshot.lightning_modules.fewshot import adapt_annotator, with_shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.layout import BY_HEADS, LOCK, WEIGHTS
from annoshot.runs.panel import Panel
from annoshot.runs.upgrades import format_1_study_panel, has_calibrated_weights
from annoshot.settings import StudySettings
from annoshot.studies.baselines import ONE_HEAD_FOR_ALL, stage1_labels
from annoshot.studies.fitting import Fitted, Fitter, with_variant
from annoshot.studies.grid import UNADAPTED, Fit, Variant
from annoshot.studies.jobs import Job
from annoshot.studies.store import Store
from annoshot.team.prior import FixedPrior


class Worker:
    """Holds the best fit of the job in hand, so that its variants share it."""

    def __init__(self, settings: StudySettings) -> None:
        torch.set_num_threads(settings.study.threads)
        disable_progress_bar()  # Its lock would be left behind when the worker is stopped.
        self._settings, self._store = settings, Store(Path(settings.out))
        self._fitter = Fitter(settings, self._store.annotations)
        gc.freeze()  # Collections between fits then skip the libraries' million objects.
        self._fits: dict[Fit, Fitted] = {}

    def run(self, job: Job) -> float:
        """Returns the seconds that it spent fitting and adapting."""
        store, busy = self._store, 0.0
        folder = store.job_folder(job.branch.model, job.seed)
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / LOCK):  # A SLURM job may outlive the command that sent it.
            remove_leftovers(folder, ["*/*", "*/*/*"])
            while steps := job.steps(store):
                for fit, variant in steps:
                    try:
                        busy += self._fit(fit) if variant == UNADAPTED else self._adapt(fit, variant)
                    except Exception as error:
                        write_text(store.failure(fit, variant), f"{first_line(error)}\n\n{traceback.format_exc()}")
            kept = store.chosen_fits(job.branch) if self._settings.study.keep_weights else []
            for fit in self._fits.keys() & kept:
                self._save_weights(fit)
            for weights in set(folder.glob(f"*/{WEIGHTS}")) - {store.folder(fit) / WEIGHTS for fit in kept}:
                weights.unlink()
        self._hold({})
        return busy

    def _fit(self, fit: Fit) -> float:
        store, annotations, started = self._store, self._fitter.annotations, time.perf_counter()
        used = stage1_labels(annotations, fit.model, fit.seed, tuned=self._settings.stage1.epochs > 0)
        if fit.model.kind == "annotator_token":
            predictions, score = self._fitter.train_with_tokens(fit)
            return self._write(fit, UNADAPTED, [predictions], used.tolist(), started, validation_score=score)
        fitted, score = self._fitter.train(fit)
        questions = zip(store.questions, informing_each_other(fitted.models), fitted.data.questions, strict=True)
        tables = [_finish_question(fit, *own) for own in questions]
        seconds = self._write(fit, UNADAPTED, tables, used.tolist(), started, validation_score=score)
        candidates = self._fits | {fit: fitted}
        best = max(candidates, key=store.validation_score)
        self._hold({best: candidates[best]})
        return seconds

    def _adapt(self, fit: Fit, variant: Variant) -> float:
        started = time.perf_counter()
        models, data = self._with_weights(fit) if variant.needs_encoder else self._without_weights(fit)
        models = [with_variant(model, fit, variant, data.settings) for model in models]
        learnt = {one: [record for record, _ in adapt_annotator(models, data, one)] for one in data.held_out}
        adaptations = [{one: own[number] for one, own in learnt.items()} for number in range(len(models))]
        models = with_shots(models, data, adaptations)
        questions = zip(self._store.questions, models, data.questions, adaptations, strict=True)
        tables = [_predict_adapted(fit, *own) for own in questions]
        used = [sum(fewshot_labels(own.values()).values()) for own in adaptations]
        seconds = self._write(fit, variant, tables, used, started)
        if variant.needs_encoder:
            del models, questions
            gc.collect()  # A model and its adapter refer to each other, and that holds an optimiser's memory.
        return seconds

    def _write(
        self, fit: Fit, variant: Variant, tables: list[pd.DataFrame], used: list[int], started: float, **facts: Any
    ) -> float:
        """Saves each question's part of a cell, with the first one last, and returns the seconds that it took."""
        seconds = time.perf_counter() - started
        for store, table, labels in reversed(list(zip(self._store.questions, tables, used, strict=True))):
            store.write(fit, variant, table, labels_used=labels, seconds=seconds, **facts)
        return seconds

    def _without_weights(self, fit: Fit) -> Fitted:
        if fit not in self._fits:
            data = self._fitter.data(fit)
            panels = [self._stored_panel(store.own_folder(fit), fit, data) for store in self._store.questions]
            models = [FittedModel(panel, _refuse_weights, data.annotations.texts_of) for panel in panels]
            self._hold({fit: Fitted(models, data)})
        return self._fits[fit]

    def _stored_panel(self, folder: Path, fit: Fit, data: AnnotatorDataModule) -> Panel:
        if (arrays := format_1_study_panel(folder)) is None:
            return Panel.load(folder)
        coordinates, items = arrays.pop("coordinates"), (data.annotations.items_in("train"), data.reference_items)
        return Panel(data.task, FixedPrior(**arrays), coordinates, *items, data.settings.adapt, fit.seed)

    def _with_weights(self, fit: Fit) -> Fitted:
        """Finds the weights in memory or on disk, or else fits them again. They stay on disk until the job ends."""
        folder = self._store.folder(fit)
        if fit not in self._fits or not self._fits[fit].has_weights:
            self._hold({})
            if (folder / WEIGHTS).exists():
                weights = torch.load(folder / WEIGHTS, map_location="cpu", weights_only=True)
                self._hold({fit: self._fitter.from_weights(fit, weights, has_calibrated_weights(folder))})
            else:
                self._hold({fit: self._fitter.train(fit)[0]})
                for store, model in zip(self._store.questions, self._fits[fit].models, strict=True):
                    model.panel.save(store.own_folder(fit))
        self._save_weights(fit)
        return self._fits[fit]

    def _save_weights(self, fit: Fit) -> None:
        path, fitted = self._store.folder(fit) / WEIGHTS, self._fits[fit]
        if fitted.has_weights and fit.model.kind == "two_stage" and not path.exists():
            with atomic_write(path) as file:
                torch.save(fitted.weights(), file)

    def _hold(self, fits: dict[Fit, Fitted]) -> None:
        self._fits = fits
        gc.collect()  # A Trainer and its module refer to each other.
        release_freed_memory()


def _finish_question(fit: Fit, store: Store, model: FittedModel, data: AnnotatorDataModule) -> pd.DataFrame:
    """Saves what adapting needs, and returns the predictions without it."""
    labels = store.annotations.labels_in("val", "test")
    if fit.model.kind == "separate":
        labels = labels[labels["annotator"].isin(fit.model.annotators)]
    by_heads = predict_by_heads(
        model, data, labels.assign(annotator=0) if fit.model.kind in ONE_HEAD_FOR_ALL else labels
    )
    if fit.model.kind in ("two_stage", "no_stage1"):
        model.panel.save(store.own_folder(fit))
        with atomic_write(store.own_folder(fit) / BY_HEADS) as file:
            np.save(file, class_probabilities(by_heads).astype(np.float32))
    return predict_unadapted(model, data, by_heads).assign(annotator=labels["annotator"])


def _predict_adapted(
    fit: Fit, store: Store, model: FittedModel, data: AnnotatorDataModule, adaptations: dict[int, Adaptation]
) -> pd.DataFrame:
    unadapted, stored = store.read(fit)[0].to_pandas(), store.own_folder(fit) / BY_HEADS
    by_heads = np.load(stored).astype(np.float64) if stored.exists() else class_probabilities(unadapted)
    predictions = predict_adapted(model, data, unadapted, by_heads, adaptations)
    if model.joint is None or model.panel.keep_heads:  # The others' predictions are those of the unadapted cell.
        return predictions[predictions["annotator"].isin(data.held_out)]
    return predictions


def _refuse_weights() -> NoReturn:
    raise InputError("An adapter that reads the texts' features must leave needs_encoder set to True.")
