"""Which items a new annotator labels."""

from annoshot.samplers.contract import Pool, Sampler
from annoshot.samplers.informative import sample_informative
from annoshot.samplers.paper import sample_balanced, sample_disagreement, sample_majority, sample_random

SAMPLERS: dict[str, Sampler] = {
    "random": sample_random,
    "majority": sample_majority,
    "disagreement": sample_disagreement,
    "balanced": sample_balanced,
    "informative": sample_informative,
}

__all__ = [
    "SAMPLERS",
    "Pool",
    "Sampler",
    "sample_balanced",
    "sample_disagreement",
    "sample_informative",
    "sample_majority",
    "sample_random",
]
