"""The encoder and heads together, with the loss and optimiser that both stages use."""

from collections.abc import Iterable

import torch
from torch import nn

from annoshot.datamodules.batches import LabelledBatch
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.heads import AnnotatorHeads


class AnnotatorNetwork(nn.Module):
    """A shared encoder with a head per annotator."""

    def __init__(self, encoder: TextEncoder, heads: AnnotatorHeads) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = heads

    @property
    def device(self) -> torch.device:
        return self.heads.bias.device

    def loss(self, batch: LabelledBatch) -> torch.Tensor:
        """Returns the cross-entropy of the labels that exist. Each text is encoded once for all of them."""
        # Dropout then depends on the batch alone, which makes a resumed run exact.
        torch.manual_seed(batch.seed)
        logits = self.heads(self.encoder(batch.texts).index_select(0, batch.text), batch.annotator)
        return nn.functional.cross_entropy(logits, batch.label, reduction="sum") * batch.label_weight

    def optimizer(self, lr: float, head_lr: float | None, weight_decay: float, fused: bool = True) -> torch.optim.AdamW:
        """Returns AdamW that spares biases and norms from decay."""

        def groups(parameters: Iterable[tuple[str, nn.Parameter]], rate: float) -> list[dict[str, object]]:
            decayed: dict[bool, list[nn.Parameter]] = {True: [], False: []}
            for name, parameter in parameters:
                decayed[parameter.ndim > 1 and name != "bias"].append(parameter)
            return [
                {"params": members, "lr": rate, "weight_decay": weight_decay * decays}
                for decays, members in decayed.items()
            ]

        return torch.optim.AdamW(
            groups(self.encoder.named_parameters(), lr) + groups(self.heads.named_parameters(), head_lr or lr),
            fused=fused,
        )
