"""Adapting as the paper does, by training every weight."""

import copy
import math
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from lightning.fabric.utilities import move_data_to_device

from annoshot.core.arrays import Floats, Indices
from annoshot.datamodules.batches import labelled_batch
from annoshot.datamodules.plan import TrainingPlan
from annoshot.datamodules.tokens import TokenTable
from annoshot.lightning_modules.adapters.contract import Adapter, Shots, State
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.lightning_modules.network import AnnotatorNetwork, restore, snapshot
from annoshot.lightning_modules.precision import autocast
from annoshot.lightning_modules.texts import Texts
from annoshot.lightning_modules.trained_heads import calibrated, frozen, mean_head
from annoshot.scoring.scores import score_annotators

_LARGEST_INT8 = 127


class FineTuner(Adapter):
    """Trains a copy of the encoder under the mean of the stage-1 heads.

    The state holds the change in each of the encoder's weights as one byte. Predictions, and so the scores, are
    always those of these rounded weights.
    """

    reads_validation = True

    def __init__(self, model: FittedModel) -> None:
        super().__init__(model)
        self._stage1, self._settings = model.network, model.panel.adapt
        start = self._stage1.network.encoder
        if len(model.panel.trained_tokens):
            start.train_only_rows(model.panel.trained_tokens)
        named = {name: weights for name, weights in start.named_parameters() if weights.requires_grad}
        self._names, self._start = list(named), list(named.values())
        head = mean_head(calibrated(self._stage1.network.heads, model.panel.calibration), model.head_count)
        self._start_head = copy.deepcopy(head.state_dict())
        # One network and optimiser serve everyone. Fresh memory, or new CUDA graphs, would cost several steps.
        encoder = self._stage1.spare or copy.deepcopy(start)
        self._network = AnnotatorNetwork(encoder, head, self._stage1.network.full_graphs)
        self._weights = encoder.trainable()
        # A GPU takes all tensors in one kernel. A CPU takes one at a time, which then stays in its cache.
        at_once = len(named) if self._network.device.type == "cuda" else 1
        self._groups = [slice(first, first + at_once) for first in range(0, len(named), at_once)]

    @classmethod
    def state_bytes(cls, network: AnnotatorNetwork) -> int:
        return sum(weights.numel() for weights in network.encoder.trainable())

    def fit(self, shots: Shots) -> State:
        network = self._reset()
        scaler = torch.GradScaler(network.device.type, enabled=self._stage1.precision == "16-mixed")
        tokens = TokenTable(self._stage1.tokenizer, shots.texts.strings)
        labels = pd.DataFrame({"item": np.arange(len(shots.labels)), "annotator": 0, "label": shots.labels})
        plan = TrainingPlan(labels, self._settings.batch_size, shots.seed)
        mean_losses, f1s, best_f1, best_weights = [], [], -math.inf, None
        for epoch in range(self._settings.epochs):
            steps = range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch)
            losses = [self._step(scaler, tokens, plan, step) for step in steps]
            mean_losses.append(torch.stack(losses).mean())
            if shots.validation is not None:
                f1s.append(f1 := self._validation_f1(*shots.validation))
                if f1 > best_f1:
                    best_f1, best_weights = f1, snapshot(network)
        if best_weights is not None:
            restore(network, best_weights)
        state = self._rounded_changes()
        state |= {f"head.{name}": weights.clone() for name, weights in network.heads.state_dict().items()}
        state["curve.loss"] = torch.stack(mean_losses).tolist()
        return state | {"curve.val_f1": f1s} if f1s else state

    @torch.no_grad()
    def probabilities(self, state: State, texts: Texts) -> Floats:
        for group in self._groups:
            names, weights = self._names[group], self._weights[group]
            torch._foreach_copy_([*weights], [torch.as_tensor(state[f"change.{name}"]) for name in names])
            torch._foreach_mul_([*weights], [float(state[f"unit.{name}"]) for name in names])
            torch._foreach_add_([*weights], [*self._start[group]])
        self._network.heads.load_state_dict({name: torch.as_tensor(state[f"head.{name}"]) for name in self._start_head})
        return self._probabilities(texts)

    def curve(self, state: State) -> list[dict[str, float]]:
        columns = {name.removeprefix("curve."): own for name, own in state.items() if name.startswith("curve.")}
        return [dict(zip(columns, epoch, strict=True)) for epoch in zip(*columns.values(), strict=True)]

    @cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        assert self._settings.lr is not None  # A panel's settings have inherited it.
        return self._network.optimizer(self._settings.lr, self._settings.head_lr, self.model.panel.weight_decay)

    @torch.no_grad()
    def _reset(self) -> AnnotatorNetwork:
        """Leaves nothing of the last annotator."""
        if self._network.device.type == "cpu":
            release_freed_memory()
        torch._foreach_copy_([*self._weights], [*self._start])
        self._network.heads.load_state_dict(self._start_head)
        if moments := [moment for state in self._optimizer.state.values() for moment in state.values()]:
            torch._foreach_zero_(moments)
        self._optimizer.zero_grad()
        return self._network.train()

    @torch.enable_grad()
    def _step(self, scaler: torch.GradScaler, tokens: TokenTable, plan: TrainingPlan, step: int) -> torch.Tensor:
        device = self._weights[0].device
        batch = labelled_batch(tokens, plan, step, gpu=device.type == "cuda")
        with autocast(device, self._stage1.precision):
            loss = self._network.loss(move_data_to_device(batch, device), whole_step=True)
        scaler.scale(loss).backward()
        scaler.step(self._optimizer)
        scaler.update()
        self._optimizer.zero_grad()
        return loss.detach()

    @torch.no_grad()
    def _rounded_changes(self) -> State:
        """Adam moves all of a tensor's weights by similar amounts, so one unit serves them all."""
        state: State = {}
        for group in self._groups:
            changes: list[torch.Tensor] = [*self._weights[group]]  # In place, as these weights are not used again
            torch._foreach_sub_(changes, [*self._start[group]])
            units = (torch.stack(torch._foreach_norm(changes, math.inf)).clamp(min=1e-30) / _LARGEST_INT8).cpu()
            torch._foreach_div_(changes, units.tolist())
            torch._foreach_round_(changes)
            rounded = [torch.empty_like(change, dtype=torch.int8) for change in changes]
            torch._foreach_copy_(rounded, changes)
            for name, change, unit in zip(self._names[group], rounded, units, strict=True):
                state |= {f"change.{name}": change, f"unit.{name}": unit}
        return state

    def _probabilities(self, texts: Texts) -> Floats:
        network = self._network
        return frozen(network.heads, 1).probabilities(self._stage1.features(texts.strings, network.encoder))

    def _validation_f1(self, texts: Texts, labels: Indices) -> float:
        both = Texts(self.model, [*texts.strings, *self.model.reference.strings])
        own, reference = np.split(self._probabilities(both), [len(texts)])
        predictions = self.model.panel.task.predict(own, reference).assign(annotator=0, label=labels)
        return float(score_annotators(predictions)["f1"].iloc[0])
