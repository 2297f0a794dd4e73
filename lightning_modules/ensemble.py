"""Several trained networks as one, whose logits are the mean of theirs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from annoshot.core.arrays import Indices
from annoshot.datamodules.tokens import PackedTexts
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.heads import AnnotatorHeads
from annoshot.lightning_modules.network import AnnotatorNetwork


class EncoderEnsemble(TextEncoder):
    """Lays its members' features side by side."""

    def __init__(self, members: Sequence[TextEncoder]) -> None:
        super().__init__(members[0].transformer, members[0].pooling)
        self._members = list(members)
        self.registered_members = nn.ModuleList(members)

    @property
    def width(self) -> int:
        return sum(member.width for member in self._members)

    @property
    def packable(self) -> bool:
        return False  # Each member packs for itself. CUDA graphs are recorded for one transformer only.

    def train_only_rows(self, ids: Indices) -> None:
        for member in self._members:
            member.train_only_rows(ids)

    def forward(self, texts: PackedTexts) -> torch.Tensor:
        return torch.cat([member(texts) for member in self._members], dim=1)

    def encode(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.cat([member.encode(*args, **kwargs) for member in self._members], dim=1)


class HeadsEnsemble(nn.Module):
    """Gives each member's heads that member's features."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        parts = zip(self.members, features.chunk(len(self.members), dim=1), strict=True)
        return torch.stack([heads(own, annotator) for heads, own in parts]).mean(dim=0)


def ensemble(networks: Sequence[AnnotatorNetwork]) -> AnnotatorNetwork:
    """Returns one network for all these members. A lone member stands for itself."""
    if len(networks) == 1:
        return networks[0]
    heads = [network.heads for network in networks]
    linear = [own for own in heads if type(own) is AnnotatorHeads]
    encoder = EncoderEnsemble([network.encoder for network in networks])
    return AnnotatorNetwork(encoder, _merged(linear) if linear else HeadsEnsemble(heads))


def ensembles(members: Sequence[AnnotatorNetwork]) -> list[AnnotatorNetwork]:
    """Returns an `ensemble` for each question."""
    return [ensemble(own) for own in zip(*(member.by_question() for member in members), strict=True)]


@torch.no_grad()
def _merged(members: Sequence[AnnotatorHeads]) -> AnnotatorHeads:
    """The mean of linear heads is itself linear in the joined features."""
    first = members[0]
    annotators, classes = first.bias.shape
    merged = AnnotatorHeads(annotators, classes, first.shared.shape[1] * len(members), first.ratings).to(first.bias)
    merged.shared.copy_(torch.cat([own.shared for own in members], dim=-1) / len(members))
    merged.offset.copy_(torch.cat([own.offset_scale * own.offset for own in members], dim=-1) / len(members))
    merged.bias.copy_(torch.stack([own.bias for own in members]).mean(dim=0))
    return merged
