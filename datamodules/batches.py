"""Turning a plan into tensors, for one process or for one rank of several."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from annoshot.core.arrays import Indices
from annoshot.core.seeds import derive_seed
from annoshot.datamodules.plan import TrainingPlan
from annoshot.datamodules.tokens import PackedTexts, TokenTable


class LabelledBatch(NamedTuple):
    """Texts, each present once, and all of their labels.

    Attributes:
        texts: The packed texts.
        text: For each label, its text's number in `texts`.
        annotator: For each label, its head.
        label: Class indices. With several questions, a column for each.
        label_weight: Scales the summed loss so that the mean over shards is the whole step's mean.
        seed: Seeds this batch's dropout.
    """

    texts: PackedTexts
    text: torch.Tensor
    annotator: torch.Tensor
    label: torch.Tensor
    label_weight: float
    seed: int


class ValidationBatch(NamedTuple):
    """Texts to encode. `rows` gives their places among the validation items; a filler has none."""

    texts: PackedTexts
    rows: torch.Tensor


def labelled_batch(
    tokens: TokenTable, plan: TrainingPlan, step: int, shard: int = 0, shards: int = 1, gpu: bool = False
) -> LabelledBatch:
    """Returns one shard of a step's texts, dealt by length so that shards cost about the same."""
    rows = plan.rows(step)
    items = np.unique(plan.item[rows])
    own_items = np.sort(items[np.argsort(-tokens.lengths[items], kind="stable")][shard::shards])
    own = rows[np.isin(plan.item[rows], own_items)]
    return LabelledBatch(
        texts=tokens.pack(own_items if len(own_items) else plan.item[:1], gpu),  # An idle rank must still step.
        text=torch.from_numpy(np.searchsorted(own_items, plan.item[own])),
        annotator=torch.from_numpy(plan.annotator[own]),
        label=torch.from_numpy(plan.label[own]).long(),
        label_weight=shards / max(len(rows), 1),
        seed=derive_seed(plan.seed, "dropout", step, shard),
    )


@dataclass
class TrainingBatches:
    """One rank's batches. It is not a DataLoader, so Lightning neither reshuffles nor reshards it."""

    tokens: TokenTable
    plan: TrainingPlan
    next_step: Callable[[], int]
    rank: int
    world_size: int
    accumulation: int
    gpu: bool = False

    def __len__(self) -> int:
        return self.plan.steps_per_epoch * self.accumulation

    def __iter__(self) -> Iterator[LabelledBatch]:
        # A generator reads the step at the first batch, after Lightning has restored a checkpoint.
        first, shards = self.next_step(), self.world_size * self.accumulation
        for step in range(first, first + self.plan.steps_per_epoch):
            for shard in range(self.rank, shards, self.world_size):
                yield labelled_batch(self.tokens, self.plan, step, shard, shards, self.gpu)

    def state_dict(self) -> dict[str, int]:
        """Tells Lightning that mid-epoch resuming works. The step is all the state there is."""
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        pass


@dataclass
class ValidationBatches:
    """One rank's share of the validation texts. Fillers give every rank the same number of batches."""

    tokens: TokenTable
    items: Indices
    rank: int
    world_size: int
    gpu: bool = False

    def __post_init__(self) -> None:
        groups = self.tokens.inference_groups(self.items, self.gpu)
        groups += [np.arange(0)] * (-len(groups) % self.world_size)
        self._groups = groups[self.rank :: self.world_size]

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[ValidationBatch]:
        for rows in self._groups:
            texts = self.tokens.pack(self.items[rows] if len(rows) else self.items[:1], self.gpu)
            yield ValidationBatch(texts, torch.from_numpy(rows))
