"""What models are called in tables and charts."""

from annoshot.settings.study import ALL_LABELS

_TITLES = {
    "multitask": "Multitask",
    "separate": "One model each",
    "majority_vote": "Majority vote",
    "pooled": "Pooled labels",
    "annotator_token": "Annotator token",
    "annotator_embedding": "Annotator embedding",
    "two_stage": "Unadapted",
}


def title(model: str, method: str = "", sampler: str = "", k: int = 0, forgetting: str = "none", **_: object) -> str:
    """Returns a setup's name, apart from its size."""
    if not k:
        return _TITLES[model]
    parts = [method, "all labels"] if k == ALL_LABELS else [method, sampler, f"k = {k}"]
    if model == "no_stage1":
        parts.append("no stage 1")
    if forgetting != "none":
        parts.append(f"simulated {forgetting} forgetting")
    return ", ".join(parts)
