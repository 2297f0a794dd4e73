"""The finished dataset: every label that was given, and predictions for all the others."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from annoshot.campaigns.state import Campaign, QuestionState
from annoshot.core.arrays import Floats, Indices, positions_in
from annoshot.core.csv_files import csv_text
from annoshot.core.errors import InputError, listing
from annoshot.core.files import atomic_write
from annoshot.core.task import with_questions
from annoshot.corpus.formats.sources import stream_tables
from annoshot.lightning_modules.borrowing import informing_each_other
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.team.shares import team_shares, with_given

MAX_ROWS = 200_000_000
ENDINGS = (".csv", ".parquet", ".jsonl")
_COLUMNS = {
    "item": ["item_id", "text", "labels", "prediction", "probability", "interval_low", "interval_high"],
    "label": ["item_id", "annotator", "label", "probability", "source"],
}
_NUMBERS_AT_ONCE, _MOST_TEXTS_AT_ONCE = 1_000_000, 10_000


def dataset_parts(campaign: Campaign, per: str) -> Iterator[dict[str, pd.DataFrame]]:
    """Yields each question's table for some texts at a time, so that memory does not grow with texts times people.

    There is a row for each `item`, or for each `label` that anyone could give.
    """
    campaign.run.catch_up(campaign.people)
    models = [question.model for question in campaign.questions]
    if not models[0].learns_jointly:
        later = [question.newcomers.later_labels(question.people.values()) for question in campaign.questions]
        models = informing_each_other([model.joined_by(*own) for model, own in zip(models, later, strict=True)])
    tables = {one.panel.question: _Tables(one, model) for one, model in zip(campaign.questions, models, strict=True)}
    width = len(campaign.counted) * sum(len(model.panel.task.classes) for model in models)
    step = int(np.clip(_NUMBERS_AT_ONCE // width, 1, _MOST_TEXTS_AT_ONCE))
    for start in range(0, len(campaign.texts), step):
        yield {name: own.table(slice(start, start + step), per) for name, own in tables.items()}


class _Tables:
    """Predicts one question by the team's model."""

    def __init__(self, question: QuestionState, model: FittedModel) -> None:
        self._question, self._model, self._task = question, model, question.panel.task
        self._names, people = question.campaign.counted, question.people
        self._posteriors = [
            model.posterior(question.newcomers.shots(people[name])) if name in people else model.belief(name)
            for name in self._names
        ]

    def table(self, rows: slice, per: str) -> pd.DataFrame:
        part, (ids, texts) = self._question.items[rows], np.array(self._question.campaign.texts[rows], object).T
        design, given = self._model.design(part), self._given(part.keys, rows.start)
        probabilities = np.stack([posterior.probabilities(design) for posterior in self._posteriors], axis=1)
        if per == "item":
            shares = team_shares(self._task, probabilities, given, design.variance)
            table = pd.DataFrame({"item_id": ids, "text": texts, "labels": (given >= 0).sum(axis=1)})
            table = table.join(self._task.table(shares.expected, shares.majority))
            table = table.assign(interval_low=shares.low, interval_high=shares.high)
        else:
            table = self._by_label(ids, probabilities, given)
        return self._task.named(table[list(dict.fromkeys([*_COLUMNS[per], *table.columns]))])

    def _by_label(self, ids: np.ndarray, probabilities: Floats, given: Indices) -> pd.DataFrame:
        labels = np.where(given < 0, self._task.decide(probabilities, self._thresholds), given).ravel()
        table = self._task.table(with_given(probabilities, given).reshape(len(labels), -1), labels)
        return table.rename(columns={"prediction": "label"}).assign(
            item_id=np.repeat(ids, len(self._names)),
            annotator=self._names * len(ids),
            source=np.where(given.ravel() < 0, "predicted", "given"),
        )

    @cached_property
    def _thresholds(self) -> Floats:
        reference = self._model.design(self._question.model.reference.located)
        return np.array([self._task.thresholds(posterior.probabilities(reference)) for posterior in self._posteriors])

    @cached_property
    def _answers(self) -> pd.DataFrame:
        ledger = self._question.ledger
        return ledger.assign(person=pd.Index(self._names).get_indexer(pd.Index(ledger["annotator"])))

    def _given(self, keys: Indices, first_place: int) -> Indices:
        """Returns shape (texts, people), with -1 where someone gave no label."""
        distinct, row = np.unique(keys, return_inverse=True)
        places = positions_in(distinct, self._answers["key"].to_numpy())
        given, own = np.full((len(distinct), len(self._names)), -1), self._answers[places >= 0]
        given[places[places >= 0], own["person"]] = own["label"]
        given = given[row]
        for place, person, label in self._twins:
            if 0 <= place - first_place < len(keys):
                given[place - first_place, person] = label
        return given

    @cached_property
    def _twins(self) -> list[tuple[int, int, int]]:
        """The panel's `twin_labels` that count and have not been corrected, with people as this numbers them."""
        panel, number_of = self._question.panel, {name: number for number, name in enumerate(self._names)}
        corrected = set(self._answers.query("is_later")[["annotator", "key"]].itertuples(False))
        return [
            (place, number_of[name], label)
            for place, person, label in panel.twin_labels.tolist()
            if (name := panel.annotators[person]) in number_of
            and (name, panel.keys[panel.pool_items[place]]) not in corrected
        ]


def export_dataset(campaign: Campaign, out: Path, per: str) -> int:
    """Writes it whole or not at all, and returns the number of rows."""
    if per not in _COLUMNS:
        raise InputError(f"--per must be one of {listing(_COLUMNS)}, not {per}.")
    if out.suffix.casefold() not in ENDINGS:
        raise InputError(f"--out must end in one of {listing(ENDINGS)}, not {out.name}.")
    campaign.run.check_output(out, None)
    if out.exists() and out.stat().st_size and not _is_an_export(out):
        raise InputError(f"{out} exists and is not an exported dataset. Delete it, or choose another --out.")
    campaign.require_labels_and_texts()
    rows = len(campaign.texts) * len(campaign.questions) * (1 if per == "item" else len(campaign.counted))
    if rows > MAX_ROWS:
        raise InputError(
            f"A row for each person and text makes {rows:,}, over the limit of {MAX_ROWS:,}. Use --per item."
        )
    tables = (with_questions(part, _COLUMNS[per][1]).sort_index(kind="stable") for part in dataset_parts(campaign, per))
    with atomic_write(out) as file:
        _write(tables, file, out.suffix.casefold())
    return rows


def _write(tables: Iterator[pd.DataFrame], file: BinaryIO, ending: str) -> None:
    if ending == ".parquet":
        first = pa.Table.from_pandas(next(tables), preserve_index=False)
        with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(pa.Table.from_pandas(table, first.schema, preserve_index=False))
        return
    for number, table in enumerate(tables):
        if ending == ".csv":
            file.write(csv_text(table.round(6), header=number == 0).encode())
        else:
            file.write(table.to_json(orient="records", lines=True, force_ascii=False, double_precision=6).encode())


def _is_an_export(path: Path) -> bool:
    try:
        names = [name for name in next(stream_tables(path, labels=False)).names if name != "question"]
    except (InputError, StopIteration):
        return False
    return any(list(names[: len(columns)]) == columns for columns in _COLUMNS.values())
