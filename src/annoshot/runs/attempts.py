"""The folder of one `annoshot retrain`: a run on the labels as they stood when it began."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import Transaction, atomic_write
from annoshot.runs.layout import (
    ATTEMPT,
    ATTEMPT_CORPUS,
    ATTEMPT_FORMAT,
    CHECKPOINTS,
    LAST_CHECKPOINT,
    PANEL,
    POOL,
    RETRAINED,
)


@dataclass(frozen=True)
class Verdict:
    """How a newly tuned encoder compares with the run's own, on labels that neither has learnt from.

    Attributes:
        kept: Whether the run now uses it.
        labels: How many were held out.
        before: Their log loss under the run's own encoder.
        after: That under the new one.
        gain_low: With `gain_high`, a paired 95% interval for `before - after`.
    """

    kept: bool
    labels: int
    before: float
    after: float
    gain_low: float
    gain_high: float

    def __str__(self) -> str:
        outcome = "The run now uses the new encoder." if self.kept else "The run keeps the encoder that it had."
        return (
            f"Log loss on {self.labels:,} held-out labels: {self.before:.3f} before, {self.after:.3f} after "
            f"(95% interval of the gain: {self.gain_low:.3f} to {self.gain_high:.3f}). {outcome}"
        )


@dataclass(frozen=True)
class Attempt:
    """`settings` and `labels` are digests. There is no `verdict` while it is unfinished."""

    folder: Path
    settings: str
    labels: str
    verdict: Verdict | None = None

    @classmethod
    def begin(cls, run: Path, settings: str, labels: str, corpus: pd.DataFrame) -> "Attempt":
        number = max((int(attempt.folder.name) for attempt in cls.load_all(run)), default=0) + 1
        attempt = cls(run / RETRAINED / str(number), settings, labels)
        with atomic_write(attempt.folder / ATTEMPT_CORPUS) as file:
            corpus.to_parquet(file, index=False, compression="zstd")
        attempt.save()
        return attempt

    @classmethod
    def load_all(cls, run: Path) -> "list[Attempt]":
        """Returns them oldest first."""
        attempts = []
        for path in (run / RETRAINED).glob(f"[0-9]*/{ATTEMPT}"):
            try:
                saved = json.loads(path.read_bytes())
                refuse_newer_format(path, saved["format_version"], ATTEMPT_FORMAT)
                verdict = saved["verdict"] and Verdict(**saved["verdict"])
                attempts.append((int(path.parent.name), cls(path.parent, saved["settings"], saved["labels"], verdict)))
            except (OSError, KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path} is damaged ({first_line(error)}). Delete it, and retrain again.") from error
        return [attempt for _, attempt in sorted(attempts, key=lambda pair: pair[0])]

    def corpus(self) -> pd.DataFrame:
        """Returns a row a label. Before format 2, there was only one question."""
        corpus = pd.read_parquet(self.folder / ATTEMPT_CORPUS)
        return corpus.assign(question=corpus.get("question", 0))

    def save(self, transaction: Transaction | None = None) -> None:
        content, path = {"format_version": ATTEMPT_FORMAT} | asdict(self), self.folder / ATTEMPT
        del content["folder"]
        with transaction.open(path) if transaction else atomic_write(path) as file:
            file.write(json.dumps(content).encode())

    def remove_large_files(self, keep_best: bool) -> None:
        checkpoints = self.folder.glob(f"{CHECKPOINTS}/**/{LAST_CHECKPOINT if keep_best else '*.ckpt'}")
        for path in (*checkpoints, *self.folder.glob(f"**/{PANEL}"), self.folder / POOL):
            path.unlink(missing_ok=True)
