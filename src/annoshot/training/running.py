"""One run of both stages, from top to bottom."""

from contextlib import ExitStack
from typing import Any

import pandas as pd
from lightning import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy

from annoshot.core.console import say
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules import FewShotAdaptation, MultiTaskModule
from annoshot.lightning_modules.checkpoints import BestCheckpoint, LatestCheckpoint, read_checkpoint
from annoshot.lightning_modules.scaling import ddp_advice
from annoshot.lightning_modules.stage2 import Stage2, check_stage2
from annoshot.lightning_modules.trainer import (
    build_trainer,
    check_trainer_settings,
    describe_hardware,
    is_first_rank,
    quiet_lightning,
)
from annoshot.runs.results import Results
from annoshot.settings import Settings
from annoshot.tracking.logger import WandbTracker
from annoshot.training import display
from annoshot.training.limits import Limits
from annoshot.training.members import fit_members
from annoshot.training.resuming import RunFolder, as_begun


@quiet_lightning()
def run_training(
    settings: Settings, annotations: Annotations | pd.DataFrame | None, show_scores: bool = True
) -> Results:
    """Trains, or continues, or finds the run finished. Every check comes before the first write."""
    check_trainer_settings(settings.trainer)
    data = AnnotatorDataModule(*as_begun(settings, read_corpus(settings.data, annotations)))
    folder = RunFolder(data.settings, data)
    if results := folder.finished_results():
        if show_scores and is_first_rank():
            display.show_results(results)
            say("This run is already finished. Raise stage1.epochs to train on, or choose another out.")
        return results
    return _Run(data, folder).train(show_scores)


class _Run:
    """With one member, the job's Trainer fits it on all devices. With more, it only provides the ranks."""

    def __init__(self, data: AnnotatorDataModule, folder: RunFolder) -> None:
        self._settings, self._data, self._folder = data.settings, data, folder
        self._members = range(data.settings.stage1.members)
        self._resumed_steps = [folder.resume_point(member) for member in self._members]
        self._module = MultiTaskModule(data.settings, data)
        check_stage2(data.settings, self._module, len(self._members))
        self._chosen = dict(data.settings.trainer)
        self._limits = Limits(self._chosen.pop("max_steps", None), self._chosen.pop("max_time", None))

    def train(self, show_scores: bool) -> Results:
        settings, adaptation = self._settings, FewShotAdaptation(self._settings)
        job = self._trainer(self._chosen, [*self._callbacks(0), adaptation])
        if len(self._members) > 1 and job.world_size > 1:  # Members exchange no gradients, so NCCL is not needed.
            job = self._trainer(self._chosen | {"strategy": DDPStrategy(process_group_backend="gloo")}, [])
        with ExitStack() as stack:
            if job.is_global_zero:
                stack.enter_context(self._folder.claim(hardware=describe_hardware(job)))
                self._show_plan(job)
            if settings.tracking.mode != "disabled":
                job.logger = stack.enter_context(WandbTracker(settings, self._data, self._folder.tracking_id, say))
            if len(self._members) == 1:
                self._fit(job, self._module, member=0)
                results = adaptation.results
            elif job.strategy.launcher is None:
                results = self._train_members(job)
            else:
                results = job.strategy.launcher.launch(self._train_members, job, trainer=job)
            if job.is_global_zero:
                self._show_results(results, show_scores)
        return results

    def _train_members(self, job: Trainer) -> Results:
        job.strategy.setup_environment()
        device = job.strategy.root_device
        alone = self._chosen | {"devices": [device.index] if device.type == "cuda" else 1, "num_nodes": 1}
        alone |= {"strategy": "auto", "enable_progress_bar": job.is_global_zero and self._shows_progress}

        def fit(member: int, first: list[Callback]) -> None:
            data = self._data.for_member(member)
            trainer = self._trainer(alone, [*first, *self._callbacks(member)], alone=True)
            if member == 0:
                trainer.loggers = job.loggers
            self._fit(trainer, MultiTaskModule(data.settings, data), member)

        fit_members(job, len(self._members), fit)
        reached = [read_checkpoint(self._folder.latest(member), verify=False) for member in self._members]
        finished = all(
            checkpoint["global_step"] >= checkpoint["annoshot"]["steps_per_epoch"] * self._settings.stage1.epochs
            for checkpoint in reached
        )
        best = [self._folder.best(member) for member in self._members]
        return Stage2(self._settings, self._module, job).run(best, reached[0]["global_step"], finished)

    def _fit(self, trainer: Trainer, module: MultiTaskModule, member: int) -> None:
        resumed = None if self._resumed_steps[member] is None else self._folder.latest(member)
        trainer.fit(module, datamodule=module.data, ckpt_path=resumed, weights_only=True)

    def _callbacks(self, member: int) -> list[Callback]:
        settings, folder = self._settings, self._folder
        return [
            self._limits,
            LatestCheckpoint(folder.latest(member), settings.checkpoint.every_seconds),
            BestCheckpoint(folder.best(member), settings.stage1.select_by, beside_latest=True),
            display.EpochLines(f", member {member + 1}" if len(self._members) > 1 else ""),
        ]

    @property
    def _shows_progress(self) -> bool:
        return bool(self._chosen.get("enable_progress_bar", True))

    def _trainer(self, chosen: dict[str, Any], callbacks: list[Callback], alone: bool = False) -> Trainer:
        bar = [display.ProgressBar()] if chosen.get("enable_progress_bar", True) else []
        return build_trainer(
            chosen,
            self._module.network.encoder.width,
            alone,
            callbacks=[*callbacks, *bar],
            max_epochs=self._settings.stage1.epochs,
            default_root_dir=self._folder.path,
            logger=False,
        )

    def _show_plan(self, job: Trainer) -> None:
        members, on_gpus = len(self._members), job.strategy.root_device.type == "cuda"
        display.show_plan(self._data, describe_hardware(job))
        if members > 1:
            say(f"Members   {members}, trained {min(members, job.world_size)} at a time")
        elif advice := ddp_advice(self._module.network, self._data, job.world_size if on_gpus else 0):
            say(f"Note      {advice}")
        if self._resumed_steps[0] is not None:
            steps = self._data.plan.steps_per_epoch * self._settings.stage1.epochs
            say(f"Resuming  from step {', '.join(str(step or 0) for step in self._resumed_steps)} of {steps}")
            if self._settings.checkpoint.resume_from and not self._folder.best(0).exists():
                say("Note      No best.ckpt came with it, so earlier epochs cannot be chosen as the best")

    def _show_results(self, results: Results, show_scores: bool) -> None:
        if show_scores:
            display.show_results(results)
        if not results.metrics["finished"]:
            say("A limit ended training early. To continue, run it again with a higher limit or none.")
        if self._settings.adapt.forgetting != "none":
            say("These scores are of simulated errors. `predict` serves the newcomers' real labels.")
