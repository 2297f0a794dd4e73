"""Every setting, described once: its type, default, meaning and allowed values."""

import math
from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any

from annoshot.errors import InputError


def setting(default: Any, meaning: str, **rules: Any) -> Any:
    """Declares a setting. The rules are `choices`, `at_least`, `above` and `at_most`."""
    return field(default=default, metadata={"meaning": meaning, **rules})


@dataclass
class DataSettings:
    corpus: str = setting("demo", "Which corpus to read", choices=("demo", "brexit", "mfsc"))
    path: str | None = setting(None, "The corpus's folder or one above it; unset downloads it")
    task: str | None = setting(
        None, "Brexit: hate (unset), offensive or aggressive. MFSC: a label's folder, Moral if unset"
    )
    mirror: str = setting("https://raw.githubusercontent.com", "Where downloads come from")


@dataclass
class ModelSettings:
    encoder: str = setting("FacebookAI/roberta-base", "A Hugging Face name or folder")
    pooling: str = setting("mean", "Which tokens represent a text", choices=("mean", "first"))
    max_tokens: int = setting(512, "Longer texts are cut here, or at the encoder's limit", at_least=8)
    dropout: float | None = setting(None, "Unset keeps the encoder's own", at_least=0, at_most=0.9)
    decision: str = setting(
        "expected_f1",
        "Say yes above the threshold that maximises each annotator's expected F1, or above one half",
        choices=("expected_f1", "half"),
    )


@dataclass
class Stage1Settings:
    annotators: list[str] | None = setting(None, "Who is learnt in stage 1; the rest are held out")
    budget: float = setting(0.5, "The share of annotators to draw if none are named", above=0, at_most=1)
    epochs: int = setting(4, "Passes over the training texts", at_least=1)
    batch_size: int = setting(16, "Size of one optimiser step, over all devices together", at_least=1)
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


@dataclass
class AdaptSettings:
    method: str = setting(
        "bayes",
        "Update a small posterior over frozen features, or train all weights as the paper does",
        choices=("bayes", "finetune"),
    )
    sampler: str = setting(
        "informative",
        "Which items they label; balanced is an oracle that reads all their training labels",
        choices=("informative", "random", "majority", "disagreement", "balanced"),
    )
    k: int = setting(16, "Labels asked of each held-out annotator", at_least=0)
    rounds: int = setting(1, "Batches in which informative asks, each building on the last", at_least=1, at_most=1000)
    epochs: int = setting(4, "finetune's passes over those labels", at_least=1)
    batch_size: int = setting(16, "finetune's texts in one optimiser step", at_least=1)
    lr: float | None = setting(2e-6, "finetune's learning rate; unset is stage1.lr", above=0)
    head_lr: float | None = setting(5e-4, "finetune's rate for the new head; unset is adapt.lr", above=0)
    select_on_validation: bool = setting(
        False, "Pick finetune's epoch on all the newcomer's validation labels, as the paper does"
    )


@dataclass
class CheckpointSettings:
    every_seconds: float = setting(600, "Also save within an epoch this often; 0 is every step", at_least=0)
    resume_from: str | None = setting(None, "Continue from this checkpoint rather than the folder's latest")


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
    real_names: bool = setting(False, "Send the annotator names of your own data rather than aliases")


@dataclass
class Settings:
    """All that decides a run. Build one with `annoshot.load_settings`."""

    out: str = setting("runs/run", "The run folder; unset is runs/ and the preset's or file's name")
    seed: int = setting(0, "Seeds the choice of annotators, batches, dropout and shots", at_least=0)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    stage1: Stage1Settings = field(default_factory=Stage1Settings)
    adapt: AdaptSettings = field(default_factory=AdaptSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    trainer: dict[str, Any] = field(
        default_factory=lambda: {"accelerator": "auto", "devices": None, "num_nodes": None, "precision": "auto"},
        metadata={"meaning": "Arguments of Lightning's Trainer; unset counts follow the launcher, else 1"},
    )

    def check(self) -> None:
        """Raises one `InputError` that lists every value outside its range."""
        faults = [
            f"{key} must be {demand}, not {value!r}."
            for key, declared, value in walk(self)
            if value is not None and (demand := _unmet_demand(declared, value))
        ]
        if faults:
            raise InputError(" ".join(faults))

    def flat(self) -> dict[str, Any]:
        """Returns the values by dotted key."""
        values = {key: value for key, _, value in walk(self) if key != "trainer"}
        return values | {f"trainer.{key}": value for key, value in self.trainer.items()}


def walk(section: Any, prefix: str = "") -> Iterator[tuple[str, Field[Any], Any]]:
    """Yields the dotted key, declaration and value of each setting."""
    for declared in fields(section):
        value = getattr(section, declared.name)
        if is_dataclass(value):
            yield from walk(value, f"{prefix}{declared.name}.")
        else:
            yield prefix + declared.name, declared, value


def _unmet_demand(declared: Field[Any], value: Any) -> str | None:
    rules = declared.metadata
    if "choices" in rules and value not in rules["choices"]:
        return f"one of {', '.join(rules['choices'])}"
    if value in ("", []):
        return "filled in"
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if "at_least" in rules and value < rules["at_least"]:
        return f"at least {rules['at_least']}"
    if "above" in rules and value <= rules["above"]:
        return f"above {rules['above']}"
    if "at_most" in rules and value > rules["at_most"]:
        return f"at most {rules['at_most']}"
    return None
