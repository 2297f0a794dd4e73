"""A study's files. What is on disk is the whole state, which is why any kill can be resumed."""

import json
import math
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from annoshot.core.errors import InputError, first_line
from annoshot.core.files import atomic_write, write_text
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.layout import Layout, Question
from annoshot.corpus.traits import Traits
from annoshot.runs.folder import OutputFolder
from annoshot.runs.layout import CORPUS, FITS, GRID, STUDY_FORMAT
from annoshot.runs.upgrades import upgrade_study_corpus
from annoshot.settings.run import PLACEMENT
from annoshot.studies.grid import UNADAPTED, Branch, Fit, Model, Rates, Variant

_FACTS = b"annoshot"


class StudyFolder(OutputFolder):
    """The folder of `annoshot study`. The grid may change, since each cell is stored under its own values."""

    kind = "study"
    format_version = STUDY_FORMAT
    entries = (CORPUS, FITS, GRID)
    progress = (f"{FITS}/*/*/*/*.parquet",)
    free_to_change = (
        *OutputFolder.free_to_change,
        *PLACEMENT,
        *(
            "data.",
            "study.",
            "seed",
            "scores.",
            "stage1.annotators",
            "stage1.budget",
            "stage1.lr",
            "stage1.weight_decay",
        ),
        *("adapt.method", "adapt.sampler", "adapt.k", "adapt.forgetting"),
    )


@dataclass(frozen=True)
class Store:
    """Reads and writes below a study's folder.

    Attributes:
        question: The one whose cells it holds, of several. A cell is done once the first question's is written.
        whole: The store of all of them.
    """

    root: Path
    question: int = 0
    whole: "Store | None" = None

    @cached_property
    def questions(self) -> "list[Store]":
        """The store of each."""
        return [Store(self.root, number, self) for number in range(len(self.annotations.questions))] or [self]

    def save_plan(self, annotations: Annotations, branches: list[Branch]) -> None:
        """Writes what workers and reports need, so that neither reads the original data."""
        described = {field.name: getattr(annotations, field.name) for field in fields(annotations)}
        for name in ("items", "labels"):
            with atomic_write(self.root / CORPUS / f"{name}.parquet") as file:
                described.pop(name).to_parquet(file, index=False, compression="zstd")
        described |= {"layout": annotations.layout.to_json(), "traits": asdict(annotations.traits), "copies": None}
        described["questions"] = [(*own[:-1], own.layout.to_json()) for own in annotations.questions]
        write_text(self.root / CORPUS / "names.json", json.dumps(described))
        write_text(self.root / GRID, json.dumps([asdict(branch) for branch in branches]))

    @cached_property
    def annotations(self) -> Annotations:
        if self.whole:
            return self.whole.annotations.by_question[self.question]
        folder = self.root / CORPUS
        described = json.loads((folder / "names.json").read_bytes())
        upgrade_study_corpus(described)
        described["questions"] = [
            Question(name, tuple(classes), tuple(ratings), Layout.from_json(layout))
            for name, classes, ratings, layout in described["questions"]
        ]
        described |= {name: pd.read_parquet(folder / f"{name}.parquet") for name in ("items", "labels")}
        described |= {name: tuple(value) for name, value in described.items() if isinstance(value, list)}
        return Annotations(
            **described | {"layout": Layout.from_json(described["layout"]), "traits": Traits(**described["traits"])}
        )

    def branches(self) -> list[Branch]:
        return [
            Branch(
                Model(**saved["model"] | {"annotators": tuple(saved["model"]["annotators"])}),
                tuple(saved["seeds"]),
                tuple(Rates(*rates) for rates in saved["candidates"]),
                tuple(Variant(*variant) for variant in saved["variants"]),
            )
            for saved in json.loads((self.root / GRID).read_bytes())
        ]

    def job_folder(self, model: Model, seed: int) -> Path:
        return self.root / f"{FITS}/{model.name}/seed-{seed}"

    def folder(self, fit: Fit) -> Path:
        return self.job_folder(fit.model, fit.seed) / fit.rates.name

    def own_folder(self, fit: Fit) -> Path:
        """Returns where this question's part of a fit lies."""
        return self.folder(fit) / (f"question-{self.question + 1}" if self.question else "")

    def cell(self, fit: Fit, variant: Variant = UNADAPTED) -> Path:
        return self.own_folder(fit) / f"{'stage1' if variant == UNADAPTED else variant.name}.parquet"

    def failure(self, fit: Fit, variant: Variant = UNADAPTED) -> Path:
        return self.folder(fit) / self.cell(fit, variant).with_suffix(".error").name

    def state(self, fit: Fit, variant: Variant = UNADAPTED) -> str:
        """Returns `done`, `failed` or `missing`."""
        if self.cell(fit, variant).exists():
            return "done"
        return "failed" if self.failure(fit, variant).exists() else "missing"

    def chosen_fits(self, branch: Branch) -> list[Fit]:
        """Returns each seed's fit, with the rates that did best on validation. None until the search is over."""
        tried = [Fit(branch.model, branch.seeds[0], rates) for rates in branch.candidates]
        if len(tried) > 1:
            states = [self.state(fit) for fit in tried]
            done = [fit for fit, state in zip(tried, states, strict=True) if state == "done"]
            tried = [] if "missing" in states else sorted(done, key=self.validation_score, reverse=True)
        return [Fit(branch.model, seed, best.rates) for best in tried[:1] for seed in branch.seeds]

    def validation_score(self, fit: Fit) -> float:
        score = self.read(fit)[1]["validation_score"]
        return -math.inf if score is None else float(score)

    def write(self, fit: Fit, variant: Variant, predictions: pd.DataFrame, **facts: Any) -> None:
        """Saves a cell: rows of `Annotations.labels` with their predictions, and a few facts."""
        columns = {
            name: predictions[name].to_numpy(np.float32 if name.startswith("probability") else np.int32)
            for name in predictions.columns
        }
        table = pa.table(columns, metadata={_FACTS: json.dumps({"format_version": STUDY_FORMAT} | facts)})
        with atomic_write(self.cell(fit, variant)) as file:
            pq.write_table(table, file, compression="zstd", write_statistics=False)

    def read(self, fit: Fit, variant: Variant = UNADAPTED) -> tuple[Any, dict[str, Any]]:
        """Returns a cell's Arrow table and facts."""
        try:
            table = pq.ParquetFile(path := self.cell(fit, variant)).read(use_threads=False)
            return table, json.loads(table.schema.metadata[_FACTS])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Delete it and run the study again.") from error
