"""A command's output folder: who may write it, and whether the command may continue what is in it."""

import platform
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import filelock
import yaml

from annoshot.core.errors import InputError, listing, refuse_newer_format
from annoshot.core.files import remove_leftovers, write_text
from annoshot.runs.layout import CONFIG, LOCK
from annoshot.runs.upgrades import upgrade_config
from annoshot.settings.loading import dotted
from annoshot.settings.schema import Schema

_LIBRARIES = ("annoshot", "torch", "lightning", "transformers", "numpy", "pandas", "wandb")


def read_config(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a folder's settings by dotted key, and its record: `kind`, `format_version` and the rest."""
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} has no {CONFIG}. Give the out of `annoshot train` or `annoshot study`.")
    try:
        saved = yaml.safe_load((folder / CONFIG).read_bytes())
        record = dict(saved.pop("record"))
        if not {"format_version", "data_fingerprint"} <= record.keys():
            raise KeyError
    except (OSError, AttributeError, KeyError, TypeError, yaml.YAMLError) as error:
        raise InputError(f"{folder / CONFIG} is damaged or is not annoshot's own. Choose another folder.") from error
    settings = dict(dotted(saved))
    upgrade_config(settings, record)
    return settings, record


def stored_record(folder: Path) -> dict[str, Any]:
    """Returns the record of a folder, or nothing if it has not been begun."""
    return read_config(folder)[1] if (folder / CONFIG).is_file() else {}


def refuse_foreign_files(folder: Path, patterns: Iterable[str]) -> None:
    """Refuses a folder that is not annoshot's, if it has entries with the names that annoshot would write."""
    if found := [pattern for pattern in patterns if any(folder.glob(pattern))]:
        raise InputError(f"{folder} holds {listing(found)}, which this command would overwrite. Choose another out.")


class OutputFolder:
    """The folder `settings.out`. Constructing it changes nothing on disk.

    Attributes:
        kind: What the command leaves there, in a word.
        entries: Patterns of all that it writes there.
        progress: Patterns of the entries that hold results. Once one exists, the experiment is fixed.
        free_to_change: Keys that do not say which experiment it is. One that ends in `.` or `_` is a prefix.
        record: Facts that are saved with the settings.

    Raises:
        InputError: The folder holds another experiment, or something that is not annoshot's.
    """

    kind: ClassVar[str]
    format_version: ClassVar[int]
    entries: ClassVar[tuple[str, ...]] = ()
    progress: ClassVar[tuple[str, ...]]
    free_to_change: ClassVar[tuple[str, ...]] = ("out", "data.path", "data.mirror", "tracking.")

    def __init__(self, settings: Schema, fingerprint: str, traits_digest: str | None = None) -> None:
        self.path = Path(settings.out)
        self._schema, self._fingerprint, self._traits_digest = settings, fingerprint, traits_digest
        self._refuse_to_overwrite_input()
        self.record = self._earlier_record()

    @property
    def tracking_id(self) -> str:
        """The W&B run's id, which stays the same when the command is resumed."""
        return str(self.record.setdefault("tracking_id", secrets.token_hex(6)))

    @contextmanager
    def claim(self, **facts: Any) -> Iterator[None]:
        """Holds the folder's lock, having recorded the settings and these facts."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait for it, or choose another out.") from None
        except OSError as error:
            raise InputError(f"Cannot write the folder {self.path}: {error.strerror}. Choose another out.") from error
        with lock:
            self.record |= self._earlier_record()  # Another process may have come and gone meanwhile.
            remove_leftovers(self.path, (CONFIG, *self.entries))
            self.note(**facts)
            yield

    def note(self, **facts: Any) -> None:
        """Adds to the record and writes `config.yaml`."""
        self.record |= facts | {
            "kind": self.kind,
            "format_version": self.format_version,
            "data_fingerprint": self._fingerprint,
            "tracking_id": self.tracking_id,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        }
        if self._traits_digest:
            self.record["traits_digest"] = self._traits_digest
        content = asdict(self._schema) | {"record": self.record}
        write_text(self.path / CONFIG, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))

    def _refuse_to_overwrite_input(self) -> None:
        if source := self._schema.flat().get("data.path"):
            own = [path.resolve() for pattern in self.entries for path in self.path.glob(pattern)]
            if any(map(Path(source).expanduser().resolve().is_relative_to, own)):
                raise InputError(f"data.path {source} is among what this command writes in out. Choose another out.")

    def _earlier_record(self) -> dict[str, Any]:
        progress = [name for name in self.progress if any(self.path.glob(name))]
        if not (self.path / CONFIG).exists():
            refuse_foreign_files(self.path, dict.fromkeys([*self.entries, *self.progress]))
            return {}
        saved, record = read_config(self.path)
        if record["kind"] != self.kind:
            raise InputError(f"{self.path} holds a {record['kind']}, not a {self.kind}. Choose another out.")
        refuse_newer_format(self.path, record["format_version"], self.format_version)
        if progress:
            self._refuse_differences(self.path, saved, record["data_fingerprint"])
            if record.get("traits_digest", self._traits_digest) != self._traits_digest:
                raise InputError(
                    f"{self.path} was begun with other traits for the annotators. "
                    f"Use those to continue it, or start a new {self.kind} with another out."
                )
        # A command that saved nothing, say for lack of memory, may be tried again with other settings.
        return {} if self._differences(saved, record["data_fingerprint"]) else record

    def _refuse_differences(self, source: Path, saved: dict[str, Any], fingerprint: str, *also_free: str) -> None:
        if differences := self._differences(saved, fingerprint, *also_free):
            raise InputError(
                f"{source} belongs to a different {self.kind}: {'; '.join(differences)}. "
                f"Use the same settings and data to continue it, or start a new {self.kind} with another out."
            )

    def _differences(self, saved: dict[str, Any], fingerprint: str, *also_free: str) -> list[str]:
        now, saved = self._schema.flat(), type(self._schema)().flat() | saved
        free = self.free_to_change + also_free
        prefixes = tuple(key for key in free if key.endswith((".", "_")))
        differences = [
            f"{key} was {saved.get(key)} and is now {now.get(key)}"
            for key in sorted(saved.keys() | now.keys())
            if saved.get(key) != now.get(key) and key not in free and not key.startswith(prefixes)
        ]
        if fingerprint != self._fingerprint:
            differences.append("the data's texts, labels or splits have changed")
        return differences
