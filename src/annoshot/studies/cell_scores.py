"""Reading the predictions of a study's cells, and scoring them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.corpus.annotations import Annotations
from annoshot.scoring.scores import ANNOTATOR_MEASURES, Measure, Outcomes, f1, score_groups
from annoshot.scoring.summary import SCORES, average_teams, pooled_scores
from annoshot.studies.grid import Branch, Variant
from annoshot.studies.store import Store

_ROWS_AT_ONCE = 1_000_000


class CellReader:
    """Reads finished cells, and checks that each file holds the labels that it should.

    Args:
        store: The study's files.
        branches: Its grid.
        cells: From `list_cells`, which puts each fit's unadapted cell before its others.

    Attributes:
        cells_at_once: How many cells to hold in memory.
    """

    def __init__(self, store: Store, branches: Sequence[Branch], cells: pd.DataFrame) -> None:
        self._store, self._branches = store, branches
        self._cells: dict[Any, Any] = cells.to_dict("index")
        self._unadapted: dict[Any, int] = (
            cells.reset_index().groupby(["branch", "seed"])["index"].transform("first").to_dict()
        )
        labels = store.annotations.labels_in("val", "test")
        self._annotator, self._codes = labels["annotator"].to_numpy(), self._encode(labels)
        self.cells_at_once = max(1, _ROWS_AT_ONCE // len(labels))
        self._recent: dict[int, tuple[Any, dict[str, Any]]] = {}

    def own_rows(self, cells: Iterable[int]) -> pd.DataFrame:
        """Returns what these cells' own files hold, with the cell as `source`."""
        return _stacked({cell: self._read(cell)[0] for cell in sorted(set(cells))}, "source")

    def whole_cells(self, cells: Sequence[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Returns everyone's predictions in these cells, with `cell`, `stage` and `source`; and each cell's costs.

        Where adapting left the stage-1 annotators as they were, they come from the fit's unadapted cell.
        """
        bases = {cell: self._unadapted[cell] for cell in cells}
        files = {cell: self._read(cell) for cell in sorted({*cells, *bases.values()})}
        parts, tables, costs = {}, {}, {}
        for cell, (table, _) in files.items():
            trained = self._has_head(cell, table["annotator"].to_numpy())
            parts[cell] = table.filter(trained), table.filter(~trained)
        for cell, base in bases.items():
            source, facts = cell if len(parts[cell][0]) else base, files[cell][1]
            tables[cell, "mtl", source], tables[cell, "fs", cell] = parts[source][0], parts[cell][1]
            earlier = 0 if cell == base else files[base][1]["labels_used"]
            costs[cell] = {"labels_used": earlier + facts["labels_used"], "seconds": facts["seconds"]}
        return _stacked(tables, "cell", "stage", "source"), pd.DataFrame.from_dict(costs, orient="index", dtype=float)

    def _has_head(self, cell: int, annotators: Indices) -> NDArray[np.bool_]:
        """Says who was in the cell's stage 1. A baseline that names nobody learns from everyone."""
        model = self._branches[self._cells[cell]["branch"]].model
        if model.annotators or model.kind == "no_stage1":
            return np.isin(annotators, model.annotators)
        return np.ones(len(annotators), dtype=bool)

    def _read(self, cell: int) -> tuple[Any, dict[str, Any]]:
        """Returns a cell's table and facts, and keeps the latest, as a report asks for the same cells often."""
        if cell not in self._recent:
            if len(self._recent) >= self.cells_at_once:
                del self._recent[next(iter(self._recent))]
            self._recent[cell] = self._read_and_check(cell)
        return self._recent[cell]

    def _read_and_check(self, number: int) -> tuple[Any, dict[str, Any]]:
        cell = self._cells[number]
        variant = Variant(*(cell[name] for name in Variant._fields))
        table, facts = self._store.read(cell["fit"], variant)
        expected = self._codes
        if (cell["k"] and len(table) != len(expected)) or cell["model"] == "separate":
            trained = self._has_head(number, self._annotator)
            expected = expected[~trained if cell["k"] else trained]
        has_columns = {"item", "annotator", "label", "prediction", "probability"} <= set(table.column_names)
        if not (has_columns and np.array_equal(np.sort(self._encode(table)), np.sort(expected))):
            path = self._store.cell(cell["fit"], variant)
            raise InputError(
                f"{path} does not hold the labels of the study's corpus. Delete it and run the study again."
            )
        return table, facts

    def _encode(self, labels: Any) -> Indices:
        """Returns one number for each label, its item and its annotator."""
        annotations = self._store.annotations
        item, annotator, label = (labels[name].to_numpy().astype(np.int64) for name in ("item", "annotator", "label"))
        return np.asarray((item * len(annotations.annotators) + annotator) * len(annotations.classes) + label)


def score_teams(
    predictions: pd.DataFrame, by: str, annotations: Annotations, min_labels: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the scores for each value of the column `by`, and the test scores of each annotator under it.

    The first has `SCORES` and `COVERAGE` on the test split, and those of F1 on validation with the prefix `val_`.
    """
    is_test = np.isin(predictions["item"], annotations.items_in("test"))

    def score(rows: pd.DataFrame, measures: Sequence[Measure], keys: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        team, teams = pd.factorize(rows[by])
        group = pd.factorize(team * len(annotations.annotators) + rows["annotator"].to_numpy())[0]
        firsts = rows[[by, "annotator", "stage", "source"]][~pd.Index(group).duplicated()].reset_index(drop=True)
        annotators = firsts.join(score_groups(Outcomes.of(rows, group, annotations.ratings), measures))
        pooled = pooled_scores(Outcomes.of(rows, team, annotations.ratings), keys).set_axis(teams)
        return average_teams(annotators, annotators[by], min_labels).join(pooled), annotators

    test, annotators = score(predictions[is_test], ANNOTATOR_MEASURES, list(SCORES))
    validation, _ = score(predictions[~is_test], [f1], ["f1_pooled"])
    validation = validation[["f1_overall", "f1_pooled"]].add_prefix("val_")
    return test.join(validation, how="outer"), annotators[annotators["labels"] >= min_labels]


def _stacked(tables: dict[Any, Any], *key_columns: str) -> pd.DataFrame:
    """Returns Arrow tables as one DataFrame, with their keys in these columns."""
    keys = pd.DataFrame(list(tables), columns=list(key_columns))
    if "stage" in keys:
        keys["stage"] = keys["stage"].astype(pd.CategoricalDtype(["mtl", "fs"]))  # Millions of strings would be slow.
    rows = keys.take(np.repeat(keys.index, [len(table) for table in tables.values()])).reset_index(drop=True)
    return rows.join(pa.concat_tables(tables.values()).to_pandas())
