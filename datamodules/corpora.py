"""Reading whichever corpus the `data.*` settings name."""

from annoshot.datamodules import brexit, mfsc
from annoshot.datamodules.annotations import Annotations
from annoshot.datamodules.demo import simulate_demo
from annoshot.errors import InputError
from annoshot.settings import DataSettings


def read_corpus(data: DataSettings) -> Annotations:
    """Reads the corpus from `data.path`. A published one is downloaded if that is unset."""
    if data.corpus == "brexit":
        brexit.check_task(task := data.task or "hate")
        return brexit.read_brexit(data.path or brexit.RELEASE.fetch(data.mirror), task)
    if data.corpus == "mfsc":
        return mfsc.read_mfsc(data.path or mfsc.release(data.task or "Moral").fetch(data.mirror), data.task)
    if data.path or data.task:
        raise InputError(
            "The demo generates its own corpus, so it takes no data.path or data.task. "
            "Name a preset first, as in: annoshot train brexit data.path=FOLDER"
        )
    return simulate_demo()
