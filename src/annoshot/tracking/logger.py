"""The training side of W&B tracking: it decides what may leave the machine, and never waits for it."""

import json
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from annoshot.datamodules import AnnotatorDataModule
from annoshot.errors import Interrupted
from annoshot.lightning_modules.fewshot import Adaptation
from annoshot.lightning_modules.metrics import SCORES
from annoshot.lightning_modules.results import Results
from annoshot.seeding import derive_seed
from annoshot.settings import Settings
from annoshot.tables import write_csv

_STAYS_LOCAL = ("out", "data.path", "data.mirror", "checkpoint.", "tracking.")
_SECONDS_TO_SEND = 60
_SECONDS_PER_ADAPTATION = 15


class WandbTracker(Logger):
    """A Lightning logger that hands everything to a helper process, which alone talks to W&B.

    So a slow or failing server cannot stall training, and W&B never sees this process's output or
    command line. Use it as a context manager around `fit`: leaving it ends the W&B run.

    Args:
        settings: `tracking.*` says where to log. Most of the rest becomes the run's config.
        data: Supplies the annotators' aliases.
        run_id: Continues the W&B run with this id.
        report: Receives the helper's few lines for the user.
    """

    def __init__(
        self,
        settings: Settings,
        data: AnnotatorDataModule,
        run_id: str | None = None,
        report: Callable[[str], None] = print,
    ) -> None:
        super().__init__()
        self._settings = settings
        self._data = data
        self._run_id = os.environ.get("WANDB_RUN_ID") or run_id or secrets.token_hex(6)
        self._report = report
        self._helper: subprocess.Popen[bytes] | None = None
        self._patience = _SECONDS_TO_SEND

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str:
        return self._run_id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self._helper is None:
            return
        self._send("finish", failed=error is not None, preempted=isinstance(error, Interrupted))
        try:
            self._helper.wait(self._patience)
            self._listener.join(1)
        except subprocess.TimeoutExpired:
            self._report(f"W&B       Gave up waiting. `wandb sync` sends what is in {self._settings.out}/wandb")
        finally:
            self._helper.kill()
            self._outbox.shutdown()
            self._helper = None

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing: the config comes from the settings, which can be screened."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._send("log", values={**metrics, "trainer/global_step": step or 0})

    @rank_zero_only
    def log_results(self, results: Results, adaptations: dict[str, Adaptation]) -> None:
        """Sends the table of annotators, and a run for each adaptation."""
        tracked, metrics = self._data.tracked_names, results.metrics
        baselines = {f"f1_{name}": summary["annotators"] for name, summary in metrics["baselines"].items()}
        rows = {
            name: {"annotator": tracked[name], "stage": scores["stage"]}
            | {score: scores[score] for score in ("labels", *SCORES)}
            | {column: baseline[name]["f1"] for column, baseline in baselines.items()}
            for name, scores in metrics["annotators"].items()
        }
        self._send("table", rows=list(rows.values()))
        if not self._settings.tracking.adaptation_runs or self._settings.tracking.mode == "disabled":
            return
        for name, adaptation in adaptations.items():
            self._patience += _SECONDS_PER_ADAPTATION
            scores = {key: value for key, value in rows.get(name, {}).items() if isinstance(value, float)}
            self._send(
                "adaptation",
                run_id=f"{self._run_id}-{derive_seed(0, tracked[name], adaptation.origin):08x}",
                annotator=tracked[name],
                curve=adaptation.curve,
                summary={f"annotator/{key}": value for key, value in scores.items()}
                | {"annotator/labels_used": sum(adaptation.labels_read.values())},
            )

    def _send(self, kind: str, **content: Any) -> None:
        if self._settings.tracking.mode == "disabled":
            return
        if self._helper is None:
            self._start()
        assert self._helper is not None
        self._outbox.submit(_write, self._helper, json.dumps([kind, content]).encode() + b"\n")

    def _start(self) -> None:
        folder, tracking = Path(self._settings.out), self._settings.tracking
        names = self._data.tracked_names
        if any(name != alias for name, alias in names.items()):
            write_csv(folder / "aliases.csv", pd.DataFrame({"alias": list(names.values()), "annotator": list(names)}))
        (folder / "wandb").mkdir(parents=True, exist_ok=True)
        with (folder / "wandb" / "helper.log").open("ab") as log:
            self._helper = subprocess.Popen(
                [sys.executable, "-P", "-m", "annoshot.tracking.helper"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the training, which then ends the helper in order.
            )
        self._outbox = ThreadPoolExecutor(1)  # Its queue fills, not the pipe, while the server is slow.
        self._listener = threading.Thread(target=self._listen, args=(self._helper,), daemon=True)
        self._listener.start()
        self._send(
            "start",
            folder=str(folder),
            run_id=self._run_id,
            mode=tracking.mode,
            project=tracking.project or os.environ.get("WANDB_PROJECT", "annoshot"),
            entity=tracking.entity,
            config=self._config(),
        )

    def _listen(self, helper: "subprocess.Popen[bytes]") -> None:
        assert helper.stdout is not None
        with helper.stdout:
            for line in helper.stdout:
                self._report(f"W&B       {line.decode().strip()}")

    def _config(self) -> dict[str, Any]:
        """Returns the settings without paths or private names. They are nested, as charts expect."""
        data, encoder = self._data, Path(self._settings.model.encoder)
        config = {key: value for key, value in self._settings.flat().items() if not key.startswith(_STAYS_LOCAL)}
        config |= {
            "model.encoder": encoder.name if encoder.exists() else self._settings.model.encoder,
            "stage1.annotators": [data.tracked_names[name] for name in data.names(data.stage1)],
            "budget": len(data.stage1) / len(data.annotations.annotators),
        }
        nested: dict[str, Any] = {}
        for key, value in config.items():
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        return nested


def _write(helper: "subprocess.Popen[bytes]", message: bytes) -> None:
    assert helper.stdin is not None
    with suppress(OSError):  # A helper that has died has said why, and training goes on.
        helper.stdin.write(message)
        helper.stdin.flush()
