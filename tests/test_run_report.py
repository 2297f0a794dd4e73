"""A run's results and report, from predictions that are made up."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import annoshot
from annoshot.core.task import Task
from annoshot.corpus.traits import Traits
from annoshot.datamodules import Annotations
from annoshot.reporting.page import ReportTable, Section, write_report
from annoshot.runs.results import Outcome, Results, save_results, scalars
from annoshot.training.display import show_results
from annoshot.training.report import run_report
from support.corpora import label_rows
from support.studies import HOSTILE

SETTINGS = {"data.corpus": "custom", "model.encoder": "tiny"}
SETTINGS |= {"adapt.method": "bayes", "adapt.sampler": "random", "adapt.forgetting": "none"}


def write_run(folder, labels_each, classes=("no", "yes")):
    """Saves results in which each annotator has this many labels in each split."""
    rng, task = np.random.default_rng(0), Task(classes)
    rows = [
        (f"{split}-{item}", f"person-{who}", "fs" if who else "mtl", split, item % len(classes))
        for who, count in enumerate(labels_each)
        for split in ("val", "test")
        for item in range(1, count + 1)
    ]
    labels = pd.DataFrame(rows, columns=["item_id", "annotator", "stage", "split", "label"])
    chances = rng.dirichlet([1] * len(classes), (2, len(labels)))
    tables = [labels.join(task.table(own, own.argmax(axis=1))) for own in chances]
    facts = {"k": 4, "epochs": 1, "best_epoch": 1}
    outcome = Outcome(task, *tables, labels[["item_id", "annotator", "label"]][:0], 1, {"stage1_training": 9})
    save_results(folder, {"": outcome}, 5, Traits(), facts)
    return Results.load(folder)


def report_on(results):
    return run_report(results, SETTINGS, {"stage1_annotators": ["person-0"]}).parent


@pytest.fixture(scope="module", params=[("no", "yes"), ("a", "b", "1")], ids=["binary", "classes"])
def saved(request, tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), [8, 8, 2], request.param).folder


def test_a_sparse_run_leads_with_all_labels_and_says_whom_its_means_cover(tmp_path, capsys):
    results = write_run(tmp_path, [20, 9, *[2] * 10])
    test = results.predictions.query("split == 'test'")
    pooled = f1_score(test["label"], test["prediction"])
    show_results(results)
    for text in (capsys.readouterr().out, (report_on(results) / "index.html").read_text()):
        assert text.index("F1, all labels") < text.index("F1, 2 of 12 annotators") and f"{pooled:.3f}" in text
        assert "all annotators" not in text and "who gave 20 of the 49" in text
    gain = pd.read_csv(tmp_path / "report/tables/differences.csv")["estimate"][0]
    assert gain == pytest.approx(pooled - results.metrics["baselines"]["unadapted"]["f1_pooled"], abs=1e-6)
    logged = scalars(results.metrics, {name: name for name in results.metrics["annotators"]}, {})
    keys = ("f1_pooled", "annotators_averaged", "annotators_scored")
    assert [logged[f"test/{key}"] for key in keys] == [pytest.approx(pooled), 2, 12]


def test_a_dense_run_leads_with_all_annotators(tmp_path, capsys):
    show_results(write_run(tmp_path, [8, 8]))
    printed = capsys.readouterr().out
    assert "F1, all annotators" in printed and "  F1, all labels" not in printed


@given(name=st.sampled_from(["predictions.csv", "predictions_unadapted.csv", "metrics.json"]), share=st.floats(0, 0.98))
def test_a_file_cut_anywhere_is_refused(saved, tmp_path_factory, name, share):
    folder = shutil.copytree(saved, tmp_path_factory.mktemp("cut") / "run")
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(annoshot.InputError, match=f"{name} is missing, cut short or edited"):
        report_on(Results.load(folder))
    assert not (folder / "report").exists()


@pytest.mark.parametrize("column", ["label", "prediction", "annotator", "split", "stage", "item_id", -1])
def test_an_edited_cell_is_refused(saved, tmp_path, column):
    path = shutil.copytree(saved, tmp_path / "run") / "predictions.csv"
    table = pd.read_csv(path, dtype=str)
    column = table.columns[-1] if column == -1 else column
    row = table.index[table["label"] == "1"][-1]
    table.loc[row, column] = next(value for value in table[column] if value != table.loc[row, column])
    table.to_csv(path, index=False)
    with pytest.raises(annoshot.InputError, match="predictions.csv is missing, cut short or edited"):
        Results.load(path.parent)


def test_other_line_endings_and_another_order_are_no_edit(saved, tmp_path):
    path = shutil.copytree(saved, tmp_path / "run") / "predictions.csv"
    pd.read_csv(path, dtype=str)[::-1].to_csv(path, index=False, lineterminator="\r\n")
    assert Results.load(path.parent).metrics == json.loads((saved / "metrics.json").read_text())


def test_a_runs_names_stay_text_in_every_format(settings):
    rows = label_rows().replace({"annotator": {f"Ann{number}": name for number, name in enumerate(HOSTILE, 1)}})
    results = annoshot.train(settings("stage1.annotators=null"), annotations=Annotations.from_frame(rows))
    folder = annoshot.report(results.folder).parent
    page, latex = (folder / "index.html").read_text(), (folder / "tables" / "annotators.tex").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and f"{results.metrics['f1_overall']:.3f}" in page
    assert r"\textbackslash{}input\{x\} \& 100\% \$a\_b\textasciicircum{}c\$ \#\textasciitilde{}" in latex
    assert "'=1+1" in pd.read_csv(folder / "tables" / "annotators.csv")["annotator"].tolist()
    gain = results.metrics["f1_fs"] - results.metrics["baselines"]["unadapted"]["f1_fs"]
    differences = pd.read_csv(folder / "tables" / "differences.csv")
    assert differences.query("who == 'F1, few-shot'")["estimate"].iloc[0] == pytest.approx(gain)


def write_tables(folder, *names):
    cells = pd.DataFrame({"a": ["1"]})
    section = Section("Tables", [ReportTable(name, "", cells, cells) for name in names])
    return write_report(folder, "Title", {}, [section], {"cells.csv": cells})


@pytest.mark.parametrize(
    ("name", "after_a_report"),
    [
        ("index.html", False),
        ("cells.csv", False),
        ("tables/b.csv", False),
        ("index.html", True),
        ("tables/b.tex", True),
    ],
)
def test_a_report_never_overwrites_a_users_file(tmp_path, name, after_a_report):
    if after_a_report:
        write_tables(tmp_path, "a")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(annoshot.InputError, match=f"would overwrite .*{name}"):
        write_tables(tmp_path, "b")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_report_replaces_only_the_last_report(tmp_path):
    write_tables(tmp_path, "a", "b")
    (tmp_path / "tables" / "mine.csv").write_text("mine")
    write_tables(tmp_path, "b")
    assert {path.name for path in tmp_path.glob("tables/*")} == {"b.csv", "b.tex", "mine.csv"}
