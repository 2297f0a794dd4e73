"""A Lightning logger for W&B that decides what may leave the machine."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from annoshot.core.json_values import json_ready
from annoshot.datamodules import AnnotatorDataModule
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.results import MOST_TRACKED_ANNOTATORS, Results, question_scores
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
        self._questions = data.tracked_questions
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
    def log_results(self, results: Results, adaptations: Sequence[dict[str, Adaptation]]) -> None:
        """Sends the table of annotators, and a run for each adaptation. With several questions, a table of those."""
        rows, groups = [], []
        for question, own in (results.questions or {"": results}).items():
            asked, metrics = {"question": self._questions[question]} if results.questions else {}, own.metrics
            for name, scores in metrics["annotators"].items():
                baselines = {
                    f"f1_{key}": other["annotators"][name]["f1"] for key, other in metrics["baselines"].items()
                }
                rows.append({"annotator": self._aliases[name], **asked, **scores, **baselines})
            if large := [group for group in metrics["groups"] if group["annotators"] >= FEWEST_IN_A_TRACKED_GROUP]:
                # A difference from all the others could give away the score of a small group.
                groups.append(flat_groups(large).drop(columns=["f1_gap", "f1_gap_low", "f1_gap_high"]).assign(**asked))
        table = pd.DataFrame(rows)
        self.table("annotators", json_ready(table.to_dict("records")))
        if results.questions:
            self.table(
                "questions",
                json_ready(question_scores(results.metrics).rename(self._questions).reset_index().to_dict("records")),
            )
        if groups and self._tracking.traits:
            self.table("groups", json_ready(pd.concat(groups).to_dict("records")))
        if self._tracking.adaptation_runs and len(self._aliases) <= MOST_TRACKED_ANNOTATORS:
            for name in adaptations[0]:
                scores = table[table["annotator"] == self._aliases[name]].select_dtypes(float).mean().dropna()
                self._log_adaptation(self._aliases[name], [own[name] for own in adaptations], scores.to_dict())

    def _log_adaptation(self, alias: str, adaptations: list[Adaptation], scores: dict[Any, float]) -> None:
        """The scores and the curve are means over the questions."""
        summary = {f"annotator/{key}": value for key, value in scores.items()}
        summary["annotator/labels_used"] = sum(sum(own.labels_read.values()) for own in adaptations)
        points = pd.concat(pd.DataFrame(own.curve) for own in adaptations).groupby(level=0).mean().to_dict("records")
        curve = [
            {"adapt/epoch": epoch} | {f"adapt/{key}": value for key, value in point.items()}
            for epoch, point in enumerate(points, start=1)
        ]
        self.child(alias, "adapt", {"annotator": alias}, "adapt/epoch", curve, summary, version=adaptations[0].digest)
