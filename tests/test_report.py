import dataclasses
import re
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

import annoshot
from annoshot.reporting.published import Published
from annoshot.settings import TrackingSettings
from annoshot.settings.study import ALL_LABELS
from annoshot.studies.grid import Variant
from annoshot.studies.report.paper_figures import full_budget, stage1_by_size
from annoshot.studies.report.paper_tables import overall_table
from annoshot.studies.report.spending import advice, recommend, spending
from annoshot.studies.report.view import StudyView
from annoshot.studies.results import StudyResults
from annoshot.studies.summary import log_summary, show_summary
from annoshot.tracking.relay import Relay
from support.processes import run
from support.studies import HOSTILE, simulated_corpus, write_study

BREXIT = [f"Ann{number}" for number in range(1, 7)]
RANDOM_16 = "size == 3 and k == 16 and sampler == 'random'"
TINY = [
    "study.subsets=1",
    "study.budgets=0.5",
    "seed=0",
    "adapt.k=8",
    "adapt.method=bayes",
    "adapt.sampler=informative",
]
SMALL = [
    "study.subsets=4",
    "study.seeds=0,1",
    "study.ks=16,64",
    "study.samplers=random,balanced,informative",
    "adapt.method=bayes",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return annoshot.report(
        write_study(tmp_path_factory.mktemp("study"), simulated_corpus(BREXIT), SMALL), [9, 800]
    ).parent


def legend(chart):
    return {text.get_text() for text in chart.figure.legends[0].get_texts()}


def table(report, name):
    return pd.read_csv(report / "tables" / f"{name}.csv")


def test_a_tables_entry_is_the_mean_f1_of_the_saved_predictions(report):
    items, by_seed = pd.read_parquet(report.parent / "corpus" / "items.parquet"), {}
    for file in report.parent.glob("fits/two_stage-3-*/*/*/bayes-random-16.parquet"):
        rows = pd.concat([pd.read_parquet(file.with_name("stage1.parquet")), pd.read_parquet(file)])
        rows = rows.drop_duplicates(["item", "annotator"], keep="last").join(items, on="item").query("split == 'test'")
        f1 = rows.groupby("annotator").apply(lambda own: f1_score(own["label"], own["prediction"]))
        by_seed.setdefault(file.parts[-3], []).append((f1.mean(), f1.std()))
    f1, disparity = np.mean(list(by_seed.values()), axis=1).T
    first, third = (table(report, name).query(RANDOM_16).iloc[0] for name in ("table-1", "table-3"))
    assert first[["f1_overall", "f1_overall_sd", "paper"]].tolist() == pytest.approx([f1.mean(), f1.std(ddof=1), 0.422])
    assert third[["sampler", "disparity", "paper"]].tolist() == ["random", pytest.approx(disparity.mean()), 0.137]
    assert f"{f1.mean():.3f} ({f1.std(ddof=1):.3f})" in (report / "tables" / "table-1.tex").read_text()


def test_scores_over_all_labels_cover_the_whole_team(tmp_path):
    results = StudyResults.load(write_study(tmp_path, simulated_corpus(BREXIT, 100), TINY))
    cell = results.cells.query("size == 3 and k == 8").iloc[0]
    folder = results.store.folder(cell["fit"])
    separate = [results.store.cell(fit) for fit in results.cells.query("model == 'separate'")["fit"]]
    for files, scores in [
        ([folder / "stage1.parquet", folder / "bayes-informative-8.parquet"], cell),
        (separate, results.setups.query("model == 'separate'").iloc[0]),
    ]:
        rows = pd.concat(map(pd.read_parquet, files)).drop_duplicates(["item", "annotator"], keep="last")
        rows = rows[rows["item"].isin(results.annotations.items_in("test"))]
        share, soft = rows.groupby("item")[["label", "probability"]].mean().to_numpy().T
        cross_entropy = -(share * np.log(soft) + (1 - share) * np.log(1 - soft)).mean()
        expected = [f1_score(rows["label"], rows["prediction"]), cross_entropy]
        assert scores[["f1_pooled", "soft_cross_entropy"]].tolist() == pytest.approx(expected, rel=1e-5)


def test_the_default_sampler_and_every_baseline_are_shown(report):
    results = StudyResults.load(report.parent)
    assert set(table(report, "table-1")["sampler"]) == {"none", "informative", "random"}
    assert "both stages (bayes, informative)" in (report / "index.html").read_text()
    assert "balanced" not in set(table(report, "recommendation")["sampler"])
    assert {"Pooled labels", "Majority vote", "One model each", "Multitask"} <= legend(spending(StudyView(results))[1])
    latex = (report / "tables" / "table-1.tex").read_text()
    assert r"\caption{Overall F1 by budget" in latex and "Table 1" not in latex


@pytest.mark.parametrize("seeds", ["0", "0,1"])
def test_only_several_seeds_have_a_spread(tmp_path, seeds):
    view = StudyView(
        StudyResults.load(write_study(tmp_path, simulated_corpus(BREXIT, 100), [*TINY, f"study.seeds={seeds}"]))
    )
    several, charts = seeds != "0", [stage1_by_size(view)[0], full_budget(view)]
    assert [chart.figure.axes[0].containers[0].has_yerr for chart in charts] == [several] * 2
    assert ("Mean ± SD over seeds" in legend(charts[0])) == ("over seeds" in overall_table(view).caption) == several


def test_a_sparse_study_leads_with_all_labels_and_says_whom_its_means_cover(tmp_path, capsys):
    corpus = simulated_corpus(BREXIT, kept=[1, 1, 0.05, 0.05, 0.05, 0.05])
    scored = corpus.labels_in("test")["annotator"].nunique()
    results = StudyResults.load(write_study(tmp_path, corpus, TINY))
    show_summary(results)
    log_summary(relay := Mock(Relay), results)
    report, note = annoshot.report(tmp_path, [5000]).parent, f"cover 2 of the {scored}: those with at least 5 test"
    printed = capsys.readouterr().out
    assert scored > 2 and note in printed and "Pooled F1" in printed and "With 5,000 labels: " in printed
    assert note in (report / "tables" / "table-3.tex").read_text()
    assert all("f1_pooled" in table(report, name) for name in ("table-1", "recommendation"))
    assert relay.log.call_args.args[0].items() >= {"annotators_averaged": 2, "annotators_scored": scored}.items()


def test_samplers_and_methods_may_have_any_name(tmp_path):
    write_study(tmp_path, simulated_corpus(BREXIT, 100), [*TINY, "study.samplers=balanced,majority"])
    names = {"bayes": "my_lab.adapters:Nearest_", "majority": "my_lab.samplers:by_length", "balanced": "my_lab:Peek"}
    for path in [tmp_path / "grid.json", tmp_path / "config.yaml"]:
        path.write_text(re.sub(rf"\b({'|'.join(names)})\b", lambda found: names[found[0]], path.read_text()))
    for path in list(tmp_path.glob("fits/*/*/*/bayes-*")):
        method, sampler, k = path.stem.split("-")
        variant = Variant(names[method], names.get(sampler, sampler), ALL_LABELS if k == "all" else int(k))
        path.rename(path.with_name(f"{variant.name}.parquet"))
    report = annoshot.report(tmp_path).parent
    assert set(table(report, "table-1")["sampler"]) == {"none", names["majority"]}
    assert names["balanced"] not in set(table(report, "recommendation")["sampler"])
    assert r"my\_lab.adapters:Nearest\_" in (report / "tables" / "table-1.tex").read_text()
    log_summary(relay := Mock(Relay), StudyResults.load(tmp_path))
    assert "shots/f1_fs/my_lab_samplers_by_length" in relay.child.call_args.args[4][0]


def test_damaged_files_of_a_study_are_named(tmp_path):
    write_study(tmp_path, simulated_corpus(BREXIT, 100), TINY)
    cell = next(tmp_path.glob("fits/two_stage*/*/*/bayes-*.parquet"))
    for path in (cell, tmp_path / "grid.json", tmp_path / "config.yaml", *tmp_path.glob("corpus/*")):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(annoshot.InputError, match=re.escape(str(tmp_path))):
            annoshot.report(tmp_path)
        path.write_bytes(whole)
    pq.write_table(pq.read_table(cell)[:-1], cell)
    with pytest.raises(annoshot.InputError, match=f"{cell.name} does not hold the labels"):
        annoshot.report(tmp_path)


def test_the_page_stands_alone_with_every_table_and_figure(report):
    page = (report / "index.html").read_text()
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page))
    assert all(f"Table {number}" in page for number in range(1, 7)) and 'class="missing"' not in page
    for name in ("figure-2", "figure-3", "figure-5", "figure-6", "spending"):
        assert (report / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert "9 labels is below the range measured" in page and "With 800 labels: " in page
    assert set(table(report, "groups")["group"]) == {"target group", "control group"}
    assert set(table(report, "mixed-effects")["sampler"]) == {"random", "balanced", "informative"}


def test_intervals_find_the_planted_gain_and_not_one_that_is_absent(report):
    differences = table(report, "differences").query("size == 3").set_index("this")
    more_shots, other_sampler = (
        differences.loc["bayes, random, k = 64"],
        differences.loc["bayes, balanced, k = 16"].iloc[0],
    )
    newcomers = table(report, "table-2").query("size == 3 and sampler == 'random'").set_index("k")["f1_fs"]
    assert 0 < more_shots["low"] < more_shots["estimate"] == pytest.approx(newcomers[64] - newcomers[16])
    assert other_sampler["low"] < 0 < other_sampler["high"]


@pytest.mark.parametrize("share_done", [0, 0.7])
def test_an_unfinished_study_marks_what_is_missing(tmp_path, share_done):
    page = annoshot.report(
        write_study(tmp_path, simulated_corpus(BREXIT), [*SMALL, "study.budgets=0.5"], share_done)
    ).read_text()
    cells = pd.read_csv(tmp_path / "report" / "cells.csv")
    assert f"{(cells['state'] == 'missing').sum()} cells are missing" in page and 'class="missing"' in page
    assert cells["f1_overall"].isna().equals(cells["state"] == "missing")


@pytest.mark.parametrize("change", ["adapt.k=0", "study.budgets=1", "study.budgets=0.1", "scores.min_labels=999"])
def test_a_grid_with_little_to_show_is_still_summarised_and_reported(tmp_path, change):
    grid = [*TINY, "study.subsets=2", "stage1.weight_decay=0", change]
    results = StudyResults.load(write_study(tmp_path, simulated_corpus(BREXIT, texts=100), grid))
    show_summary(results)
    with Relay(tmp_path, TrackingSettings(mode="disabled"), "id", "study", {}) as relay:
        log_summary(relay, results)
    page = re.sub(r"base64,[^\"]*", "", annoshot.report(tmp_path, [500]).read_text())
    assert "Table 1" in page and not re.search(r"\bnan\b", page)


def test_a_study_of_ratings_with_hostile_names_is_reported_without_torch(tmp_path):
    corpus = dataclasses.replace(simulated_corpus(HOSTILE, classes=("<i>", "$x", "=3")), ratings=(1, 2, 3))
    write_study(tmp_path, corpus, [*SMALL, "study.budgets=0.5"])
    imports = run([sys.executable, "-X", "importtime", "-m", "annoshot", "report", tmp_path])
    page = (tmp_path / "report" / "index.html").read_text()
    assert not re.search(r"\| +torch$", imports, re.MULTILINE)
    assert "&lt;i&gt;" in page and "<i>" not in page and "MAE" in page and "Paper" not in page


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report, tmp_path):
    tables = "".join(file.read_text() + r"\clearpage" for file in report.glob("tables/*.tex"))
    source = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_a_folder_without_results_is_one_error(tmp_path):
    with pytest.raises(annoshot.InputError, match="has no config.yaml"):
        annoshot.report(tmp_path)


def test_published_figures_belong_to_their_corpus_task_and_budget():
    moral = Published.for_corpus("mfsc", ["not Moral", "Moral"])
    assert moral.value("f1_overall", 5 / 18, "two_stage", "random", 16) == 0.795
    assert np.isnan(moral.value("f1_overall", 1 / 3, "two_stage", "random", 16))
    assert Published.for_corpus("mfsc", ["not Care", "Care"]).value("f1_overall", 1, "multitask") == 0.469
    assert not Published.for_corpus("brexit", ["not offensive", "offensive"])
    assert not Published.for_corpus("custom", ["not hate", "hate"])


def test_the_advice_leads_with_a_baseline_that_is_better_on_validation(report):
    view = StudyView(StudyResults.load(report.parent))
    view.setups.loc[view.setups["model"] == "pooled", "val_f1_overall"] = 1.0
    assert re.match(r"With 9,999 labels: every annotator in full \(pooled.* join later: ", advice(view, 9999))
    assert "pooled" not in advice(view, 800)


def test_a_recommendation_is_affordable_chosen_on_validation_and_no_dearer_than_need_be():
    plans = pd.DataFrame(
        {"labels_used": [100, 200, 300, 400], "validation": [0.5, 0.6, 0.603, 0.7], "test": [0.9, 0, 0, 0]}
    )
    assert recommend(plans, 99) is None
    assert [recommend(plans, labels)["labels_used"] for labels in (199, 200, 399, 10**6)] == [100, 200, 200, 400]
