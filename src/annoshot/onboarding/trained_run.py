"""A finished run folder, opened for use. The encoder is loaded only if a text is new."""

import logging
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from annoshot.core.errors import InputError, suggest
from annoshot.corpus.names import normalise_name
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.runs.layout import RETRAINED, RUN_ENTRIES
from annoshot.runs.panel import REBUILD
from annoshot.runs.people import Person

NO_LABELS = "The run has no labels that count. Hand some texts out with `annoshot plan`, and `adapt` the answers."
_MOST_NAME_CHARACTERS = 200
_log = logging.getLogger("annoshot")


class TrainedRun:
    """A run's fitted model and its people."""

    def __init__(self, folder: str | Path, model: FittedModel | None = None) -> None:
        self.folder = Path(folder).expanduser()
        self.newcomers = Newcomers(self.folder, model or FittedModel.load(self.folder))
        self.panel = self.model.panel

    @property
    def model(self) -> FittedModel:
        return self.newcomers.fitted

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

    def person(self, name: str, people: dict[str, Person]) -> Person:
        """Returns someone, and adds them to `people` if they are new."""
        return people.setdefault(name, Person(name, self.panel.coordinates_digest))

    def present_person(self, typed: str, people: dict[str, Person]) -> Person:
        """Returns someone who is to be given texts."""
        person = self.person(self.name(typed, people), people)
        if person.excluded:
            command = shlex.join(["annoshot", "people", str(self.folder), "--include", person.name])
            raise InputError(f"{person.name} is excluded, so their labels would not count. To undo that: {command}")
        return person

    def known_person(self, typed: str, people: dict[str, Person]) -> Person:
        known = list(dict.fromkeys([*self.panel.annotators, *people]))
        if (name := known_name(typed, known)) not in known:
            raise InputError(f"The run knows nobody called {typed}. {suggest(typed, known) if known else ''}".strip())
        return self.person(name, people)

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
        before = self.model.tally["cut"]
        yield
        note("Texts too long for the encoder, and so cut", self.model.tally["cut"] - before)


def known_name(typed: str, known: Iterable[str]) -> str:
    """Returns the known name that is the same by the reader's rules, or else the normalised one."""
    known, name = list(known), normalise_name(typed)
    if typed in known:
        return typed
    return next((other for other in known if normalise_name(other) == name), name)


def note(what: str, count: int) -> None:
    if count:
        _log.warning("%s: %s", what, f"{count:,}")
