"""The model, its two stages of training, and their scores."""

from annoshot.lightning_modules.adaptation import FewShotAdaptation
from annoshot.lightning_modules.multitask import MultiTaskModule
from annoshot.lightning_modules.results import Results

__all__ = ["FewShotAdaptation", "MultiTaskModule", "Results"]
