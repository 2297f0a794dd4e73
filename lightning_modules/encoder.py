"""A stock Hugging Face encoder that reads packed texts and returns one vector a text."""

import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from functools import partial

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModel, PreTrainedModel
from transformers.initialization import no_init_weights
from transformers.utils import logging as transformers_logging

from annoshot.core.arrays import Indices
from annoshot.core.errors import first_line
from annoshot.datamodules.tokens import PADDING, PackedTexts, TokenTable, loading_encoder
from annoshot.lightning_modules.cpu_encoding import CpuEncoder, PreparedLinear, can_prepare, pooled_layers
from annoshot.lightning_modules.dropout import QuickDropout
from annoshot.lightning_modules.vocabulary import UsedRows, trainable
from annoshot.settings import ModelSettings

# Architectures that take a block mask and restarted positions, and whether they count from the padding id.
COUNTS_FROM_PADDING_ID = {
    "bert": False,
    "distilbert": False,
    "electra": False,
    "camembert": True,
    "roberta": True,
    "xlm-roberta": True,
}
# Its attention fills a half-precision tensor with the lowest float32, which raises.
_FULL_PRECISION_ONLY = ("deberta",)
_TRIAL_TOKENS = 8
# Below this width or number of tokens, preparing the weights for a CPU costs more than it gains.
_NARROWEST_TO_PREPARE, _FEWEST_TO_PREPARE = 256, 1024
EVERY_BATCH = slice(None)


class TextEncoder(nn.Module):
    """Wraps a transformer with pooling. Other architectures than the packable ones get a text a row."""

    def __init__(self, transformer: PreTrainedModel, pooling: str) -> None:
        super().__init__()
        if getattr(transformer, "pooler", None) is not None:
            transformer.register_module("pooler", None)  # It would get no gradient, which DDP refuses.
        self.transformer = transformer.train()  # Models are loaded with dropout off.
        self.pooling = pooling

    @classmethod
    def from_pretrained(cls, settings: ModelSettings) -> "TextEncoder":
        """Loads `settings.encoder` in full precision."""
        with loading_encoder(settings.encoder), _quiet_transformers():
            config = AutoConfig.from_pretrained(settings.encoder, trust_remote_code=False)
            if settings.dropout is not None:
                rates = [key for key, value in config.to_dict().items() if "dropout" in key and value is not None]
                config.update(dict.fromkeys(rates, settings.dropout))
            transformer, report = AutoModel.from_pretrained(
                settings.encoder, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler")):
                raise ValueError(f"Its weights lack {missing[0]}.")
            encoder = cls(transformer, settings.pooling)
            if not encoder.packable:
                encoder._check_that_it_reads_text()
        return encoder

    @classmethod
    def from_weights(cls, architecture: str, pooling: str, weights: dict[str, torch.Tensor]) -> "TextEncoder":
        """Rebuilds a trained encoder without the hub."""
        with no_init_weights():
            transformer = AutoModel.from_config(AutoConfig.for_model(**json.loads(architecture)), dtype=torch.float32)
        encoder = cls(transformer, pooling)
        encoder.load_state_dict(weights, assign=True)
        return encoder

    @property
    def architecture(self) -> str:
        """The transformer's configuration as JSON."""
        return str(self.transformer.config.to_json_string())

    @property
    def width(self) -> int:
        return int(self.transformer.config.hidden_size)

    @property
    def packable(self) -> bool:
        return self.transformer.config.model_type in COUNTS_FROM_PADDING_ID

    @property
    def first_position(self) -> int:
        """The position id of a text's first token, in a packable architecture."""
        config = self.transformer.config
        return int(config.pad_token_id + 1) if COUNTS_FROM_PADDING_ID[config.model_type] else 0

    def train_only_rows(self, ids: Indices) -> None:
        """Freezes the word embeddings of all other tokens."""
        embedding = self.transformer.get_input_embeddings()
        if self.packable and type(embedding) is nn.Embedding:
            self.transformer.set_input_embeddings(UsedRows(embedding, torch.from_numpy(ids).long()))

    @torch.no_grad()
    def add_tokens(self, count: int, seed: int) -> int:
        """Adds word embeddings that are spread like the others, unfreezes all, and returns the first new id."""
        known = self.transformer.get_input_embeddings().state_dict()["weight"]
        noise = torch.randn(count, known.shape[1], generator=torch.Generator().manual_seed(seed)).to(known)
        table = torch.cat([known, known.mean(dim=0) + noise * known.std(dim=0)])
        padding = self.transformer.config.pad_token_id
        self.transformer.set_input_embeddings(nn.Embedding.from_pretrained(table, freeze=False, padding_idx=padding))
        return len(known)

    def trainable(self) -> list[nn.Parameter]:
        return trainable(self)

    def forward(self, texts: PackedTexts) -> torch.Tensor:
        """Returns features of shape (texts, width), in full precision."""
        # cuDNN's attention would plan anew for each shape, which takes far longer than the batch.
        backends = sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
        with backends, QuickDropout() if self.training and texts.ids.is_cpu else nullcontext():
            states = self._packed_states(texts) if self.packable else self._unpacked_states(texts)
        numbers = torch.arange(texts.text_count, device=states.device)
        members = texts.text.flatten() == numbers[:, None]
        if self.pooling == "first":
            members = members & (texts.position.flatten() == 0)
        # A product, unlike a scatter, adds in a fixed order on GPUs too.
        with torch.autocast(states.device.type, enabled=False):
            return members.float() @ states.flatten(0, 1).float() / members.sum(dim=1, keepdim=True).clamp(min=1)

    @torch.no_grad()
    def encode(self, tokens: TokenTable, items: Indices, share: slice = EVERY_BATCH) -> torch.Tensor:
        """Encodes any number of items with dropout off, and returns shape (items, width).

        Given a `share` of the batches, it leaves the other rows at zero.
        """
        was_training = self.training
        self.eval()
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32
        worth_preparing = self.width >= _NARROWEST_TO_PREPARE and tokens.lengths[items].sum() >= _FEWEST_TO_PREPARE
        if worth_preparing and can_prepare(self.transformer, dtype):
            linear = partial(PreparedLinear, dtype=dtype)
            prepared = CpuEncoder(self.transformer, self.pooling, self.first_position, linear)
            features = prepared.encode(tokens, items, share)
        else:
            features = self._encode_packed(tokens, items, share)
        self.train(was_training)
        return features

    def _encode_packed(self, tokens: TokenTable, items: Indices, share: slice) -> torch.Tensor:
        device = self.transformer.device
        gpu = device.type == "cuda"
        features = torch.zeros(len(items), self.width, device=device)
        for rows in tokens.inference_groups(items, gpu)[share] if len(items) else ():
            texts, places = move_data_to_device((tokens.pack(items[rows], gpu), torch.from_numpy(rows)), device)
            features[places] = self(texts)
        return features

    @torch.no_grad()
    def _check_that_it_reads_text(self) -> None:
        """Tries one short text, so that a model which needs other inputs fails before any training."""
        ids = torch.zeros(1, _TRIAL_TOKENS, dtype=torch.long)
        try:
            self.eval()(PackedTexts(ids, text=ids, position=torch.arange(_TRIAL_TOKENS)[None], text_count=1))
        except Exception as error:
            kind = self.transformer.config.model_type
            raise ValueError(f"{kind} cannot encode a text as BERT or RoBERTa do ({first_line(error)}).") from error
        self.train()

    def _packed_states(self, texts: PackedTexts) -> torch.Tensor:
        dtype = self.transformer.dtype
        unrelated = texts.text[:, None, :, None] != texts.text[:, None, None, :]
        # Only an additive mask means the same to every attention backend.
        mask = torch.zeros_like(unrelated, dtype=dtype).masked_fill_(unrelated, torch.finfo(dtype).min)
        return self._states(input_ids=texts.ids, attention_mask=mask, position_ids=texts.position + self.first_position)

    def _unpacked_states(self, texts: PackedTexts) -> torch.Tensor:
        """Encodes a text a row, then returns the states in the packed layout."""
        real = texts.text != PADDING
        places = texts.text[real], texts.position[real]
        shape = texts.text_count, int(texts.position.max()) + 1
        ids = texts.ids.new_full(shape, self.transformer.config.pad_token_id or 0)
        mask = torch.zeros_like(ids)
        ids[places], mask[places] = texts.ids[real], 1
        full_precision = self.transformer.config.model_type in _FULL_PRECISION_ONLY
        with torch.autocast(ids.device.type, enabled=False) if full_precision else nullcontext():
            states = self._states(input_ids=ids, attention_mask=mask)
        return states[texts.text, texts.position]

    def _states(self, **inputs: torch.Tensor) -> torch.Tensor:
        if self.pooling != "upper_layers":
            last: torch.Tensor = self.transformer(**inputs).last_hidden_state
            return last
        _, *layers = self.transformer(**inputs, output_hidden_states=True).hidden_states
        return torch.stack(layers[-pooled_layers(self.pooling, len(layers)) :]).mean(dim=0)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hides the load report, which only lists the unused pooler and language-model head."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        # Bars for downloading and loading are for people, not for a job's log file.
        with nullcontext() if sys.stderr.isatty() else redirect_stderr(io.StringIO()):
            yield
    finally:
        transformers_logging.set_verbosity(verbosity)
