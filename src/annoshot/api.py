"""The functions behind the commands. Each imports the heavy libraries only when it is called."""

from pathlib import Path
from typing import TYPE_CHECKING

from annoshot.presets import Overrides, load_settings
from annoshot.processes import supervised
from annoshot.settings import Settings

if TYPE_CHECKING:
    from annoshot.datamodules import Annotations
    from annoshot.lightning_modules import Results


def train(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), *, annotations: "Annotations | None" = None
) -> "Results":
    """Trains both stages, prints the scores and returns them. Calling it again continues the run.

    Args:
        settings: A preset's name, a YAML file, or settings from `load_settings`.
        overrides: Changes to them: `key=value` strings, or values by dotted key.
        annotations: Labels of your own, to use in place of `data.corpus`.

    Raises:
        InputError: A mistake in the settings or the data, found before any training.
        AnnoshotError: A failure on the way, such as a full disk.
        Interrupted: A signal stopped the run, after saving it.
    """
    with supervised():
        chosen = load_settings(settings, overrides)
        from annoshot.training import run_training

        return run_training(chosen, annotations)


def create_dashboard(entity: str, project: str = "annoshot") -> str:
    """Saves a W&B workspace with annoshot's charts and returns its address. Needs the `dashboard` extra."""
    from annoshot.tracking.dashboard import save_dashboard

    return save_dashboard(entity, project)
