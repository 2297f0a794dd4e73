"""Times a stage-1 epoch, validation included, with every MFSC annotator and with one.

python benchmarks/epoch.py data.path=CORPORA
"""

import statistics
import sys
import time

from annoshot import load_settings
from annoshot.datamodules import MFSCDataModule
from annoshot.datamodules.tokens import PADDING
from annoshot.hardware import build_trainer, describe_hardware
from annoshot.lightning_modules import MultiTaskModule

ROUNDS = 3


def time_epoch(data):
    module = MultiTaskModule(data.settings, data)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = build_trainer(data.settings.trainer, module.network.encoder.width, max_epochs=1, **quiet)
    started = time.perf_counter()
    trainer.fit(module, datamodule=data)
    return time.perf_counter() - started, describe_hardware(trainer)


def main():
    everyone = MFSCDataModule(load_settings("mfsc", [*sys.argv[1:], "stage1.budget=1"]))
    # The annotator with the most labels, so that both epochs read the same texts.
    busiest = everyone.annotations.annotators[everyone.training_labels["annotator"].mode()[0]]
    one = MFSCDataModule(load_settings("mfsc", [*sys.argv[1:], f"stage1.annotators={busiest}"]))
    seconds = {one: [], everyone: []}
    for _ in range(ROUNDS):  # In turns, so that a drifting machine affects both alike.
        for data, times in seconds.items():
            elapsed, hardware = time_epoch(data)
            times.append(elapsed)
    print(f"{one.settings.model.encoder} on {hardware}")
    for data, times in seconds.items():
        slots = [batch.texts.text for batch in data.train_dataloader()]
        padding = sum((text == PADDING).sum() for text in slots) / sum(text.numel() for text in slots)
        print(
            f"{len(data.stage1):>2} annotators, {len(data.training_labels):>6,} labels: "
            f"{statistics.median(times):.1f} s an epoch, {padding:.1%} padding"
        )
    print(f"Ratio: {statistics.median(seconds[everyone]) / statistics.median(seconds[one]):.2f}")


if __name__ == "__main__":
    main()
