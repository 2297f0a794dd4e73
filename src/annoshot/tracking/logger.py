"""A Lightning logger for W&B that decides what may leave the machine."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from annoshot.core.json_values import json_ready
from annoshot.datamodules import AnnotatorDataModule
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.results import MOST_TRACKED_ANNOTATORS, Results
from annoshot.scoring.groups import FEWEST_IN_A_TRACKED_GROUP, flat_groups
from annoshot.settings import Settings
from annoshot.tracking.privacy import shareable_config
from annoshot.tracking.relay import Relay


class WandbTracker(Relay, Logger):
    """Logs a run. Use it as a context manager around `fit`: leaving it ends the W&B run.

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
        config = shareable_config(settings) | {
            "stage1.annotators": [data.tracked_names[name] for name in data.names(data.stage1)],
            "budget": len(data.stage1) / len(data.annotations.annotators),
        }
        run_id = run_id or secrets.token_hex(6)
        # Later, a member's own Trainer makes any rank look like the first.
        self._is_first_rank = getattr(rank_zero_only, "rank", 0) == 0
        Logger.__init__(self)
        Relay.__init__(self, settings.out, settings.tracking, run_id, "train", config, report, data.tracked_names)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        if self._is_first_rank:
            super().__exit__(kind, error, traceback)

    @property
    def name(self) -> str:
        return "wandb"

    @property
    def version(self) -> str:
        return self._run_id

    @rank_zero_only
    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing: the config comes from the settings, which can be screened."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.log({**metrics, "trainer/global_step": step or 0})

    @rank_zero_only
    def log_results(self, results: Results, adaptations: dict[str, Adaptation]) -> None:
        """Sends the table of annotators, and a run for each adaptation."""
        rows = {}
        for name, scores in results.metrics["annotators"].items():
            rows[name] = {"annotator": self._aliases[name], **scores}
            for baseline, summary in results.metrics["baselines"].items():
                rows[name][f"f1_{baseline}"] = summary["annotators"][name]["f1"]
        self.table("annotators", list(rows.values()))
        groups = [group for group in results.metrics["groups"] if group["annotators"] >= FEWEST_IN_A_TRACKED_GROUP]
        if groups and self._tracking.traits:
            # A difference from all the others could give away the score of a small group.
            shown = flat_groups(groups).drop(columns=["f1_gap", "f1_gap_low", "f1_gap_high"])
            self.table("groups", json_ready(shown.to_dict("records")))
        if self._tracking.adaptation_runs and len(self._aliases) <= MOST_TRACKED_ANNOTATORS:
            for name, adaptation in adaptations.items():
                self._log_adaptation(self._aliases[name], adaptation, rows.get(name, {}))

    def _log_adaptation(self, alias: str, adaptation: Adaptation, row: dict[str, Any]) -> None:
        summary = {f"annotator/{key}": value for key, value in row.items() if isinstance(value, float)}
        summary["annotator/labels_used"] = sum(adaptation.labels_read.values())
        curve = [
            {"adapt/epoch": epoch} | {f"adapt/{key}": value for key, value in point.items()}
            for epoch, point in enumerate(adaptation.curve, start=1)
        ]
        self.child(alias, "adapt", {"annotator": alias}, "adapt/epoch", curve, summary, version=adaptation.digest)
