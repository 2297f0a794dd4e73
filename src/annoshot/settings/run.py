"""The settings of `annoshot train`."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from annoshot.core.errors import InputError
from annoshot.settings.data import DataSettings
from annoshot.settings.schema import Schema, setting

METHODS = ("bayes", "finetune")
CURVE_NAMES = ("none", "slow", "fast", "steep")
SAMPLER_NAMES = ("informative", "random", "majority", "disagreement", "balanced")
BASE_BATCH_SIZE = 16
_LARGEST_BATCH_SIZE = 1024
_FEWEST_STEPS_AN_EPOCH = 64
# Settings that say where and how training is carried out or watched, not which experiment it is.
PLACEMENT = (
    "checkpoint.",
    "stage1.full_graphs",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.strategy",
    "trainer.enable_",
    "trainer.log_every_n_steps",
    "trainer.profiler",
)
# Settings that end a fit early. Lifting them continues it.
LIMITS = ("trainer.max_steps", "trainer.max_time", "trainer.max_time.")


@dataclass
class ModelSettings:
    encoder: str = setting("FacebookAI/roberta-base", "A Hugging Face name or folder")
    pooling: str = setting(
        "mean",
        "What represents a text: its tokens' mean or the first in the last layer, or their mean in the upper half",
        choices=("mean", "first", "upper_layers"),
    )
    heads: str = setting(
        "auto",
        "Each annotator's classifier in stage 1; auto keeps the order of ratings, and linear treats them as classes",
        choices=("auto", "linear"),
        extensible=True,
    )
    keep_heads: bool = setting(
        False, "Predict stage-1 annotators by their heads alone, as the paper does; your own heads always are"
    )
    max_tokens: int = setting(512, "Longer texts are cut here, or at the encoder's limit", at_least=8)
    dropout: float | None = setting(None, "Unset keeps the encoder's own", at_least=0, at_most=0.9)
    decision: str = setting(
        "expected_f1",
        "Maximise each annotator's expected F1, or give the likeliest class (of ratings, the median)",
        choices=("expected_f1", "half"),
    )
    prefix: str | None = setting(
        None,
        "Put before every text, as some encoders expect; naming an encoder unsets it",
        replaced_by=["model.encoder"],
    )


@dataclass
class Stage1Settings:
    annotators: list[str] | None = setting(
        None, "Who is learnt in stage 1; the rest are held out", replaced_by=["stage1.budget"]
    )
    budget: float = setting(0.5, "The share of annotators to draw if none are named", above=0, at_most=1)
    epochs: int = setting(4, "Passes over the training texts; 0 leaves the encoder frozen", at_least=0)
    members: int = setting(1, "Encoders to train and average, side by side on several devices", at_least=1, at_most=16)
    batch_size: int | None = setting(
        BASE_BATCH_SIZE,
        "Size of one optimiser step, over all devices together; unset grows with the corpus, and stage1.lr with it",
        at_least=1,
    )
    batch_unit: str = setting("texts", "What the batch size counts", choices=("texts", "labels"))
    lr: float = setting(2e-5, "The encoder's learning rate", above=0)
    head_lr: float | None = setting(1e-3, "The heads' learning rate; unset is stage1.lr", above=0)
    weight_decay: float = setting(0.01, "AdamW's weight decay, in both stages", at_least=0)
    warmup_epochs: float = setting(0.3, "The learning rate rises over this many epochs", at_least=0)
    lr_decay: float = setting(0.7, "Then each epoch multiplies it by this", above=0, at_most=1)
    imbalance: str = setting(
        "base_rate",
        "Start each head at its annotator's base rate, or draw labels with the paper's weighted sampling",
        choices=("base_rate", "sampling"),
    )
    select_by: str = setting("auc", "The validation score that picks the best epoch", choices=("auc", "log_loss", "f1"))
    calibrate: bool = setting(True, "Afterwards, fit the heads' confidence to the stage-1 validation labels")
    full_graphs: bool = setting(
        False, "Replay the optimiser and passes under DDP as CUDA graphs too, and send gradients in bfloat16"
    )

    def sized_for(self, texts: int) -> "Stage1Settings":
        """Returns these with a batch size, given the number of training texts.

        If that was unset, the rate grows with its square root, the usual rule for Adam.
        """
        if self.batch_size:
            return self
        batch_size = usual_batch_size(texts) if self.batch_unit == "texts" else BASE_BATCH_SIZE
        return replace(self, batch_size=batch_size, lr=self.lr * math.sqrt(batch_size / BASE_BATCH_SIZE))


def usual_batch_size(texts: int) -> int:
    """Returns the largest power of two that leaves an epoch enough steps. It ignores the number of devices."""
    size = BASE_BATCH_SIZE
    while size < _LARGEST_BATCH_SIZE and texts >= 2 * size * _FEWEST_STEPS_AN_EPOCH:
        size *= 2
    return size


@dataclass
class AdaptSettings:
    method: str = setting(
        "bayes",
        "Add the labels to the Bayesian model of the whole team, or train all weights as the paper does",
        choices=METHODS,
        extensible=True,
    )
    sampler: str = setting(
        "informative",
        "Which items they label; balanced is an oracle that reads all their training labels",
        choices=SAMPLER_NAMES,
        extensible=True,
    )
    k: int = setting(16, "Texts that each held-out annotator labels", at_least=0)
    rounds: int = setting(1, "Batches in which informative asks, each building on the last", at_least=1, at_most=1000)
    epochs: int = setting(4, "finetune's passes over those labels", at_least=1)
    batch_size: int = setting(16, "finetune's texts in one optimiser step", at_least=1)
    lr: float | None = setting(2e-6, "finetune's learning rate; unset is stage1.lr", above=0)
    head_lr: float | None = setting(5e-4, "finetune's rate for the new head; unset is adapt.lr", above=0)
    select_on_validation: bool = setting(
        False, "Pick finetune's epoch on all the newcomer's validation labels, as the paper does"
    )
    forgetting: str = setting(
        "none", "Simulate a newcomer who forgets, and so gives some wrong shots", choices=CURVE_NAMES
    )


@dataclass
class ScoreSettings:
    min_labels: int = setting(5, "Averages leave out annotators with fewer labels in the split", at_least=1)


@dataclass
class CheckpointSettings:
    every_seconds: float = setting(600, "Also save within an epoch this often; 0 is every step", at_least=0)
    resume_from: str | None = setting(None, "Continue from this checkpoint rather than the folder's latest")
    max_adapted_gb: float = setting(50, "Refuse a run whose newcomers' stored weights would take more", above=0)


@dataclass
class TrackingSettings:
    mode: str = setting(
        "auto",
        "Weights & Biases; auto is online when logged in, else offline",
        choices=("auto", "online", "offline", "disabled"),
    )
    project: str | None = setting(None, "The W&B project; unset is WANDB_PROJECT, else annoshot")
    entity: str | None = setting(None, "The W&B team; unset is your default")
    adaptation_runs: bool = setting(True, "Give each adaptation a run in the parent's group")
    real_names: bool = setting(False, "Send your own annotators' names, or a stream's class names, not aliases")
    traits: bool = setting(False, "Send the scores of each group of at least five annotators, under its traits")


@dataclass
class Settings(Schema):
    """All that decides a run. Build one with `annoshot.load_settings`."""

    preset_folders: ClassVar[tuple[str, ...]] = (".",)
    default_out = "runs/{}"

    seed: int = setting(0, "Seeds the choice of annotators, batches, dropout and shots", at_least=0)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    stage1: Stage1Settings = field(default_factory=Stage1Settings)
    adapt: AdaptSettings = field(default_factory=AdaptSettings)
    scores: ScoreSettings = field(default_factory=ScoreSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    trainer: dict[str, Any] = setting(
        {"accelerator": "auto", "devices": None, "num_nodes": None, "precision": "auto"},
        "Arguments of Lightning's Trainer; unset counts follow the launcher, else 1",
    )

    def check(self) -> None:
        super().check()
        if self.stage1.epochs == 0 and self.stage1.members > 1:
            raise InputError("With stage1.epochs=0, all members would be one frozen encoder. Set stage1.members=1.")
