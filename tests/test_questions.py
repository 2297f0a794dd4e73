"""Several questions on one encoder: training, studies and W&B."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import annoshot
from annoshot import InputError
from annoshot.corpus.layout import MAX_QUESTIONS
from annoshot.lightning_modules import Results
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.question_heads import QuestionHeads, class_slices
from annoshot.onboarding.prediction import Predictor
from annoshot.team.borrowing import Intercepts, borrow
from annoshot.team.posterior import Posterior
from support.corpora import label_rows, question_rows, write_mfsc
from support.labels import advised, read
from support.processes import ANNOSHOT, run
from support.wandb_server import offline_runs

QUESTIONS = ["rude", "topic", "anger", "unheard_of"]
ROWS = question_rows().assign(unheard_of=0)
ROWS["topic"] = ROWS["topic"].mask(ROWS["annotator"].isin(["Ann2", "Ann5"]))  # One of each stage skips a question.
LISTED = f"label_column={','.join(QUESTIONS)}"


@pytest.fixture(scope="module")
def asked(tiny, tmp_path_factory):
    ROWS.to_csv(path := tmp_path_factory.mktemp("questions") / "labels.csv", index=False)
    bayes = "adapt.method=bayes", "adapt.sampler=informative"
    return [*tiny, *bayes, "data.corpus=custom", f"data.path={path}", f"data.{LISTED}", "model.dropout=0"]


@pytest.fixture(scope="module")
def results(asked, tmp_path_factory):
    return annoshot.train("brexit", [*asked, f"out={tmp_path_factory.mktemp('run')}"])


def assert_served_as_scored(results):
    scored = pd.read_csv(results.folder / "predictions.csv").merge(ROWS[["item_id", "text"]].drop_duplicates())
    texts = scored.drop_duplicates("item_id")
    annoshot.predict(results.folder, texts[["item_id", "text"]], out=(out := results.folder / "served.csv"))
    both = scored.merge(pd.read_csv(out), on=["item_id", "annotator", "question"], suffixes=("", "_served"))
    assert len(both) == len(scored) and both["probability"].tolist() == pytest.approx(
        both["probability_served"], abs=2e-3
    )


def test_every_label_is_scored_under_its_question_and_an_unused_class_is_undefined(results):
    assert {name: len(own.predictions) for name, own in results.questions.items()} == dict(
        ROWS.query("split != 'train'")[QUESTIONS].count()
    )
    scores = results.metrics["questions"]
    assert scores["unheard_of"]["auc"] is None and scores["unheard_of"]["log_loss"] < 0.1 < scores["rude"]["auc"] - 0.5
    assert results.metrics["log_loss"] == pytest.approx(np.mean([own["log_loss"] for own in scores.values()]))
    assert_served_as_scored(results)


def test_a_newcomer_answers_every_question_about_the_same_texts_and_each_label_is_counted(results):
    shots = pd.read_csv(results.folder / "shots.csv")
    assert shots.groupby("annotator")["item_id"].nunique().tolist() == [8, 8, 8]
    given = ROWS.merge(shots[["item_id", "annotator"]].drop_duplicates())[QUESTIONS].count().sum()
    assert results.metrics["labels_used_for"]["fewshot_shots"] == len(shots) == given


def test_more_questions_encode_no_more_texts(asked, tmp_path, monkeypatch):
    forward, calls = TextEncoder.forward, []
    monkeypatch.setattr(TextEncoder, "forward", lambda *own: calls.append(1) or forward(*own))
    annoshot.train("brexit", [*asked, "data.label_column=rude", f"out={tmp_path / 'one'}"])
    for_one = len(calls)
    annoshot.train("brexit", [*asked, f"out={tmp_path / 'all'}"])
    assert len(calls) == 2 * for_one > 0


def test_joined_heads_equal_each_questions_own():
    torch.manual_seed(0)
    heads = QuestionHeads(3, classes := [2, 3, 4], 5, [(), (), (1, 2, 3, 4)])
    for weights in heads.parameters():
        torch.nn.init.normal_(weights)
    features, annotator = torch.randn(7, 5), torch.randint(3, (7,))
    for number, own in enumerate(class_slices(classes)):
        torch.testing.assert_close(heads(features, annotator)[:, own], heads.of_question(number)(features, annotator))


@pytest.mark.parametrize("correlation", [0.9, -0.9, 0])
def test_one_question_informs_another_as_far_as_the_team_shows_them_to_be_related(correlation):
    rng, people = np.random.default_rng(0), 300
    truth = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], people)
    means, variances = truth.copy(), np.full((people, 2), 0.05)
    means[0], variances[0] = (2, 0), (0.05, 1)  # The first person has not answered the second question.
    prior = np.zeros((people, 1)), np.ones((people, 1))
    questions = [Intercepts(*prior, means[:, [own]], variances[:, [own]]) for own in (0, 1)]
    heard = borrow(questions, list(rng.normal(size=(2, 500, 1))))[1]
    belief = type(heard)(heard.precision[0], heard.pull[0]).applied(Posterior(np.zeros(1), np.eye(1)))
    assert belief.mean[0] == pytest.approx(2 * correlation, abs=0.3)


def test_a_strict_newcomer_is_expected_to_be_strict_on_a_question_that_they_skip(encoder, tmp_path):
    rng, rows = np.random.default_rng(0), label_rows(60, 1).drop(columns=["annotator", "label"])
    rows = rows.merge(pd.DataFrame({"annotator": range(30), "lean": np.linspace(-2, 2, 30)}), how="cross")
    rows = rows.assign(**{name: rng.random(len(rows)) < expit(rows["lean"]) for name in ("rude", "sad")})
    chosen = [f"model.encoder={encoder}", "stage1.epochs=0", "stage1.budget=1", "tracking.mode=disabled"]
    annoshot.train("custom", [*chosen, "data.label_column=rude,sad", f"out={tmp_path}"], annotations=rows)
    texts = rows[["item_id", "text"]].drop_duplicates()[:20]
    answers = [texts.assign(annotator=name, question="rude", label=name == "strict") for name in ("strict", "mild")]
    annoshot.adapt(tmp_path, pd.concat(answers))
    sad = Predictor(tmp_path, ["strict", "mild"])(texts["text"].tolist()).query("question == 'sad'")
    assert sad.groupby("annotator")["probability"].mean().diff().iloc[1] > 0.2


def test_a_stopped_run_finishes_as_if_it_had_not_been(asked, results, tmp_path):
    annoshot.train("brexit", [*asked, f"out={tmp_path}", "trainer.max_steps=3"])
    assert annoshot.train("brexit", [*asked, f"out={tmp_path}"]).predictions.equals(results.predictions)


@pytest.mark.slow
def test_two_ranks_are_the_same_experiment_and_wandb_gets_no_name_of_a_question(asked, results, tmp_path):
    run([ANNOSHOT, "train", "brexit", *asked, "trainer.devices=2", "tracking.mode=offline", f"out={tmp_path}"])
    pd.testing.assert_frame_equal(Results.load(tmp_path).predictions, results.predictions, atol=1e-3)
    logged = {key: value for row in offline_runs(tmp_path)[0]["history"] for key, value in row.items()}
    assert logged["test/question-3/log_loss"] == pytest.approx(results.questions["anger"].metrics["log_loss"], abs=1e-3)
    assert "stage1_val_log_loss/question-1" in logged and "questions" in {key.partition(".")[0] for key in logged}
    assert b"unheard" not in b"".join(file.read_bytes() for file in tmp_path.glob("wandb/off*/**/*") if file.is_file())


@pytest.mark.parametrize(
    "change", ["stage1.members=2", "adapt.method=finetune", "stage1.epochs=0", "model.heads=linear"]
)
def test_other_ways_to_train_serve_what_they_scored(asked, tmp_path, change):
    assert_served_as_scored(annoshot.train("brexit", [*asked, change, f"out={tmp_path}"]))


def test_the_report_has_a_page_for_each_question(results):
    page = annoshot.report(results.folder)
    for number, own in enumerate(results.questions.values(), start=1):
        assert f'href="questions/{number}/index.html"' in page.read_text()
        assert f"{own.metrics['log_loss']:.3f}" in (page.parent / f"questions/{number}/index.html").read_text()


@pytest.mark.slow
@pytest.mark.thorough
def test_a_studys_cell_is_the_run_that_train_gives(asked, tmp_path):
    grid = ["study.subsets=1", "study.seeds=0", "study.methods=bayes", "study.samplers=informative", "study.ks=8"]
    chosen = [*asked, *grid, "study.workers=1", "study.baselines=multitask,pooled,majority_vote,no_stage1"]
    assert annoshot.estimate_study("brexit", [*chosen, f"out={tmp_path / 'study'}"])
    study = annoshot.study("brexit", [*chosen, f"out={tmp_path / 'study'}"])
    assert set(study.cells["state"]) == {"done"} and "questions/4/" in annoshot.report(tmp_path / "study").read_text()
    cell = study.cells.query("model == 'two_stage' and k == 8").iloc[0]
    names = ",".join(study.annotations.annotators[own] for own in cell["fit"].model.annotators)
    metrics = annoshot.train("brexit", [*asked, f"stage1.annotators={names}", f"out={tmp_path / 'run'}"]).metrics
    assert cell[["log_loss", "labels_used"]].tolist() == pytest.approx([metrics["log_loss"], metrics["labels_used"]])


def test_published_corpora_give_several_tasks_as_questions(settings, tmp_path):
    for task in ("Care", "Purity"):
        write_mfsc(tmp_path, label_rows().assign(label=lambda rows, own=task: rows["label"] ^ (own == "Care")), task)
    for chosen in (
        ["data.task=hate,aggressive"],
        ["data.corpus=mfsc", f"data.path={tmp_path}", "data.task=Care,Purity"],
    ):
        first, second = annoshot.datamodules.read_corpus(settings(*chosen).data).by_question
        assert f"data.task={first.question},{second.question}" == chosen[-1]
        assert (first.labels["label"] + second.labels["label"] == 1).all()


def test_settings_for_one_question_leave_the_others_alone():
    rows = ROWS.assign(rude=ROWS["rude"].map({0: "ham", 1: "spam"}))
    chosen = *advised(rows, LISTED)[0], "scale=anger:nominal", "classes=topic:work,praise,person"
    found = read(rows, LISTED, *chosen).questions
    assert [own.classes for own in found[:2]] == [("spam", "ham"), ("work", "praise", "person")]
    assert not any(own.ratings for own in found)


def test_inspect_counts_each_likely_reading_and_describes_each_question():
    with pytest.raises(InputError) as doubt:
        annoshot.inspect(ROWS)
    total = ROWS[QUESTIONS].count().sum()
    assert f"(100 items, 6 annotators, {total:,} labels, 4 questions):\n  data.{LISTED}" in str(doubt.value)
    described = json.loads(annoshot.inspect(ROWS, [f"data.{LISTED}"]).to_json())["questions"]
    assert {name: own["labels"] for name, own in described.items()} == dict(ROWS[QUESTIONS].count())


@pytest.mark.parametrize("shape", ["columns", "rows", "cells"])
def test_too_many_questions_are_refused(shape):
    rows, names = label_rows(40, 3), [f"q_{number}" for number in range(MAX_QUESTIONS + 1)]
    table, chosen = {
        "columns": (rows.join(pd.DataFrame(0, rows.index, names)), "label_column=q_*"),
        "rows": (rows.assign(kind=np.resize(names, len(rows))), "question_column=kind"),
        "cells": (rows.assign(label="|".join(names)), "class_separator=|"),
    }[shape]
    with pytest.raises(InputError, match=f"limit of {MAX_QUESTIONS} questions"):
        read(table, chosen)
