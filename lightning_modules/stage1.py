"""What stage 1 hands to stage 2."""

from dataclasses import dataclass

import numpy as np
import torch

from annoshot.bayes.posterior import Design, Floats
from annoshot.bayes.prior import Prior, as_if_unseen, calibration
from annoshot.datamodules import AnnotatorDataModule
from annoshot.datamodules.annotations import Indices
from annoshot.datamodules.splits import SPLITS
from annoshot.lightning_modules.heads import AnnotatorHeads
from annoshot.lightning_modules.network import AnnotatorNetwork
from annoshot.lightning_modules.precision import autocast
from annoshot.settings import Settings


@dataclass(frozen=True)
class Stage1:
    """The best network, with every text encoded once. Adapters leave all of it as it is.

    Attributes:
        features: One row per item of the corpus.
        reference: The validation items. Their texts, not their labels, set every threshold.
        coordinates: The prior's, one row per item.
        design: The same, as the Bayesian model reads them.
    """

    network: AnnotatorNetwork
    data: AnnotatorDataModule
    settings: Settings
    precision: str
    features: torch.Tensor
    reference: Indices
    prior: Prior
    coordinates: Floats
    design: Design

    @classmethod
    def prepare(
        cls, network: AnnotatorNetwork, data: AnnotatorDataModule, settings: Settings, precision: str
    ) -> "Stage1":
        """Encodes the corpus, calibrates the heads of `network` in place, and learns the prior."""
        features = torch.empty(len(data.annotations.items), network.encoder.width, device=network.device)
        training, reference, _ = splits = [data.annotations.items_in(split) for split in SPLITS]
        with autocast(network.device, precision):
            for items in splits:
                features[items] = network.encoder.encode(data.tokens, items)
        frozen = features.cpu().numpy()
        if settings.stage1.calibrate:
            _calibrate(network.heads, frozen, data)
        prior = Prior.learn(*network.heads.log_odds_weights(), frozen[training], frozen[reference])
        coordinates = prior.coordinates(frozen)
        coordinates[training] = as_if_unseen(coordinates[training], coordinates[reference])
        design = prior.design(coordinates)
        return cls(network, data, settings, precision, features, reference, prior, coordinates, design)


def _calibrate(heads: AnnotatorHeads, features: Floats, data: AnnotatorDataModule) -> None:
    """Fits one scale and one shift for all heads to the stage-1 annotators' validation labels."""
    weights, bias = heads.log_odds_weights()
    item, head, label = (data.validation_labels[name].to_numpy() for name in ("item", "annotator", "label"))
    centres = weights @ features[data.validation_items].mean(axis=0) + bias
    log_odds = np.einsum("ij,ij->i", features[item], weights[head]) + bias[head]
    scale, shift = calibration(log_odds, centres[head], label)
    heads.rescale(scale, (1 - scale) * centres + shift)
