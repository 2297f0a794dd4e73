"""The annotators' classifiers: their contract, and the built-in linear ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from annoshot.core.arrays import Indices
from annoshot.core.plugins import import_subclass
from annoshot.core.task import Task
from annoshot.runs.upgrades import upgrade_heads

BUILT_IN_HEADS = ("auto", "linear")
_LABELS_FOR_OWN_BASE_RATE = 30
_LABELS_FOR_FULL_OFFSET = 500


class Heads(nn.Module, ABC):
    """A classifier for each annotator, over the encoder's features. `model.heads` can name a subclass.

    Training, every score and `predict` all call its `forward`.
    """

    def __init__(self, annotators: int, classes: int, width: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        """Returns logits of shape (labels, classes) from each label's features and head number."""

    def initialise(self, class_counts: Indices, texts: int, seed: int) -> None:  # noqa: B027
        """May set the first weights, given how often each annotator gave each class and the number of texts."""


class AnnotatorHeads(Heads):
    """A shared linear classifier plus each annotator's offset.

    All are in one tensor, so a step costs the same whoever is in the batch.

    Given `ratings`, a text sets only a position on the scale and a spread around it, however many points the
    scale has. Each annotator's bias for each point is their own use of the scale.
    """

    offset_scale: torch.Tensor
    moves: torch.Tensor

    def __init__(self, annotators: int, classes: int, width: int, ratings: Sequence[float] = ()) -> None:
        super().__init__(annotators, classes, width)
        self.ratings = tuple(ratings)
        self.register_buffer("moves", _moves(ratings) if ratings else torch.eye(classes), persistent=False)
        self.shared = nn.Parameter(torch.zeros(len(self.moves), width))
        self.offset = nn.Parameter(torch.zeros(annotators, len(self.moves), width))
        self.bias = nn.Parameter(torch.zeros(annotators, classes))
        # Adam moves a rarely seen offset furthest, so it would memorise its few labels unless scaled down.
        self.register_buffer("offset_scale", torch.ones(annotators, 1, 1))

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        weights = self.shared + self.offset_scale[annotator] * take_rows(self.offset, annotator)
        logits = (weights * features[:, None]).sum(dim=2)
        if self.ratings:
            logits = (logits[:, :, None] * self.moves).sum(dim=1)  # Autocast would round a product of matrices.
        return logits + take_rows(self.bias, annotator)

    @torch.no_grad()
    def initialise(self, class_counts: Indices, texts: int, seed: int) -> None:
        """Starts each head at its annotator's base rate, so the encoder need not learn their imbalance."""
        self.shared.normal_(std=0.02, generator=torch.Generator().manual_seed(seed))
        labels = class_counts.sum(axis=1, keepdims=True)
        borrowed = (_LABELS_FOR_OWN_BASE_RATE - labels).clip(0) * class_counts.sum(axis=0) / labels.sum()
        log_counts = torch.from_numpy(class_counts + borrowed + 1).float().log()
        self.bias.copy_(log_counts - log_counts.mean(dim=1, keepdim=True))
        self.offset_scale.copy_(torch.from_numpy(labels / min(texts, _LABELS_FOR_FULL_OFFSET)).clip(max=1)[:, None])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        upgrade_heads(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _moves(ratings: Sequence[float]) -> torch.Tensor:
    """Returns shape (2, classes): what a higher position and a wider spread add to each point's logit."""
    position = 2 * (torch.tensor(ratings) - ratings[0]) / (ratings[-1] - ratings[0]) - 1
    return torch.stack([position, position**2 - 0.5])


def load_heads(name: str) -> type[Heads]:
    """Returns the class that a value of `model.heads` names."""
    return AnnotatorHeads if name in BUILT_IN_HEADS else import_subclass("model.heads", name, Heads)  # type: ignore[type-abstract]


def new_heads(name: str, annotators: int, task: Task, width: int) -> Heads:
    """Returns the heads that a value of `model.heads` names."""
    if name == "auto":
        return AnnotatorHeads(annotators, len(task.classes), width, task.ratings)
    return load_heads(name)(annotators, len(task.classes), width)


def setting_for(heads: nn.Module) -> str:
    """Returns the value of `model.heads` that builds such heads."""
    if type(heads) is AnnotatorHeads:
        return "auto" if heads.ratings else "linear"
    return f"{type(heads).__module__}:{type(heads).__qualname__}"


def take_rows(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Returns `table[rows]`, with a backward pass that adds in a fixed order on GPUs too."""
    return nn.functional.embedding(rows, table.flatten(1)).view(len(rows), *table.shape[1:])
