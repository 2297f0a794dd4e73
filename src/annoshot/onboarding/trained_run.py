"""A finished run folder, opened for use. The encoder is loaded only if a text is new."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from annoshot.core.errors import InputError, suggest
from annoshot.corpus.names import normalise_name
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.run_models import RunModels
from annoshot.runs.layout import RETRAINED, RUN_ENTRIES
from annoshot.runs.panel import REBUILD
from annoshot.runs.people import Everyone, Person

NO_LABELS = "The run has no labels that count. Hand some texts out with `annoshot plan`, and `adapt` the answers."
_MOST_NAME_CHARACTERS = 200
_log = logging.getLogger("annoshot")


class TrainedRun(RunModels):
    """A run's fitted models and its people.

    Attributes:
        panel: The first question's, for what all have in common: annotators, traits, seed and encoder.
        asked: The name, classes and layout of each question.
    """

    def __init__(self, folder: str | Path, models: Sequence[FittedModel] = ()) -> None:
        folder = Path(folder).expanduser()
        super().__init__(folder, models or FittedModel.load(folder))
        self.panel, self.asked = self.questions[0].panel, [question.panel.asked for question in self.questions]

    @property
    def encoder_folder(self) -> Path:
        """The folder whose settings made the present encoder: the run's own, or that of a `retrain`."""
        parts = Path(self.panel.checkpoints[0]).parts
        return self.folder.joinpath(*parts[:2]) if parts[0] == RETRAINED else self.folder

    def name(self, typed: str, people: Iterable[str]) -> str:
        """Returns the name as the run knows or will know it."""
        name = known_name(typed, [*self.panel.annotators, *people])
        if not 0 < len(name) <= _MOST_NAME_CHARACTERS or not name.isprintable():
            raise InputError(f"An annotator's name needs 1 to {_MOST_NAME_CHARACTERS} printable characters: {name!r}.")
        if name in self.panel.annotators:
            self.require_team(f"More labels from {name}, who was learnt in stage 1, need")
        return name

    def person(self, name: str, people: Everyone) -> list[Person]:
        """Returns someone's part in each question, and adds them to `people` if they are new."""
        return [own.setdefault(name, Person(name, one.panel.coordinates_digest)) for one, own in self.each(people)]

    def present_person(self, typed: str, people: Everyone) -> list[Person]:
        """Returns someone who is to be given texts."""
        person = self.person(name := self.name(typed, people[0]), people)
        if person[0].excluded:
            command = shlex.join(["annoshot", "people", str(self.folder), "--include", name])
            raise InputError(f"{name} is excluded, so their labels would not count. To undo that: {command}")
        return person

    def known_person(self, typed: str, people: Everyone) -> list[Person]:
        known = list(dict.fromkeys([*self.panel.annotators, *people[0]]))
        if (name := known_name(typed, known)) not in known:
            raise InputError(f"The run knows nobody called {typed}. {suggest(typed, known) if known else ''}".strip())
        return self.person(name, people)

    def add_traits(self, name: str, groups: dict[str, str], people: Everyone) -> None:
        for person in self.person(name, people):
            person.traits |= groups

    def require_team(self, what_needs: str) -> None:
        if self.panel.team is None:
            raise InputError(f"{what_needs} the team's model, which a run from before 0.4.0 lacks. {REBUILD}")

    def check_output(self, out: Path, source: object) -> None:
        """Refuses to write over the input or over a part of the run."""
        kept = [self.folder / name for name in RUN_ENTRIES]
        if isinstance(source, Path):
            kept.append(source)
        if out.is_dir() or any(out.resolve().is_relative_to(path.resolve()) for path in kept):
            raise InputError(f"{out} is a folder, an input or a part of the run. Choose another --out.")

    @contextmanager
    def noting_cut_texts(self) -> Iterator[None]:
        """Tells the user how many of the texts that were encoded meanwhile were too long."""
        before = (tally := self.questions[0].fitted.tally)["cut"]
        yield
        note("Texts too long for the encoder, and so cut", tally["cut"] - before)


def known_name(typed: str, known: Iterable[str]) -> str:
    """Returns the known name that is the same by the reader's rules, or else the normalised one."""
    known, name = list(known), normalise_name(typed)
    if typed in known:
        return typed
    return next((other for other in known if normalise_name(other) == name), name)


def note(what: str, count: int) -> None:
    if count:
        _log.warning("%s: %s", what, f"{count:,}")
