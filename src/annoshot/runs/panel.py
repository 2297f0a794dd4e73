"""What stage 1 leaves, apart from the encoder's weights."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.core.errors import InputError
from annoshot.core.files import Transaction
from annoshot.core.task import Task
from annoshot.corpus.layout import Layout, Question
from annoshot.corpus.traits import Traits
from annoshot.runs.archives import flattened, load_archive, save_archive, unflattened
from annoshot.runs.layout import METRICS, PANEL, PANEL_FORMAT
from annoshot.runs.upgrades import upgrade_panel
from annoshot.settings.run import AdaptSettings
from annoshot.team.calibration import Calibration
from annoshot.team.heads import LinearHeads
from annoshot.team.labels import Labels
from annoshot.team.links import Classes, Ratings
from annoshot.team.model import Team
from annoshot.team.population import Parameters, Population
from annoshot.team.prior import FixedPrior
from annoshot.team.projection import Projection
from annoshot.team.shared import Shared

REBUILD = f"Delete {METRICS} and run the training command again to rebuild it."
TEAM_PARTS: dict[str, Callable[..., Any]] = {
    "team": Team,
    "link": lambda **fields: Ratings(**fields) if "cuts" in fields else Classes(**fields),
    "parameters": Parameters,
    "shared": Shared,
    "population": Population,
    "labels": Labels,
}
_PARTS: dict[str, Callable[..., Any]] = TEAM_PARTS | {
    "task": Task,
    "adapt": AdaptSettings,
    "heads": LinearHeads,
    "calibration": Calibration,
    "projection": lambda **fields: Projection(**fields) if "link" in fields else FixedPrior(**fields),
    "traits": Traits,
    "validation_labels": Labels,
}


@dataclass(frozen=True)
class Panel:
    """The stage-1 annotators, the team's model as their labels leave it, and how newcomers are adapted.

    Attributes:
        projection: Gives a text its coordinates. An earlier release's run has its fixed prior here, and no `team`.
        coordinates: Those of each item of the corpus.
        pool_items: The training items, which newcomers can be asked about.
        reference_items: Validation items. Their texts, not their labels, set every threshold.
        adapt: The `adapt.*` settings, with the learning rate that they inherit.
        annotators: The stage-1 annotators' names, in the order of their heads.
        keys: Those of each item's text.
        labels: The training labels of stage 1.
        team: The model of those.
        validation_labels: Their labels of the reference items, which `retrain` judges by.
        twin_labels: Shape (labels, 3): the place in the pool, the person and the label, wherever someone labelled
            copies of one text differently. `labels` knows only the text, and `export` must keep them apart.
        head_weight: How far a stage-1 annotator's predictions follow their own head, rather than the team's model.
        keep_heads: Whether they follow it wholly, and anyone without a label gets the mean head.
        heads: Calibrated. None if they are not linear, and so can only be run from the checkpoint.
        heads_class: A value of `model.heads` that builds them.
        calibration: What turns the checkpoint's heads into the calibrated ones.
        reference_probabilities: Shape (annotators, reference items, classes), by their heads if they have any.
        trained_tokens: The rows of the word embeddings that training changes.
        checkpoints: Each member's file, relative to the run folder if it lies there.
        weights_digest: Identifies those checkpoints' weights.
        full_precision: Whether the run computed in 32 bits throughout.
        layout: How the corpus was read.
        earlier_curve: Shape (points, columns). The learning curve under the encoders that `retrain` has replaced.
        question: The name of what it predicts.
    """

    task: Task
    projection: Projection | FixedPrior
    coordinates: Features
    pool_items: Indices
    reference_items: Indices
    adapt: AdaptSettings
    seed: int
    weight_decay: float = 0.0
    annotators: tuple[str, ...] = ()
    keys: Indices = field(default_factory=lambda: np.arange(0))
    labels: Labels | None = None
    team: Team | None = None
    validation_labels: Labels | None = None
    twin_labels: Indices = field(default_factory=lambda: np.empty((0, 3), np.int64))
    traits: Traits = Traits()
    head_weight: float = 1.0
    keep_heads: bool = True
    heads: LinearHeads | None = None
    heads_class: str = "linear"
    calibration: Calibration | None = None
    reference_probabilities: Features = field(default_factory=lambda: np.empty((0, 0, 0)))
    trained_tokens: Indices = field(default_factory=lambda: np.arange(0))
    checkpoints: tuple[str, ...] = ()
    weights_digest: str = ""
    full_precision: bool = False
    layout: Layout = Layout()
    earlier_curve: Floats | None = None
    question: str = ""

    @property
    def asked(self) -> Question:
        return Question(self.question, self.task.classes, self.task.ratings, self.layout)

    @property
    def has_own_heads(self) -> bool:
        """False if nobody has a head of their own, as with a frozen or a retrained encoder."""
        return self.head_weight > 0

    @cached_property
    def coordinates_digest(self) -> str:
        """A key that changes whenever a text's coordinates would."""
        if isinstance(self.projection, FixedPrior):
            return self.weights_digest
        corrections = self.projection.bias.tobytes() + self.projection.scale.tobytes()
        return hashlib.sha256(self.weights_digest.encode() + corrections).hexdigest()[:16]

    def digest(self, *more: object) -> str:
        """Returns a key that changes with anything that adapting depends on, and with the arguments."""
        causes = self.coordinates_digest, self.calibration is None, self.task, self.seed, self.weight_decay
        return hashlib.sha256(repr((causes, sorted(vars(self.adapt).items()), more)).encode()).hexdigest()[:16]

    def save(self, folder: Path, transaction: Transaction | None = None) -> None:
        fields = {name: value for name, value in flattened(self).items() if not name.startswith("layout.")}
        save_archive(folder / PANEL, fields | {"layout": self.layout.to_json()}, PANEL_FORMAT, transaction)

    @classmethod
    def load(cls, folder: Path) -> "Panel":
        if not (folder / PANEL).is_file():
            raise InputError(
                f"{folder} is not a finished run: it has no {PANEL}. "
                "Give the out of `annoshot train` or `annoshot start`."
            )
        fields, version = load_archive(folder / PANEL, PANEL_FORMAT, REBUILD)
        upgrade_panel(fields, version)
        layout = Layout.from_json(fields.pop("layout"))
        return cls(**unflattened(fields, _PARTS), layout=layout)
