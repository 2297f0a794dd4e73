"""Corpora, splits and batches."""

from annoshot.datamodules.annotations import Annotations
from annoshot.datamodules.brexit import read_brexit
from annoshot.datamodules.demo import simulate_demo
from annoshot.datamodules.mfsc import read_mfsc
from annoshot.datamodules.modules import CORPORA, AnnotatorDataModule, BrexitDataModule, DemoDataModule, MFSCDataModule

__all__ = [
    "CORPORA",
    "Annotations",
    "AnnotatorDataModule",
    "BrexitDataModule",
    "DemoDataModule",
    "MFSCDataModule",
    "read_brexit",
    "read_mfsc",
    "simulate_demo",
]
