"""The callback that runs stage 2 when a fit ends."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from annoshot.core.errors import InputError
from annoshot.lightning_modules.checkpoints import BestCheckpoint
from annoshot.lightning_modules.multitask import MultiTaskModule
from annoshot.lightning_modules.stage2 import Stage2, check_stage2
from annoshot.runs.folder import refuse_foreign_files
from annoshot.runs.layout import (
    ADAPTATIONS,
    ALIASES,
    BEST_CHECKPOINT,
    CHECKPOINTS,
    CONFIG,
    PANEL,
    QUESTIONS,
    RUN_ENTRIES,
)
from annoshot.runs.results import Results
from annoshot.settings import Settings


class FewShotAdaptation(Callback):
    """After the fit, adapts the best checkpoint to each held-out annotator and saves the results.

    The best checkpoint is that of the Trainer's first checkpoint callback with a `monitor`. Without
    one, this callback keeps its own in `settings.out`. The fitted module is left as it is.

    Attributes:
        results: Set on every rank once the fit has ended.
    """

    results: Results

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = Path(settings.out)
        self._own_best = self._folder / CHECKPOINTS / BEST_CHECKPOINT

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not isinstance(pl_module, MultiTaskModule):
            raise InputError(f"FewShotAdaptation needs a MultiTaskModule, not {type(pl_module).__name__}.")
        self._module = pl_module
        check_stage2(self._settings, pl_module)
        if not any((self._folder / name).exists() for name in (CONFIG, PANEL, ADAPTATIONS, QUESTIONS)):
            refuse_foreign_files(self._folder, [name for name in RUN_ENTRIES if name not in (CHECKPOINTS, ALIASES)])
        if stage == "fit" and _monitoring_checkpoint(trainer) is None:
            saver = BestCheckpoint(self._own_best, self._settings.stage1.select_by)
            trainer.callbacks.append(saver)  # type: ignore[attr-defined]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        best = getattr(_monitoring_checkpoint(trainer), "best_model_path", "")
        if not best:  # The Trainer never validated.
            trainer.save_checkpoint(best := self._own_best, weights_only=True)
        planned = self._module.data.plan.steps_per_epoch * (trainer.max_epochs or 0)
        limited = trainer.global_step == trainer.max_steps < planned
        self.results = Stage2(self._settings, self._module, trainer).run([Path(best)], trainer.global_step, not limited)


def _monitoring_checkpoint(trainer: Trainer) -> Any:
    return next((saver for saver in trainer.checkpoint_callbacks if getattr(saver, "monitor", None)), None)
