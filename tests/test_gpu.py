"""These skip themselves without enough GPUs."""

import copy

import pandas as pd
import pytest
import torch
from lightning.fabric.utilities import move_data_to_device
from torch.nn.utils import parameters_to_vector

from annoshot import study, train
from annoshot.datamodules import Annotations, AnnotatorDataModule
from annoshot.datamodules.batches import labelled_batch
from annoshot.datamodules.plan import TrainingPlan
from annoshot.lightning_modules import MultiTaskModule, Results, graphs
from annoshot.lightning_modules.precision import autocast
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


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_cuda_graphs_give_the_plain_paths_loss_and_gradients(settings, precision):
    data = AnnotatorDataModule(chosen := settings("model.dropout=0"), Annotations.from_frame(label_rows(600)))
    graphed = MultiTaskModule(chosen, data).network.cuda()
    plain, optimizer = copy.deepcopy(graphed), graphed.optimizer(0.01, None, 0)
    for step in range(6):  # With weights that change, and two shapes in turn
        plain.load_state_dict(graphed.state_dict())
        plan = TrainingPlan(data.training_labels, (16, 90)[step % 2], seed=0)
        losses = []
        for network in (graphed, plain):
            network.zero_grad()
            batch = labelled_batch(data.tokens, plan, step, gpu=network is graphed)
            with autocast(network.device, precision):
                losses.append(network.loss(move_data_to_device(batch, network.device), whole_step=network is graphed))
            losses[-1].backward()
        ours, theirs = (parameters_to_vector(own.grad for own in net.encoder.trainable()) for net in (graphed, plain))
        tolerance = 1e-4 if precision == "32-true" else 0.05
        assert losses[0].item() == pytest.approx(losses[1].item(), rel=tolerance)
        assert (ours - theirs).norm() < tolerance * theirs.norm()
        optimizer.step()
    assert len(graphs._recordings[graphed.encoder]) >= 2


def test_a_resumed_run_with_dropout_and_graphs_is_exact(settings):
    on_gpu = "trainer.accelerator=cuda", "trainer.deterministic=true"
    whole = train(settings(*on_gpu, "stage1.epochs=3", out="whole"))
    train(settings(*on_gpu, "stage1.epochs=1"))
    assert train(settings(*on_gpu, "stage1.epochs=3")).predictions.equals(whole.predictions)
    other_dropout = train(settings(*on_gpu, "stage1.epochs=3", "model.dropout=0", out="other"))
    assert not other_dropout.predictions.equals(whole.predictions)


def test_a_study_is_the_same_with_one_worker_and_with_three(tiny, tmp_path):
    grid = [*tiny, "trainer.accelerator=cuda", "study.budgets=0.5", "study.subsets=2", "study.ks=4,40"]
    one, three = (study("brexit", [*grid, f"study.workers={own}", f"out={tmp_path}/{own}"]) for own in (1, 3))
    assert "worker" in one.record["hardware"] and "CPU" not in one.record["hardware"]
    assert one.annotators.equals(three.annotators)
