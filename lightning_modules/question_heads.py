"""Heads for several questions. Their logits are those of all the questions' classes, side by side."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from annoshot.core.arrays import Indices
from annoshot.core.seeds import derive_seed
from annoshot.core.task import Task
from annoshot.lightning_modules.heads import BUILT_IN_HEADS, AnnotatorHeads, Heads, load_heads, new_heads, take_rows


class QuestionHeads(Heads):
    """`AnnotatorHeads` for each question, in the same few tensors, so that more questions add no kernels."""

    offset_scale: torch.Tensor
    moves: torch.Tensor

    def __init__(self, annotators: int, classes: Sequence[int], width: int, ratings: Sequence[Sequence[float]]) -> None:
        super().__init__(annotators, sum(classes), width)
        self._questions = list(zip(classes, ratings, strict=True))
        moves = [AnnotatorHeads(0, count, 0, own).moves for count, own in self._questions]
        self._outputs, self._classes = class_slices([*map(len, moves)]), class_slices(classes)
        self.register_buffer("moves", torch.block_diag(*moves), persistent=False)
        self.shared = nn.Parameter(torch.zeros(len(self.moves), width))
        self.offset = nn.Parameter(torch.zeros(annotators, len(self.moves), width))
        self.bias = nn.Parameter(torch.zeros(annotators, sum(classes)))
        self.register_buffer("offset_scale", torch.ones(annotators, len(self.moves), 1))

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        weights = self.shared + self.offset_scale[annotator] * take_rows(self.offset, annotator)
        outputs = (weights * features[:, None]).sum(dim=2)
        return (outputs[:, :, None] * self.moves).sum(dim=1) + take_rows(self.bias, annotator)

    @torch.no_grad()
    def initialise(self, class_counts: Indices, texts: int, seed: int) -> None:
        for number, (outputs, classes) in enumerate(zip(self._outputs, self._classes, strict=True)):
            own = self.of_question(number)
            own.initialise(class_counts[:, classes], texts, derive_seed(seed, "question", number))
            self.shared[outputs], self.bias[:, classes] = own.shared, own.bias
            self.offset_scale[:, outputs] = own.offset_scale

    @torch.no_grad()
    def of_question(self, number: int) -> AnnotatorHeads:
        """Returns a copy of one question's part."""
        (classes, ratings), outputs = self._questions[number], self._outputs[number]
        own = AnnotatorHeads(len(self.bias), classes, self.shared.shape[1], ratings).to(self.bias.device)
        own.shared.copy_(self.shared[outputs])
        own.offset.copy_(self.offset[:, outputs])
        own.bias.copy_(self.bias[:, self._classes[number]])
        own.offset_scale.copy_(self.offset_scale[:, outputs][:, :1])
        return own


class SomeClasses(nn.Module):
    """One question's logits from a user's own heads."""

    def __init__(self, heads: nn.Module, classes: slice) -> None:
        super().__init__()
        self.heads, self._classes = heads, classes

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.heads(features, annotator)[:, self._classes]
        return logits


def heads_for(name: str, annotators: int, tasks: Sequence[Task], width: int) -> Heads:
    """Returns the heads that a value of `model.heads` names, for one question or several."""
    classes = [len(task.classes) for task in tasks]
    if len(tasks) == 1:
        return new_heads(name, annotators, tasks[0], width)
    if name in BUILT_IN_HEADS:
        return QuestionHeads(annotators, classes, width, [task.ratings if name == "auto" else () for task in tasks])
    return load_heads(name)(annotators, sum(classes), width)


def build_heads(name: str, tasks: Sequence[Task], class_counts: Indices, width: int, texts: int, seed: int) -> Heads:
    """Returns new heads whose first weights depend on the seed alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        heads = heads_for(name, len(class_counts), tasks, width)
        heads.initialise(class_counts, texts, seed)
    return heads


def heads_by_question(heads: nn.Module, classes: Sequence[int]) -> list[nn.Module]:
    """Divides heads, given each question's number of classes."""
    if len(classes) < 2:
        return [heads]
    if type(heads) is QuestionHeads:
        return list(map(heads.of_question, range(len(classes))))
    return [SomeClasses(heads, own) for own in class_slices(classes)]


def class_slices(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for end, size in zip(np.cumsum(sizes).tolist(), sizes, strict=True)]
