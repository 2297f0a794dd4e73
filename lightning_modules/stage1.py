"""From a trained network to the fitted model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from lightning import Trainer
from torch import nn

from annoshot.core.arrays import Features, Indices
from annoshot.core.texts import text_keys
from annoshot.corpus.splits import SPLITS
from annoshot.datamodules import AnnotatorDataModule
from annoshot.lightning_modules.ensemble import HeadsEnsemble
from annoshot.lightning_modules.first_team import learn_team
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.heads import BUILT_IN_HEADS, setting_for
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.precision import MIXED_PRECISION
from annoshot.lightning_modules.question_heads import SomeClasses
from annoshot.lightning_modules.ranks import sum_over_ranks
from annoshot.lightning_modules.trained_heads import calibrated, frozen
from annoshot.runs.panel import Panel
from annoshot.settings.run import AdaptSettings, Settings
from annoshot.team.calibration import Calibration
from annoshot.team.heads import LinearHeads, TrainedHeads


def encode_corpus(network: FrozenNetwork, data: AnnotatorDataModule, trainer: Trainer | None = None) -> Features:
    """Returns one row per item. Each split is packed alone, so no test text changes another's rounding.

    Given a Trainer, all of its ranks must call this. They share out one rank's batches, so no value changes.
    """
    rank, ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
    features = np.empty((len(data.annotations.items), network.network.encoder.width), dtype=np.float32)
    for split in SPLITS:
        items = data.annotations.items_in(split)
        features[items] = network.encode(data.tokens, items, share=slice(rank, None, ranks))
    if ranks > 1:
        sum_over_ranks(torch.from_numpy(features))
    return features


def finish_stage1(
    networks: Sequence[FrozenNetwork],
    data: AnnotatorDataModule,
    settings: Settings,
    features: Features,
    tuned: bool = True,
) -> list[FittedModel]:
    """Calibrates each question's heads, and fits its team's model to the labels of stage 1.

    Args:
        networks: Each question's, with a head for each stage-1 annotator, or one blank head if there are none.
        data: The corpus.
        settings: Those of the run.
        features: From `encode_corpus`.
        tuned: False if the encoder is as it was pretrained, and the heads know nothing.
    """
    keys, tokens = text_keys(data.annotations.items["text"]), data.tokens.vocabulary(data.annotations.items_in("train"))
    pairs = zip(networks, data.questions, strict=True)
    return [_finish_question(network, own, settings, features, tuned, keys, tokens) for network, own in pairs]


def _finish_question(
    network: FrozenNetwork,
    data: AnnotatorDataModule,
    settings: Settings,
    features: Features,
    tuned: bool,
    keys: Indices,
    trained_tokens: Indices,
) -> FittedModel:
    training, reference = data.annotations.items_in("train"), data.reference_items
    heads, calibration = calibrated_heads(network, data, features, tuned and settings.stage1.calibrate)
    heads_class = _setting_for(network.network.heads)
    learnt = learn_team(data, features, keys, heads if tuned else None)
    if tuned:
        unlabelled = features[reference].astype(np.float64)
        on_reference = [heads.probabilities(unlabelled, head) for head in range(len(heads))]
    else:
        heads = LinearHeads.blank(len(data.task.classes), features.shape[1])
        design = learnt.team.design(learnt.coordinates[reference])
        on_reference = [learnt.team.posterior(person).probabilities(design) for person in range(len(data.stage1))]
    panel = Panel(
        **learnt._asdict(),
        task=data.task,
        pool_items=training,
        reference_items=reference,
        adapt=inherited_adapt_settings(data.sized(settings)),
        seed=settings.seed,
        weight_decay=settings.stage1.weight_decay,
        annotators=tuple(data.names(data.stage1)),
        traits=data.annotations.traits,
        keep_heads=tuned and (settings.model.keep_heads or heads_class not in BUILT_IN_HEADS),
        heads=heads if isinstance(heads, LinearHeads) else None,
        heads_class=heads_class,
        calibration=calibration,
        reference_probabilities=np.array(on_reference, "f4"),
        trained_tokens=trained_tokens,
        full_precision=network.precision not in MIXED_PRECISION,
        layout=data.annotations.layout,
        question=data.annotations.question,
    )
    return FittedModel(panel, lambda: network, data.annotations.texts_of, features)


def calibrated_heads(
    network: FrozenNetwork, data: AnnotatorDataModule, features: Features, calibrate: bool
) -> tuple[TrainedHeads, Calibration | None]:
    heads, count = network.network.heads, max(1, len(data.stage1))
    calibration = _calibration(frozen(heads, count), features, data) if calibrate else None
    return frozen(calibrated(heads, calibration), count), calibration


def inherited_adapt_settings(settings: Settings) -> AdaptSettings:
    return replace(settings.adapt, lr=settings.adapt.lr or settings.stage1.lr)


def _calibration(heads: TrainedHeads, features: Features, data: AnnotatorDataModule) -> Calibration:
    labels = data.validation_labels.sort_values("annotator", kind="stable")
    log_odds = [
        heads.log_odds(features[own["item"]], own["annotator"].iloc[0]) for _, own in labels.groupby("annotator")
    ]
    centres = heads.mean_log_odds(features[data.validation_items])
    return Calibration.fit(np.vstack(log_odds), labels["annotator"].to_numpy(), labels["label"].to_numpy(), centres)


def _setting_for(heads: nn.Module) -> str:
    """Names the heads that the network really has, which a user's own script may have replaced."""
    if isinstance(heads, HeadsEnsemble):
        heads = heads.members[0]
    return setting_for(heads.heads if isinstance(heads, SomeClasses) else heads)
