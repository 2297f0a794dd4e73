"""Stage 1: one encoder and a head for each of a few annotators, trained together."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import nn
from torchmetrics import Metric

from annoshot.core.arrays import Features
from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import derive_seed
from annoshot.datamodules import AnnotatorDataModule
from annoshot.datamodules.batches import LabelledBatch, ValidationBatch
from annoshot.lightning_modules.checkpoints import align_progress, checkpoint_facts
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.lightning_modules.network import AnnotatorNetwork
from annoshot.lightning_modules.passes import passes_a_step
from annoshot.lightning_modules.predictions import predict_labels
from annoshot.lightning_modules.question_heads import build_heads, heads_by_question
from annoshot.lightning_modules.ranks import largest
from annoshot.lightning_modules.trained_heads import frozen
from annoshot.lightning_modules.vocabulary import UsedRows
from annoshot.runs.results import MOST_TRACKED_ANNOTATORS
from annoshot.runs.upgrades import upgrade_moments
from annoshot.scoring.scores import score_annotators
from annoshot.scoring.summary import average_annotators
from annoshot.settings import Settings

_STEPS_BETWEEN_RELEASES = 16


class GatheredFeatures(Metric):
    """Features in fixed rows. Each rank fills its own, so the sum over ranks holds every text once."""

    rows: torch.Tensor

    def __init__(self, texts: int, width: int, over_ranks: bool) -> None:
        super().__init__(sync_on_compute=over_ranks)  # A member trains alone, although its process has peers.
        self.add_state("rows", torch.zeros(texts, width), dist_reduce_fx="sum")

    def update(self, rows: torch.Tensor, features: torch.Tensor) -> None:
        self.rows[rows] = features[: len(rows)]

    def compute(self) -> torch.Tensor:
        return self.rows


class MultiTaskModule(LightningModule):
    """Learns the stage-1 annotators of `data`.

    Logs `train/loss`, and after each validation `stage1/val_f1`, `val_mcc`, `val_auc`, `val_log_loss`,
    `val_disparity` and `stage1_val_f1/NAME` for each annotator. With several questions these are means,
    and `stage1_val_log_loss/QUESTION` has each. Given an `encoder`, it trains that one rather than load
    `model.encoder`.
    """

    def __init__(self, settings: Settings, data: AnnotatorDataModule, encoder: TextEncoder | None = None) -> None:
        super().__init__()
        self.settings = data.sized(settings)
        self.data = data
        encoder = encoder or TextEncoder.from_pretrained(settings.model)
        encoder.train_only_rows(data.tokens.vocabulary(data.annotations.items_in("train")))
        texts, seed = len(data.training_items), derive_seed(settings.seed, "heads")
        heads = build_heads(settings.model.heads, data.tasks, data.class_counts, encoder.width, texts, seed)
        classes = [len(task.classes) for task in data.tasks]
        self.network = AnnotatorNetwork(encoder, heads, settings.stage1.full_graphs, classes)
        self._validation_scores: dict[str, float] = {}

    def setup(self, stage: str) -> None:
        trainer, shape = self.trainer, (len(self.data.validation_items), self.network.encoder.width)
        self._validation_features = GatheredFeatures(*shape, over_ranks=trainer.world_size > 1)
        if stage == "fit" and trainer.accumulate_grad_batches == 1:
            device, ranks = trainer.strategy.root_device, trainer.world_size
            passes = passes_a_step(self.network.encoder, self.data, device, ranks)
            (trainer.accumulate_grad_batches,) = largest(trainer, [passes])  # The ranks' GPUs may differ.

    def training_step(self, batch: LabelledBatch) -> torch.Tensor:
        trainer = self.trainer
        alone = isinstance(trainer.strategy, SingleDeviceStrategy)
        loss = self.network.loss(batch, whole_step=alone and trainer.accumulate_grad_batches == 1)
        # Showing a loss makes Python wait for the GPU.
        if self.device.type == "cpu" or (self.global_step + 1) % max(getattr(trainer, "log_every_n_steps", 1), 1) == 0:
            self.log("train/loss", loss, prog_bar=trainer.progress_bar_callback is not None, batch_size=1)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.device.type == "cpu" and self.global_step % _STEPS_BETWEEN_RELEASES == 0:
            release_freed_memory()

    def validation_step(self, batch: ValidationBatch) -> None:
        self._validation_features.update(batch.rows, self.network.encoder(batch.texts))

    def on_validation_epoch_end(self) -> None:
        features, data = self._validation_features.compute().cpu().numpy(), self.data
        self._validation_features.reset()
        heads = heads_by_question(self.network.heads, self.network.classes)
        scores = [score_annotators(_predictions(*own, features)) for own in zip(data.questions, heads, strict=True)]
        by_question = pd.DataFrame(map(average_annotators, scores), dtype=float)
        averages, f1s = by_question.mean(), pd.concat(own["f1"] for own in scores).groupby(level=0).mean()
        logged = {f"stage1/val_{name}": averages[name] for name in ("mcc", "auc", "log_loss", "disparity")}
        logged["stage1/val_f1"] = averages["f1_overall"]
        if len(data.tracked_names) <= MOST_TRACKED_ANNOTATORS:
            names = data.names(data.stage1[f1s.index])
            logged |= {f"stage1_val_f1/{data.tracked_names[name]}": f1 for name, f1 in zip(names, f1s, strict=True)}
        for alias, log_loss in zip(data.tracked_questions.values(), by_question["log_loss"], strict=False):
            logged[f"stage1_val_log_loss/{alias}"] = log_loss
        self._validation_scores = {key: float(value) for key, value in logged.items()}
        # Every rank holds the same values already; `max` leaves them exactly as they are.
        self.log_dict(self._validation_scores, sync_dist=True, reduce_fx="max")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        stage1 = self.settings.stage1
        # Lightning cannot clip gradients for a fused optimiser under mixed precision.
        fused = not self.trainer.gradient_clip_val
        optimizer = self.network.optimizer(stage1.lr, stage1.head_lr, stage1.weight_decay, fused)
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        return optimizer

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # The rate ignores the number of epochs, so an extended run equals one that was long from the start.
        stage1 = self.settings.stage1
        epochs_done = (self.global_step + 1) / self.data.plan.steps_per_epoch
        if epochs_done < stage1.warmup_epochs:
            factor = epochs_done / stage1.warmup_epochs
        else:
            factor = stage1.lr_decay ** (epochs_done - stage1.warmup_epochs)
        for group, peak in zip(optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak * factor

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        data, architecture = self.data, self.network.encoder.architecture
        facts = checkpoint_facts(
            self.settings, data.names(data.stage1), data.tasks, architecture, data.tokens.tokenizer
        )
        checkpoint["annoshot"] = facts | {
            "steps_per_epoch": data.plan.steps_per_epoch,
            "passes": self.trainer.accumulate_grad_batches,
            "data_fingerprint": data.annotations.fingerprint,
            "validation": self._validation_scores,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved, annotators = checkpoint["annoshot"], self.data.names(self.data.stage1)
        if saved["annotators"] != annotators:
            raise InputError(
                f"The checkpoint's heads are for {listing(saved['annotators'])}, not {listing(annotators)}. "
                "Set stage1.annotators to match."
            )
        if "optimizer_states" in checkpoint and self._trainer is not None and self.trainer.state.fn == "fit":
            self._continue_from(checkpoint)
        self._validation_scores = saved["validation"]
        if isinstance(embedding := self.network.encoder.transformer.get_input_embeddings(), UsedRows):
            for state in checkpoint.get("optimizer_states", []):
                upgrade_moments(state, embedding.weight.shape, embedding.ids.cpu())

    def _continue_from(self, checkpoint: dict[str, Any]) -> None:
        saved, passes = checkpoint["annoshot"], self.trainer.accumulate_grad_batches
        earlier = saved.get("passes") or saved["settings"].get("trainer.accumulate_grad_batches") or passes
        align_progress(checkpoint["loops"]["fit_loop"], earlier, passes)


def _predictions(data: AnnotatorDataModule, heads: nn.Module, features: Features) -> pd.DataFrame:
    """Returns one question's validation labels with their predictions."""
    labels, encoded = data.validation_labels, data.validation_items[features.any(axis=1)]
    labels = labels[labels["item"].isin(encoded)].reset_index(drop=True)  # A Trainer may limit the batches.
    reference = data.reference_items if len(encoded) == len(features) else encoded
    rows, reference = (np.searchsorted(data.validation_items, items) for items in (labels["item"], reference))
    trained, head = frozen(heads, len(data.stage1)), labels["annotator"].to_numpy()
    return labels.join(predict_labels(data.task, trained, features, rows, head, reference))
