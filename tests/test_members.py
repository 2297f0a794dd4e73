"""Several encoders, trained apart and averaged."""

import signal

import pandas as pd
import pytest
import torch
from scipy.special import logit

from annoshot import study, train
from annoshot.onboarding.prediction import Predictor
from support.corpora import label_rows
from support.manual import OWN_HEADS
from support.processes import ANNOSHOT, Job, run

TEST_TEXTS = label_rows().query("split == 'test'").drop_duplicates("item_id").sort_values("item_id")["text"].tolist()


def weights(folder, member=""):
    return torch.load(folder / "checkpoints" / member / "last.ckpt")["state_dict"]


def same(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)


@pytest.mark.parametrize(("heads", "method"), [("linear", "finetune"), (OWN_HEADS, "bayes")])
def test_members_are_averaged_and_served_as_they_were_scored(settings, own_methods, heads, method):
    chosen = (
        "stage1.epochs=1",
        "stage1.calibrate=false",
        "model.keep_heads=true",
        f"model.heads={heads}",
        f"adapt.method={method}",
    )
    both = train(settings(*chosen, "stage1.members=2"))
    second_seed = torch.load(both.folder / "checkpoints/member-2/best.ckpt")["annoshot"]["settings"]["seed"]
    singles = [train(settings(*chosen, f"seed={seed}", out=str(seed))) for seed in (0, second_seed)]
    assert same(weights(both.folder), weights(singles[0].folder))
    ours, first, second = (logit(own.predictions.query("stage == 'mtl'")["probability"]) for own in (both, *singles))
    assert (
        ours.tolist() == pytest.approx(((first + second) / 2).tolist(), abs=1e-4) and abs(first - second).max() > 0.05
    )
    served, scored = Predictor(both.folder)(TEST_TEXTS), both.predictions.query("split == 'test'")
    for name, own in served.groupby("annotator"):
        expected = scored["probability"][scored["annotator"] == name]
        assert sorted(own["probability"]) == pytest.approx(sorted(expected), abs=1e-5)


def test_a_limit_and_a_named_checkpoint_carry_every_member_on(settings):
    chosen = "stage1.members=2", "adapt.method=bayes"
    early = train(settings(*chosen, "trainer.max_steps=3"))
    named = f"checkpoint.resume_from={early.folder}/checkpoints/last.ckpt"
    moved, whole = train(settings(*chosen, named, out="moved")), train(settings(*chosen, out="whole"))
    assert not early.metrics["finished"] and moved.metrics["finished"] and moved.predictions.equals(whole.predictions)


@pytest.mark.slow
def test_two_devices_give_what_one_does_and_all_save_when_one_is_stopped(tiny, settings, tmp_path):
    chosen, out = ["stage1.members=3", "stage1.epochs=10", "stage1.batch_size=30"], tmp_path / "ranks"
    command = [ANNOSHOT, "train", "brexit", *tiny, *chosen, "trainer.devices=2", f"out={out}"]
    with Job(command) as job:
        job.wait_for(lambda: (out / "checkpoints/member-2/last.ckpt").exists())
        job.rank(1).send_signal(signal.SIGTERM)
        assert job.finish() == 143 and "Traceback" not in job.output, job.output
    assert (out / "checkpoints/last.ckpt").exists() and not (out / "metrics.json").exists()
    assert "Resuming" in run(command)
    alone = train(settings(*chosen))
    assert all(same(weights(out, member), weights(alone.folder, member)) for member in ("", "member-2", "member-3"))
    assert (out / "predictions.csv").read_text() == (alone.folder / "predictions.csv").read_text()


@pytest.mark.slow
def test_a_studys_cell_has_the_members_that_train_has(tiny, settings, tmp_path):
    grid = "study.baselines=null", "study.seeds=0", "stage1.weight_decay=0.01", "study.workers=1"
    cells = study("brexit", [*tiny, "stage1.members=2", *grid, f"out={tmp_path / 'study'}"]).cells
    expected = pd.Series(train(settings("stage1.members=2")).metrics)[["auc", "log_loss"]]
    assert cells.query("k == 8").iloc[0][expected.index].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
