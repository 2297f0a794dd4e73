"""Learn a few annotators on one encoder, then adapt to each new one from a handful of labels."""

from annoshot.api import create_dashboard, train
from annoshot.errors import AnnoshotError, InputError, Interrupted
from annoshot.presets import load_settings
from annoshot.settings import Settings

__all__ = ["AnnoshotError", "InputError", "Interrupted", "Settings", "create_dashboard", "load_settings", "train"]
