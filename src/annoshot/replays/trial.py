"""One campaign, replayed round by round."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Features, Indices
from annoshot.core.errors import InputError
from annoshot.core.seeds import derive_seed, random_stream
from annoshot.core.task import Task
from annoshot.corpus.annotations import Annotations
from annoshot.replays.plans import Round, load_plan
from annoshot.scoring.scores import score_annotators
from annoshot.scoring.summary import average_annotators
from annoshot.settings import Settings
from annoshot.team.fitting import TeamData
from annoshot.team.holding_out import predict_labels
from annoshot.team.labels import Items, Labels
from annoshot.team.model import Team
from annoshot.team.projection import frozen_projection

SCORED = ("f1_overall", "log_loss", "auc")
_MOST_REFERENCE_TEXTS = 1000


@dataclass(frozen=True)
class Corpus:
    """A labelled corpus with a frozen encoder's features. Its training texts are the campaign's."""

    annotations: Annotations
    features: Features
    settings: Settings

    @cached_property
    def task(self) -> Task:
        return Task(self.annotations.classes, self.annotations.ratings, self.settings.model.decision)

    @cached_property
    def training(self) -> Indices:
        return self.annotations.items_in("train")

    @cached_property
    def answers(self) -> Indices:
        """Shape (training texts, people), with -1 where the corpus has no label. No plan sees it."""
        labels = self.annotations.labels_in("train")
        answers = np.full((len(self.training), len(self.annotations.annotators)), -1)
        answers[self.training.searchsorted(labels["item"]), labels["annotator"]] = labels["label"]
        return answers

    @cached_property
    def unlabelled(self) -> TeamData:
        """As after `start`, which knows nothing of the people."""
        features = self.features[self.training]
        projection = frozen_projection(self.task, features)
        pool = Items(np.arange(len(features)), projection.coordinates(features))
        return TeamData(projection, pool, Labels.none(), np.zeros((len(self.annotations.annotators), 0)))

    def labels(self, text: Indices, person: Indices) -> Labels:
        return Labels(text, person, self.answers[text, person], np.zeros(len(text), bool))

    def replay(self, name: str, totals: list[int], repeat: int) -> list[dict[str, Any]]:
        """Returns the scores after each round. It ends early when the plan buys no more."""
        plan, data, rows = load_plan(name), self.unlabelled, []
        settings = replace(self.settings, seed=derive_seed(self.settings.seed, "replay", repeat))
        rng, is_open, team = random_stream(settings.seed, "rounds"), self.answers >= 0, data.fit()
        for total in totals:
            if not (count := min(total - len(data.labels), int(is_open.sum()))):
                break
            state = Round(self.features[self.training], data.items, data.labels, is_open.copy(), team, settings)
            text, person = (np.asarray(one, np.int64) for one in plan(state, count, rng))
            if not len(text):
                break
            left = is_open.sum()
            is_open[text, person] = False
            if len(text) > count or left - is_open.sum() != len(text):
                raise InputError(f"The plan {name} must return at most {count} different labels that are open.")
            data = replace(data, labels=data.labels + self.labels(text, person))
            team = data.fit()
            counts = {"round": total, "labels": len(data.labels), "texts": len(team.keys)}
            rows.append(counts | self._scores(team, "test", "") | self._scores(team, "val", "val_"))
        return rows

    def _scores(self, team: Team, split: str, prefix: str) -> dict[str, float]:
        asked, pool = self.annotations.labels_in(split), self.unlabelled.items
        item, person, label = (asked[name].to_numpy() for name in ("item", "annotator", "label"))
        labels, reference = (
            Labels(-1 - item, person, label, np.zeros(len(item), bool)),
            pool[:: 1 + len(pool) // _MOST_REFERENCE_TEXTS],
        )
        distinct, row = np.unique(item, return_inverse=True)
        texts = Items(labels.key, self.unlabelled.projection.coordinates(self.features[distinct])[row])
        scores: pd.DataFrame = score_annotators(predict_labels(self.task, team, texts, labels, reference))
        averages = average_annotators(scores, self.settings.scores.min_labels)
        return {prefix + key: float(averages[key]) for key in SCORED}
