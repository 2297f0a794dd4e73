"""Calibrating, averaging and evaluating trained heads.

Any heads go through their own `forward`. The built-in ones, but not their subclasses, have a closed form.
"""

import copy

import numpy as np
import torch
from torch import nn

from annoshot.core.arrays import Features, Floats
from annoshot.lightning_modules.heads import AnnotatorHeads
from annoshot.team.calibration import Calibration
from annoshot.team.heads import LinearHeads, TrainedHeads
from annoshot.team.odds import from_logits, to_logits

_MOST_HEADS_AVERAGED = 50
_TEXTS_AT_ONCE = 2048


@torch.no_grad()
def calibrated(heads: nn.Module, calibration: Calibration | None) -> nn.Module:
    """Returns heads with the calibration applied, and leaves these as they are."""
    if calibration is None:
        return heads
    shifts = torch.from_numpy(to_logits(calibration.shifts)).to(next(heads.parameters()))
    if type(heads) is not AnnotatorHeads:
        return _Rescaled(heads, calibration.scale, shifts)
    rescaled = copy.deepcopy(heads)
    for parameter in rescaled.parameters():
        parameter.mul_(calibration.scale)
    rescaled.bias.add_(shifts)
    return rescaled


@torch.no_grad()
def mean_head(heads: nn.Module, annotators: int) -> nn.Module:
    """Returns a new single head that averages these heads' logits: where a newcomer starts."""
    if type(heads) is not AnnotatorHeads:
        return _Averaged(copy.deepcopy(heads), annotators)
    head = AnnotatorHeads(1, heads.bias.shape[1], heads.shared.shape[1], heads.ratings).to(heads.shared.device)
    head.shared.copy_(heads.shared + (heads.offset_scale * heads.offset).mean(dim=0))
    head.bias.copy_(heads.bias.mean(dim=0))
    return head


@torch.no_grad()
def frozen(heads: nn.Module, annotators: int) -> TrainedHeads:
    """Returns a copy of the heads that works on arrays."""
    if type(heads) is not AnnotatorHeads:
        return _ModuleHeads(copy.deepcopy(heads).cpu().eval(), annotators)
    weights = (heads.shared + heads.offset_scale * heads.offset).cpu().double().numpy()
    bias = heads.bias.cpu().double().numpy()
    if heads.ratings:
        return LinearHeads(weights, from_logits(bias), from_logits(heads.moves.cpu().double().numpy()))
    return LinearHeads(from_logits(weights.swapaxes(1, 2)).swapaxes(1, 2).copy(), from_logits(bias))


class _Rescaled(nn.Module):
    shifts: torch.Tensor

    def __init__(self, heads: nn.Module, scale: float, shifts: torch.Tensor) -> None:
        super().__init__()
        self.heads, self.scale = heads, scale
        self.register_buffer("shifts", shifts)

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.scale * self.heads(features, annotator) + self.shifts[annotator]
        return logits


class _Averaged(nn.Module):
    def __init__(self, heads: nn.Module, annotators: int) -> None:
        super().__init__()
        self.heads = heads
        self._averaged = range(0, annotators, 1 + (annotators - 1) // _MOST_HEADS_AVERAGED)

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        logits = [self.heads(features, torch.full_like(annotator, head)) for head in self._averaged]
        return torch.stack(logits).mean(dim=0)


class _ModuleHeads(TrainedHeads):
    def __init__(self, heads: nn.Module, annotators: int) -> None:
        self._heads, self._annotators = heads, annotators

    def __len__(self) -> int:
        return self._annotators

    @torch.no_grad()
    def log_odds(self, features: Features, head: int = 0) -> Floats:
        chunks = torch.from_numpy(features.astype(np.float32)).split(_TEXTS_AT_ONCE)
        with torch.autocast("cpu", enabled=False):
            logits = [self._heads(chunk, torch.full((len(chunk),), int(head))) for chunk in chunks]
        return from_logits(torch.cat(logits).double().numpy())

    def mean(self) -> "_ModuleHeads":
        return _ModuleHeads(_Averaged(self._heads, self._annotators), 1)
