"""The run folder, and the checkpoint from which a run continues."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from annoshot.core.errors import InputError
from annoshot.core.files import atomic_write, remove_leftovers
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.checkpoints import read_checkpoint
from annoshot.runs.folder import OutputFolder, read_config, stored_record
from annoshot.runs.layout import (
    ADAPTATIONS,
    BEST_CHECKPOINT,
    CHECKPOINTS,
    LAST_CHECKPOINT,
    METRICS,
    PREDICTIONS,
    QUESTIONS,
    RUN_ENTRIES,
    RUN_FORMAT,
    member_folder,
)
from annoshot.runs.results import Results
from annoshot.runs.upgrades import ran_to_the_end, upgrade_checkpoint_settings, with_heads_as_begun, with_stored_splits
from annoshot.settings import Settings
from annoshot.settings.run import LIMITS, PLACEMENT


def as_begun(settings: Settings, annotations: Annotations) -> tuple[Settings, Annotations]:
    """Returns both with the heads and the splits of the run that they continue, if an earlier release began it."""
    record, named, resumed = stored_record(Path(settings.out)), settings.checkpoint.resume_from, {}
    if named and (not record or Path(named).expanduser().exists()):
        resumed = read_checkpoint(Path(named).expanduser(), verify=False)["annoshot"]
    return (
        with_heads_as_begun(settings, record, resumed.get("settings", {})),
        with_stored_splits(annotations, (record or resumed).get("data_fingerprint")),
    )


class RunFolder(OutputFolder):
    """The folder of `annoshot train`."""

    kind = "run"
    format_version = RUN_FORMAT
    entries = RUN_ENTRIES
    progress = (CHECKPOINTS, METRICS, PREDICTIONS)
    # The data's fingerprint covers all that the settings for reading it can change.
    free_to_change = (*OutputFolder.free_to_change, *PLACEMENT, *LIMITS, "data.")

    def __init__(self, settings: Settings, data: AnnotatorDataModule) -> None:
        self._settings = settings
        self._data, annotations = data, data.annotations
        super().__init__(settings, annotations.fingerprint, annotations.traits.digest(annotations.annotators))

    def best(self, member: int) -> Path:
        return self.path / CHECKPOINTS / member_folder(member) / BEST_CHECKPOINT

    def latest(self, member: int) -> Path:
        return self.best(member).with_name(LAST_CHECKPOINT)

    def finished_results(self) -> Results | None:
        """Returns the results if these settings leave nothing to do."""
        if not (self.path / METRICS).exists() or self._checkpoint_to_adopt():
            return None
        results = Results.load(self.path)
        finished = ran_to_the_end(results.metrics, read_config(self.path)[0])
        return results if finished and results.metrics["epochs"] == self._settings.stage1.epochs else None

    def resume_point(self, member: int) -> int | None:
        """Checks the checkpoint that a member will continue from, and returns its step."""
        best, latest = self.best(member), self.latest(member)
        if named := self._checkpoint_to_adopt():
            if member and not _beside(named, member).exists():
                return None
            checkpoint = read_checkpoint(_beside(named, member))
            if "optimizer_states" not in checkpoint:
                raise InputError(f"{named} holds only weights. To continue training, name a last.ckpt.")
            if member == 0:  # The others' settings follow from its.
                saved, free = checkpoint["annoshot"], ("adapt.", "model.keep_heads", "stage1.members")
                settings = upgrade_checkpoint_settings(saved["settings"])
                self._refuse_differences(named, settings, saved["data_fingerprint"], *free)
        elif latest.exists() or ((self.path / METRICS).exists() and read_config(self.path)[0]["stage1.epochs"]):
            checkpoint = read_checkpoint(latest)
        else:
            return None
        # An adopted checkpoint may come without its best weights. Otherwise their loss must not pass unseen.
        if best.exists() or (checkpoint["annoshot"]["validation"] and not (named or self.record.get("resumed_from"))):
            read_checkpoint(best)
        return int(checkpoint["global_step"])

    @contextmanager
    def claim(self, **facts: Any) -> Iterator[None]:
        """Also takes over any named checkpoint."""
        metrics = self.path / METRICS
        cut_short = metrics.exists() and not ran_to_the_end(Results.load(self.path).metrics, read_config(self.path)[0])
        with super().claim(stage1_annotators=self._data.names(self._data.stage1), **facts):
            remove_leftovers(self.path, [f"{CHECKPOINTS}/**/*", f"{ADAPTATIONS}/*", f"{QUESTIONS}/*/{ADAPTATIONS}/*"])
            if cut_short:
                metrics.unlink(missing_ok=True)  # Beside settings without the limit, it would pass for the end.
            if named := self._checkpoint_to_adopt():
                self._adopt(named)
            yield

    def _differences(self, saved: dict[str, Any], fingerprint: str, *also_free: str) -> list[str]:
        extended = {"stage1.epochs": max(saved["stage1.epochs"], self._settings.stage1.epochs)}
        return super()._differences(saved | extended, fingerprint, *also_free)

    def _checkpoint_to_adopt(self) -> Path | None:
        """Returns `checkpoint.resume_from` only once, so that the same command then continues the latest."""
        named = self._settings.checkpoint.resume_from
        return Path(named).expanduser() if named and named != self.record.get("resumed_from") else None

    def _adopt(self, named: Path) -> None:
        (self.path / METRICS).unlink(missing_ok=True)
        for member in range(self._settings.stage1.members):
            latest = _beside(named, member)
            if latest.exists():
                best, step = latest.with_name(BEST_CHECKPOINT), read_checkpoint(latest, verify=False)["global_step"]
                if best.exists() and read_checkpoint(best)["global_step"] <= step:
                    _copy(best, self.best(member))
                _copy(latest, self.latest(member))
        self.note(resumed_from=self._settings.checkpoint.resume_from)


def _beside(first: Path, member: int) -> Path:
    """Returns a member's checkpoint, given the first member's."""
    return first.parent / member_folder(member) / first.name


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
