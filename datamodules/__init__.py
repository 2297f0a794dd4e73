"""Corpora, splits and batches."""

from typing import TYPE_CHECKING

from annoshot.datamodules.annotations import Annotations
from annoshot.datamodules.brexit import read_brexit
from annoshot.datamodules.corpora import read_corpus
from annoshot.datamodules.demo import simulate_demo
from annoshot.datamodules.mfsc import read_mfsc
from annoshot.lazy import lazy_exports

if TYPE_CHECKING:
    from annoshot.datamodules.modules import AnnotatorDataModule, BrexitDataModule, DemoDataModule, MFSCDataModule
else:
    __getattr__ = lazy_exports(
        __name__, modules=["AnnotatorDataModule", "BrexitDataModule", "DemoDataModule", "MFSCDataModule"]
    )

__all__ = [
    "Annotations",
    "AnnotatorDataModule",
    "BrexitDataModule",
    "DemoDataModule",
    "MFSCDataModule",
    "read_brexit",
    "read_corpus",
    "read_mfsc",
    "simulate_demo",
]
