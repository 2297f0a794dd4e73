"""Tokenising a corpus once, and packing its texts into rows with next to no padding."""

import copy
import heapq
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers
from transformers import AutoConfig, AutoTokenizer

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError, first_line
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules.truncation import token_ids
from annoshot.settings import ModelSettings

PADDING = -1
# Wider rows waste less on padding but more on attention between unrelated texts.
_ROW_WIDTHS = (48, 56, 64, 80, 96, 112, 128)
_WIDTH_THAT_DOUBLES_COST = 600
_GPU_ROW_WIDTH = 128
_INFERENCE_TOKENS = 2048
_GPU_INFERENCE_TOKENS = 16_384


class PackedTexts(NamedTuple):
    """Texts laid end to end in rows. Each tensor has shape (rows, width).

    Attributes:
        ids: Token ids.
        text: Which text each token belongs to, or `PADDING`.
        position: Each token's place in its text.
        text_count: The number of texts.
    """

    ids: torch.Tensor
    text: torch.Tensor
    position: torch.Tensor
    text_count: int


@contextmanager
def loading_encoder(name: str) -> Iterator[None]:
    """Turns any failure to load a Hugging Face model or tokenizer into one clear error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load model.encoder {name!r}. Give a Hugging Face name that this machine can download "
            f"or has cached, or a folder with a model and its tokenizer. The cause: {first_line(error)}"
        ) from error


def load_tokenizer(encoder: str, max_tokens: int, keep_end: bool = False, prefix: str | None = None) -> Tokenizer:
    """Returns the encoder's tokenizer, set never to pad, and to cut the end or else the start of a long text."""
    with loading_encoder(encoder):
        config = AutoConfig.from_pretrained(encoder, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} is not an encoder like BERT or RoBERTa.")
        pretrained = AutoTokenizer.from_pretrained(encoder, config=config, trust_remote_code=False)
        if not pretrained.is_fast:
            raise InputError(
                f"model.encoder {encoder!r} has a tokenizer that runs only in Python ({type(pretrained).__name__}), "
                "which annoshot cannot store with a run. Choose another encoder. For tweets, there is "
                "model.encoder=cardiffnlp/twitter-roberta-base"
            )
        tokenizer: Tokenizer = pretrained.backend_tokenizer
        if tokenizer.get_vocab_size() <= len(pretrained.all_special_tokens):
            raise ValueError("Its tokenizer files are missing.")
    limit = min(max_tokens, pretrained.model_max_length)
    positions = getattr(config, "max_position_embeddings", None) or 0
    if positions > 0:  # XLNet has no limit, and says -1.
        limit = min(limit, positions - 2)  # RoBERTa's first two positions are reserved.
    if prefix:  # As a part of the tokenizer, it is stored with the run.
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend(prefix), *filter(None, [tokenizer.normalizer])]
        )
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit, direction="left" if keep_end else "right")
    return tokenizer


class TokenTable:
    """The token ids of every text of a corpus.

    Attributes:
        ids: An array for each text.
        truncated: How many texts were longer than the tokenizer's limit.
        lengths: Each text's number of tokens.
    """

    def __init__(self, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        self.tokenizer = tokenizer
        self.ids, self.truncated = token_ids(tokenizer, texts)
        self.lengths = np.array([len(ids) for ids in self.ids])

    @classmethod
    def of_corpus(cls, annotations: Annotations, model: ModelSettings) -> "TokenTable":
        """Of several fields, the last is usually the one that was judged, so such texts keep their end."""
        tokenizer = load_tokenizer(
            model.encoder, model.max_tokens, len(annotations.layout.text_fields) > 1, model.prefix
        )
        return cls(tokenizer, annotations.items["text"].tolist())

    def with_token_added(self, items: Indices, added: Indices) -> "TokenTable":
        """Returns a table of these items, each with its `added` token after the first, unless that is negative."""
        table, room = copy.copy(self), dict(self.tokenizer.truncation or {})["max_length"] - 1
        table.ids = [
            ids if token < 0 else np.concatenate([ids[:1], [token], ids[1 + (len(ids) > room) :]])
            for ids, token in zip((self.ids[item] for item in items), added, strict=True)
        ]
        table.lengths = np.array([len(ids) for ids in table.ids])
        return table

    def vocabulary(self, items: Indices) -> Indices:
        """Returns the distinct token ids of these items."""
        return np.flatnonzero(np.bincount(np.concatenate([self.ids[item] for item in items])))

    def pack(self, items: Indices, gpu: bool = False) -> PackedTexts:
        """Packs these items into the rows that are cheapest to encode, or for a GPU into one of a few shapes."""
        lengths = self.lengths[items].tolist()
        layout = _regular_layout(lengths) if gpu else _cheapest_layout(lengths)
        ids, owner, position = np.zeros((3, layout.rows, layout.width), dtype=np.int64)
        owner[:] = PADDING
        for text, row, start in layout.places:
            span = slice(start, start + lengths[text])
            ids[row, span], owner[row, span] = self.ids[items[text]], text
            position[row, span] = np.arange(lengths[text])
        return PackedTexts(torch.from_numpy(ids), torch.from_numpy(owner), torch.from_numpy(position), len(items))

    def inference_groups(self, items: Indices, gpu: bool = False) -> list[Indices]:
        """Returns positions in `items`, in groups of similar length that each make one forward pass."""
        return self.groups_of(items, _GPU_INFERENCE_TOKENS if gpu else _INFERENCE_TOKENS)

    def groups_of(self, items: Indices, tokens: int) -> list[Indices]:
        """Returns positions in `items` in order of length, cut into groups of about this many tokens."""
        by_length = np.argsort(self.lengths[items], kind="stable")
        group = np.cumsum(self.lengths[items][by_length]) // tokens
        return np.split(by_length, np.flatnonzero(np.diff(group)) + 1)


class _Layout(NamedTuple):
    rows: int
    width: int
    places: list[tuple[int, int, int]]  # Text, row and start

    def cost(self) -> float:
        return self.rows * self.width * (1 + self.width / _WIDTH_THAT_DOUBLES_COST)


def _cheapest_layout(lengths: list[int]) -> _Layout:
    row_counts = {max(1, sum(lengths) // max(width, *lengths)) for width in _ROW_WIDTHS}
    return min((_fill_rows(lengths, rows) for rows in sorted(row_counts)), key=_Layout.cost)


def _regular_layout(lengths: list[int]) -> _Layout:
    """Has a power of two as its width, and 6, 8, 12, 16, 24, 32 and so on as its rows, so that shapes recur."""
    width = max(_GPU_ROW_WIDTH, 1 << (max(lengths) - 1).bit_length())
    counts = itertools.chain([6, 8, 12], itertools.count(16, 8))
    layouts = (_fill_rows(lengths, rows) for rows in counts if rows * width >= sum(lengths))
    return next(layout for layout in layouts if layout.width <= width)._replace(width=width)


def _fill_rows(lengths: list[int], rows: int) -> _Layout:
    """Puts each text, longest first, into the row that is emptiest."""
    filled, places = [(0, row) for row in range(rows)], []
    for text in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        start, row = filled[0]
        places.append((text, row, start))
        heapq.heapreplace(filled, (start + lengths[text], row))
    return _Layout(rows, max(filled)[0], places)
