"""Replaying an encoder's training passes as CUDA graphs. A small batch otherwise waits on Python, not on the GPU."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from annoshot.datamodules.tokens import PackedTexts
from annoshot.lightning_modules.encoder import TextEncoder

_MOST_SHAPES = 12
_MOST_TOKENS = 4096  # From here on the GPU is busy anyway.
_TEXTS_STEP = 32


class _Recording:
    """The forward and backward pass for one shape of batch."""

    def __init__(self, encoder: TextEncoder, texts: PackedTexts, pool: Any) -> None:
        self._inputs = [tensor.clone() for tensor in texts[:3]]
        self._parameters = encoder.trainable()
        texts = PackedTexts(self._inputs[0], self._inputs[1], self._inputs[2], texts.text_count)
        self._forward, self._backward, stream = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        precision: dict[str, Any] = {
            "dtype": torch.get_autocast_dtype("cuda"),
            "enabled": torch.is_autocast_enabled("cuda"),
        }
        torch.clear_autocast_cache()  # The casts of the weights must be part of the graph.
        with torch.random.fork_rng([texts.ids.device]), torch.cuda.stream(stream):
            with torch.autocast("cuda", cache_enabled=False, **precision):
                rehearsal = encoder(texts)  # Libraries set themselves up at first use, which cannot be recorded.
            self._upstream = torch.ones_like(rehearsal)
            with torch.autocast("cuda", enabled=False):
                torch.autograd.grad(rehearsal, self._parameters, self._upstream)
            del rehearsal
            with (
                torch.cuda.graph(self._forward, pool, stream),
                torch.autocast("cuda", cache_enabled=False, **precision),
            ):
                features = encoder(texts)
            with torch.cuda.graph(self._backward, pool, stream), torch.autocast("cuda", enabled=False):
                self._gradients = torch.autograd.grad(features, self._parameters, self._upstream)
        torch.cuda.current_stream().wait_stream(stream)
        self._features = features.detach()

    def __call__(self, texts: PackedTexts) -> torch.Tensor:
        for recorded, tensor in zip(self._inputs, texts[:3], strict=True):
            recorded.copy_(tensor)
        self._forward.replay()
        features: torch.Tensor = self._features.clone().requires_grad_()
        features.register_hook(self._propagate)
        return features

    def _propagate(self, upstream: torch.Tensor) -> None:
        self._upstream.copy_(upstream)
        self._backward.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient


class _Recordings(dict[tuple[object, ...], _Recording]):
    def __init__(self, encoder: TextEncoder) -> None:
        self.pool = torch.cuda.graph_pool_handle()
        # Graphs read fixed addresses, which must outlast any move of the encoder.
        self.memory = [tensor.detach() for tensor in (*encoder.parameters(), *encoder.buffers())]


_recordings: "WeakKeyDictionary[TextEncoder, _Recordings]" = WeakKeyDictionary()


def replayed(encoder: TextEncoder, texts: PackedTexts) -> torch.Tensor:
    """Returns `encoder(texts)`. Its backward pass sets the gradients rather than adding to them, and skips DDP.

    Recordings last as long as the encoder, so later fits that refill its weights reuse them.
    """
    if not (texts.ids.is_cuda and encoder.packable and encoder.training and torch.is_grad_enabled()):
        return encoder.forward(texts)
    recordings = _recordings.get(encoder)
    if recordings is None or recordings.memory[0].data_ptr() != next(encoder.parameters()).data_ptr():
        recordings = _recordings[encoder] = _Recordings(encoder)
    padded = texts._replace(text_count=texts.text_count + -texts.text_count % _TEXTS_STEP)
    shape = *texts.ids.shape, padded.text_count, torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    if shape not in recordings and len(recordings) < _MOST_SHAPES and texts.ids.numel() <= _MOST_TOKENS:
        recordings[shape] = _Recording(encoder, padded, recordings.pool)
    return recordings.get(shape, encoder)(padded)[: texts.text_count]
