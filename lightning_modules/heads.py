"""One linear classifier per annotator, as a shared part plus their own offset."""

import torch
from torch import nn

from annoshot.bayes.posterior import Floats
from annoshot.datamodules.annotations import Indices


class AnnotatorHeads(nn.Module):
    """All heads in one tensor, so a step costs the same whoever is in the batch and DDP finds none unused."""

    def __init__(self, annotators: int, classes: int, width: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(classes, width))
        self.offset = nn.Parameter(torch.zeros(annotators, classes, width))
        self.bias = nn.Parameter(torch.zeros(annotators, classes))

    @torch.no_grad()
    def initialise(self, class_counts: Indices, seed: int) -> None:
        """Starts each head at its annotator's base rate, so the encoder need not learn their imbalance."""
        self.shared.normal_(std=0.02, generator=torch.Generator().manual_seed(seed))
        log_counts = torch.from_numpy(class_counts + 1).log()
        self.bias.copy_(log_counts - log_counts.mean(dim=1, keepdim=True))

    @torch.no_grad()
    def mean_head(self) -> "AnnotatorHeads":
        """Returns a single head that averages these: where a new annotator starts."""
        head = AnnotatorHeads(1, *self.shared.shape).to(self.shared.device)
        head.shared.copy_(self.shared + self.offset.mean(dim=0))
        head.bias.copy_(self.bias.mean(dim=0))
        return head

    @torch.no_grad()
    def log_odds_weights(self) -> tuple[Floats, Floats]:
        """Returns each head's weights and bias for the log-odds of the positive class."""
        weights, bias = ((part[:, 1] - part[:, 0]).cpu().double() for part in (self.shared + self.offset, self.bias))
        return weights.numpy(), bias.numpy()

    @torch.no_grad()
    def rescale(self, scale: float, shifts: Floats) -> None:
        """Multiplies all logits, then adds each head's shift to the positive class's."""
        for parameter in self.parameters():
            parameter.mul_(scale)
        self.bias[:, 1] += torch.from_numpy(shifts).to(self.bias)

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        """Returns logits of shape (labels, classes) from each label's features and head number."""
        weights = self.shared + self.offset.index_select(0, annotator)
        return (weights * features[:, None]).sum(dim=2) + self.bias.index_select(0, annotator)

    @torch.no_grad()
    def probabilities(self, features: torch.Tensor, annotator: int) -> Floats:
        """Returns one annotator's class probabilities for every text, of shape (texts, classes)."""
        heads = torch.full((len(features),), annotator, device=features.device)
        probabilities: Floats = self(features, heads).cpu().double().softmax(dim=1).numpy()
        return probabilities
