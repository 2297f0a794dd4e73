"""Two published ways of telling one classifier who is judging, as baselines."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from annoshot.core.arrays import Indices
from annoshot.core.task import Task
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules.tokens import TokenTable
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.heads import Heads, take_rows

_EMBEDDING_WIDTH = 128
_EMBEDDING_GAIN = 3  # At the heads' own learning rate, the vectors would hardly leave zero in a few epochs.
_FEWEST_TEXTS_FOR_OWN_THRESHOLD = 30


class EmbeddingHeads(Heads):
    """One classifier with a hidden layer, which reads a learnt vector for the annotator beside the text's features."""

    def __init__(self, annotators: int, classes: int, width: int) -> None:
        super().__init__(annotators, classes, width)
        # Those who are rarely seen stay near the start, which is the same for everyone.
        self.who = nn.Parameter(torch.zeros(annotators, _EMBEDDING_WIDTH))
        self.hidden, self.output = nn.Linear(width, _EMBEDDING_WIDTH), nn.Linear(_EMBEDDING_WIDTH, classes)

    def forward(self, features: torch.Tensor, annotator: torch.Tensor) -> torch.Tensor:
        hidden = self.hidden(features) + _EMBEDDING_GAIN * take_rows(self.who, annotator)
        logits: torch.Tensor = self.output(nn.functional.gelu(hidden))
        return logits

    @torch.no_grad()
    def initialise(self, class_counts: Indices, texts: int, seed: int) -> None:
        self.output.bias.copy_(torch.from_numpy(np.log(class_counts.sum(axis=0) + 1.0)))


class AnnotatorTokens:
    """Gives each annotator a token of their own, which the encoder reads with the text (Sarumi et al. 2024).

    So every label needs its own pass through the encoder. Anyone without a training label gets no token.

    Args:
        annotations: The whole corpus.
        learnt: The training and validation labels that the model may read.
        tokens: Those of the corpus's texts.
        pretrained: Is left as it is.

    Attributes:
        corpus: An item for each training label that is learnt, and for each validation and test label. One
            annotator has given the learnt ones.
        tokens: Of those items.
        encoder: With the new tokens.
    """

    def __init__(
        self, annotations: Annotations, learnt: pd.DataFrame, tokens: TokenTable, pretrained: TextEncoder, seed: int
    ) -> None:
        self._scored = annotations.labels_in("val", "test")
        self._pairs = annotations.labels.loc[learnt.index.union(self._scored.index)]
        item, annotator = (self._pairs[name].to_numpy() for name in ("item", "annotator"))
        items = annotations.items.take(item).reset_index(drop=True)
        rows = self._pairs.index.get_indexer(learnt.index)
        labels = pd.DataFrame({"item": rows, "annotator": 0, "label": learnt["label"].to_numpy()})
        self.corpus = replace(annotations, items=items, labels=labels)
        self.encoder = copy.deepcopy(pretrained)
        first = self.encoder.add_tokens(len(annotations.annotators), seed)
        known = np.isin(annotator, learnt["annotator"][items["split"].to_numpy()[rows] == "train"])
        self.tokens = tokens.with_token_added(item, np.where(known, first + annotator, -1))

    def predictions(self, task: Task, probabilities: np.ndarray) -> pd.DataFrame:
        """Returns the validation and test labels with their predictions, given the probabilities of all items."""
        rows = self._pairs.index.get_indexer(self._scored.index)
        own, is_reference = probabilities[rows], self.corpus.items["split"].to_numpy()[rows] == "val"
        thresholds = np.tile(task.thresholds(own[is_reference]), (len(own), 1))
        for theirs in self._scored.groupby("annotator").indices.values():
            if is_reference[theirs].sum() >= _FEWEST_TEXTS_FOR_OWN_THRESHOLD:
                thresholds[theirs] = task.thresholds(own[theirs][is_reference[theirs]])
        return self._scored.join(task.table(own, task.decide(own, thresholds)).set_axis(self._scored.index))
