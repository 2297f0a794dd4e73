"""`retrain`: the verdict, what the run keeps, resuming and DDP."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import annoshot
from annoshot import InputError
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.attempts import Attempt
from support.campaigns import NEW_TEXTS, ROWS, TEAM, answered, play, stored_labels
from support.corpora import label_rows
from support.processes import ANNOSHOT, Job, run

GOOD = ["stage1.lr=1e-2", "stage1.head_lr=0.03", "stage1.epochs=8", "stage1.lr_decay=0.9", "stage1.select_by=log_loss"]
BAD = ["stage1.lr=3", "stage1.epochs=1"]


def loss(folder):
    rows = answered(Predictor(folder, TEAM)(NEW_TEXTS).merge(NEW_TEXTS.rename(columns={"id": "item_id"})))
    return -np.log(rows.eval("abs(1 - label - probability)")).mean()


def given(folder):
    annoshot.export(folder, out="labels.parquet", per="label")
    return (
        pd.read_parquet("labels.parquet")
        .query("source == 'given'")
        .sort_values(["item_id", "annotator"], ignore_index=True)
    )


def test_a_better_encoder_is_kept_with_every_label_and_the_campaign_goes_on(running):
    annoshot.plan(running, ["late"], 10, out="late", texts=NEW_TEXTS[:20])
    before, labels = loss(running), given(running)
    verdict = annoshot.retrain(running, GOOD)
    assert verdict.kept and verdict.after < verdict.before and loss(running) < before
    assert given(running).equals(labels) and annoshot.retrain(running) == verdict
    moved = Path(shutil.move(running, "moved"))
    fix = answered(labels.merge(ROWS)[["item_id", "annotator", "text"]][:5]).eval("label = 1 - label")
    assert sum(profile.rows["changed"] for profile in annoshot.adapt(moved, fix)) == 5
    play(moved, 200, "round")
    assert (
        len(given(moved)) == len(stored_labels(moved)) == 600
        and annoshot.people(moved).annotators["late"].awaited == 10
    )
    assert "Times retrained" in annoshot.report(moved).read_text()
    curve = pd.read_csv(moved / "report/tables/curve.csv")
    assert curve.groupby("encoder")["labels"].max().tolist() == [400, 600]
    annoshot.retrain(moved)
    assert len(given(moved)) == 600 and len(list(moved.glob("retrained/**/*.ckpt"))) == 1


def test_a_worse_one_changes_nothing(running):
    before = Predictor(running)(NEW_TEXTS)
    assert not annoshot.retrain(running, BAD).kept
    assert Predictor(running)(NEW_TEXTS).equals(before) and not list(running.glob("retrained/**/*.ckpt"))


def test_it_resumes_on_the_labels_that_it_began_with_and_later_ones_count(running):
    whole = shutil.copytree(running, "whole")
    expected = annoshot.retrain(whole, GOOD)
    assert annoshot.retrain(running, [*GOOD, "trainer.max_steps=15"]) is None
    later = ROWS.query("annotator == 'Ann5'")[:30]
    for folder in (running, whole):
        annoshot.adapt(folder, later)
    assert annoshot.retrain(running, GOOD).after == pytest.approx(expected.after, abs=1e-4)
    assert len(Attempt.load_all(running)) == 1
    pd.testing.assert_frame_equal(Predictor(running)(NEW_TEXTS), Predictor(whole)(NEW_TEXTS), atol=1e-4)


def test_a_trained_run_is_judged_on_what_its_encoder_never_saw_and_keeps_the_excluded(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = label_rows(300)
    folder = annoshot.train(
        settings("adapt.method=bayes", "stage1.epochs=1", "stage1.lr=1e-5"), annotations=rows
    ).folder
    play(folder, 150, "round", ["Ann4", "Ann5"])
    labels = given(folder)
    annoshot.people(folder, exclude="Ann2")
    assert annoshot.retrain(folder, [*GOOD, "stage1.members=2"]).kept
    corpus = Attempt.load_all(folder)[0].corpus()
    assert set(corpus.query("split == 'test'")["text"]) == set(rows.query("split == 'val'")["text"])
    assert "Ann2" not in set(corpus["annotator"])
    annoshot.people(folder, include="Ann2")
    assert given(folder).equals(labels) and "Scores after training" in annoshot.report(folder).read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("out=elsewhere", "takes no out"), ("stage1.epochs=0", "at least 1"), ("lr=1", "Did you mean")],
)
def test_settings_that_do_not_apply_are_refused(running, setting, message):
    with pytest.raises(InputError, match=message):
        annoshot.retrain(running, [setting])
    assert not (running / "retrained").exists()


def test_too_few_labels_are_refused(started):
    play(started, 40, "round")
    with pytest.raises(InputError, match="Too few labels"):
        annoshot.retrain(started)


@pytest.mark.slow
def test_two_ranks_resume_after_a_kill_while_labels_arrive(running):
    command = [
        ANNOSHOT,
        "retrain",
        running,
        *GOOD,
        "trainer.devices=2",
        "trainer.accelerator=cpu",
        "checkpoint.every_seconds=0",
    ]
    before = loss(running)
    with Job(command) as job:
        job.wait_for((running / "retrained/1/checkpoints/last.ckpt").exists)
        job.process.send_signal(19)
        with pytest.raises(InputError, match="Another process"):
            annoshot.retrain(running, GOOD)
        annoshot.adapt(running, ROWS.query("annotator == 'Ann5'")[:30])
        job.process.kill()
        assert job.finish() != 0
    output = run(command)
    assert "2 × cpu" in output and "Resuming" in output and output.count("now uses the new encoder") == 1
    assert loss(running) < before and len(given(running)) == 430
