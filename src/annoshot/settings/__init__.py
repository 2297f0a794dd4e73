"""Every setting, described once: its type, default, meaning and allowed values."""

from annoshot.settings.data import DataSettings
from annoshot.settings.run import ModelSettings, Settings, Stage1Settings, TrackingSettings
from annoshot.settings.study import StudySettings

__all__ = ["DataSettings", "ModelSettings", "Settings", "Stage1Settings", "StudySettings", "TrackingSettings"]
