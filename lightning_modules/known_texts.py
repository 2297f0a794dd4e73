"""The texts whose coordinates a run holds, so that using them needs no encoder."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from annoshot.core.arrays import Features, Indices, positions_in
from annoshot.core.console import progress
from annoshot.core.files import Transaction
from annoshot.core.texts import text_id, text_keys
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import TEXTS_AT_ONCE, Texts
from annoshot.runs.added_texts import AddedTexts
from annoshot.runs.panel import Panel
from annoshot.runs.pool import StoredTexts
from annoshot.team.labels import Items


class KnownTexts:
    """The panel's pool, followed by the texts that were added since. A place is a position among all of them."""

    def __init__(self, folder: Path, panel: Panel, encoding: "SharedEncoding", question: int) -> None:
        self._folder, self._panel, self._encoding, self._question = folder, panel, encoding, question
        self._key_of = encoding.key_of
        self._is_saved = True

    @cached_property
    def rows(self) -> list[tuple[str, str]]:
        """The id and text at each place. Both are empty for a pool that was left behind when the run was moved."""
        pool = list(zip(self._stored.id, self._stored.text, strict=True)) or [("", "")] * len(self._pool_keys)
        return pool + list(zip(self._added.id, self._added.text, strict=True))

    @cached_property
    def keys(self) -> Indices:
        return np.append(self._pool_keys, self._added.keys)

    @property
    def distinct(self) -> Indices:
        """The place of each text's first copy, if the text is at hand."""
        first = np.sort(self._index[1])
        return first if self._stored.id else first[first >= len(self._pool_keys)]

    def places_of_distinct(self, texts: Sequence[str]) -> Indices:
        return np.unique(self.places(self.keys_of(texts)))

    def keys_of(self, texts: Sequence[str]) -> Indices:
        new = [text for text in texts if text not in self._key_of]
        self._key_of.update(zip(new, text_keys(new).tolist(), strict=True))
        return np.array([self._key_of[text] for text in texts], np.int64)

    def places(self, keys: Indices) -> Indices:
        """Returns -1 for a text that is not known."""
        ascending, first = self._index
        found = positions_in(ascending, keys)
        return np.where(found < 0, -1, first[found] if len(first) else -1)

    def at(self, places: Indices) -> Items:
        """Returns known texts. The coordinates at a place of -1 are to be overwritten."""
        panel, is_added = self._panel, places >= len(self._pool_keys)
        coordinates = panel.coordinates[panel.pool_items[np.where(is_added, 0, places)]]
        coordinates[is_added] = self._added.coordinates[places[is_added] - len(self._pool_keys)]
        return Items(self.keys[places] if len(self.keys) else places, coordinates)

    def items(self, texts: Sequence[str]) -> Items:
        """Returns any texts, and encodes those that are not known."""
        places = self.places(keys := self.keys_of(texts))
        coordinates, new = self.at(places).coordinates, np.flatnonzero(places < 0)
        coordinates[new] = self._encoding.coordinates(self._question, [texts[row] for row in new.tolist()])
        return Items(keys, coordinates)

    def add(self, rows: Sequence[tuple[str, str]]) -> None:
        """Takes in those of these ids and texts that are new, until `save` makes that last."""
        known, added = set(self.rows if rows else ()), self._added
        # A text that has no id of its own adds nothing to a known copy of it.
        is_known = self.places(self.keys_of([text for _, text in rows])) >= 0
        new = [
            row
            for row, is_copy in zip(rows, is_known & bool(self._stored.id), strict=True)
            if row not in known and not (is_copy and row[0] == text_id(row[1]))
        ]
        if new:
            ids, texts = map(list, zip(*new, strict=True))
            items = self.items(texts)
            keys, coordinates = np.append(added.keys, items.keys), np.vstack([added.coordinates, items.coordinates])
            self._added = AddedTexts(added.id + ids, added.text + texts, keys, coordinates, added.digest)
            self._is_saved = False
            for outdated in ("rows", "keys", "_index"):
                delattr(self, outdated)

    def save(self, transaction: Transaction) -> None:
        added = self._added
        if not self._is_saved:
            added.save(self._folder, transaction)

    @property
    def _stored(self) -> StoredTexts:
        return self._encoding.stored

    @cached_property
    def _added(self) -> AddedTexts:
        digest, stored = self._panel.coordinates_digest, AddedTexts.load(self._folder)
        if stored is None:
            return AddedTexts([], [], np.arange(0), self._panel.coordinates[:0], digest)
        if stored.digest == digest:
            return stored
        self._is_saved = False
        return replace(stored, coordinates=self._encoding.coordinates(self._question, stored.text), digest=digest)

    @cached_property
    def _pool_keys(self) -> Indices:
        panel = self._panel
        return text_keys(self._stored.text) if panel.team is None else panel.keys[panel.pool_items]

    @cached_property
    def _index(self) -> tuple[Indices, Indices]:
        """The distinct keys, and the place of each one's first copy. That is an added one, if the pool is lost."""
        order = np.arange(len(self.keys))
        if len(self._added.keys) and not self._stored.id:
            order = np.roll(order, len(self._added.keys))
        ascending, first = np.unique(self.keys[order], return_index=True)
        return ascending, order[first]


class SharedEncoding:
    """What the questions of a run have in common. A text that one of them needs is encoded once, for all."""

    def __init__(self, run: Path, models: Sequence[FittedModel]) -> None:
        self._run, self._models = run, models
        self.key_of: dict[str, int] = {}
        self._row_of: dict[str, int] = {}
        self._encoded = encoded(models, [])

    @cached_property
    def stored(self) -> StoredTexts:
        return StoredTexts.load(self._run)

    def coordinates(self, question: int, texts: Sequence[str]) -> Features:
        if len(self._models) == 1:
            return encoded(self._models, texts)[0]
        if new := [text for text in dict.fromkeys(texts) if text not in self._row_of]:
            self._row_of.update(zip(new, itertools.count(len(self._row_of))))
            self._encoded = list(map(np.concatenate, zip(self._encoded, encoded(self._models, new), strict=True)))
        return self._encoded[question][[self._row_of[text] for text in texts]]


def encoded(models: Sequence[FittedModel], texts: Sequence[str]) -> list[Features]:
    """Returns the coordinates of any number of texts, for each question."""
    found = [
        np.empty_like(model.panel.coordinates, shape=(len(texts), model.panel.coordinates.shape[1])) for model in models
    ]
    for start in progress(range(0, len(texts), TEXTS_AT_ONCE), "Encoding"):
        part = slice(start, start + TEXTS_AT_ONCE)
        features = Texts(models[0], texts[part]).features
        for model, coordinates in zip(models, found, strict=True):
            coordinates[part] = Texts(model, texts[part], features=features).coordinates
    return found
