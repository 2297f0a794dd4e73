"""The settings of `annoshot study`: those of `train`, and a grid over some of them."""

from dataclasses import dataclass, field
from typing import Any

from annoshot.settings.run import (
    CURVE_NAMES,
    METHODS,
    SAMPLER_NAMES,
    Settings,
)
from annoshot.settings.schema import setting

ALL_LABELS = 10**9  # As a number of shots
USUAL_BASELINES = ("multitask", "separate", "majority_vote", "pooled", "no_stage1", "all_labels")
# These are trained anew for each subset, and a token costs a pass through the encoder for each label.
ANNOTATOR_MODELS = ("annotator_token", "annotator_embedding")


def _axis(meaning: str, *single: str, **rules: Any) -> Any:
    return setting(None, f"{meaning}; unset is {single[0]}", replaced_by=single, **rules)


@dataclass
class GridSettings:
    budgets: list[float] | None = _axis(
        "Shares of the annotators in stage 1", "stage1.budget", "stage1.annotators", above=0, at_most=1
    )
    subsets: int = setting(20, "Stage-1 subsets at each budget: all if there are no more, else draws", at_least=1)
    seeds: list[int] | None = _axis("Each fit is repeated with these", "seed", at_least=0)
    lrs: list[float] | None = _axis("Learning rates to search on validation data", "stage1.lr", above=0)
    weight_decays: list[float] | None = _axis("Weight decays to search with them", "stage1.weight_decay", at_least=0)
    methods: list[str] | None = _axis("Ways of adapting", "adapt.method", choices=METHODS, extensible=True)
    samplers: list[str] | None = _axis(
        "Ways of picking the shots", "adapt.sampler", choices=SAMPLER_NAMES, extensible=True
    )
    ks: list[int] | None = _axis("Numbers of shots", "adapt.k", at_least=0)
    forgetting: list[str] | None = _axis("Simulated newcomers", "adapt.forgetting", choices=CURVE_NAMES)
    finetune_subsets: int | None = setting(None, "finetune only this many of each budget's subsets", at_least=1)
    baselines: list[str] | None = setting(
        list(USUAL_BASELINES), "Baselines and ablations to train", choices=USUAL_BASELINES + ANNOTATOR_MODELS
    )
    keep_weights: bool = setting(False, "Keep stage-1 weights, so that finetune cells added later need no new fit")
    engine: str = setting("local", "Worker processes here, or SLURM array jobs", choices=("local", "slurm"))
    workers: int | None = setting(None, "Fits at a time; unset is one a GPU, or as the CPU allows", at_least=1)
    threads: int = setting(1, "CPU threads of each worker", at_least=1)
    slurm: dict[str, Any] = setting(
        {"partition": None, "time": 240, "gpus_per_node": 1, "mem": "16G"}, "Arguments of submitit's SlurmExecutor"
    )


@dataclass
class StudySettings(Settings):
    """All that decides a study."""

    preset_folders = (".", "studies")
    default_out = "runs/{}-study"

    study: GridSettings = field(default_factory=GridSettings)
