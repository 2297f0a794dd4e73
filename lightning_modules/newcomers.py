"""The models of a run's newcomers, which follow from their stored answers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from annoshot.core.arrays import Features, Indices, positions_in
from annoshot.core.files import Transaction, remove_leftovers
from annoshot.core.seeds import derive_seed
from annoshot.core.texts import text_keys
from annoshot.lightning_modules.adapters.contract import AdaptedModel, Shots, load_adapter
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.texts import Texts
from annoshot.runs.layout import ANNOTATORS
from annoshot.runs.people import Item, Person
from annoshot.runs.pool import StoredTexts

TEXTS_AT_ONCE = 2048


class Newcomers:
    """Fits, stores and loads the model of each person in a run's folder.

    Attributes:
        fitted: The run's model. It is replaced whenever the team's is fitted again.
    """

    def __init__(self, folder: Path, model: FittedModel) -> None:
        self._folder, self.fitted, self._panel = folder, model, model.panel

    @cached_property
    def pool(self) -> StoredTexts:
        return StoredTexts.load(self._folder)

    def pool_places(self, texts: Sequence[str]) -> Indices:
        """Returns each text's position among the panel's `pool_items`, or -1 if it is no training text."""
        keys, first = self._pool_keys
        return np.append(first, -1)[positions_in(keys, text_keys(texts))]

    def coordinates(self, texts: Sequence[str]) -> Features:
        """Returns stored coordinates for training texts, and fresh ones for the rest."""
        places = self.pool_places(texts)
        coordinates, new = self._panel.coordinates[self._panel.pool_items[places]], np.flatnonzero(places < 0)
        for start in range(0, len(new), TEXTS_AT_ONCE):
            rows = new[start : start + TEXTS_AT_ONCE]
            coordinates[rows] = Texts(self.fitted, [texts[row] for row in rows]).coordinates
        return coordinates

    def place(self, items: Sequence[Item], coordinates: Features) -> None:
        """Stores with each item the coordinates that the panel does not have."""
        known = (self.pool_places([item.text for item in items]) >= 0) & (self._panel.team is not None)
        for item, own, is_known in zip(items, coordinates, known, strict=True):
            item.coordinates = [] if is_known else own.astype(np.float64).round(6).tolist()

    def place_items(self, person: Person) -> None:
        """Gives coordinates to the items that lack them, or to all if the run has trained on since."""
        outdated = person.weights_digest != self._panel.coordinates_digest
        items = [item for item in person.items if outdated or not item.coordinates]
        self.place(items, self.coordinates([item.text for item in items]))
        person.weights_digest = self._panel.coordinates_digest

    def shots(self, person: Person) -> Shots:
        """Returns all that the person has answered."""
        self.place_items(person)
        answered, panel = person.answered, self._panel
        strings = [item.text for item in answered]
        coordinates = panel.coordinates[panel.pool_items[self.pool_places(strings)]]
        selection_log_odds = np.zeros((len(answered), len(panel.task.classes) - 1))
        for row, item in enumerate(answered):
            selection_log_odds[row] = item.selection_log_odds
            if item.coordinates:
                coordinates[row] = item.coordinates
        labels = np.array([item.label for item in answered], dtype=np.int64)
        texts, seed = Texts(self.fitted, strings, coordinates), derive_seed(panel.seed, "adapt", person.name)
        return Shots(texts, labels, selection_log_odds, seed, annotator=person.name, traits=person.traits)

    def catch_up(self, everyone: Iterable[Person]) -> None:
        """Brings `fitted` up to date with the answers of all the run's newcomers. It stores nothing."""
        if self.fitted.learns_jointly:
            self.fitted = self.fitted.kept_up_with([self.shots(person) for person in everyone if person.answered])

    def model(self, person: Person) -> AdaptedModel:
        """Returns the model of someone who has answered."""
        if self.stores_models:
            return AdaptedModel.load(self.model_path(person), self.fitted.adapter)
        return self.fitted.adapt(self.shots(person))[0]

    @cached_property
    def stores_models(self) -> bool:
        return load_adapter(self._panel.adapt.method).stores_state

    def model_path(self, person: Person) -> Path:
        """The name follows from the answers and the run, so an outdated model is never loaded."""
        answers = [(item.text, item.label) for item in person.answered]
        return self._folder / ANNOTATORS / f"{person.file_stem}-{self._panel.digest(answers)}.npz"

    def save(self, people: Sequence[Person], everyone: Iterable[Person]) -> None:
        """Stores all of these people with their models, or none of them. The caller must be `changing_people`.

        `everyone` is all the run's newcomers, with these among them.
        """
        for person in people:
            self.place_items(person)
        self.catch_up(everyone)
        modelled = [person for person in people if person.answered] if self.stores_models else []
        missing = [person for person in modelled if not self.model_path(person).exists()]
        try:
            for person in missing:
                self.fitted.adapt(self.shots(person))[0].save(self.model_path(person))
            with Transaction() as transaction:
                for person in people:
                    person.save(self._folder, transaction)
                if self.fitted.joint:
                    self.fitted.joint.save(self._folder, transaction)
        except Exception:
            for person in missing:
                self.model_path(person).unlink(missing_ok=True)
            raise
        self._remove_outdated_models(people, {self.model_path(person) for person in modelled})

    @cached_property
    def _pool_keys(self) -> tuple[Indices, Indices]:
        """The distinct keys of the training texts, and where each first stands."""
        panel = self._panel
        keys = text_keys(self.pool.text) if panel.team is None else panel.keys[panel.pool_items]
        return np.unique(keys, return_index=True)

    def _remove_outdated_models(self, people: Iterable[Person], current: set[Path]) -> None:
        stems, folder = {person.file_stem for person in people}, self._folder / ANNOTATORS
        remove_leftovers(folder, ["*.npz"])
        for path in set(folder.glob("*.npz")) - current:
            if path.name.partition("-")[0] in stems:
                path.unlink()
