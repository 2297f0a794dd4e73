"""What is known about annotators: reading it, using it, and scoring by it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss

import annoshot
from annoshot import InputError
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.traits import Traits
from annoshot.onboarding.prediction import Predictor
from annoshot.settings import DataSettings
from support.corpora import label_rows, write_brexit
from support.processes import ANNOSHOT
from support.processes import run as run_command

ROWS = label_rows(20, 3).drop(columns="split")
TEAM = {"Ann1": "red", "Ann2": "blue", "Ann3": "red"}


def read(frame=ROWS, **settings):
    return read_corpus(DataSettings("custom", **settings), frame).traits


def test_a_column_and_a_file_give_the_same_traits(tmp_path):
    typed = ROWS["annotator"].map(TEAM).where(ROWS.index < 3, "")
    typed[3] = " RED"
    (tmp_path / "people.csv").write_text("Rater;email;team\nAnn1;a@x;red\nAnn2;b@x;blue\nAnn3;c@x;Red\nAnn9;d@x;blue\n")
    assert read(ROWS.assign(team=typed), traits=["team"]).groups == {"team": TEAM}
    assert read(traits_file=str(tmp_path / "people.csv")).groups == {"team": TEAM | {"Ann9": "blue"}}
    assert not read(ROWS.assign(team=typed)) and not read(traits_file=str(tmp_path / "people.csv"), traits=[])


def test_lewidis_groups_and_metadata_are_found(tmp_path):
    folder = write_brexit(tmp_path, label_rows(20))
    assert read_corpus(DataSettings("brexit", str(folder))).traits.members["group", "target group"] == [*TEAM]
    for file in folder.glob("*.json"):
        entries = json.loads(file.read_text())
        for entry in entries.values():
            entry["other_info"] |= {"annotators group": "g1,g1,g2,g2,g2,g2", "g1": "first", "g2": "second"}
        file.write_text(json.dumps(entries))
    assert read(None, path=str(folder)).members["group", "first"] == ["Ann1", "Ann2"]
    people = {"Ann1": {"Gender": "Female"}, "Ann2": {"Gender": "CONSENT_REVOKED"}, "Ann3": {"Gender": "Female"}}
    (folder / "X_annotators_meta.json").write_text(json.dumps(people))
    corpus = read_corpus(DataSettings("custom", str(folder)))
    assert (
        corpus.traits.members["Gender", "Female"] == ["Ann1", "Ann3"] and "Ann2" not in corpus.traits.groups["Gender"]
    )
    assert not any("left out" in note for note in corpus.notes) and not read(None, path=str(folder), traits=[])


def test_numbers_are_cut_into_thirds_and_a_newcomers_falls_into_one():
    traits = Traits.of({"age": {f"p{age}": f"{age}.0" for age in range(20, 50)} | {"shy": "rather not say"}})
    sizes = {group: len(names) for (_, group), names in traits.members.items()}
    assert sizes == {"20 to 29": 10, "30 to 39": 10, "40 to 49": 10, "rather not say": 1}
    assert [traits.find({"Age": age})["age"] for age in (18, "30", 70)] == ["20 to 29", "30 to 39", "40 to 49"]


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (ROWS.assign(team=ROWS.index), {"traits": ["team"]}, "Ann1 has two values of team: 0 .Row 0"),
        (ROWS, {"traits": ["team"]}, "There is no column team"),
        (ROWS, {"traits_file": "strangers.csv"}, "traits for none of the annotators"),
        (ROWS, {"traits_file": "nameless.csv"}, "which column of nameless.csv holds the annotator"),
        (ROWS, {"traits_file": "summed.csv"}, "Line 3 of summed.csv"),
        (ROWS, {"traits_file": "lost.csv"}, "lost.csv"),
        (ROWS, {"traits_file": "crowd.csv", "traits": ["code"]}, "over the limit of 500"),
        (
            pd.DataFrame({"text": [*"ab"], "x": 1, "y": 0, "z": 1}),
            {"traits": ["z"], "wide_columns": [*"xy"]},
            "traits_file",
        ),
    ],
)
def test_a_mistake_is_one_clear_error(tmp_path, monkeypatch, frame, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "strangers.csv").write_text("annotator,team\nx,red\ny,red\n")
    (tmp_path / "summed.csv").write_text("annotator,age\nAnn1,30\nTotal,30\n")
    (tmp_path / "nameless.csv").write_text("colour,team\nx,red\ny,red\n")
    (tmp_path / "crowd.csv").write_text("annotator,code\n" + "".join(f"Ann{n},c{n}\n" for n in range(600)))
    with pytest.raises(InputError, match=message):
        read(frame, **settings)


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    """A frozen encoder, and twelve simulated people of whom the strict ones say yes far more often."""
    folder, rng = tmp_path_factory.mktemp("traits"), np.random.default_rng(0)
    texts = label_rows(200, 1)
    style = {f"p{number}": "strict" if number % 2 else "<b>mild" for number in range(14)}
    rows = [
        texts.assign(
            annotator=name, label=1 * (rng.random(200) < 0.15 + 0.2 * texts["label"] + 0.5 * (own == "strict"))
        )
        for name, own in list(style.items())[:12]
    ]
    pd.concat(rows).to_csv(folder / "labels.csv", index=False)
    pd.DataFrame({"name": [*style], "style": [*style.values()]}).to_csv(folder / "people.csv", index=False)
    settings = [f"data.path={folder}/labels.csv", f"data.traits_file={folder}/people.csv", f"model.encoder={encoder}"]
    settings += ["stage1.epochs=0", "stage1.annotators=p0,p1,p2,p3,p4,p5", "tracking.mode=disabled"]
    return annoshot.train("custom", [*settings, "trainer.accelerator=cpu", f"out={folder}/run"])


def test_a_group_is_scored_as_scikit_learn_scores_its_labels(trained):
    test = trained.predictions.query("split == 'test'")
    is_strict = test["annotator"].str[1:].astype(int) % 2 == 1
    strict, mild = test[is_strict], test[~is_strict]
    found = next(group for group in trained.metrics["groups"] if group["group"] == "strict")
    f1, others = (f1_score(own["label"], own["prediction"]) for own in (strict, mild))
    disparity = strict.groupby("annotator").apply(lambda own: f1_score(own["label"], own["prediction"])).std()
    expected = {"f1": f1, "f1_gap": f1 - others, "log_loss": log_loss(strict["label"], strict["probability"])}
    for key, value in (expected | {"disparity": disparity}).items():
        estimate, low, high = found[key]
        assert estimate == pytest.approx(value, abs=1e-5) and low < value < high
    page = annoshot.report(trained.folder).read_text()
    assert found["annotators"] == 6 and "style: &lt;b&gt;mild" in page and f"{f1:.3f} [" in page


def test_a_newcomers_traits_predict_them_before_any_label(trained, tmp_path):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    select = [ANNOSHOT, "select", run, "--annotator", "new", "--k", "2", "--out", tmp_path / "sheet.csv"]
    run_command([*select, "--trait", "Style=STRICT"])
    table = Predictor(run, ["p12", "p13", "new"])(["Fix the chart today.", "Lovely work."])
    rates = table.groupby("annotator")["probability"].mean()
    assert rates["p12"] < 0.4 and rates["p13"] > 0.6 and rates["new"] == rates["p13"]
    assert "new" not in Predictor(run).annotators
    answers = pd.read_csv(tmp_path / "sheet.csv").assign(label=[0, 1])
    strict, mild = (annoshot.adapt(run, answers, traits=own)[0].yes_rate for own in ({}, {"style": "<b>mild"}))
    assert strict > mild + 0.2
    with pytest.raises(InputError, match="Nobody in the run has the style stern. It knows <b>mild, strict"):
        annoshot.adapt(run, answers, traits={"style": "stern"})


def test_a_run_is_not_continued_with_other_traits(trained):
    with pytest.raises(InputError, match="begun with other traits"):
        annoshot.train(trained.folder / "config.yaml", ["data.traits=[]"])
