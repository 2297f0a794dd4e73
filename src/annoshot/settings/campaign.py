"""The settings of `annoshot start` and of `annoshot study --replay`: those of `train`, and a few more."""

from dataclasses import dataclass, field

from annoshot.settings.run import Settings
from annoshot.settings.schema import setting

PLANS = ("annoshot", "spread", "same_texts", "two_stages")


@dataclass
class CampaignSettings(Settings):
    """`start` reads `data.*` and `model.*`. The rest is kept for `retrain`."""

    preset_folders = ("campaigns",)


@dataclass
class ReplayGrid:
    plans: list[str] = setting(list(PLANS), "Ways of spending the labels", choices=PLANS, extensible=True)
    labels: list[int] | None = setting(
        None, "The totals after each round, at which the model is scored; unset grows to all labels", at_least=1
    )
    seeds: int = setting(10, "Each plan is repeated this often", at_least=1, at_most=1000)


@dataclass
class ReplaySettings(Settings):
    """All that decides a replay of campaigns on a labelled corpus."""

    preset_folders = (".", "replays")
    default_out = "runs/{}-replay"

    replay: ReplayGrid = field(default_factory=ReplayGrid)
