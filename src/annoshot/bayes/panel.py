"""A trained run's annotators, apart from the encoder: all that onboarding and prediction need."""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from annoshot.bayes.posterior import Design, Floats
from annoshot.bayes.prior import Features, Prior
from annoshot.errors import InputError, first_line, refuse_newer_format
from annoshot.files import atomic_write

PANEL_FORMAT = 1
PANEL = "panel.npz"
POOL = "pool.json"


@dataclass(frozen=True)
class Panel:
    """The stage-1 heads and the prior for newcomers.

    Attributes:
        checkpoint: The encoder's file, relative to the run folder if it lies there.
        origin: A digest of that checkpoint's weights.
        classes: The names of no and yes.
        decision: The setting `model.decision`.
        seed: The run's seed.
        annotators: The stage-1 annotators' names.
        head_weights: Shape (annotators, width). With `head_bias`, gives each one's log-odds.
        reference_probabilities: Shape (validation texts, annotators).
        reference: The prior's coordinates of the validation texts.
        pool: Those of the training texts, in the order of `pool.json`.
    """

    checkpoint: str
    origin: str
    classes: tuple[str, ...]
    decision: str
    seed: int
    annotators: tuple[str, ...]
    head_weights: Floats
    head_bias: Floats
    thresholds: Floats
    reference_probabilities: Floats
    prior: Prior
    reference: Floats
    pool: Floats

    @property
    def reference_design(self) -> Design:
        return self.prior.design(self.reference)

    def probability(self, annotator: str, features: Features) -> Floats:
        """Returns a stage-1 annotator's chance of a yes."""
        head = self.annotators.index(annotator)
        probability: Floats = expit(features @ self.head_weights[head] + self.head_bias[head])
        return probability

    def save(self, folder: Path) -> None:
        fields = asdict(self)
        fields |= {f"prior.{name}": value for name, value in fields.pop("prior").items()}
        arrays: dict[str, Any] = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        others = {name: value for name, value in fields.items() if name not in arrays}
        with atomic_write(folder / PANEL) as file:
            np.savez(file, json=json.dumps(others | {"format_version": PANEL_FORMAT}), **arrays)

    @classmethod
    def load(cls, folder: Path) -> "Panel":
        path = folder / PANEL
        if not path.is_file():
            raise InputError(f"{folder} is not a finished run: it has no {PANEL}. Give the out of `annoshot train`.")
        try:
            with np.load(path) as archive:
                fields = dict(archive)
            others = json.loads(str(fields.pop("json")))
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is damaged ({first_line(error)}). Delete metrics.json and run the training command "
                "again to rebuild it."
            ) from error
        refuse_newer_format(path, others.pop("format_version"), PANEL_FORMAT)
        fields |= {name: tuple(value) if isinstance(value, list) else value for name, value in others.items()}
        prior = {name.removeprefix("prior."): fields.pop(name) for name in list(fields) if name.startswith("prior.")}
        return cls(**fields, prior=Prior(**prior))
