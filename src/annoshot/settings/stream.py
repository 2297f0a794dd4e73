"""The settings of `annoshot stream` and `annoshot forgetting`."""

from dataclasses import dataclass, field

from annoshot.errors import InputError
from annoshot.settings.run import TrackingSettings
from annoshot.settings.schema import Schema, setting

STRATEGY_NAMES = ("random", "uncertainty", "error_mitigating", "forgetting_aware")
CURVE_NAMES = ("none", "slow", "fast", "steep")


@dataclass
class StreamSettings(Schema):
    preset_folders = ("streams",)
