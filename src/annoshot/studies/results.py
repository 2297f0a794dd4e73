"""A study's scores, computed from the predictions that it has saved so far."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.task import Task, with_questions
from annoshot.corpus.annotations import Annotations
from annoshot.runs.folder import read_config
from annoshot.runs.layout import STUDY_FORMAT
from annoshot.scoring.constant import always, constant_class
from annoshot.scoring.summary import COVERAGE, SCORES, headline
from annoshot.studies.cell_scores import CellReader, score_teams
from annoshot.studies.grid import Branch
from annoshot.studies.progress import failures, list_cells
from annoshot.studies.setups import SETUP, VALIDATION_SCORES, by_setup, few_shot
from annoshot.studies.store import Store


@dataclass(frozen=True)
class StudyResults:
    """Scores are on the test split unless they start with `val_`.

    Attributes:
        settings: By dotted key.
        record: That of `config.yaml`.
        cells: A row for each cell of the grid, with `SETUP`, `branch`, `seed` and `state`. Those that are
            `done` have `labels_used`, `SCORES` and `COVERAGE`.
        setups: Those averaged over subsets and seeds, by `by_setup`.
        annotators: A row for each annotator in each finished cell who has enough test labels. `source` is the
            cell that holds their predictions: stage 1's, unless adapting changed them.
        failures: What went wrong, by the file that has the details.
        questions: With several, the results of each by name, as a study of that one alone would have them. `cells`
            and `setups` then hold each score's mean over the questions, and `annotators` has a column `question`.
    """

    store: Store
    settings: dict[str, Any]
    record: dict[str, Any]
    branches: list[Branch]
    cells: pd.DataFrame
    setups: pd.DataFrame
    annotators: pd.DataFrame
    failures: dict[str, str]
    _reader: CellReader = field(repr=False)
    questions: "dict[str, StudyResults]" = field(default_factory=dict)

    @classmethod
    def load(cls, folder: str | Path) -> "StudyResults":
        """Reads and scores a study, finished or not.

        Raises:
            InputError: One of its files is damaged.
        """
        store = Store(Path(folder))
        settings, record = read_config(store.root)
        refuse_newer_format(folder, record["format_version"], STUDY_FORMAT)
        try:
            branches, stores = store.branches(), store.questions
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read the study in {folder} ({first_line(error)}). Run it again.") from error
        cells = list_cells(store, branches)
        each = {own.annotations.question: cls._of_question(own, settings, record, branches, cells) for own in stores}
        first, *others = each.values()
        if not others:
            return first
        return replace(
            first,
            store=store,
            cells=_averaged([own.cells for own in each.values()]),
            setups=_averaged([own.setups for own in each.values()]),
            annotators=with_questions({name: own.annotators for name, own in each.items()}).reset_index(drop=True),
            questions=each,
        )

    @classmethod
    def _of_question(
        cls, store: Store, settings: dict[str, Any], record: dict[str, Any], branches: list[Branch], cells: pd.DataFrame
    ) -> "StudyResults":
        annotations = store.annotations
        reader, done = CellReader(store, branches, cells), cells[cells["state"] == "done"]
        scores, annotators = _score_cells(reader, done, annotations, settings["scores.min_labels"])
        annotators = done[["branch", "seed", *SETUP]].reset_index(names="cell").merge(annotators, on="cell")
        cells = cells.join(scores)
        setups = by_setup(cells, _score_separate_models(reader, cells, annotations, settings["scores.min_labels"]))
        return cls(store, settings, record, branches, cells, setups, annotators, failures(store), reader)

    @property
    def annotations(self) -> Annotations:
        return self.store.annotations

    @cached_property
    def coverage(self) -> tuple[int, int]:
        """The fewest annotators in any cell's `f1_overall`, and how many have test labels."""
        if self.questions:
            return min(own.coverage for own in self.questions.values())
        counts = self.annotations.labels_in("test")["annotator"].value_counts()
        enough = (counts >= self.settings["scores.min_labels"]).sum()
        averaged = self.cells.loc[self.cells["model"] != "separate", "annotators_averaged"]
        return int(min([enough, *averaged.dropna().unique()])), len(counts)

    @property
    def headline(self) -> str:
        """The key of the score that comes first, and by which plans are compared."""
        return headline(*self.coverage)

    @property
    def coverage_note(self) -> str:
        """A sentence on whom the means over annotators cover, unless that is everyone."""
        averaged, scored = self.coverage
        if averaged == scored:
            return ""
        most = self.cells["annotators_averaged"].max()
        covered = f"{averaged:,} to {most:,.0f}" if most > averaged else f"{averaged:,}"
        return (
            f"Means over annotators cover {covered} of the {scored:,}: those with at least "
            f"{self.settings['scores.min_labels']} test labels and a defined F1."
        )

    @cached_property
    def main_sampler(self) -> str:
        """The sampler that summaries show: `adapt.sampler` if the grid has it, else its first that is no oracle."""
        samplers = list(few_shot(self.setups)["sampler"].unique())
        if self.settings["adapt.sampler"] in samplers or not samplers:
            return str(self.settings["adapt.sampler"])
        return str(next((name for name in samplers if name not in self.oracles), samplers[0]))

    @property
    def oracles(self) -> list[str]:
        """The samplers that read all of a newcomer's labels."""
        return list(self.record["oracle_samplers"])

    @cached_property
    def constant_class(self) -> int:
        return constant_class(self.annotations.labels_in("train")["label"], len(self.annotations.classes))

    def constant_predictions(self) -> pd.DataFrame:
        """Returns the constant baseline's test rows."""
        labels, classes = self.annotations.labels_in("test").reset_index(drop=True), self.annotations.classes
        blank = Task(classes).table(np.zeros((len(labels), len(classes))), labels["label"].to_numpy())
        return always(labels.join(blank), self.constant_class)

    def test_predictions(self, cells: "pd.Series[int] | list[int]") -> pd.DataFrame:
        """Returns the test rows that these cells hold themselves, with a `source` column."""
        table = self._reader.own_rows(cells)
        return table[table["item"].isin(self.annotations.items_in("test"))]

    def whole_test_predictions(self, cells: "pd.Series[int]") -> pd.DataFrame:
        """Returns everyone's test rows in these cells, with a `cell` column."""
        table = self._reader.whole_cells(cells.tolist())[0]
        return table[table["item"].isin(self.annotations.items_in("test"))]


def _averaged(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Returns each score's mean over the questions for which it is defined, and the sum of their labels."""
    rows = (joined := pd.concat(tables)).groupby(level=0)
    scores = [key for key in (*SCORES, *VALIDATION_SCORES, *COVERAGE) if key in joined]
    own = tables[0].drop(columns=[f"{key}_sd" for key in SCORES], errors="ignore")
    return own.assign(**{key: rows[key].mean() for key in scores}, labels_used=rows["labels_used"].sum(min_count=1))


def _score_cells(
    reader: CellReader, done: pd.DataFrame, annotations: Annotations, min_labels: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the scores and costs of each finished cell, and the scores of each annotator in it."""
    if done.empty:
        columns = [key for key in SCORES if key != "mae" or annotations.ratings]
        no_scores = pd.DataFrame(
            columns=[*columns, *VALIDATION_SCORES, *COVERAGE, "labels_used", "seconds"], dtype=float
        )
        return no_scores, pd.DataFrame(columns=["cell", "annotator", "stage", "source", "labels", "f1"], dtype=int)
    cells, annotators = [], []
    for start in range(0, len(done), reader.cells_at_once):
        predictions, costs = reader.whole_cells(done.index[start : start + reader.cells_at_once].tolist())
        scores, own_annotators = score_teams(predictions, "cell", annotations, min_labels)
        cells.append(costs.join(scores))
        annotators.append(own_annotators)
    return pd.concat(cells), pd.concat(annotators).astype({"stage": str})


def _score_separate_models(
    reader: CellReader, cells: pd.DataFrame, annotations: Annotations, min_labels: int
) -> pd.DataFrame:
    """Returns each seed's scores for the `separate` models together."""
    separate = cells[(cells["model"] == "separate") & (cells["state"] == "done")]
    if separate.empty:
        return pd.DataFrame()
    predictions = reader.whole_cells(separate.index.tolist())[0].join(separate["seed"], on="cell")
    scores, _ = score_teams(predictions, "seed", annotations, min_labels)
    return scores.join(separate.groupby("seed")["labels_used"].sum())
