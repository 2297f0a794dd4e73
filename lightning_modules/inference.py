"""A trained network at rest. From a checkpoint, it needs no hub and no corpus."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from annoshot.core.arrays import Features, Indices
from annoshot.core.errors import InputError, first_line, listing
from annoshot.core.files import atomic_write
from annoshot.core.task import Task
from annoshot.datamodules.tokens import TokenTable, load_tokenizer
from annoshot.lightning_modules.checkpoints import checkpoint_facts, read_checkpoint, weights_digest, weights_under
from annoshot.lightning_modules.encoder import EVERY_BATCH, TextEncoder
from annoshot.lightning_modules.ensemble import ensembles
from annoshot.lightning_modules.heads import BUILT_IN_HEADS
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.lightning_modules.network import AnnotatorNetwork
from annoshot.lightning_modules.precision import autocast, fastest_precision
from annoshot.lightning_modules.question_heads import heads_for
from annoshot.runs.panel import Panel
from annoshot.settings import Settings


@dataclass
class FrozenNetwork:
    """The stage-1 network, which nothing here changes. Scores and `predict` encode texts by the same methods.

    Attributes:
        precision: That of training.
        spare: An encoder of the same make, which an adapter may overwrite rather than copy one.
        tally: Counts the texts that were `cut`, as longer than the encoder reads.
    """

    network: AnnotatorNetwork
    tokenizer: Tokenizer
    precision: str
    spare: TextEncoder | None = None
    tally: Counter[str] = field(default_factory=Counter)
    _last_tokens: tuple[list[str], TokenTable] | None = None

    @classmethod
    def load(cls, run: Path, panels: Sequence[Panel], tally: Counter[str]) -> "list[FrozenNetwork]":
        """Reads a run's checkpoints, onto a GPU if there is one. The questions' networks share one encoder."""
        panel = panels[0]
        checkpoints = [read_checkpoint(run / name) for name in panel.checkpoints]
        if weights_digest(*checkpoints) != panel.weights_digest:
            raise InputError(
                f"{listing(str(run / name) for name in panel.checkpoints)} has changed since the run finished. "
                "Let the training command finish first."
            )
        members = [_network_of(checkpoint, panels) for checkpoint in checkpoints]
        saved, device = checkpoints[0]["annoshot"], "cuda" if torch.cuda.is_available() else "cpu"
        full = panel.full_precision or str(saved["settings"].get("trainer.precision")).startswith("32")
        precision = "32-true" if full else fastest_precision(device, members[0].encoder.width)
        tokenizer = Tokenizer.from_str(saved["tokenizer"])
        return [cls(network.to(device), tokenizer, precision, tally=tally) for network in ensembles(members)]

    @classmethod
    def pretrained(cls, settings: Settings, tasks: Sequence[Task], keep_end: bool) -> "FrozenNetwork":
        """Loads `model.encoder` as it is, with no heads. `keep_end` is as for `load_tokenizer`."""
        model, chosen = settings.model, settings.trainer
        tokenizer = load_tokenizer(model.encoder, model.max_tokens, keep_end, model.prefix)
        encoder = TextEncoder.from_pretrained(model)
        device = "cuda" if torch.cuda.is_available() and chosen.get("accelerator") != "cpu" else "cpu"
        full = str(chosen.get("precision")).startswith("32")
        network = AnnotatorNetwork(encoder, heads_for("auto", 0, tasks, encoder.width)).to(device)
        return cls(network, tokenizer, "32-true" if full else fastest_precision(device, encoder.width))

    def save_untrained(self, path: Path, settings: Settings, tasks: Sequence[Task]) -> str:
        """Writes the part of a checkpoint that `load` reads, and returns its `weights_digest`."""
        checkpoint = {
            "state_dict": {f"network.{name}": weights.cpu() for name, weights in self.network.state_dict().items()},
            "annoshot": checkpoint_facts(settings, [], tasks, self.network.encoder.architecture, self.tokenizer),
        }
        with atomic_write(path) as file:
            torch.save(checkpoint, file)
        return weights_digest(checkpoint)

    def features(self, texts: Sequence[str], encoder: TextEncoder | None = None) -> Features:
        """Returns shape (texts, width), by the stage-1 encoder or by another. A text that repeats is encoded once."""
        number = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        if self._last_tokens is None or self._last_tokens[0] != list(number):  # Each fine-tuned encoder reads the same.
            self._last_tokens = list(number), TokenTable(self.tokenizer, list(number))
            self.tally["cut"] += self._last_tokens[1].truncated
        if self.network.device.type == "cpu":
            release_freed_memory()
        features = self.encode(self._last_tokens[1], np.arange(len(number)), encoder)
        return features[[number[text] for text in texts]]

    def encode(
        self, tokens: TokenTable, items: Indices, encoder: TextEncoder | None = None, share: slice = EVERY_BATCH
    ) -> Features:
        """Does what `features` does, for texts that are tokenised already."""
        encoder, device, precision = encoder or self.network.encoder, self.network.device, self.precision
        if precision == "bf16-mixed" and device.type == "cuda" and encoder.packable:
            precision = "16-mixed"  # As fast and eight times as fine, and these architectures fit its range.
        with autocast(device, precision):
            return encoder.encode(tokens, items, share).cpu().numpy()


def _network_of(checkpoint: dict[str, Any], panels: Sequence[Panel]) -> AnnotatorNetwork:
    saved, tasks, name = checkpoint["annoshot"], [panel.task for panel in panels], panels[0].heads_class
    if name in BUILT_IN_HEADS and any(panel.heads_class == "auto" for panel in panels):
        name = "auto"  # It differs from linear only for ratings.
    encoder = TextEncoder.from_weights(
        saved["architecture"], saved["settings"]["model.pooling"], weights_under(checkpoint, "network.encoder.")
    )
    try:
        heads = heads_for(name, len(saved["annotators"]), tasks, encoder.width)
        heads.load_state_dict(weights_under(checkpoint, "network.heads."))
    except (RuntimeError, TypeError) as error:
        raise InputError(
            f"The run's heads do not fit {name}(annotators, classes, width): {first_line(error)}"
        ) from error
    return AnnotatorNetwork(encoder, heads, classes=[len(task.classes) for task in tasks])
