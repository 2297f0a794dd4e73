"""`adapt` with several files, corrections, stage-1 annotators, kills, a full disk and rivals."""

import errno
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

import annoshot
from annoshot import AnnoshotError, InputError
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.people import load_people
from support.campaigns import NEW_TEXTS, TEAM, answered, by_person_and_text, fill, stored_labels
from support.corpora import label_rows
from support.processes import ANNOSHOT, Job, run

KILLED_AT = """
import os, sys, annoshot
calls = iter(range(1, 100))
for name in ("fsync", "replace", "unlink"):
    def deadly(*arguments, real=getattr(os, name), **options):
        if next(calls) == step:
            os.kill(os.getpid(), 9)
        return real(*arguments, **options)
    setattr(os, name, deadly)
import annoshot.campaigns.planning, annoshot.onboarding.answers
for step in range(1, 15):
    if not os.fork():
        {}
        os._exit(0)
    os.wait()
"""


@pytest.fixture
def expected(started):
    """The labels in the filled sheets of `round`."""
    rows = annoshot.plan(started, TEAM, 40, out="round")
    fill("round")
    return by_person_and_text(answered(rows))


def flipped(rows):
    return rows.assign(label=1 - rows["label"])


def test_a_folder_and_a_list_give_the_same_and_stray_files_are_passed_over(started, expected, caplog):
    other = shutil.copytree(started, "other")
    annoshot.adapt(other, sorted(Path("round").iterdir(), reverse=True))
    for stray in (".DS_Store", "~$Ann1.xlsx", "guidelines.pdf"):
        Path("round", stray).write_bytes(b"\0")
    annoshot.plan(started, ["late"], 5, out="round")
    assert [profile.name for profile in annoshot.adapt(started, "round")] == TEAM and "guidelines.pdf" in caplog.text
    assert stored_labels(started) == stored_labels(other) == expected


def test_one_bad_file_keeps_all_out(started, expected):
    pd.read_csv("round/Ann4.csv").assign(label="perhaps").to_csv("round/Ann4.csv", index=False)
    with pytest.raises(InputError, match="Ann4.csv"):
        annoshot.adapt(started, "round")
    assert stored_labels(started) == {}


def test_a_correction_stays_when_the_folder_is_read_again_and_so_does_its_history(started, expected):
    annoshot.adapt(started, "round")
    fix = flipped(pd.read_csv("round/Ann1.csv")[:1])
    fix.to_csv("fix.csv", index=False)
    assert annoshot.adapt(started, "fix.csv")[0].rows["changed"] == 1
    for _ in range(2):
        assert {profile.rows["changed"] for profile in annoshot.adapt(started, "round")} == {0}
        shutil.copy("fix.csv", "round")
    assert stored_labels(started) == expected | by_person_and_text(fix)
    (item,) = (item for item in load_people(started)["Ann1"].items if item.text == fix["text"][0])
    assert [(one.label, one.file) for one in item.history] == [(1 - item.label, "Ann1.csv"), (item.label, "fix.csv")]
    assert annoshot.people(started).annotators["Ann1"].corrections == 1
    annoshot.adapt(started, "round/Ann1.csv")  # Named alone, it is meant.
    assert stored_labels(started) == expected


def test_a_sheet_that_is_edited_in_its_folder_corrects(started, expected):
    annoshot.adapt(started, "round")
    for _ in range(2):
        flipped(pd.read_csv("round/Ann2.csv")).to_csv("round/Ann2.csv", index=False)
        assert [profile.rows["changed"] for profile in annoshot.adapt(started, "round")] == [0, 10, 0, 0]


def test_two_new_files_that_disagree_are_refused(started, expected):
    flipped(pd.read_csv("round/Ann1.csv")[:1]).to_csv("round/fix.csv", index=False)
    with pytest.raises(InputError, match=r"fix.csv.*Ann1.csv.*different labels"):
        annoshot.adapt(started, "round")
    assert stored_labels(started) == {}


@pytest.mark.parametrize("method", ["bayes", "finetune"])
def test_a_stage_1_annotator_can_correct_and_add_and_nothing_counts_twice(settings, tmp_path, method):
    folder = annoshot.train(settings(f"adapt.method={method}")).folder
    own = label_rows().query("split == 'train' and annotator == 'Ann2'").drop(columns="split")
    before = Predictor(folder, ["Ann2"])(NEW_TEXTS)
    (profile,) = annoshot.adapt(folder, own)
    assert (profile.labels, profile.rows["known"]) == (60, 60) and Predictor(folder, ["Ann2"])(NEW_TEXTS).equals(before)
    (profile,) = annoshot.adapt(folder, own.assign(label=1))
    assert (profile.labels, profile.rows["changed"]) == (60, (own["label"] == 0).sum())
    assert Predictor(folder, ["Ann2"])(NEW_TEXTS)["probability"].mean() > before["probability"].mean() + 0.05
    annoshot.export(folder, out=tmp_path / "labels.csv", per="label")
    exported = pd.read_csv(tmp_path / "labels.csv").query("annotator == 'Ann2'")
    assert len(exported) == 60 and set(exported["label"]) == {1} and set(exported["source"]) == {"given"}


def test_a_full_disk_at_any_file_changes_nothing(started, expected, monkeypatch):
    before = {path: path.read_bytes() for path in started.rglob("*") if path.is_file()}
    for allowed in range(6):  # Four people, the team's fit and the journal
        calls = iter(range(allowed, -10, -1))

        def fsync(descriptor, calls=calls):
            if next(calls) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(AnnoshotError, match="No space"):
            patch.setattr(os, "fsync", fsync)
            annoshot.adapt(started, "round")
        assert {path: path.read_bytes() for path in started.rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_a_kill_at_any_step_of_adapt_stores_all_or_nothing(started, expected):
    for step in range(1, 15):
        shutil.copytree(started, str(step))
    run([sys.executable, "-c", KILLED_AT.format("annoshot.adapt(str(step), 'round')")])
    totals = [sum(one.labels for one in annoshot.people(str(step)).annotators.values()) for step in range(1, 15)]
    assert set(totals) == {0, 40} and totals == sorted(totals)
    for step in range(1, 15):
        annoshot.adapt(str(step), "round")
        assert stored_labels(str(step)) == expected and not list(Path(str(step)).rglob("*.partial"))


@pytest.mark.slow
def test_a_kill_at_any_step_of_plan_leaves_the_sheets_that_the_run_remembers(started):
    for step in range(1, 15):
        shutil.copytree(started, str(step))
    run([sys.executable, "-c", KILLED_AT.format("annoshot.plan(str(step), 'a,b,c', 30, out=f'round{step}')")])
    outcomes = set()
    for step in range(1, 15):
        awaited = sum(one.awaited for one in annoshot.people(str(step)).annotators.values())
        outcomes.add((awaited, sum(len(pd.read_csv(path)) for path in Path(f"round{step}").glob("*.csv"))))
    assert outcomes == {(0, 0), (30, 30)}


@pytest.mark.slow
def test_commands_at_once_lose_and_double_nothing(started, expected):
    commands = [["adapt", started, path] for path in ("round", "round/Ann1.csv", "round/Ann2.csv")]
    commands += [["plan", started, "--annotators", "Ann1", "--labels", 100, "--out", out] for out in ("one", "two")]
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job([ANNOSHOT, *words])) for words in commands]
        assert [job.process.wait(120) for job in jobs] == [0] * 5
    assert stored_labels(started) == expected
    assert len({item.text for item in load_people(started)["Ann1"].items}) == 210
    assert annoshot.export(started, out="dataset.csv") and pd.read_csv("dataset.csv")["labels"].sum() == 40
