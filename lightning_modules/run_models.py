"""The models of all of a run's questions, which change together."""

from collections.abc import Collection, Sequence
from pathlib import Path

from annoshot.core.files import Transaction
from annoshot.lightning_modules.borrowing import informing_each_other
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.known_texts import KnownTexts, SharedEncoding
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.runs.people import Everyone, Person, all_at_once
from annoshot.runs.questions import folders_for


class RunModels:
    """A run with one question is the case of a list of one.

    Attributes:
        questions: Each one's model, and the means of adapting it to people.
    """

    def __init__(self, folder: Path, models: Sequence[FittedModel]) -> None:
        self.folder, encoding = folder, SharedEncoding(folder, models)
        self.questions = [
            Newcomers(own, model, KnownTexts(own, model.panel, encoding, number))
            for number, (own, model) in enumerate(zip(folders_for(folder, len(models)), models, strict=True))
        ]

    def catch_up(self, people: Everyone) -> None:
        """Brings the models up to date with everyone's answers. It stores nothing."""
        later = [question.catch_up(own.values()) for question, own in zip(self.questions, people, strict=True)]
        models = informing_each_other([question.fitted for question in self.questions], later)
        for question, model in zip(self.questions, models, strict=True):
            question.fitted = model

    def save(self, names: Collection[str], people: Everyone) -> None:
        """Stores all of these people with their models, or none of them. The caller must be `changing_people`."""
        changed = [(question, [own[name] for name in names if name in own]) for question, own in self.each(people)]
        for question, persons in changed:
            for person in persons:
                question.place_items(person)
        self.catch_up(people)
        missing = [(question, person) for question, persons in changed for person in question.lacking_models(persons)]
        try:
            for question, person in missing:
                question.fitted.adapt(question.shots(person))[0].save(question.model_path(person))
            with all_at_once(self.folder) as transaction:
                self.write(names, people, transaction)
                for question in self.questions:
                    question.save_fit(transaction)
        except Exception:
            for question, person in missing:
                question.model_path(person).unlink(missing_ok=True)
            raise
        for question, persons in changed:
            question.remove_outdated_models(persons)

    def write(self, names: Collection[str], people: Everyone, transaction: Transaction) -> None:
        """Stores people whose answers have not changed."""
        for question, own in self.each(people):
            question.write([own[name] for name in names if name in own], transaction)

    def each(self, people: Everyone) -> "zip[tuple[Newcomers, dict[str, Person]]]":
        """Pairs each question with its people."""
        return zip(self.questions, people, strict=True)
