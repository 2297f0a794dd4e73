"""A finished run folder, opened for use. The encoder is loaded only if a text is new."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from annoshot.core.errors import InputError
from annoshot.corpus.names import normalise_name
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.runs.layout import RUN_ENTRIES

_MOST_NAME_CHARACTERS = 200
_log = logging.getLogger("annoshot")


class TrainedRun:
    """A run's fitted model and its newcomers."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.newcomers = Newcomers(self.folder, FittedModel.load(self.folder))
        self.panel = self.model.panel

    @property
    def model(self) -> FittedModel:
        return self.newcomers.fitted

    def newcomer_name(self, typed: str, people: Iterable[str]) -> str:
        """Returns the name as the run knows or will know it, and refuses one that cannot be a newcomer's."""
        name = known_name(typed, [*self.panel.annotators, *people])
        if not 0 < len(name) <= _MOST_NAME_CHARACTERS or not name.isprintable():
            raise InputError(f"An annotator's name needs 1 to {_MOST_NAME_CHARACTERS} printable characters: {name!r}.")
        if name in self.panel.annotators:
            raise InputError(f"{name} was learnt in stage 1 and has a head already. Use another name.")
        return name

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
