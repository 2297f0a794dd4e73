"""The run folder: who may write it, and whether a command may continue what is in it."""

import platform
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import yaml

from annoshot.datamodules import AnnotatorDataModule
from annoshot.errors import InputError, listing, refuse_newer_format
from annoshot.files import atomic_write, write_text
from annoshot.lightning_modules.checkpoints import read_checkpoint
from annoshot.lightning_modules.results import METRICS, PREDICTIONS, Results
from annoshot.presets import dotted
from annoshot.settings import Settings

RUN_FORMAT = 1
# Settings that say where and how a run is carried out or watched, not which experiment it is.
_FREE_TO_CHANGE = (
    "out",
    "data.path",
    "data.mirror",
    "checkpoint.",
    "tracking.",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.enable_",
    "trainer.log_every_n_steps",
    "trainer.profiler",
)
_LIBRARIES = ("annoshot", "torch", "lightning", "transformers", "numpy", "pandas", "wandb")


class RunFolder:
    """The folder `settings.out`. Constructing it changes nothing on disk.

    Raises:
        InputError: The folder holds another experiment, or something that is not a run.
    """

    def __init__(self, settings: Settings, data: AnnotatorDataModule) -> None:
        self.path = Path(settings.out)
        self.best = self.path / "checkpoints" / "best.ckpt"
        self.latest = self.path / "checkpoints" / "last.ckpt"
        self._config = self.path / "config.yaml"
        self._settings = settings
        self._data = data
        self._record = self._earlier_record()

    @property
    def tracking_id(self) -> str:
        """The W&B run's id, which stays the same when the run is resumed."""
        return str(self._record.setdefault("tracking_id", secrets.token_hex(6)))

    def finished_results(self) -> Results | None:
        """Returns the results if these settings leave nothing to do."""
        if not (self.path / METRICS).exists() or self._checkpoint_to_adopt():
            return None
        results = Results.load(self.path)
        return results if results.metrics["epochs"] == self._settings.stage1.epochs else None

    def resume_point(self) -> int | None:
        """Checks the checkpoint that the run will continue from, and returns its step."""
        if named := self._checkpoint_to_adopt():
            checkpoint = read_checkpoint(named)
            if "optimizer_states" not in checkpoint:
                raise InputError(f"{named} holds only weights. To continue training, name a last.ckpt.")
            saved = checkpoint["annoshot"]
            self._refuse_differences(named, saved["settings"], saved["data_fingerprint"], "adapt.")
        elif self.latest.exists() or (self.path / METRICS).exists():
            checkpoint = read_checkpoint(self.latest)
        else:
            return None
        # An adopted checkpoint may come without its best weights. Otherwise their loss must not pass unseen.
        if self.best.exists() or (
            checkpoint["annoshot"]["validation"] and not (named or self._record.get("resumed_from"))
        ):
            read_checkpoint(self.best)
        return int(checkpoint["global_step"])

    @contextmanager
    def claim(self, hardware: str) -> Iterator[None]:
        """Holds the folder's lock, having recorded the settings and taken over any named checkpoint."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait for it, or choose another out.") from None
        except OSError as error:
            raise InputError(f"Cannot write the folder {self.path}: {error.strerror}. Choose another out.") from error
        with lock:
            self._record |= self._earlier_record()  # Another process may have come and gone meanwhile.
            self._write_config(hardware)
            if named := self._checkpoint_to_adopt():
                self._adopt(named)
                self._write_config(hardware)
            yield

    def _earlier_record(self) -> dict[str, Any]:
        progress = [name for name in ("checkpoints", METRICS, PREDICTIONS) if (self.path / name).exists()]
        if not self._config.exists():
            if progress:
                raise InputError(f"{self.path} holds {listing(progress)} but no config.yaml. Choose another out.")
            return {}
        try:
            saved = yaml.safe_load(self._config.read_bytes())
            record: dict[str, Any] = saved.pop("record")
            found, fingerprint = record["format_version"], record["data_fingerprint"]
        except (OSError, AttributeError, KeyError, TypeError, yaml.YAMLError) as error:
            raise InputError(f"{self._config} is damaged or is not a run's own. Choose another out.") from error
        refuse_newer_format(self.path, found, RUN_FORMAT)
        if progress:
            self._refuse_differences(self.path, dict(dotted(saved)), fingerprint)
        # A run that saved nothing, say for lack of memory, may be tried again with other settings.
        return {} if self._differences(dict(dotted(saved)), fingerprint) else record

    def _refuse_differences(self, source: Path, saved: dict[str, Any], fingerprint: str, *also_free: str) -> None:
        if differences := self._differences(saved, fingerprint, *also_free):
            raise InputError(
                f"{source} belongs to a different run: {'; '.join(differences)}. "
                "Use the same settings and data to continue it, or start a new run with another out."
            )

    def _differences(self, saved: dict[str, Any], fingerprint: str, *also_free: str) -> list[str]:
        now = self._settings.flat()
        saved = Settings().flat() | saved | {"stage1.epochs": max(saved["stage1.epochs"], now["stage1.epochs"])}
        differences = [
            f"{key} was {saved.get(key)} and is now {now.get(key)}"
            for key in sorted(saved.keys() | now.keys())
            if saved.get(key) != now.get(key) and not key.startswith(_FREE_TO_CHANGE + also_free)
        ]
        if fingerprint != self._data.annotations.fingerprint:
            differences.append("the data's texts, labels or splits have changed")
        return differences

    def _checkpoint_to_adopt(self) -> Path | None:
        """Returns `checkpoint.resume_from` only once, so that the same command then continues the latest."""
        named = self._settings.checkpoint.resume_from
        return Path(named).expanduser() if named and named != self._record.get("resumed_from") else None

    def _adopt(self, named: Path) -> None:
        copies = {named: self.latest}
        best, checkpoint = named.with_name(self.best.name), read_checkpoint(named, verify=False)
        if best.exists() and read_checkpoint(best)["global_step"] <= checkpoint["global_step"]:
            copies = {best: self.best} | copies
        (self.path / METRICS).unlink(missing_ok=True)
        for source, target in copies.items():
            with source.open("rb") as original, atomic_write(target) as copy:
                shutil.copyfileobj(original, copy)
        self._record["resumed_from"] = self._settings.checkpoint.resume_from

    def _write_config(self, hardware: str) -> None:
        self._record |= {
            "format_version": RUN_FORMAT,
            "data_fingerprint": self._data.annotations.fingerprint,
            "stage1_annotators": self._data.names(self._data.stage1),
            "hardware": hardware,
            "tracking_id": self.tracking_id,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        }
        content = asdict(self._settings) | {"record": self._record}
        write_text(self._config, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
