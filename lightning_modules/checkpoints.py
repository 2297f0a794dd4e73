"""Writing and reading checkpoints, and keeping the best and the latest."""

import copy
import hashlib
import math
import time
import zipfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from tokenizers import Tokenizer

from annoshot.core.errors import InputError, Interrupted, first_line, refuse_newer_format
from annoshot.core.files import atomic_write
from annoshot.core.processes import handle_stop_signals
from annoshot.core.task import Task
from annoshot.lightning_modules.graphs import forget_graphs
from annoshot.lightning_modules.network import snapshot
from annoshot.lightning_modules.ranks import largest
from annoshot.runs.layout import CHECKPOINT_FORMAT
from annoshot.settings import Settings

WITH_THE_NEXT = "with the next"
_SAVED_BYTES_A_SECOND = 5e8
_WORK_FOR_EACH_SAVE = 20  # Times as long as the save takes


def checkpoint_facts(
    settings: Settings, annotators: list[str], tasks: Sequence[Task], architecture: str, tokenizer: Tokenizer
) -> dict[str, Any]:
    """Returns all that prediction needs beside the weights, as plain values that load with `weights_only=True`."""
    return {
        "format_version": CHECKPOINT_FORMAT,
        "version": version("annoshot"),
        "settings": settings.flat(),
        "annotators": annotators,
        "classes": [name for task in tasks for name in task.classes],
        "architecture": architecture,
        "tokenizer": tokenizer.to_str(),
    }


def read_checkpoint(path: str | Path, verify: bool = True) -> dict[str, Any]:
    """Maps a checkpoint into memory.

    Args:
        path: The file.
        verify: Also read all of it to compare its checksums, which `torch.load` ignores.

    Raises:
        InputError: The file is missing, damaged or of an unknown format.
    """
    if not Path(path).is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        with zipfile.ZipFile(path) as archive:
            if verify and archive.testzip():
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # Damage to a zip or a pickle can raise almost anything.
        raise InputError(
            f"The checkpoint {path} is damaged ({first_line(error)}). Restore it from a copy, "
            "or choose another folder with out= to start again."
        ) from error
    if not isinstance(checkpoint, dict) or "annoshot" not in checkpoint:
        raise InputError(f"{path} is not an annoshot checkpoint.")
    refuse_newer_format(path, checkpoint["annoshot"]["format_version"], CHECKPOINT_FORMAT)
    return checkpoint


def weights_under(checkpoint: dict[str, Any], prefix: str) -> dict[str, torch.Tensor]:
    """Returns the state of one part of the module."""
    state = checkpoint["state_dict"]
    return {key.removeprefix(prefix): weights for key, weights in state.items() if key.startswith(prefix)}


def weights_digest(*checkpoints: dict[str, Any]) -> str:
    """Identifies the trained weights of a run's members. Heads stand for the encoder that they were trained with."""
    heads = [weights for own in checkpoints for weights in weights_under(own, "network.heads.").values()]
    return hashlib.sha256(b"".join(weights.float().numpy().tobytes() for weights in heads)).hexdigest()[:16]


def align_progress(fit_loop: dict[str, Any], earlier_passes: int, passes: int) -> None:
    """Changes the counters in a checkpoint so that Lightning continues with the very next step.

    It counts passes, and other devices may divide a step into another number of them. And given `max_steps`, it
    would take an epoch that was saved at its end for unfinished, and spend the next one on nothing.
    """
    epochs, batches = fit_loop["epoch_progress"], fit_loop["epoch_loop.batch_progress"]
    if epochs["current"]["processed"] > epochs["current"]["completed"]:
        for counts in (epochs["current"], epochs["total"]):
            counts["completed"] = counts["processed"]
        batches |= {"current": dict.fromkeys(batches["current"], 0), "is_last_batch": False}
    elif earlier_passes != passes:
        done = batches["current"]["processed"]
        shift = done // earlier_passes * passes - done
        batches["current"] = {name: count + shift for name, count in batches["current"].items()}


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replaces a checkpoint only once the new one is on disk, and never hides a failed write.

    With the storage option `WITH_THE_NEXT`, a checkpoint waits in memory and is written just before another.
    """

    def __init__(self) -> None:
        self._waiting: dict[Path, dict[str, Any]] = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        if storage_options == WITH_THE_NEXT:
            self._waiting[Path(path)] = copy.deepcopy(checkpoint)
        else:
            self._waiting[Path(path)] = checkpoint
            self.write_waiting()

    def write_waiting(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for path, checkpoint in waiting.items():
            with atomic_write(path) as file:
                torch.save(checkpoint, file)


class BestEpoch(Checkpoint):
    """Calls `keep` after each validation whose score is the best so far.

    Attributes:
        best: That score, negated if lower is better.
    """

    def __init__(self, score: str) -> None:
        self.monitor = f"stage1/val_{score}"
        self.best = -math.inf
        self._sign = -1 if score == "log_loss" else 1

    def keep(self, trainer: Trainer) -> None:
        raise NotImplementedError

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        score = self._score(trainer.callback_metrics)
        # A tie goes to the later epoch, so the latest weights stand in while the score is undefined.
        if trainer.strategy.broadcast(score >= self.best):
            self.best = score
            self.keep(trainer)

    def _score(self, validation: dict[str, Any]) -> float:
        score = self._sign * float(torch.as_tensor(validation[self.monitor], dtype=torch.float32))
        return -math.inf if math.isnan(score) else score


class BestCheckpoint(BestEpoch):
    """Keeps the best weights on disk.

    The score is stored with those weights, so it stays true when the folder moves or a run is killed.
    Beside a `LatestCheckpoint`, they are written only when that is.
    """

    def __init__(self, path: Path, score: str, beside_latest: bool = False) -> None:
        super().__init__(score)
        self._beside_latest = beside_latest
        self.best_model_path = ""
        self._path = path

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not (trainer.ckpt_path and self._path.exists()):
            return
        # Weights that were never validated only stood in for the best, and later ones replace them.
        if validation := read_checkpoint(self._path)["annoshot"]["validation"]:
            self.best, self.best_model_path = self._score(validation), str(self._path)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.best_model_path and self._beside_latest:  # Without any validation, the latest weights stand in.
            trainer.save_checkpoint(self._path, weights_only=True)

    def keep(self, trainer: Trainer) -> None:
        when = WITH_THE_NEXT if self._beside_latest else None
        trainer.save_checkpoint(self._path, weights_only=True, storage_options=when)
        self.best_model_path = str(self._path)


class BestWeights(BestEpoch):
    """Keeps the best weights in memory."""

    weights: list[torch.Tensor] | None = None

    def keep(self, trainer: Trainer) -> None:
        self.weights = snapshot(trainer.lightning_module)


class LatestCheckpoint(Callback):
    """Saves all training state every so often, on a stop signal, and after each epoch that is worth it."""

    def __init__(self, path: Path, every_seconds: float) -> None:
        self._path = path
        self._every_seconds = every_seconds
        self._signal = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()
        # Lightning's handler communicates, which can deadlock. After the fit it restores the earlier one.
        handle_stop_signals(lambda number, _: setattr(self, "_signal", number))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # After an epoch's last batch, wait for its validation: resuming from here would skip it.
        if not trainer.is_last_batch and (batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            due = time.monotonic() - self._saved_at >= self._every_seconds
            self._save_if(trainer, due or trainer.global_step == trainer.max_steps)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_last_batch and trainer.global_step == trainer.max_steps:
            return  # A limit has cut the epoch short. From a checkpoint saved here, the rest of it would be lost.
        saving = 4 * sum(weights.nbytes for weights in pl_module.parameters()) / _SAVED_BYTES_A_SECOND  # Both files
        worthwhile = time.monotonic() - self._saved_at >= min(_WORK_FOR_EACH_SAVE * saving, self._every_seconds)
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        self._save_if(trainer, worthwhile or last or trainer.global_step == trainer.max_steps)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(writer := trainer.strategy.checkpoint_io, AtomicCheckpointIO):
            writer.write_waiting()  # A validation may have followed the step at which a limit saved.
            trainer.strategy.barrier()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._signal:
            raise Interrupted(self._signal)
        for optimizer in trainer.optimizers:  # It is on disk, and adaptation needs the memory.
            optimizer.zero_grad()
            optimizer.load_state_dict(optimizer.state_dict() | {"state": {}})
        forget_graphs(pl_module)

    def _save_if(self, trainer: Trainer, due: bool) -> None:
        stop, save = largest(trainer, [self._signal, due])
        if stop or save:
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_at = time.monotonic()
        if stop:
            raise Interrupted(stop)
