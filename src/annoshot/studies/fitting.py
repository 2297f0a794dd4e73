"""One process's means of training: the tokens and the pretrained encoder, each loaded once for all its fits."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from lightning import Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import nn

from annoshot.core.seeds import derive_seed
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules import AnnotatorDataModule
from annoshot.datamodules.tokens import TokenTable
from annoshot.lightning_modules import MultiTaskModule
from annoshot.lightning_modules.checkpoints import BestWeights
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.ensemble import ensembles
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.heads import AnnotatorHeads
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.network import AnnotatorNetwork, restore
from annoshot.lightning_modules.stage1 import calibrated_heads, encode_corpus, finish_stage1, inherited_adapt_settings
from annoshot.lightning_modules.trainer import build_trainer, quiet_lightning
from annoshot.settings import Settings
from annoshot.studies.annotator_models import AnnotatorTokens, EmbeddingHeads
from annoshot.studies.baselines import learnt_labels, training_view
from annoshot.studies.grid import Fit, Variant


class Fitted(NamedTuple):
    """A fit's model of each question, and the corpus as it saw it."""

    models: list[FittedModel]
    data: AnnotatorDataModule

    @property
    def has_weights(self) -> bool:
        return self.models[0].features is not None

    def weights(self) -> dict[str, torch.Tensor]:
        return _as_one([model.network.network for model in self.models]).state_dict()


def _as_one(networks: list[AnnotatorNetwork]) -> nn.Module:
    return networks[0] if len(networks) == 1 else nn.ModuleList(networks)


def with_variant(model: FittedModel, fit: Fit, variant: Variant, settings: Settings) -> FittedModel:
    """Returns a fit's model, set to adapt in the way of one of its variants."""
    adapt = replace(settings.adapt, **variant._asdict())
    if fit.model.kind == "no_stage1":
        adapt = replace(adapt, lr=None, head_lr=settings.stage1.head_lr)
    return replace(model, panel=replace(model.panel, adapt=inherited_adapt_settings(replace(settings, adapt=adapt))))


class _StayOnDevice(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Leaves out Lightning's moving the model to the CPU."""


class Fitter:
    """Trains as `annoshot train` does on one device, but keeps the best weights in memory."""

    def __init__(self, settings: Settings, annotations: Annotations) -> None:
        self.annotations = annotations
        self._settings = settings
        self.tokens = TokenTable.of_corpus(annotations, settings.model)
        self._pretrained = TextEncoder.from_pretrained(settings.model)
        self._pretrained.train_only_rows(self.tokens.vocabulary(annotations.items_in("train")))
        self._trainer_settings = settings.trainer | {"devices": 1, "num_nodes": 1, "enable_progress_bar": False}
        trainer = self._trainer("auto", enable_checkpointing=False)
        self.device, self.precision = trainer.strategy.root_device, trainer.precision
        # All training happens in this one copy, so that its CUDA graphs serve every fit.
        self._working = copy.deepcopy(self._pretrained.to(self.device))

    def data(self, fit: Fit) -> AnnotatorDataModule:
        view, names = training_view(self.annotations, fit.model, fit.seed)
        stage1 = replace(self._settings.stage1, annotators=names, **fit.rates._asdict())
        model = self._settings.model
        if fit.model.kind not in ("two_stage", "no_stage1"):
            model = replace(model, keep_heads=True)
        if fit.model.kind == "annotator_embedding":
            model = replace(model, heads=f"{EmbeddingHeads.__module__}:{EmbeddingHeads.__name__}")
        data = AnnotatorDataModule(
            replace(self._settings, seed=fit.seed, stage1=stage1, model=model), view, self.tokens
        )
        if fit.model.kind == "no_stage1":
            data.stage1, data.held_out = np.arange(0), np.arange(len(view.annotators))
        return data

    def module(self, data: AnnotatorDataModule) -> MultiTaskModule:
        restore(self._working, self._pretrained.trainable())
        return MultiTaskModule(data.settings, data, self._working.train()).to(self.device)

    @quiet_lightning()
    def fit(self, module: MultiTaskModule) -> tuple[MultiTaskModule, float]:
        """Returns the module at its best epoch, and its validation score, for which higher is better."""
        best = BestWeights(self._settings.stage1.select_by)
        self._trainer(_StayOnDevice(self.device), callbacks=[best]).fit(module, datamodule=module.data)
        module.trainer = module.data.trainer = None  # The optimiser's memory goes with it.
        module.zero_grad()
        if best.weights:
            restore(module, best.weights)
        return module, best.best

    def train(self, fit: Fit) -> tuple[Fitted, float | None]:
        """Returns all of a fit's members as one model, and their mean validation score."""
        if fit.model.kind == "no_stage1" or self._settings.stage1.epochs == 0:
            data = self.data(fit)
            heads = [
                AnnotatorHeads(max(1, len(data.stage1)), len(task.classes), self._pretrained.width)
                for task in data.tasks
            ]
            networks = [AnnotatorNetwork(self._pretrained, own.to(self.device)) for own in heads]
            return self._finish(networks, data, data.settings, tuned=False), None
        data, members, scores = self.data(fit), [], []
        for member in range(data.settings.stage1.members):
            module, score = self.fit(self.module(data.for_member(member)))
            members.append(copy.deepcopy(module.network))
            scores.append(score)
        fitted, score = self._finish(ensembles(members), data, data.settings), sum(scores) / len(scores)
        return fitted, score if math.isfinite(score) else None

    def train_with_tokens(self, fit: Fit) -> tuple[pd.DataFrame, float | None]:
        """Returns the `annotator_token` model's validation and test predictions, and its validation score."""
        learnt = learnt_labels(self.annotations, fit.model, fit.seed, "train", "val")
        marked = AnnotatorTokens(
            self.annotations, learnt, self.tokens, self._pretrained, derive_seed(fit.seed, "tokens")
        )
        stage1 = replace(self._settings.stage1, annotators=[self.annotations.annotators[0]], **fit.rates._asdict())
        data = AnnotatorDataModule(replace(self._settings, seed=fit.seed, stage1=stage1), marked.corpus, marked.tokens)
        module, score = self.fit(MultiTaskModule(data.settings, data, marked.encoder).to(self.device))
        network = FrozenNetwork(module.network, self.tokens.tokenizer, self.precision)
        scored = marked.corpus.items_in("val", "test")
        features = np.zeros((len(marked.corpus.items), marked.encoder.width), np.float32)
        features[scored] = network.encode(data.tokens, scored)
        heads, _ = calibrated_heads(network, data, features, stage1.calibrate)
        return marked.predictions(data.task, heads.probabilities(features)), score if math.isfinite(score) else None

    def from_weights(self, fit: Fit, weights: dict[str, torch.Tensor], are_calibrated: bool) -> Fitted:
        """Returns what `train` did, given the weights of its network."""
        module = self.module(self.data(fit))
        settings = module.settings
        networks = ensembles([copy.deepcopy(module.network) for _ in range(settings.stage1.members)])
        _as_one(networks).load_state_dict(weights)
        if are_calibrated:
            settings = replace(settings, stage1=replace(settings.stage1, calibrate=False))
        return self._finish(networks, module.data, settings, tuned=settings.stage1.epochs > 0)

    def _finish(
        self, networks: list[AnnotatorNetwork], data: AnnotatorDataModule, settings: Settings, tuned: bool = True
    ) -> Fitted:
        spare = self._working if networks[0].encoder.width == self._working.width else None
        frozen = [FrozenNetwork(network, self.tokens.tokenizer, self.precision, spare) for network in networks]
        return Fitted(finish_stage1(frozen, data, settings, encode_corpus(frozen[0], data), tuned), data)

    @quiet_lightning()
    def _trainer(self, strategy: Any, **managed: Any) -> Trainer:
        # GPUs otherwise add in any order, and a cell would depend on when and where it ran.
        chosen = {"deterministic": torch.cuda.is_available() or None} | self._trainer_settings | {"strategy": strategy}
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        epochs, width = self._settings.stage1.epochs, self._pretrained.width
        return build_trainer(chosen, width, alone=True, max_epochs=epochs, logger=False, **managed)
