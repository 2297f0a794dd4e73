"""Campaigns that ask several questions about each text."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import annoshot
from annoshot import InputError
from support.campaigns import TEAM, start
from support.corpora import question_rows

CLASSES = {"rude": ["0", "1"], "topic": ["person", "praise", "work"], "anger": ["1", "2", "3", "4"]}
ROWS = question_rows(120).drop(columns="split").astype("string")
KEY = ["item_id", "annotator", "question"]
TRUTH = ROWS.melt(["item_id", "annotator"], list(CLASSES), "question", "label")


def answered(rows):
    return rows.drop(columns="label", errors="ignore").merge(TRUTH, how="left")


def given(run):
    annoshot.export(run, out=(out := Path(run).with_suffix(".csv")), per="label")
    return as_set(pd.read_csv(out, dtype=str).query("source == 'given'"))


def as_set(rows):
    return set(rows.dropna(subset="label")[[*KEY, "label"]].itertuples(index=False))


@pytest.fixture(scope="module")
def first_round(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    run = start(encoder, folder / "run", ROWS[["item_id", "text"]].drop_duplicates(), classes=CLASSES)
    annoshot.plan(run, TEAM, 482, out=folder / "sheets")
    answers = answered(pd.concat(pd.read_csv(sheet) for sheet in (folder / "sheets").iterdir()))
    annoshot.adapt(run, answers)
    return run, answers


@pytest.fixture
def run(first_round, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(first_round[0], Path("run"))


def test_a_budget_counts_labels_and_a_skipped_question_is_not_asked_again(run, first_round):
    answers = first_round[1]
    assert len(answers) == 480 and answers["label"].isna().any() and given(run) == as_set(answers)
    again = annoshot.plan(run, TEAM, 300, out="more", caps={"Ann1": 30})
    assert again.merge(answers, on=KEY[:2]).empty and (again["annotator"] == "Ann1").sum() <= 30
    with pytest.raises(InputError, match="Each text takes 3"):
        annoshot.plan(run, TEAM, 2, out="too_few")


def test_a_workbook_comes_back(run, first_round):
    annoshot.select(run, "Ann5", 4, out="sheet.xlsx")
    (answers := answered(pd.read_excel("sheet.xlsx"))).to_excel("sheet.xlsx", index=False)
    assert [profile.question for profile in annoshot.adapt(run, "sheet.xlsx")] == list(CLASSES)
    assert len(answers) == 12 and given(run) == as_set(first_round[1]) | as_set(answers)


def test_label_studio_gets_a_task_a_text_and_answers_by_its_controls(run, first_round):
    answers = answered(annoshot.select(run, "Ann5", 4, out="tasks.json")).dropna()
    tasks = json.loads(Path("tasks.json").read_text())
    for task in tasks:
        own = answers[answers["item_id"] == task["data"]["item_id"]]
        results = [{"from_name": row.question, "value": {"choices": [row.label]}} for row in own.itertuples()]
        task["annotations"] = [{"completed_by": 1, "result": results}]
    Path("export.json").write_text(json.dumps(tasks))
    annoshot.adapt(run, "export.json")
    assert len(tasks) == 4 and given(run) == as_set(first_round[1]) | as_set(answers)


def test_a_column_for_each_question_is_read_and_a_correction_changes_only_its_own(run, first_round):
    annoshot.adapt(run, ROWS.query("annotator == 'Ann6'"))
    later = TRUTH.query("annotator == 'Ann6'")
    corrected = later[:1].assign(label=str(1 - int(later["label"].iloc[0])))
    annoshot.adapt(run, corrected)
    assert given(run) == as_set(first_round[1]) | as_set(later[1:]) | as_set(corrected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"label": "praise"}, "praise"), ({"question": "angre"}, "angre"), ({"question": None}, "question")],
)
def test_one_bad_row_leaves_every_question_as_it_was(run, first_round, change, message):
    answers = answered(annoshot.select(run, "Ann5", 4, out="sheet.csv")).fillna("1")
    with pytest.raises(InputError, match=message):
        annoshot.adapt(run, pd.concat([answers[:-1], answers[-1:].assign(**change)]))
    assert given(run) == as_set(first_round[1])


def test_someone_is_flagged_on_the_question_that_they_neglect_and_excluded_from_all(run):
    annoshot.adapt(run, ROWS.query("annotator == 'Ann6'").assign(topic="praise"))
    described = json.loads(annoshot.people(run).to_json())["questions"]
    assert [name for name, own in described.items() if own["annotators"]["Ann6"]["flags"]] == ["topic"]
    annoshot.people(run, exclude="Ann6")
    assert "Ann6" not in {annotator for _, annotator, _, _ in given(run)}


def test_the_dataset_has_a_row_for_each_text_and_question_and_the_report_a_page_for_each(run, first_round):
    assert annoshot.export(run, out="items.parquet") == 360
    counts = pd.read_parquet("items.parquet").groupby("question")["labels"].sum()
    assert dict(counts) == dict(first_round[1].groupby("question")["label"].count())
    assert len(list(annoshot.report(run).parent.glob("questions/*/index.html"))) == 3


def test_retraining_keeps_every_questions_labels(run, first_round):
    assert annoshot.retrain(
        run, ["stage1.epochs=15", "stage1.lr=1e-2", "stage1.head_lr=2e-2", "stage1.lr_decay=1"]
    ).kept
    assert given(run) == as_set(first_round[1]) and len(annoshot.plan(run, TEAM, 30, out="more")) == 30
