"""The model, its two stages of training, and their scores."""

from typing import TYPE_CHECKING

from annoshot.lazy import lazy_exports
from annoshot.lightning_modules.results import Results

if TYPE_CHECKING:
    from annoshot.lightning_modules.adaptation import FewShotAdaptation
    from annoshot.lightning_modules.multitask import MultiTaskModule
else:
    __getattr__ = lazy_exports(__name__, adaptation=["FewShotAdaptation"], multitask=["MultiTaskModule"])

__all__ = ["FewShotAdaptation", "MultiTaskModule", "Results"]
