"""Inference for BERT and its like on an x86 CPU, faster than the stock modules and in the same precision.

Tokens lie in one row without padding, matrix products go to oneDNN with weights that are prepared once, and each
core encodes batches of its own.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from annoshot.core.arrays import Indices
from annoshot.datamodules.tokens import TokenTable

Product = Callable[[torch.Tensor], torch.Tensor]

_ARCHITECTURES = ("bert", "camembert", "electra", "roberta", "xlm-roberta")
_PARTS_OF_A_LAYER = [nn.Linear] * 4 + [nn.LayerNorm] + [nn.Linear] * 2 + [nn.LayerNorm]
_TOKENS_IN_A_BATCH = 1024  # Larger ones fall out of a core's cache.


def can_prepare(transformer: PreTrainedModel, dtype: torch.dtype) -> bool:
    """Whether `CpuEncoder` would compute what this model does. An adapter may have added layers or hooks to it."""
    config: Any = transformer.config
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if not x86 or transformer.device.type != "cpu" or config.model_type not in _ARCHITECTURES:
        return False
    if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()):
        return False
    layers = transformer.get_submodule("encoder")
    parts = [type(module) for module in layers.modules() if list(module.parameters(recurse=False))]
    hooks = [hook for one in transformer.modules() for hook in (one._forward_hooks | one._forward_pre_hooks).values()]
    hooked = any(not str(hook.__module__).startswith("transformers.") for hook in hooks)  # Its own only collect states.
    stock = parts == _PARTS_OF_A_LAYER * config.num_hidden_layers and not hooked
    return stock and config.hidden_act == "gelu" and not getattr(config, "is_decoder", False)


class PreparedLinear:
    """A linear layer with its weights in oneDNN's own layout, and optionally GELU after it."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype, gelu: bool = False) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), _TOKENS_IN_A_BATCH)
        self._bias = None if bias is None else bias.to(dtype)
        self._activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        inputs = inputs.to(self._weight.dtype)
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *self._activation)
        return outputs


class PreparedLayer:
    """One transformer layer, for texts that lie end to end in order of length."""

    def __init__(self, stock: Any, linear: Callable[..., Product]) -> None:
        attention, attended, output = stock.attention.self, stock.attention.output, stock.output
        three = attention.query, attention.key, attention.value
        self._heads = attention.num_attention_heads
        self._query_key_value = linear(torch.cat([own.weight for own in three]), torch.cat([own.bias for own in three]))
        self._join_heads = linear(attended.dense.weight, attended.dense.bias)
        self._widen = linear(stock.intermediate.dense.weight, stock.intermediate.dense.bias, gelu=True)
        self._narrow = linear(output.dense.weight, output.dense.bias)
        self._attention_norm, self._output_norm = attended.LayerNorm, output.LayerNorm

    def __call__(self, states: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        """Overwrites `states`, which have shape (tokens, width) and stay in full precision."""
        attended = self._attend(self._query_key_value(states), lengths)
        states = self._attention_norm(states.add_(self._join_heads(attended)))
        outputs: torch.Tensor = self._output_norm(states.add_(self._narrow(self._widen(states))))
        return outputs

    def _attend(self, projected: torch.Tensor, lengths: Sequence[int]) -> torch.Tensor:
        """Takes the texts of one length together, so that no mask is needed."""
        attended, start = projected.new_empty(len(projected), projected.shape[1] // 3), 0
        for length, texts in itertools.groupby(lengths):
            count = len(list(texts))
            span = slice(start, start + count * length)
            query, key, value = projected[span].view(count, length, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            attended[span].view(count, length, self._heads, -1).copy_(_attention(query, key, value).transpose(1, 2))
            start = span.stop
        return attended


class CpuEncoder:
    """A copy of a transformer's layers as they are now. The model must be in eval mode while this encodes.

    Args:
        transformer: One for which `can_prepare` holds.
        pooling: As in the settings.
        first_position: The position id of a text's first token.
        linear: Prepares a linear layer from its weight, its bias and whether GELU follows.
    """

    def __init__(
        self, transformer: PreTrainedModel, pooling: str, first_position: int, linear: Callable[..., Product]
    ) -> None:
        self._transformer: Any = transformer
        self._pooling, self._first_position = pooling, first_position
        layers = transformer.get_submodule("encoder.layer").children()
        with torch.no_grad():
            self._layers = [PreparedLayer(stock, linear) for stock in layers]

    def encode(self, tokens: TokenTable, items: Indices, share: slice) -> torch.Tensor:
        """Does what `TextEncoder.encode` does."""
        features = torch.zeros(len(items), self._transformer.config.hidden_size)
        groups = tokens.groups_of(items, _TOKENS_IN_A_BATCH)[share] if len(items) else []
        threads = torch.get_num_threads()
        workers = max(1, min(threads, len(groups)))
        try:
            with ThreadPoolExecutor(workers, initializer=partial(torch.set_num_threads, threads // workers)) as pool:
                batches = [[tokens.ids[item] for item in items[rows]] for rows in groups]
                for rows, encoded in zip(groups, pool.map(self.encode_batch, batches), strict=True):
                    features[rows] = encoded
        finally:
            torch.set_num_threads(threads)
        return features

    @torch.no_grad()
    def encode_batch(self, texts: Sequence[np.ndarray]) -> torch.Tensor:
        """Returns the features of texts that are given as token ids, in order of length."""
        lengths = [len(ids) for ids in texts]
        ids = torch.from_numpy(np.concatenate(texts)).long()[None]
        positions = torch.from_numpy(np.concatenate([np.arange(length) for length in lengths]))[None]
        states = self._transformer.embeddings(
            input_ids=ids, position_ids=positions + self._first_position, token_type_ids=torch.zeros_like(ids)
        )[0]
        if hasattr(self._transformer, "embeddings_project"):  # ELECTRA's embeddings may be narrower than its layers.
            states = self._transformer.embeddings_project(states)
        count = pooled_layers(self._pooling, len(self._layers))
        for layer in self._layers[: len(self._layers) - count + 1]:
            states = layer(states, lengths)
        if count > 1:
            total = states.clone()
            for layer in self._layers[1 - count :]:
                total += (states := layer(states, lengths))
            states = total / count
        pooled = [text[0] if self._pooling == "first" else text.mean(dim=0) for text in states.split(lengths)]
        return torch.stack(pooled)


def pooled_layers(pooling: str, layers: int) -> int:
    """Returns how many of the last layers are averaged."""
    return min(layers, layers // 2 + 1) if pooling == "upper_layers" else 1


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """All shapes are (texts, heads, length, width of a head)."""
    if query.dtype == torch.float32:
        return nn.functional.scaled_dot_product_attention(query, key, value)
    # In bfloat16, two plain products are faster than that kernel, which takes a head at a time.
    key = key - key[:, :, :1]  # Softmax ignores this, and smaller scores lose less to rounding.
    scores = (query @ key.mT).float().mul_(query.shape[-1] ** -0.5)
    return scores.softmax(dim=-1).to(value.dtype) @ value
