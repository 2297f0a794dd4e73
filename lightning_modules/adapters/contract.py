"""What every adapter is given, and the model that comes of it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from annoshot.core.arrays import Floats, Indices
from annoshot.core.errors import InputError
from annoshot.core.plugins import import_subclass
from annoshot.runs.archives import load_archive, save_archive
from annoshot.runs.layout import ANNOTATOR_MODEL_FORMAT

if TYPE_CHECKING:
    from annoshot.lightning_modules.fitted import FittedModel
    from annoshot.lightning_modules.network import AnnotatorNetwork
    from annoshot.lightning_modules.texts import Texts

# Named arrays or tensors. They come back from disk as arrays.
State = dict[str, Any]

ADAPTERS = {
    "bayes": "annoshot.lightning_modules.adapters.bayes:BayesianAdapter",
    "finetune": "annoshot.lightning_modules.adapters.finetune:FineTuner",
}


@dataclass(frozen=True)
class Shots:
    """One annotator's labels.

    Attributes:
        labels: A class index for each text.
        selection_log_odds: Shape (texts, classes - 1). How much an oracle sampler favoured each class, or else 0.
        seed: For any random draw.
        validation: Their validation texts and labels, for an adapter that `reads_validation`.
        annotator: Their name.
        traits: Their groups by trait, beyond those that the corpus gave.
    """

    texts: "Texts"
    labels: Indices
    selection_log_odds: Floats
    seed: int
    validation: "tuple[Texts, Indices] | None" = None
    annotator: str = ""
    traits: Mapping[str, str] = field(default_factory=dict)


class Adapter(ABC):
    """Learns one annotator at a time. `adapt.method` can name a subclass.

    All that it learns goes into the state, which annoshot saves and loads. Neither method may depend
    on earlier calls, or change the model.

    Attributes:
        needs_encoder: False if it reads only the texts' `log_odds` and `design`. A study then keeps no weights for it.
        reads_validation: Whether `adapt.select_on_validation` gives it labels, which count as spent.
        stores_state: False if fitting again is as quick as loading, and gives the same state.
        joins_team: Whether the labels go into the team's model, and so change everyone's predictions.
    """

    needs_encoder: ClassVar[bool] = True
    reads_validation: ClassVar[bool] = False
    stores_state: ClassVar[bool] = True
    joins_team: ClassVar[bool] = False

    def __init__(self, model: "FittedModel") -> None:
        self.model = model

    @abstractmethod
    def fit(self, shots: Shots) -> State:
        """Learns from at least one label."""

    @abstractmethod
    def probabilities(self, state: State, texts: "Texts") -> Floats:
        """Returns shape (texts, classes)."""

    def curve(self, state: State) -> list[dict[str, float]]:
        """Returns scores by epoch, for W&B."""
        return []

    @classmethod
    def state_bytes(cls, network: "AnnotatorNetwork") -> int:
        """Returns the size of one state, if it is large enough to plan for."""
        return 0

    def checked_probabilities(self, state: State, texts: "Texts") -> Floats:
        probabilities = np.asarray(self.probabilities(state, texts), dtype=np.float64)
        shape = len(texts), len(self.model.panel.task.classes)
        if probabilities.shape != shape or (probabilities < 0).any() or (abs(probabilities.sum(1) - 1) > 1e-3).any():
            raise InputError(
                f"{type(self).__name__}.probabilities must return shape {shape}, with rows that sum to 1 "
                f"and no negative value. It returned shape {probabilities.shape}."
            )
        return probabilities


@dataclass(frozen=True)
class AdaptedModel:
    """The model of a newcomer."""

    adapter: Adapter
    state: State
    thresholds: Floats

    def probabilities(self, texts: "Texts") -> Floats:
        return self.adapter.checked_probabilities(self.state, texts)

    def save(self, path: Path) -> None:
        fields = {}
        for name, value in self.state.items():
            array = np.asarray(value.numpy(force=True) if hasattr(value, "numpy") else value)
            if array.dtype == object:
                raise InputError(f"{type(self.adapter).__name__}.fit must return arrays or tensors, and {name} is not.")
            fields[f"state.{name}"] = array
        save_archive(path, fields | {"thresholds": self.thresholds}, ANNOTATOR_MODEL_FORMAT)

    @classmethod
    def load(cls, path: Path, adapter: Adapter) -> "AdaptedModel":
        remedy = "Restore it from a copy. Or delete it and run `annoshot adapt` on any of that person's labels."
        fields, _ = load_archive(path, ANNOTATOR_MODEL_FORMAT, remedy)
        thresholds = fields.pop("thresholds")
        return cls(adapter, {name.removeprefix("state."): value for name, value in fields.items()}, thresholds)


def load_adapter(name: str) -> type[Adapter]:
    """Returns the class that a value of `adapt.method` names."""
    return import_subclass("adapt.method", ADAPTERS.get(name, name), Adapter)  # type: ignore[type-abstract]
