"""These skip themselves without enough GPUs."""

import pandas as pd
import pytest
import torch

from annoshot import train
from annoshot.datamodules import Annotations
from annoshot.lightning_modules import Results
from support.corpora import label_rows
from support.processes import ANNOSHOT, run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["auto", "16-mixed"])
def test_both_stages_learn_in_mixed_precision(settings, precision, capsys):
    chosen = settings(
        *("trainer.accelerator=auto", f"trainer.precision={precision}", "stage1.epochs=5", "stage1.head_lr=0.03"),
        *("adapt.k=64", "adapt.epochs=25", "adapt.lr=3e-3"),
    )
    metrics = train(chosen, annotations=Annotations.from_frame(label_rows(600))).metrics
    assert "16-mixed" in capsys.readouterr().out
    assert metrics["f1_mtl"] > 0.9 and metrics["f1_fs"] > metrics["baselines"]["unadapted"]["f1_fs"]


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_gpus_continue_a_cpu_run_as_the_same_experiment(tiny, tmp_path, devices):
    if torch.cuda.device_count() < devices:
        pytest.skip(f"needs {devices} GPUs")
    overrides = [*tiny, "model.dropout=0", "trainer.precision=32"]
    expected = train("brexit", [*overrides, f"out={tmp_path}/cpu"])
    overrides.append(f"out={tmp_path}/gpu")
    train("brexit", [*overrides, "stage1.epochs=1"])
    run([ANNOSHOT, "train", "brexit", *overrides, "trainer.accelerator=cuda", f"trainer.devices={devices}"])
    pd.testing.assert_frame_equal(Results.load(tmp_path / "gpu").predictions, expected.predictions, atol=1e-3)
