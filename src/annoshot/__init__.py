"""Learn a few annotators on one encoder, then adapt to each new one from a handful of labels."""

from annoshot.api import (
    adapt,
    check_node,
    create_dashboard,
    estimate_study,
    export,
    fit_forgetting,
    inspect,
    people,
    plan,
    predict,
    replay,
    report,
    retrain,
    select,
    start,
    stream,
    study,
    train,
    withdraw,
)
from annoshot.core.errors import AnnoshotError, InputError, Interrupted
from annoshot.settings import Settings
from annoshot.settings.loading import load_settings

__all__ = [
    "AnnoshotError",
    "InputError",
    "Interrupted",
    "Settings",
    "adapt",
    "check_node",
    "create_dashboard",
    "estimate_study",
    "export",
    "fit_forgetting",
    "inspect",
    "load_settings",
    "people",
    "plan",
    "predict",
    "replay",
    "report",
    "retrain",
    "select",
    "start",
    "stream",
    "study",
    "train",
    "withdraw",
]
