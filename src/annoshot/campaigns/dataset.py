"""The finished dataset: every label that was given, and predictions for all the others."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from annoshot.campaigns.state import Campaign
from annoshot.core.arrays import Floats, Indices, positions_in
from annoshot.core.csv_files import csv_text
from annoshot.core.errors import InputError, listing
from annoshot.core.files import atomic_write
from annoshot.corpus.formats.sources import stream_tables
from annoshot.team.shares import team_shares, with_given

MAX_ROWS = 200_000_000
ENDINGS = (".csv", ".parquet", ".jsonl")
_COLUMNS = {
    "item": ["item_id", "text", "labels", "prediction", "probability", "interval_low", "interval_high"],
    "label": ["item_id", "annotator", "label", "probability", "source"],
}
_NUMBERS_AT_ONCE, _MOST_TEXTS_AT_ONCE = 1_000_000, 10_000


class Dataset:
    """Predicts by the team's model, some texts at a time, so that memory does not grow with texts times people."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._task, self._names = campaign, campaign.panel.task, campaign.counted
        newcomers = campaign.run.newcomers
        newcomers.catch_up(campaign.people.values())
        model = newcomers.fitted
        if not model.learns_jointly:
            model = model.joined_by(*newcomers.later_labels(campaign.people.values()))
        self._model = model
        self._posteriors = [
            model.posterior(newcomers.shots(campaign.people[name])) if name in campaign.people else model.belief(name)
            for name in self._names
        ]

    def tables(self, per: str) -> Iterator[pd.DataFrame]:
        """Yields parts of the table with a row for each `item`, or for each `label` that anyone could give."""
        (rows, items), width = self._campaign.texts, len(self._names) * len(self._task.classes)
        step = int(np.clip(_NUMBERS_AT_ONCE // width, 1, _MOST_TEXTS_AT_ONCE))
        for start in range(0, len(rows), step):
            part, (ids, texts) = items[start : start + step], np.array(rows[start : start + step], object).T
            design, given = self._model.design(part), self._given(part.keys, start)
            probabilities = np.stack([posterior.probabilities(design) for posterior in self._posteriors], axis=1)
            if per == "item":
                shares = team_shares(self._task, probabilities, given, design.variance)
                table = pd.DataFrame({"item_id": ids, "text": texts, "labels": (given >= 0).sum(axis=1)})
                table = table.join(self._task.table(shares.expected, shares.majority))
                table = table.assign(interval_low=shares.low, interval_high=shares.high)
            else:
                table = self._by_label(ids, probabilities, given)
            yield self._task.named(table[list(dict.fromkeys([*_COLUMNS[per], *table.columns]))])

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
        reference = self._model.design(self._campaign.run.model.reference.located)
        return np.array([self._task.thresholds(posterior.probabilities(reference)) for posterior in self._posteriors])

    @cached_property
    def _answers(self) -> pd.DataFrame:
        ledger = self._campaign.ledger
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
        campaign, number_of = self._campaign, {name: number for number, name in enumerate(self._names)}
        panel, corrected = campaign.panel, set(self._answers.query("is_later")[["annotator", "key"]].itertuples(False))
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
    campaign.require_texts()
    if (rows := len(campaign.texts[0]) * (1 if per == "item" else len(campaign.counted))) > MAX_ROWS:
        raise InputError(
            f"A row for each person and text makes {rows:,}, over the limit of {MAX_ROWS:,}. Use --per item."
        )
    tables = Dataset(campaign).tables(per)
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
        names = next(stream_tables(path, labels=False)).names
    except (InputError, StopIteration):
        return False
    return any(list(names[: len(columns)]) == columns for columns in _COLUMNS.values())
