"""Studies with real worker processes, on a tiny encoder."""

import json
import os
import shutil
import signal
from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annoshot
from annoshot import AnnoshotError, InputError
from annoshot.datamodules import Annotations
from annoshot.settings import StudySettings
from annoshot.settings.loading import load
from annoshot.studies.baselines import stage1_labels, training_view
from annoshot.studies.grid import Fit, Model, Variant, expand
from annoshot.studies.results import StudyResults
from support.corpora import label_rows
from support.processes import ANNOSHOT, Job, run
from support.wandb_server import offline_runs

GRID = [
    *("study.budgets=0.5,0.67", "study.subsets=2", "study.seeds=0,1", "study.lrs=1e-5,3e-3", "study.weight_decays=0"),
    *("study.methods=bayes,finetune", "study.samplers=random,balanced", "study.ks=4,8", "study.finetune_subsets=1"),
]
CORPUS = Annotations.from_frame(label_rows())


def cells_on_disk(folder):
    return {file.relative_to(folder): file for file in folder.glob("fits/*/*/*/*.parquet")}


def assert_same_predictions(folder, expected):
    ours, theirs = cells_on_disk(folder), cells_on_disk(expected)
    assert ours.keys() == theirs.keys()
    for name, file in ours.items():
        assert pd.read_parquet(file).equals(pd.read_parquet(theirs[name])), name


@pytest.fixture(scope="module")
def finished(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return annoshot.study("brexit", [*tiny, *GRID, "study.workers=1", "tracking.mode=offline", f"out={out}"])


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished.store.root, tmp_path / "study")


def test_the_presets_hold_the_papers_grid():
    branches = expand(load(StudySettings, "brexit-paper"), CORPUS)
    subsets = [branch for branch in branches if branch.model.kind == "two_stage"]
    assert len({branch.model for branch in subsets}) == comb(6, 3) + comb(6, 4) + comb(6, 5)
    assert {(len(own.seeds), len(own.candidates), len(own.variants)) for own in subsets} == {(3, 8, 4 * 4 + 1)}
    kinds = "two_stage multitask separate majority_vote pooled no_stage1"
    assert {branch.model.kind for branch in branches} == set(kinds.split())
    assert load(StudySettings, "mfsc-paper").study.budgets == [0.25, 0.5, 0.75]


@given(fewer=st.integers(1, 20), more=st.integers(0, 20), seed=st.integers(0, 99))
def test_more_subsets_extend_fewer(fewer, more, seed):
    def subsets(count):
        settings = StudySettings(seed=seed)
        settings.study.subsets, settings.study.baselines = count, None
        return [branch.model.annotators for branch in expand(settings, CORPUS)]

    wide = subsets(fewer + more)
    assert wide[:fewer] == subsets(fewer) and len(set(wide)) == min(fewer + more, 20)


def test_a_single_value_narrows_the_presets_axis():
    settings = load(StudySettings, "brexit", ["stage1.lr=1e-4", "adapt.k=8", "stage1.annotators=Ann2,Ann5"])
    branch, second, *_ = expand(settings, CORPUS)
    assert (branch.model.annotators, second.model.kind) == ((1, 4), "multitask")
    assert {rates.lr for rates in branch.candidates} == {1e-4} and min(own.k for own in branch.variants) == 8


def test_baselines_read_the_labels_that_they_are_charged_for():
    view, names = training_view(CORPUS, share := Model("multitask", 3), seed=0)
    assert len(names) == 6 and set(view.labels_in("train")["annotator"].value_counts()) == {30}
    assert stage1_labels(CORPUS, share, 0) == stage1_labels(CORPUS, Model("two_stage", 3, (0, 2, 4)), 0) == 3 * 80
    votes = training_view(CORPUS, Model("majority_vote", 6), 0)[0].labels.set_index("item")["label"]
    shares = CORPUS.labels.groupby("item")["label"].mean()
    assert (votes == shares.round())[shares != 0.5].all() and votes[shares == 0.5].nunique() == 2
    assert stage1_labels(CORPUS, Model("majority_vote", 6), 0) == 6 * 80


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bayes", "finetune"])
def test_a_cell_is_the_run_that_train_gives(finished, settings, method):
    cell = finished.cells.query(f"model == 'two_stage' and seed == 1 and method == '{method}' and k == 8").iloc[0]
    names = ",".join(finished.annotations.annotators[own] for own in cell["fit"].model.annotators)
    chosen = f"stage1.annotators={names}", f"stage1.lr={cell['fit'].rates.lr}", "stage1.weight_decay=0", "seed=1"
    metrics = annoshot.train(settings(*chosen, f"adapt.method={method}")).metrics
    keys = ["f1_overall", "f1_mtl", "f1_fs", "disparity", "auc", "log_loss", "labels_used"]
    assert cell[keys].tolist() == pytest.approx([metrics[key] for key in keys], abs=1e-6)


@pytest.mark.slow
def test_annotator_models_read_a_cells_very_labels_and_learn_who_is_judging(tiny, tmp_path):
    rows = label_rows(200, 4)
    contrary = Annotations.from_frame(rows.assign(label=rows["label"].where(rows["annotator"] != "Ann2", 1)))
    grid = "study.baselines=annotator_token,annotator_embedding", "study.methods=bayes", "study.samplers=random"
    chosen = (
        *tiny,
        *grid,
        "study.ks=8",
        "study.seeds=0",
        "study.workers=1",
        "stage1.weight_decay=0",
        "stage1.head_lr=0.02",
    )
    results = annoshot.study("brexit", [*chosen, f"out={tmp_path}"], annotations=contrary)
    cells = results.cells.query("model != 'two_stage' or k == 8").set_index("model")
    assert len(cells) == 3 and set(cells["labels_used"]) == {3 * 160 + 8}
    assert (results.annotators.query("annotator == 1")["f1"] > 0.95).all()
    table = pd.read_csv(tmp_path / "report/tables/annotator-models.csv").set_index("minus")
    for score in ("log_loss", "macro_f1"):
        gaps = cells[f"{score}_pooled"]["two_stage"] - cells[f"{score}_pooled"][table.index]
        assert table[score].tolist() == pytest.approx(gaps.tolist(), abs=1e-5)
    run = annoshot.train(
        "brexit", [*tiny, "stage1.epochs=0", "adapt.method=bayes", f"out={tmp_path}/run"], annotations=contrary
    )
    read = training_view(contrary, cells["fit"]["annotator_token"].model, 0)[0].labels.query("annotator == 3")
    assert set(contrary.items["id"][read["item"]]) == set(pd.read_csv(run.folder / "shots.csv")["item_id"])


@pytest.mark.slow
def test_the_search_runs_once_a_model_and_takes_the_best_on_validation(finished):
    for branch in finished.branches[:4]:
        scores = {rates: finished.store.validation_score(Fit(branch.model, 0, rates)) for rates in branch.candidates}
        assert len(set(scores.values())) == 2
        (second,) = finished.store.job_folder(branch.model, 1).glob("lr-*")
        assert second.name == max(scores, key=scores.get).name
    assert set(finished.cells["state"]) == {"done"} and not list(finished.store.root.rglob("*.pt"))


@pytest.mark.slow
def test_wandb_gets_a_table_and_a_few_grouped_runs(finished):
    parent, *children = offline_runs(finished.store.root)
    assert len(children) == 4 and {child["run_group"] for child in children} == {parent["run_group"]}
    table = json.loads(next(parent["folder"].rglob("setups*.table.json")).read_text())
    rows = pd.DataFrame(table["data"], columns=table["columns"])
    ours = "model == 'two_stage' and size == 3 and method == 'bayes' and sampler == 'random' and k == "
    expected = finished.cells.query(f"{ours}4")["f1_overall"].mean()
    assert rows.query(f"{ours}'4'")["f1_overall"].item() == pytest.approx(expected)
    assert children[0]["history"][0]["shots/f1_overall/random"] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.thorough
def test_kills_and_the_number_of_workers_change_nothing(finished, tiny, tmp_path):
    command = [ANNOSHOT, "study", "brexit", *tiny, *GRID, "study.workers=2", f"out={tmp_path}"]
    with Job(command) as job:
        job.wait_for(lambda: any(tmp_path.glob("fits/*/*/*/finetune-*.parquet")))
        job.process.kill()
        assert job.finish() == -signal.SIGKILL  # And no worker stays behind.
    early = {file: file.stat().st_mtime_ns for file in cells_on_disk(tmp_path).values()}
    assert "cells are missing" in annoshot.report(tmp_path).read_text()
    with Job(command) as job:
        job.wait_for(lambda: len(cells_on_disk(tmp_path)) > len(early) + 10)
        next(process for process in job.processes() if "LokyProcess" in " ".join(process.cmdline())).kill()
        assert job.finish() == 1 and "process was killed" in job.output, job.output
    assert len(StudyResults.load(tmp_path).failures) == 1
    run(command)
    assert_same_predictions(tmp_path, finished.store.root)
    assert all(file.stat().st_mtime_ns == written for file, written in early.items())
    assert not [*tmp_path.rglob("*.pt"), *tmp_path.rglob("*.error")]


@pytest.mark.slow
def test_ctrl_c_stops_everything_with_one_line(tiny, tmp_path):
    with Job([ANNOSHOT, "study", "brexit", *tiny, *GRID, "study.workers=1", f"out={tmp_path}"]) as job:
        job.wait_for(lambda: cells_on_disk(tmp_path))
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.finish() == 130 and job.output.endswith("to continue.\n") and "Traceback" not in job.output
    assert not list(tmp_path.rglob("*.error"))


@pytest.mark.slow
def test_a_wider_grid_runs_only_its_new_cells(finished, copied, tiny):
    lost = [next(copied.glob(f"fits/two_stage*/*/*/{method}-random-4.parquet")) for method in ("bayes", "finetune")]
    for file in lost:  # These come back without their weights, as they were.
        file.unlink()
    before = {file: file.stat().st_mtime_ns for file in cells_on_disk(copied).values()}
    wider = [*tiny, *GRID, "study.ks=4,8,12", "study.workers=1", f"out={copied}"]
    left = annoshot.estimate_study("brexit", wider).parts
    annoshot.study("brexit", wider)
    added = set(cells_on_disk(copied).values()) - before.keys()
    assert len(added) == left["cells"].sum() == 2 + 2 * (4 * 2 + 2 * 2 + 2)
    assert all(file.stat().st_mtime_ns == written for file, written in before.items())
    for file in lost:
        assert pd.read_parquet(file).equals(pd.read_parquet(finished.store.root / file.relative_to(copied)))


@pytest.mark.slow
@pytest.mark.thorough
def test_kept_weights_outlast_a_worse_candidate_and_spare_a_fit(finished, tiny, tmp_path):
    kept = [*tiny, *GRID, "study.subsets=1", "study.budgets=0.5", "study.seeds=0", "study.baselines=null"]
    kept += ["study.keep_weights=true", f"out={tmp_path}"]
    annoshot.study("brexit", [*kept, "study.methods=bayes", "study.lrs=3e-3"])
    (weights,) = tmp_path.rglob("*.pt")
    written = weights.stat().st_mtime_ns
    assert annoshot.estimate_study("brexit", [*kept, "study.lrs=3e-3"]).parts["fits"].sum() == 0
    annoshot.study("brexit", kept)
    assert list(tmp_path.rglob("*.pt")) == [weights] and weights.stat().st_mtime_ns == written
    name = weights.with_name("finetune-random-8.parquet").relative_to(tmp_path)
    assert pd.read_parquet(tmp_path / name).equals(pd.read_parquet(finished.store.root / name))


@pytest.mark.slow
@pytest.mark.thorough
def test_a_failed_cell_spares_the_others_and_is_tried_again(finished, copied, tiny):
    fit = finished.cells["fit"][0]
    frozen = copied / finished.store.folder(fit).relative_to(finished.store.root) / "panel.npz"
    frozen.rename(hidden := copied / "hidden")
    overrides = [
        *tiny,
        *GRID,
        "study.workers=1",
        "study.baselines=null",
        "study.methods=bayes",
        "study.ks=12",
        "study.lrs=1e-5,3e-3,1e30",
        f"out={copied}",
    ]
    with pytest.raises(AnnoshotError, match="Cells failed"):
        annoshot.study("brexit", overrides)
    results = StudyResults.load(copied)
    assert results.cells.query("state != 'done'")["fit"].tolist() == [fit, fit]
    assert "diverged" in (copied / "report" / "index.html").read_text()
    hidden.rename(frozen)
    results = annoshot.study("brexit", [*overrides, "study.lrs=1e-5,3e-3", "study.forgetting=fast"])
    loss = results.cells.query("k == 12 and model == 'two_stage'").groupby("forgetting")["log_loss"].mean()
    assert loss["fast"] > loss["none"] and "fast forgetting" in (copied / "report/tables/forgetting.tex").read_text()
    assert not results.failures and results.store.state(fit, Variant("bayes", "random", 12)) == "done"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stage1.epochs=3", "stage1.epochs was 2"),
        ("stage1.lr_decay=0.1", "lr_decay"),
        ("data.task=offensive", "changed"),
    ],
)
def test_another_experiment_is_refused(finished, tiny, override, message):
    with pytest.raises(InputError, match=message):
        annoshot.study("brexit", [*tiny, *GRID, override, f"out={finished.store.root}"])
    with pytest.raises(InputError, match="holds a study, not a run"):
        annoshot.train("brexit", [*tiny, f"out={finished.store.root}"])


def test_a_dry_run_counts_and_writes_nothing(tiny, tmp_path, capsys):
    estimate = annoshot.estimate_study("brexit", [*tiny, *GRID, f"out={tmp_path / 'new'}"])
    half = estimate.parts.iloc[0]
    assert half[["fits", "cells", "fewest_labels", "most_labels"]].tolist() == [2 * 3, 2 * (11 + 6), 240, 240 + 180]
    assert estimate.seconds > 0 and estimate.peak_bytes > 0 and "MB of disk" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("study.ks=16,many", "study.ks cannot be"),
        ("study.budgets=25,50", "at most 1"),
        ("study.samplers=random,best", "one of informative"),
        ("study.subset=3", "Did you mean study.subsets"),
        (f"study.ks={','.join(map(str, np.arange(1, 1001)))}", "limit of 1,000,000 cells"),
        ("model.encoder=/no/such/encoder", "Cannot load model.encoder"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_one_error_before_anything_is_written(tiny, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        annoshot.study("brexit", [*tiny[:2], f"out={tmp_path / 'new'}", override])
    assert not list(tmp_path.iterdir())
