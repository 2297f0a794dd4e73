"""The models of a run's people, which follow from their stored answers."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from annoshot.core.arrays import Features
from annoshot.core.files import Transaction
from annoshot.core.seeds import derive_seed
from annoshot.lightning_modules.adapters.contract import AdaptedModel, Shots, load_adapter
from annoshot.lightning_modules.fitted import FittedModel, PersonModel
from annoshot.lightning_modules.known_texts import KnownTexts
from annoshot.lightning_modules.texts import Texts
from annoshot.runs.layout import ANNOTATORS
from annoshot.runs.people import Item, Person
from annoshot.team.labels import Items


class Newcomers:
    """Fits, stores and loads the model of each person for one of a run's questions.

    Attributes:
        fitted: The question's model. It is replaced whenever the team's is fitted again.
    """

    def __init__(self, folder: Path, model: FittedModel, known: KnownTexts) -> None:
        self._folder, self.fitted, self.panel, self.known = folder, model, model.panel, known

    def place(self, items: Sequence[Item], coordinates: Features) -> None:
        """Stores with each item the coordinates that the run does not have elsewhere."""
        for item, own, is_known in zip(items, coordinates, self._are_known(items), strict=True):
            item.coordinates = [] if is_known else own.astype(np.float64).round(6).tolist()

    def place_items(self, person: Person) -> None:
        """Gives coordinates to the items that lack them, or to all if the run has trained on since."""
        outdated = person.weights_digest != self.panel.coordinates_digest
        items = [
            item
            for item, is_known in zip(person.items, self._are_known(person.items), strict=True)
            if (outdated if item.coordinates else not is_known)
        ]
        self.place(items, self.known.items([item.text for item in items]).coordinates)
        person.weights_digest = self.panel.coordinates_digest

    def located(self, items: Sequence[Item]) -> Items:
        """Returns the keys and coordinates of items that have been placed."""
        keys = self.known.keys_of([item.text for item in items])
        coordinates = self.known.at(self.known.places(keys)).coordinates
        for row, item in enumerate(items):
            if item.coordinates:
                coordinates[row] = item.coordinates
        return Items(keys, coordinates)

    def shots(self, person: Person) -> Shots:
        """Returns all that the person has answered."""
        self.place_items(person)
        answered, panel = person.answered, self.panel
        selection_log_odds = np.zeros((len(answered), len(panel.task.classes) - 1))
        for row, item in enumerate(answered):
            if any(item.selection_log_odds):
                selection_log_odds[row] = item.selection_log_odds
        labels, located = np.array([item.label for item in answered], dtype=np.int64), self.located(answered)
        texts = Texts(self.fitted, [item.text for item in answered], located.coordinates, keys=located.keys)
        seed = derive_seed(panel.seed, "adapt", person.name)
        return Shots(texts, labels, selection_log_odds, seed, annotator=person.name, traits=person.traits)

    def later_labels(self, everyone: Collection[Person]) -> tuple[list[Shots], tuple[str, ...]]:
        """Returns the answers that count, and the stage-1 annotators who are excluded."""
        excluded = {person.name for person in everyone if person.excluded}
        counted = [self.shots(person) for person in everyone if person.answered and not person.excluded]
        return counted, tuple(name for name in self.panel.annotators if name in excluded)

    def catch_up(self, everyone: Collection[Person]) -> list[Shots]:
        """Brings `fitted` up to date with everyone's answers, and returns those that go into it. It stores nothing."""
        if not self.fitted.learns_jointly:
            return []
        later, excluded = self.later_labels(everyone)
        self.fitted = self.fitted.kept_up_with(later, excluded)
        return later

    def model(self, person: Person) -> AdaptedModel | PersonModel:
        """Returns anyone's model."""
        if not self.is_adapted(person):
            fitted = self.fitted
            if person.answered and (person.excluded or not fitted.learns_jointly):
                fitted = fitted.joined_by([self.shots(person)])  # The run's own fit lacks their later labels.
            return fitted.person(person.name, person.traits)
        if self.stores_models:
            return AdaptedModel.load(self.model_path(person), self.fitted.adapter)
        return self.fitted.adapt(self.shots(person))[0]

    @cached_property
    def stores_models(self) -> bool:
        return load_adapter(self.panel.adapt.method).stores_state

    def model_path(self, person: Person) -> Path:
        """The name follows from the answers and the run, so an outdated model is never loaded."""
        answers = [(item.text, item.label) for item in person.answered]
        return self._folder / ANNOTATORS / f"{person.file_stem}-{self.panel.digest(answers)}.npz"

    def lacking_models(self, people: Iterable[Person]) -> list[Person]:
        """Returns those whose model should be on disk, and is not."""
        return [person for person in people if self._has_stored_model(person) and not self.model_path(person).exists()]

    def save_fit(self, transaction: Transaction) -> None:
        if self.fitted.joint:
            self.fitted.joint.save(self._folder, transaction)

    def write(self, people: Iterable[Person], transaction: Transaction) -> None:
        """Stores people whose answers have not changed."""
        self.known.save(transaction)
        for person in people:
            person.save(self._folder, transaction)

    def is_adapted(self, person: Person) -> bool:
        """Whether the adapter makes their model. Stage 1 has made that of its own annotators."""
        return bool(person.answered) and person.name not in self.panel.annotators

    def _has_stored_model(self, person: Person) -> bool:
        return self.stores_models and self.is_adapted(person)

    def _are_known(self, items: Sequence[Item]) -> list[bool]:
        """A run without a team's model may have lost its pool, and so its keys."""
        places = self.known.places(self.known.keys_of([item.text for item in items]))
        return list((places >= 0) & (self.panel.team is not None))

    def remove_outdated_models(self, people: Collection[Person]) -> None:
        current = {self.model_path(person) for person in people if self._has_stored_model(person)}
        stems, folder = {person.file_stem for person in people}, self._folder / ANNOTATORS
        for path in set(folder.glob("*.npz")) - current:
            if path.name.partition("-")[0] in stems:
                path.unlink()
