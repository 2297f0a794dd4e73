"""`export`, and a campaign's report."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import annoshot
from annoshot import InputError
from annoshot.campaigns import dataset
from annoshot.campaigns.quality import forecast, labels_worth_buying, measure_quality
from annoshot.campaigns.state import Campaign
from annoshot.core.task import Task
from annoshot.onboarding.prediction import Predictor
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.team.holding_out import predict_held_out
from annoshot.team.links import softening_by
from annoshot.team.shares import team_shares
from support.campaigns import ROWS, TEAM, TEXTS, answered, by_person_and_text, play, start, stored_labels
from support.corpora import label_rows
from support.wandb_server import WandbServer

READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda path: pd.read_json(path, lines=True)}


def exported(run, per="item", ending="parquet"):
    count = annoshot.export(run, out=f"dataset.{ending}", per=per)
    table = READERS[ending](f"dataset.{ending}")
    assert len(table) == count
    return table


def test_given_labels_are_unchanged_and_the_rest_are_marked(running):
    labels = exported(running, "label").merge(TEXTS)
    given, predicted = (
        labels.query("source == 'given'"),
        answered(labels.query("source == 'predicted'").eval("said = label")),
    )
    assert list(labels)[:5] == ["item_id", "annotator", "label", "probability", "source"] and len(labels) == 1200
    assert by_person_and_text(given) == stored_labels(running) and (given["probability"] == given["label"]).all()
    assert len(predicted) == 800 and predicted.eval("said == label").mean() > 0.8


def test_an_items_share_is_the_mean_of_its_labels_and_beats_the_votes(running):
    items, labels = exported(running).set_index("item_id"), exported(running, "label")
    truth = ROWS.query("annotator in @TEAM").groupby("item_id")["label"].mean()[items.index]
    assert list(items) == ["text", "labels", "prediction", "probability", "interval_low", "interval_high"]
    assert np.allclose(items["probability"], labels.groupby("item_id")["probability"].mean()[items.index])
    votes = labels.query("source == 'given'").groupby("item_id")["label"].agg(["mean", "size"])
    assert (items["labels"] == votes["size"].reindex(items.index, fill_value=0)).all()
    assert ((items["probability"] - truth)[votes.index] ** 2).mean() < ((votes["mean"] - truth) ** 2).mean() / 2
    assert truth.between(items["interval_low"], items["interval_high"]).mean() > 0.85


def test_a_fully_labelled_item_is_its_votes(started):
    rows = ROWS.query("annotator in ['Ann1', 'Ann2', 'Ann3']")
    annoshot.adapt(started, rows)
    items = exported(started).set_index("item_id")
    truth = rows.groupby("item_id")["label"].mean()[items.index]
    assert np.allclose(items[["probability", "interval_low", "interval_high"]].T, truth)
    assert (items["prediction"] == (truth > 0.5)).all()


def test_intervals_hold_where_the_model_is_true():
    rng, variance = np.random.default_rng(0), np.full(4000, 3.0)
    log_odds = rng.normal(size=(4000, 1)) + rng.normal(size=40)
    shares = (rng.random((4000, 40)) < expit(log_odds + rng.normal(0, np.sqrt(3), (4000, 1)))).mean(axis=1)
    yes = expit(log_odds / softening_by(3.0))
    found = team_shares(Task(("no", "yes")), np.stack([1 - yes, yes], axis=2), np.full((4000, 40), -1), variance)
    assert 0.89 < ((found.low <= shares) & (shares <= found.high)).mean() < 0.95


@pytest.mark.parametrize("per", ["item", "label"])
def test_all_formats_agree_and_parts_do_not_show(running, per, monkeypatch):
    whole = exported(running, per)
    monkeypatch.setattr(dataset, "_MOST_TEXTS_AT_ONCE", 70)
    for ending in READERS:
        pd.testing.assert_frame_equal(exported(running, per, ending), whole, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("classes", [["low", "high", "=odd"], ["1", "2", "3", "4"]])
def test_more_classes_go_by_name(encoder, tmp_path, monkeypatch, classes):
    monkeypatch.chdir(tmp_path)
    start(encoder, "run", classes=classes)
    harshness = (ROWS.groupby("text")["label"].mean() * (len(classes) - 1)).round().astype(int)
    for number in range(2):
        rows = annoshot.plan("run", TEAM, 150, out=f"round{number}")
        annoshot.adapt("run", rows.assign(label=np.array(classes)[harshness[rows["text"]]]))
    items = exported("run")
    assert (items["prediction"] == np.array(classes)[harshness[items["text"]]]).mean() > 0.75
    assert np.allclose(items[[f"probability_{name}" for name in classes]].sum(axis=1), 1)
    assert set(exported("run", "label")["label"]) <= set(classes)
    for one in annoshot.people("run").annotators.values():
        usual = (harshness == classes.index(one.of_class)).mean() if one.of_class else harshness.mean() + 1
        assert not one.flags and one.rate == pytest.approx(usual, abs=0.1)
    assert "Contested texts" in annoshot.report("run").read_text()


def test_every_row_of_the_texts_comes_out_under_an_id_of_its_own(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start(encoder, "run", pd.DataFrame({"id": range(21), "text": [*TEXTS["text"][:20], TEXTS["text"][0].upper()]}))
    annoshot.adapt("run", pd.DataFrame({"id": [0, 1], "text": [TEXTS["text"][0], "=1+1"], "label": 1}), "a")
    items = exported("run")
    assert items["item_id"].is_unique and items["labels"].tolist() == [1, *[0] * 19, 1, 1]
    assert exported("run", ending="csv")["text"].iloc[-1] == "'=1+1"


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("mine.csv", "not an exported"),
        ("x.xlsx", "must end"),
        ("running/metrics.json", "must end"),
        ("running/shots.csv", "part of the run"),
    ],
)
def test_no_other_file_is_overwritten(running, out, message):
    TEXTS.to_csv("mine.csv")
    with pytest.raises(InputError, match=message):
        annoshot.export(running, out=out)


def test_copies_of_a_text_that_someone_labelled_differently_keep_their_own_labels(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = label_rows()
    twin = rows[:6].assign(item_id="twin", label=1 - rows["label"][:6])
    run = annoshot.train(settings("adapt.method=bayes"), annotations=pd.concat([rows, twin])).folder

    def labels_of_both():
        both = exported(run, "label").query("annotator == 'Ann1' and item_id in ['comment-0', 'twin']")
        return both["label"].tolist()

    assert labels_of_both() == [rows["label"][0], twin["label"][0]]
    annoshot.adapt(run, rows[:1][["annotator", "text", "label"]])
    assert labels_of_both() == [rows["label"][0]] * 2


def only_question(run):
    return Campaign.read(TrainedRun(run)).questions[0]


def test_quality_is_that_on_new_texts_and_not_that_on_the_chosen_ones(running):
    for number in range(3):
        play(running, 100, f"round{number}")
    now, rest = only_question(running), label_rows(900, 4)[4 * 300 :]
    quality = measure_quality(now)
    predicted = Predictor(running)(rest[["item_id", "text"]].drop_duplicates()).merge(rest)
    chosen = ~now.ledger["is_check"].to_numpy() & (now.data.labels.key % 5 == 0)
    of_chosen = predict_held_out(now.panel.task, now.data, now.model.reference.located, chosen)
    truth, biased = (log_loss(rows["label"], rows["probability"]) for rows in (predicted, of_chosen))
    first, last = quality.curve.iloc[0], quality.curve.iloc[-1]
    assert quality.of_checks and len(quality.predictions) == pytest.approx(700 / 6, abs=12)
    assert last["labels"] == 700 and abs(last["log_loss"] - truth) < 0.06 < biased - truth
    assert last["log_loss_high"] < first["log_loss"]


def test_quality_never_sees_the_texts_that_it_scores(started):
    unanimous = np.random.default_rng(0).integers(2, size=300).repeat(4)
    annoshot.adapt(started, ROWS.query("annotator in @TEAM").assign(label=unanimous))
    quality = measure_quality(only_question(started))
    assert not quality.of_checks and quality.curve["log_loss"].min() > 0.65


def test_the_forecast_has_diminishing_returns_and_ends_with_the_texts(running):
    (gains,) = forecast(Campaign.read(TrainedRun(running)), 2000)
    assert len(gains) == 800 and gains[99] > gains[799] - gains[699] > 0
    steps = np.repeat([0.01, 0.002, 0.0005], 100) / 100
    assert [labels_worth_buying(part.cumsum()) for part in (steps, steps[200:], steps[:200])] == [200, 0, None]


def test_the_page_has_every_part_and_keeps_text_as_text(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("traits.csv").write_text("annotator,side\nAnn1,left\nAnn2,left\nAnn3,right\nAnn4,right\n")
    start(encoder, "run", TEXTS, "data.traits_file=traits.csv")
    play("run", 300, "round")
    split = pd.DataFrame(
        {"annotator": [*TEAM, "<i>x", "$y$"], "text": "<script>alert(1)</script>", "label": [0, 1] * 3}
    )
    annoshot.adapt("run", split)
    page = annoshot.report("run", [250]).read_text()
    titles = re.findall(r"<h2.*?>(.*?)</h2>", page)
    assert titles == ["Progress", "What to buy", "People", "Results by group", "Contested texts"]
    assert "<script>" not in page and "<i>" not in page and "side: left" in page
    assert html.escape(pd.read_csv("run/report/tables/contested.csv")["text"][0]) == html.escape(split["text"][0])
    assert pd.read_csv("run/report/tables/forecast.csv")["labels"].tolist() == [100, 250, 1000]
    assert {path.stem for path in Path("run/report/figures").iterdir()} == {"curve", "map"}


def test_a_trained_run_becomes_a_campaign_and_keeps_its_own_report(settings, tmp_path):
    run = annoshot.train(settings("adapt.method=bayes")).folder
    assert "Campaign" not in annoshot.report(run).read_text()
    play(run, 150, tmp_path / "round", ["Ann4", "Ann5", "Ann6"])
    page = annoshot.report(run).read_text()
    assert (
        "Scores after training" in page
        and "Quality against labels" in page
        and (run / "report/tables/scores.csv").exists()
    )


@pytest.mark.slow
def test_wandb_gets_the_curve_and_no_text_or_name(running, monkeypatch):
    config = running / "config.yaml"
    config.write_text(config.read_text().replace("mode: disabled", "mode: online"))
    with WandbServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        annoshot.report(running)
        server.shutdown()
    points = [row for rows in server.history.values() for row in rows if "campaign/log_loss" in row]
    curve, sent = pd.read_csv(running / "report/tables/curve.csv"), repr((server.runs, server.history))
    assert [row["campaign/log_loss"] for row in points] == pytest.approx(curve["log_loss"].tolist())
    assert not any(secret in sent for secret in (*TEAM, "rude", "comment-", *TEXTS["text"]))
