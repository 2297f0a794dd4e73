"""Turning the `trainer.*` settings and the launcher's variables into a Trainer."""

import inspect
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import AcceleratorRegistry

from annoshot.core.errors import InputError, listing, suggest
from annoshot.lightning_modules.checkpoints import AtomicCheckpointIO
from annoshot.lightning_modules.precision import fastest_precision
from annoshot.lightning_modules.strategy import TunedDDP

_MANAGED = {
    "max_epochs": "Set stage1.epochs instead.",
    "min_epochs": "Set stage1.epochs instead.",
    "default_root_dir": "Set out instead.",
    "logger": "Set tracking.mode instead.",
    **dict.fromkeys(
        ("callbacks", "plugins", "enable_checkpointing", "barebones", "fast_dev_run", "overfit_batches"),
        "To change it, use FewShotAdaptation in a Trainer of your own.",
    ),
}
_CHOICES = {"precision": ("auto", "32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed"), "strategy": ("auto", "ddp")}
_DEFAULTS = {"log_every_n_steps": 5, "num_sanity_val_steps": 0, "enable_model_summary": False}
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # SLURM's numbers for a batch script or salloc's shell start here.


class _SlurmTasks(SLURMEnvironment):
    @staticmethod
    def _validate_srun_variables() -> None:
        """Allows `srun --ntasks`, which Lightning refuses. `build_trainer` checks the job's shape."""


def check_trainer_settings(chosen: dict[str, Any]) -> None:
    """Refuses keys that Lightning does not know or that annoshot sets itself, and mistyped values."""
    known = inspect.signature(Trainer).parameters
    for key, value in chosen.items():
        if key in _MANAGED:
            raise InputError(f"annoshot sets trainer.{key} itself. {_MANAGED[key]}")
        if key not in known:
            raise InputError(f"Unknown setting trainer.{key}. {suggest(key, known)}")
        if key in _CHOICES and str(value) not in _CHOICES[key]:
            raise InputError(f"trainer.{key} must be one of {listing(_CHOICES[key])}, not {value!r}.")
        if key in ("num_nodes", "accumulate_grad_batches") and value is not None and not _is_count(value):
            raise InputError(f"trainer.{key} must be a whole number of at least 1, not {value!r}.")


def build_trainer(chosen: dict[str, Any], encoder_width: int, alone: bool = False, **managed: Any) -> Trainer:
    """Returns a Trainer on exactly the devices asked for.

    Args:
        chosen: The `trainer.*` settings.
        encoder_width: Decides whether mixed precision pays on a CPU.
        alone: This process is no launcher's rank, and does not have Lightning start any.
        managed: The arguments that annoshot sets itself.
    """
    environment, launched = (LightningEnvironment(), None) if alone else _launcher()
    arguments: dict[str, Any] = {**_DEFAULTS, **(launched or {"devices": 1, "num_nodes": 1})}
    arguments |= {key: value for key, value in chosen.items() if value is not None}
    if arguments.get("accelerator", "auto") == "auto":
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments["accelerator"] in ("gpu", "cuda") and not torch.cuda.is_available():
        raise InputError(
            f"trainer.accelerator is {arguments['accelerator']}, but PyTorch finds no GPU. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or set trainer.accelerator=cpu."
        )
    if arguments.get("precision", "auto") == "auto":
        arguments["precision"] = fastest_precision(arguments["accelerator"], encoder_width)
    try:
        if _needs_ddp(arguments):
            if not alone:
                _check_that_ranks_can_start(launched is None and _device_count(arguments) > 1)
            arguments["strategy"] = TunedDDP()
        trainer = Trainer(**arguments, **managed, plugins=[AtomicCheckpointIO(), environment])
    except (MisconfigurationException, KeyError, TypeError, ValueError) as error:
        raise InputError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from error
    asked = {"devices": trainer.num_devices, "num_nodes": trainer.num_nodes}
    if launched and asked != launched:
        raise InputError(
            f"trainer.devices={asked['devices']} and trainer.num_nodes={asked['num_nodes']}, but the "
            f"launcher started {launched['devices']} processes on each of {launched['num_nodes']} nodes. "
            "Make them agree, or leave both settings unset."
        )
    if not launched and trainer.num_nodes > 1 and "MASTER_ADDR" not in os.environ:
        raise InputError(f"trainer.num_nodes={trainer.num_nodes} needs a launcher. Start it with srun or torchrun.")
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners and tips, and keeps its warnings."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Between Lightning and torch
            warnings.filterwarnings("ignore", ".*smaller than the logging interval.*")
            warnings.filterwarnings("ignore", ".*`srun` command is available.*")  # Ranks can start without it.
            warnings.filterwarnings("ignore", ".*sync_dist=True.*")  # A member is alone on its rank.
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def describe_hardware(trainer: Trainer) -> str:
    """Returns words such as `4 × cuda, bf16-mixed`."""
    return f"{trainer.world_size} × {trainer.strategy.root_device.type}, {trainer.precision}"


def is_first_rank() -> bool:
    """Whether this is the process that speaks for the job, before there is a Trainer to ask."""
    environment = _launcher()[0]  # Lightning's own learns its global rank only from a Trainer.
    return not (environment.global_rank() or environment.local_rank() or environment.node_rank())


def _launcher() -> tuple[Any, dict[str, int] | None]:
    """Returns Lightning's environment, and the shape of the job if something else started its processes."""
    variables = os.environ
    if TorchElasticEnvironment.detect():
        devices = int(variables["LOCAL_WORLD_SIZE"])
        return TorchElasticEnvironment(), {"devices": devices, "num_nodes": int(variables["WORLD_SIZE"]) // devices}
    if _started_by_srun() and int(variables.get("SLURM_NTASKS", 1)) > 1:
        nodes = int(variables.get("SLURM_STEP_NUM_NODES", variables.get("SLURM_NNODES", 1)))
        shape = {"devices": int(variables["SLURM_NTASKS"]) // nodes, "num_nodes": nodes}
        return _SlurmTasks(auto_requeue=False), shape
    return LightningEnvironment(), None


def _started_by_srun() -> bool:
    """A batch script and the shells of `salloc` and `srun --pty` see the job's task count, but are not its tasks."""
    step = os.environ.get("SLURM_STEP_ID", "")
    return step.isdecimal() and int(step) < _FIRST_SPECIAL_STEP and "SLURM_PTY_PORT" not in os.environ


def _needs_ddp(arguments: dict[str, Any]) -> bool:
    strategy = arguments.get("strategy", "auto")
    return bool(strategy == "ddp" or (strategy == "auto" and _device_count(arguments) * arguments["num_nodes"] > 1))


def _device_count(arguments: dict[str, Any]) -> int:
    name, devices = arguments["accelerator"], arguments["devices"]
    accelerator = AcceleratorRegistry.get("cuda" if name == "gpu" else name)
    parsed = accelerator.parse_devices(accelerator.auto_device_count() if devices == "auto" else devices)
    return len(accelerator.get_parallel_devices(parsed))


def _check_that_ranks_can_start(starts_others: bool) -> None:
    """Lightning starts the other ranks by running the main script again."""
    interactive = hasattr(sys, "ps1") or sys.flags.interactive
    if interactive or (starts_others and not Path(getattr(sys.modules["__main__"], "__file__", "")).is_file()):
        raise InputError(
            "DDP starts your script again for each device, and a notebook or console has no script. Use one device "
            "here, with trainer.devices=1 and trainer.strategy=auto. Or put the call in a file, or give the same "
            "settings to the command `annoshot train`, which a notebook runs as `!annoshot train`."
        )


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1
