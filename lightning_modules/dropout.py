"""Dropout for CPUs. Torch draws its masks a number at a time on one core, which takes a fifth of a step."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEVELS = 2**16


def quick_dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> torch.Tensor:
    """Does what torch's does, with 16 random bits a unit. It follows torch's seed."""
    if not training or not p:
        return input
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(math.ceil(input.numel() / 4))
    lots = torch.from_numpy(bits.view(np.int16)[: input.numel()]).view(input.shape)
    kept = lots >= round(p * _LEVELS) - _LEVELS // 2
    return input * kept.view(torch.uint8).to(input.dtype).div_(1 - p)


class QuickDropout(TorchFunctionMode):
    """Within this context, a stock encoder gets `quick_dropout`, also inside attention with an additive mask."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return quick_dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and kwargs.get("dropout_p") and len(args) == 3:
            (query, key, value), mask = args, kwargs.get("attn_mask")
            if mask is not None and mask.is_floating_point() and query.shape == key.shape:
                scores = query @ key.mT * (kwargs.get("scale") or query.shape[-1] ** -0.5) + mask
                return quick_dropout(scores.softmax(dim=-1), kwargs["dropout_p"]) @ value
        return func(*args, **kwargs)
