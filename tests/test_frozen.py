"""A run whose encoder is never tuned."""

import shutil

import pandas as pd
import pytest
import torch

import annoshot
from annoshot.datamodules import Annotations
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.joint import JointFit
from annoshot.runs.panel import Panel
from support.corpora import label_rows

ROWS = label_rows(400)
CORPUS = Annotations.from_frame(ROWS)
FROZEN = ["stage1.epochs=0", "adapt.method=bayes", "adapt.sampler=informative"]
TEXTS = ROWS.query("split == 'test'")[["item_id", "text"]].drop_duplicates()


@pytest.fixture(scope="module")
def frozen(tiny, tmp_path_factory):
    return annoshot.train("brexit", [*tiny, *FROZEN, f"out={tmp_path_factory.mktemp('frozen')}"], annotations=CORPUS)


@pytest.fixture
def run(frozen, tmp_path):
    return shutil.copytree(frozen.folder, tmp_path / "run")


def answers(name, rows):
    return ROWS.query("split == 'train' and annotator == 'Ann5'")[["text", "label"]][rows].assign(annotator=name)


def fitted_labels(run):
    return len(JointFit.load(run, Panel.load(run).digest()).labels)


def test_it_learns_without_changing_a_weight_or_reading_a_validation_label(frozen, settings):
    metrics, network = frozen.metrics, FittedModel.load(frozen.folder)[0].network.network
    assert metrics["auc"] > 0.8 and metrics["f1_overall"] > metrics["baselines"]["always_positive"]["f1_overall"]
    assert all(
        map(torch.equal, network.encoder.parameters(), TextEncoder.from_pretrained(settings().model).parameters())
    )
    flipped = Annotations.from_frame(
        ROWS.assign(label=ROWS["label"].where(ROWS["split"] == "train", 1 - ROWS["label"]))
    )
    other = annoshot.train(settings(*FROZEN), annotations=flipped)
    assert other.predictions["probability"].equals(frozen.predictions["probability"])
    assert metrics["labels_used"] == 3 * 240 + 3 * 8


def test_it_serves_what_it_scored(frozen):
    served, scored = (
        table.sort_values(["item_id", "annotator"], ignore_index=True)
        for table in (Predictor(frozen.folder)(TEXTS), frozen.predictions.query("split == 'test'"))
    )
    pd.testing.assert_frame_equal(served, scored[list(served)], atol=1e-4, check_dtype=False)


def test_tuning_it_later_gives_the_run_that_was_tuned_from_the_start(run, settings):
    annoshot.adapt(run, answers("new", slice(10)))
    later, direct = (
        annoshot.train(settings(*FROZEN, "stage1.epochs=1", out=out), annotations=CORPUS) for out in ("run", "direct")
    )
    assert later.predictions.equals(direct.predictions) and "new" in Predictor(run).annotators


def test_the_same_labels_give_the_same_model_in_any_order_and_without_the_stored_fit(run, tmp_path):
    other, parts = shutil.copytree(run, tmp_path / "other"), [answers("a", slice(9)), answers("b", slice(5, 20))]
    annoshot.adapt(other, pd.concat(parts))
    annoshot.adapt(run, parts[1].assign(label=1 - parts[1]["label"]))
    for part in (parts[1], parts[0][4:], parts[0][:4]):
        annoshot.adapt(run, part)
    expected = Predictor(other)(TEXTS)
    assert Predictor(run)(TEXTS).equals(expected)
    (run / "annotators/team.npz").unlink()
    assert Predictor(run)(TEXTS).equals(expected)


def test_in_a_large_team_a_few_labels_count_at_once_and_join_the_fit_later(run, monkeypatch):
    monkeypatch.setattr("annoshot.lightning_modules.fitted._GROWTH_FOR_A_REFIT", 0.05)
    rates = [
        annoshot.adapt(run, answers(name, slice(10)).assign(label=own))[0].yes_rate
        for name, own in (("a", 0), ("b", 1))
    ]
    assert fitted_labels(run) == 24 and rates[1] > rates[0] + 0.2
    annoshot.adapt(run, answers("a", slice(10, 40)))
    assert fitted_labels(run) == 24 + 50


def test_others_labels_of_a_text_change_its_prediction_far_more_than_any_others(run):
    texts = TEXTS["text"].tolist()[:20]
    before = Predictor(run, ["Ann1"])(texts)["probability"]
    place = (before - 0.3).abs().argmin()
    annoshot.adapt(run, pd.DataFrame({"annotator": ["Ann4", "Ann5", "Ann6"], "text": texts[place], "label": 1}))
    change = Predictor(run, ["Ann1"])(texts)["probability"] - before
    assert change.argmax() == place and change.max() > 0.1
