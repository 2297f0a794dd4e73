"""The encoder and heads together, with the loss and optimiser that both stages use."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from annoshot.datamodules.batches import LabelledBatch
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.graphs import replayed
from annoshot.lightning_modules.heads import AnnotatorHeads, take_rows
from annoshot.lightning_modules.optimizer import AdamW
from annoshot.lightning_modules.question_heads import QuestionHeads, class_slices, heads_by_question
from annoshot.lightning_modules.step_graphs import replayed_step
from annoshot.lightning_modules.vocabulary import trainable


class AnnotatorNetwork(nn.Module):
    """A shared encoder with a head per annotator.

    Attributes:
        full_graphs: As the setting `stage1.full_graphs`.
        classes: With several questions, how many each has.
    """

    _class_places: torch.Tensor

    def __init__(
        self, encoder: TextEncoder, heads: nn.Module, full_graphs: bool = False, classes: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = heads
        self.full_graphs = full_graphs
        self.classes = tuple(classes)
        if len(classes) > 1:  # A row for each question. Its padding points just past the last logit.
            places = torch.full((len(classes), max(classes)), sum(classes))
            for row, own in zip(places, class_slices(classes), strict=True):
                row[: own.stop - own.start] = torch.arange(own.start, own.stop)
            self.register_buffer("_class_places", places, persistent=False)

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    @property
    def is_static(self) -> bool:
        """Whether every step is known to give every parameter a gradient, and to change no buffer."""
        return self.encoder.packable and type(self.heads) in (AnnotatorHeads, QuestionHeads)

    def by_question(self) -> "list[AnnotatorNetwork]":
        """Returns a network for each question. All have this very encoder."""
        if len(self.classes) < 2:
            return [self]
        return [
            AnnotatorNetwork(self.encoder, own, self.full_graphs) for own in heads_by_question(self.heads, self.classes)
        ]

    def loss(self, batch: LabelledBatch, whole_step: bool = False) -> torch.Tensor:
        """Returns the cross-entropy of the labels that exist. Each text is encoded once for all of them.

        Args:
            batch: On the network's device.
            whole_step: Neither another batch nor DDP adds to its gradients, which allows the default CUDA graphs.
        """
        # Dropout then depends on the batch alone, which makes a resumed run exact.
        on_cuda = self.device.type == "cuda"
        (torch.cuda.default_generators[self.device.index] if on_cuda else torch.default_generator).manual_seed(
            batch.seed
        )
        if self.full_graphs:
            features = replayed(self.encoder, batch.texts)
        elif whole_step:
            features = replayed_step(self.encoder, batch.texts)
        else:
            features = self.encoder(batch.texts)
        logits = self.heads(take_rows(features, batch.text), batch.annotator)
        if batch.label.ndim > 1:
            logits = nn.functional.pad(logits, (0, 1), value=-math.inf)[:, self._class_places].flatten(0, 1)
        return nn.functional.cross_entropy(logits, batch.label.flatten(), reduction="sum") * batch.label_weight

    def optimizer(self, lr: float, head_lr: float | None, weight_decay: float, fused: bool = True) -> torch.optim.AdamW:
        """Returns AdamW that spares biases and norms from decay."""

        def groups(parameters: Iterable[tuple[str, nn.Parameter]], rate: float) -> list[dict[str, object]]:
            decayed: dict[bool, list[nn.Parameter]] = {True: [], False: []}
            for name, parameter in parameters:
                if parameter.requires_grad:
                    decayed[parameter.ndim > 1 and name != "bias"].append(parameter)
            return [
                {"params": members, "lr": rate, "weight_decay": weight_decay * decays}
                for decays, members in decayed.items()
            ]

        kind = AdamW if self.full_graphs else torch.optim.AdamW
        return kind(
            groups(self.encoder.named_parameters(), lr) + groups(self.heads.named_parameters(), head_lr or lr),
            fused=fused,
        )


def snapshot(module: nn.Module) -> list[torch.Tensor]:
    """Returns a copy of the weights that training changes."""
    return [parameter.detach().clone() for parameter in trainable(module)]


@torch.no_grad()
def restore(module: nn.Module, weights: Sequence[torch.Tensor]) -> None:
    """Puts a `snapshot` back, in place."""
    torch._foreach_copy_([*trainable(module)], list(weights))
