"""The model, its two stages of training, and their scores."""

from typing import TYPE_CHECKING

import lazy_loader

from annoshot.lightning_modules.adapters.contract import Adapter, Shots
from annoshot.lightning_modules.texts import Texts
from annoshot.runs.results import Results

if TYPE_CHECKING:
    from annoshot.lightning_modules.adaptation import FewShotAdaptation
    from annoshot.lightning_modules.heads import AnnotatorHeads, Heads
    from annoshot.lightning_modules.multitask import MultiTaskModule
else:
    __getattr__ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "adaptation": ["FewShotAdaptation"],
            "heads": ["AnnotatorHeads", "Heads"],
            "multitask": ["MultiTaskModule"],
        },
    )[0]

__all__ = ["Adapter", "AnnotatorHeads", "FewShotAdaptation", "Heads", "MultiTaskModule", "Results", "Shots", "Texts"]
