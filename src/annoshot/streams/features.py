"""Texts as vectors, which are computed once for each stream and kept in the user's cache."""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pooch
from numpy.typing import NDArray

from annoshot.console import say
from annoshot.errors import AnnoshotError
from annoshot.files import atomic_write
from annoshot.settings import ModelSettings
from annoshot.settings.stream import FeatureSettings
from annoshot.streams.glove import glove_features

_FORMAT_VERSION = 1

Features = NDArray[np.float32]


def load_embedder(model: FeatureSettings | None = None) -> Callable[[Sequence[str]], Features]:
    """Returns a function from texts to vectors of length 1, of shape (texts, width)."""
    model = model or FeatureSettings()
    embed = functools.partial(glove_features, Path(model.glove).expanduser()) if model.glove else _load(model.encoder)

    def unit_vectors(texts: Sequence[str]) -> Features:
        number = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        vectors = embed(list(number))
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors[[number[text] for text in texts]]

    return unit_vectors


def cached_features(texts: Sequence[str], model: FeatureSettings) -> Features:
    """Returns the texts' vectors, from the cache if it has them for this very model."""
    key = hashlib.sha256(json.dumps([_identity(model.glove or model.encoder), list(texts)]).encode()).hexdigest()
    cache = Path(os.environ.get("ANNOSHOT_CACHE") or pooch.os_cache("annoshot")).expanduser()
    path = cache / f"features-{_FORMAT_VERSION}" / f"{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path, allow_pickle=False))
    say(f"Encoding  {len(texts):,} texts, once")
    features = load_embedder(model)(texts)
    try:
        with atomic_write(path) as file:
            np.save(file, features)
    except AnnoshotError:
        say(f"Note      The features are not cached, as {cache} cannot be written")
    return features


def _identity(source: str) -> list[str]:
    """A hub name, or what changes when a local model does."""
    path = Path(source).expanduser().resolve()
    files = sorted(file for file in (path, *path.glob("*")) if file.is_file())
    return [f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files] or [source]


def _load(name: str) -> Callable[[Sequence[str]], Features]:
    import torch

    from annoshot.datamodules.tokens import TokenTable, load_tokenizer
    from annoshot.lightning_modules.encoder import TextEncoder

    settings = ModelSettings(encoder=name)
    tokenizer = load_tokenizer(name, settings.max_tokens)
    encoder = TextEncoder.from_pretrained(settings).to("cuda" if torch.cuda.is_available() else "cpu")
    return lambda texts: encoder.encode(TokenTable(tokenizer, texts), np.arange(len(texts))).cpu().numpy()
