"""A study's results, arranged for its report."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from annoshot.corpus.subsets import trainable
from annoshot.reporting.published import Published
from annoshot.scoring.agreement import fleiss_kappa, kappa_with_group
from annoshot.scoring.constant import CONSTANT_TITLES, constant_baseline
from annoshot.scoring.summary import summarise
from annoshot.studies.grid import usual_k
from annoshot.studies.results import StudyResults
from annoshot.studies.setups import few_shot, where


class StudyView:
    """The setups that a study planned, and the choices that all parts of its report share.

    Attributes:
        sizes: With `methods`, `samplers`, `ks` and `curves`, the axes of the grid.
        team_size: How many annotators could be in stage 1. A size over that is a budget.
    """

    def __init__(self, results: StudyResults) -> None:
        self.results, self.annotations = results, results.annotations
        self.setups, adapted = results.setups, few_shot(results.setups)
        self.sizes: list[int] = sorted(set(where(self.setups, model="two_stage")["size"].tolist()))
        self.methods: list[str] = list(adapted["method"].unique())
        self.samplers: list[str] = list(adapted["sampler"].unique())
        self.ks: list[int] = sorted(set(adapted["k"].tolist()))
        self.main_method, self.main_sampler = next(iter(self.methods), ""), results.main_sampler
        self.curves: list[str] = [curve for curve in self.setups["forgetting"].unique() if curve != "none"]
        self.team_size = len(trainable(self.annotations))
        self.published = Published.for_corpus(results.settings["data.corpus"], self.annotations.classes)
        self.constant_title = CONSTANT_TITLES[constant_baseline(len(self.annotations.classes))]
        self.f1_title = "F1" if len(self.annotations.classes) == 2 else "macro-F1"
        self.headline_title = f"{'Overall' if results.headline == 'f1_overall' else 'Pooled'} {self.f1_title}"
        self.has_seeds = len(results.branches[0].seeds) > 1

    def budget(self, size: int) -> str:
        return f"{size / self.team_size:.0%} ({size} of {self.team_size})"

    def main_sampler_and(self, papers: str) -> list[str]:
        """Returns the main sampler, and the one that the paper uses at some point if the study has it."""
        if papers in self.samplers and papers != self.main_sampler:
            return [self.main_sampler, papers]
        return [self.main_sampler]

    def caption(self, *sentences: str) -> str:
        """Returns the caption of means over annotators, which says so if they leave some out."""
        return " ".join(filter(None, [*sentences, self.results.coverage_note]))

    @property
    def usual_k(self) -> int:
        return usual_k(self.ks)

    def setup(self, **values: Any) -> dict[Any, Any] | None:
        """Returns the one setup with these values, or None if it is not in the grid."""
        wanted = ({"forgetting": "none"} | values).items()
        return next((row for row in self._setup_rows if all(row[name] == value for name, value in wanted)), None)

    @cached_property
    def _setup_rows(self) -> list[dict[Any, Any]]:
        return self.setups.to_dict("records")

    @cached_property
    def constant_scores(self) -> dict[str, Any]:
        """The `summarise` of the constant baseline."""
        predictions = self.results.constant_predictions().rename(columns={"item": "item_id"}).assign(stage="mtl")
        return summarise(predictions, self.annotations.ratings, self.results.settings["scores.min_labels"])

    @cached_property
    def newcomers(self) -> pd.DataFrame:
        """A row for each held-out annotator, subset and few-shot variant, with their F1 averaged over seeds.

        `within` is Fleiss' kappa among the subset, and `between` that of the newcomer with it, on training labels.
        """
        rows = few_shot(self.results.annotators, stage="fs")
        table = rows.groupby(["branch", "size", "annotator", "method", "sampler", "k"], as_index=False)[["f1"]].mean()
        labels = self.annotations.labels_in("train")
        item, who, label = (labels[name].to_numpy() for name in ("item", "annotator", "label"))
        rows_of = labels.groupby("annotator").indices
        kappas = []
        for branch, annotator in table[["branch", "annotator"]].drop_duplicates().groupby("branch")["annotator"]:
            members = np.isin(who, self.results.branches[int(str(branch))].model.annotators)
            within = fleiss_kappa(votes := self.annotations.votes(labels[members]))
            for newcomer in annotator:
                own = rows_of.get(newcomer, np.arange(0))
                rate = np.mean(label[own] == self.results.constant_class) if len(own) else np.nan
                kappas.append((branch, newcomer, within, kappa_with_group(label[own], votes[item[own]]), rate))
        return table.merge(pd.DataFrame(kappas, columns=["branch", "annotator", "within", "between", "rate"]))
