"""The LightningDataModules."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from lightning import LightningDataModule

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import derive_seed
from annoshot.core.task import Task
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.subsets import check_splits, choose_stage1
from annoshot.datamodules.batches import TrainingBatches, ValidationBatches
from annoshot.datamodules.held_out import Distortion, HeldOutAnnotator
from annoshot.datamodules.plan import TrainingPlan
from annoshot.datamodules.tokens import TokenTable
from annoshot.runs.aliases import aliases, question_aliases
from annoshot.scoring.constant import constant_class
from annoshot.settings import Settings

MOST_REFERENCE_TEXTS = 1000


class AnnotatorDataModule(LightningDataModule):
    """Feeds stage 1 the labels of a few annotators and keeps the others' behind `HeldOutAnnotator`.

    All reading and tokenising happens here, so that mistakes surface before any training.

    Attributes:
        settings: With the batch size and learning rate that any unset ones come to.
        stage1: Positions in `annotations.annotators`, in the order of the model's heads.
        held_out: The positions of the other annotators.
        training_items: Positions in `annotations.items` of the texts that stage 1 learns from.
        validation_items: Likewise, of all validation texts.
        reference_items: Some or all of those. Their texts, not their labels, set every threshold.
        training_labels: Stage 1's training labels, with `annotator` as the number of a head.
        validation_labels: Likewise.
        tokens: Given those of the same texts and `model.*` settings, it tokenises nothing.
        tasks: One for each question. `task` is the first.
    """

    def __init__(self, settings: Settings, annotations: Annotations, tokens: TokenTable | None = None) -> None:
        super().__init__()
        check_splits(annotations)
        if annotations.questions and settings.stage1.imbalance == "sampling":
            raise InputError("stage1.imbalance=sampling can even out only one question's classes. Set it to base_rate.")
        self.stage1 = choose_stage1(annotations, settings.stage1, settings.seed)
        self.held_out = np.setdiff1d(np.arange(len(annotations.annotators)), self.stage1)
        self._take(annotations, settings.model.decision)
        self._check_stage1_labels()
        self.training_items: Indices = np.unique(self.training_labels["item"])
        self.settings = self.sized(settings)
        self.validation_items = annotations.items_in("val")
        self.reference_items = self.validation_items[:: math.ceil(len(self.validation_items) / MOST_REFERENCE_TEXTS)]
        self.tokens = tokens or TokenTable.of_corpus(annotations, settings.model)

    @cached_property
    def questions(self) -> "list[AnnotatorDataModule]":
        """The data of each question, with the same texts and the same people in stage 1."""
        if not self.annotations.questions:
            return [self]
        views = []
        for annotations in self.annotations.by_question:
            views.append(view := copy.copy(self))
            view.trainer = None
            view._take(annotations, self.settings.model.decision)
        return views

    @cached_property
    def plan(self) -> TrainingPlan:
        stage1 = self.settings.stage1
        assert stage1.batch_size is not None
        sampling = stage1.imbalance == "sampling"
        return TrainingPlan(self.training_labels, stage1.batch_size, self.settings.seed, stage1.batch_unit, sampling)

    @property
    def class_counts(self) -> Indices:
        """Shape (heads, classes of all questions): how often an epoch shows each to each head."""
        return np.hstack([own.plan.class_counts(len(self.stage1), len(own.task.classes)) for own in self.questions])

    @property
    def constant_class(self) -> int:
        """What the simplest baseline always says: the positive class, or else the most frequent in training."""
        return constant_class(self.plan.label, len(self.task.classes))

    @cached_property
    def tokens_a_step(self) -> float:
        """The mean number of tokens in an optimiser step, over all devices together."""
        return float(self.tokens.lengths[self.training_items].sum() / self.plan.steps_per_epoch)

    def sized(self, settings: Settings) -> Settings:
        """Returns settings in which an unset batch size follows the size of this corpus."""
        return replace(settings, stage1=settings.stage1.sized_for(len(self.training_items)))

    def for_member(self, member: int) -> "AnnotatorDataModule":
        """Returns the same labels with a member's own seed. The first member has the run's."""
        if member == 0:
            return self
        stage1 = replace(self.settings.stage1, annotators=self.names(self.stage1))
        settings = replace(self.settings, seed=derive_seed(self.settings.seed, "member", member), stage1=stage1)
        return AnnotatorDataModule(settings, self.annotations, self.tokens)

    def names(self, annotators: Indices) -> list[str]:
        """Returns the names of these annotators."""
        return [self.annotations.annotators[annotator] for annotator in annotators]

    @cached_property
    def tracked_names(self) -> dict[str, str]:
        """What loggers call each annotator: an alias, unless the names are public or allowed."""
        return aliases(self.annotations.annotators, self.annotations.public_names or self.settings.tracking.real_names)

    @property
    def tracked_questions(self) -> dict[str, str]:
        """Likewise, each of several questions."""
        is_public = self.annotations.public_names or self.settings.tracking.real_names
        return question_aliases([question.name for question in self.annotations.questions], is_public)

    def held_out_annotator(self, annotator: int, distort: Distortion | None = None) -> HeldOutAnnotator:
        """Returns access to one annotator's labels, with none read yet."""
        training, validation = (self._labels_of(annotator, split) for split in ("train", "val"))
        return HeldOutAnnotator(training, validation, self._stage1_votes, distort)

    def items_to_predict(self, annotator: int) -> Indices:
        """Returns the validation and test items that this annotator labelled, in order."""
        return np.union1d(*(self._labels_of(annotator, split)["item"] for split in ("val", "test")))

    def train_dataloader(self) -> TrainingBatches:
        trainer = self.trainer
        if trainer is None:
            return TrainingBatches(self.tokens, self.plan, lambda: 0, rank=0, world_size=1, accumulation=1)
        return TrainingBatches(
            self.tokens,
            self.plan,
            lambda: trainer.global_step,
            trainer.global_rank,
            trainer.world_size,
            trainer.accumulate_grad_batches,
            self._on_gpu,
        )

    def val_dataloader(self) -> ValidationBatches:
        rank, world_size = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return ValidationBatches(self.tokens, self.validation_items, rank, world_size, self._on_gpu)

    @property
    def _on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    @cached_property
    def _stage1_votes(self) -> Indices:
        return self.annotations.votes(self.training_labels)

    @cached_property
    def _label_rows(self) -> dict[Any, Any]:
        labels = self.annotations.labels
        return labels.groupby(["annotator", self.annotations.items["split"].to_numpy()[labels["item"]]]).indices

    def _take(self, annotations: Annotations, decision: str) -> None:
        """Sets all that depends on the labels."""
        for derived in ("plan", "tokens_a_step", "_stage1_votes", "_label_rows"):
            vars(self).pop(derived, None)
        self.annotations = annotations
        self.tasks = [Task(own.classes, own.ratings, decision) for own in annotations.by_question]
        self.task = self.tasks[0]
        self.training_labels, self.validation_labels = self._stage1_labels("train"), self._stage1_labels("val")

    def _labels_of(self, annotator: int, split: str) -> pd.DataFrame:
        return self.annotations.labels.take(self._label_rows.get((annotator, split), []))

    def _stage1_labels(self, split: str) -> pd.DataFrame:
        labels = self.annotations.labels_in(split)
        labels = labels[labels["annotator"].isin(self.stage1)]
        return labels.assign(annotator=np.searchsorted(self.stage1, labels["annotator"]))

    def _check_stage1_labels(self) -> None:
        if idle := self.names(np.delete(self.stage1, self.training_labels["annotator"].unique())):
            raise InputError(f"No training labels from {listing(idle)}. Name others in stage1.annotators.")
        if self.validation_labels.empty:
            raise InputError(
                f"No validation labels from {listing(self.names(self.stage1))}, so no epoch can be chosen. "
                "Name others in stage1.annotators."
            )
        for kind, labels in {"training": self.training_labels, "validation": self.validation_labels}.items():
            answered = set(labels["question"].unique()) if self.annotations.questions else set()
            if idle := [own.name for number, own in enumerate(self.annotations.questions) if number not in answered]:
                raise InputError(
                    f"No {kind} labels from {listing(self.names(self.stage1))} for {listing(idle)}. "
                    "Name others in stage1.annotators."
                )


class _CorpusDataModule(AnnotatorDataModule):
    corpus: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, read_corpus(replace(settings.data, corpus=self.corpus)))


class BrexitDataModule(_CorpusDataModule):
    """HS-Brexit from `data.path`, or downloaded."""

    corpus = "brexit"


class MFSCDataModule(_CorpusDataModule):
    """MFSC from `data.path`, or downloaded."""

    corpus = "mfsc"


class DemoDataModule(_CorpusDataModule):
    """The generated corpus with simulated annotators."""

    corpus = "demo"
