import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from annoshot import InputError, adapt, predict, select, train
from annoshot.datamodules import Annotations
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.onboarding import prediction
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.people import load_people
from support.corpora import label_rows
from support.processes import run as run_command

ROWS = label_rows(300)
TRUTH = label_rows(900, 8).query("annotator == 'Ann8'").set_index("text")["label"]
NEW_TEXTS = [text for text in TRUTH.index if text not in set(ROWS["text"])]
AWKWARD = [
    "=1+1",
    "'=kept",
    "@you fix it",
    "- a list",
    "NA",
    "007",
    'a "quote", a; comma\nand a line',
    "bell\x07 ünï 😀",
]
BAYES = ["adapt.method=bayes", "adapt.sampler=informative", "stage1.epochs=5", "stage1.head_lr=0.03"]


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    return train("brexit", [*tiny, *BAYES, f"out={out}"], annotations=Annotations.from_frame(ROWS))


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    """A moved copy of the run, without its optimiser state."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": NEW_TEXTS}).to_csv("new.csv", index=False)
    return Path(shutil.copytree(trained.folder, "moved", ignore=shutil.ignore_patterns("last.ckpt")))


def filled(sheet="sheet.csv"):
    table = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    return table.assign(label=table["text"].map(TRUTH).fillna(1).astype(int))


def onboard(run, name="new", k=16, **options):
    select(run, name, k, out="sheet.csv", **options)
    filled().to_csv("sheet.csv", index=False)
    return adapt(run, "sheet.csv")[0]


def stored(run):
    return {file.name: file.read_bytes() for file in run.glob("annotators/*.json")}


def test_predict_repeats_the_runs_own_predictions(run, trained):
    ROWS.query("split != 'train'")[["item_id", "text"]].drop_duplicates().to_csv("texts.csv", index=False)
    assert predict(run, "texts.csv", out="out.csv") == 120
    found, expected = pd.read_csv("out.csv"), trained.predictions
    assert list(found) == ["item_id", "annotator", "prediction", "probability"]
    found, expected = (table.sort_values(["item_id", "annotator"], ignore_index=True) for table in (found, expected))
    pd.testing.assert_frame_equal(found, expected[list(found)], atol=1e-4)


def test_the_oracles_balanced_shots_do_not_distort_a_rare_yes(settings):
    rows = label_rows(600)
    rare = np.random.default_rng(0).random(len(rows)) < 0.1
    rows = rows.assign(label=rows["label"].where(rows["annotator"] != "Ann4", rows["label"] * rare))
    results = train(settings(*BAYES, "adapt.sampler=balanced", "adapt.k=32"), annotations=Annotations.from_frame(rows))
    own = results.predictions.query("annotator == 'Ann4'")
    assert own["label"].mean() < 0.06 and own["probability"].mean() < 0.15  # Half of the shots are a yes.
    again = Predictor(results.folder, ["Ann4"])(rows.groupby("item_id")["text"].first()[own["item_id"]].tolist())
    assert again["probability"].tolist() == pytest.approx(own["probability"].tolist(), abs=1e-4)


@pytest.mark.parametrize("texts", [None, "new.csv"])
def test_a_newcomer_is_learnt_and_the_others_change_little(run, texts):
    before = Predictor(run)(NEW_TEXTS)
    profile = onboard(run, k=32, texts=texts)
    after = Predictor(run)(NEW_TEXTS)
    others = after[after["annotator"] != "new"].reset_index(drop=True)
    change = (others["probability"] - before["probability"]).abs().groupby(before["annotator"]).mean()
    assert (change > 0).all() and change[["Ann1", "Ann2", "Ann3"]].max() < 0.02
    agreement = {
        name: (own["prediction"] == TRUTH[NEW_TEXTS].to_numpy()).mean() for name, own in after.groupby("annotator")
    }
    assert agreement.pop("new") > max(agreement.values())
    assert log_loss(TRUTH[NEW_TEXTS], after.query("annotator == 'new'")["probability"]) < 0.7
    assert profile.yes_rate == pytest.approx(TRUTH.mean(), abs=0.12)
    assert max(map(len, stored(run).values())) < 100_000


def test_adapting_twice_counts_nothing_twice_and_a_correction_replaces(run):
    first, files = onboard(run), stored(run)
    second = adapt(run, "sheet.csv")[0]
    assert (second.labels, second.rows["known"], second.yes_rate) == (16, 16, first.yes_rate)
    assert stored(run) == files
    table = filled()
    table.assign(label=1 - table["label"])[:3].to_csv("fix.csv", index=False)
    corrected = adapt(run, "fix.csv")[0]
    assert (corrected.labels, corrected.rows["changed"]) == (16, 3)


def test_a_partly_filled_file_can_be_finished_later(run):
    whole = onboard(Path(shutil.copytree(run, "copy")))
    table = filled().astype({"label": object})
    select(run, "new", out="other.csv")
    table.assign(label=table["label"].where(table.index < 5)).to_csv("part.csv", index=False)
    assert adapt(run, "part.csv")[0].rows == {"new": 5, "changed": 0, "known": 0, "blank": 11}
    assert adapt(run, "sheet.csv")[0].yes_rate == whole.yes_rate


def test_a_second_round_builds_on_the_answers_and_never_repeats(run):
    other = Path(shutil.copytree(run, "copy"))
    rounds = {}
    for folder, label in ((run, 0), (other, 1)):
        first = select(folder, "new", out=f"first-{label}.csv")
        first.assign(label=label)[:12].to_csv("answers.csv", index=False)
        adapt(folder, "answers.csv")
        rounds[label] = set(select(folder, "new", out=f"second-{label}.csv")["text"])
        assert not rounds[label] & set(first["text"])
    assert rounds[0] != rounds[1]
    assert len(select(run, "new", 1000, out="rest.csv")) == 180 - 32
    with pytest.raises(InputError, match="every one of these texts"):
        select(run, "new", out="none.csv")
    assert len(select(run, "Ann4", 1000, out="held-out.csv")) == 180 - 8


def test_more_labels_narrow_the_interval_and_lose_their_worth(run):
    few, many = onboard(run, k=4), onboard(run, k=170)
    assert np.ptp(many.yes_rate_interval) < 0.75 * np.ptp(few.yes_rate_interval)
    assert few.worth_more_labels and not many.worth_more_labels


def as_workbook(table):
    table.astype({"annotator": int}).to_excel("saved.xlsx", index=False, startrow=2)
    return "saved.xlsx"


def as_text(make):
    def save(table):
        Path("saved.csv").write_bytes(make(table).encode())
        return "saved.csv"

    return save


@pytest.mark.parametrize(
    "resave",
    [
        as_workbook,
        as_text(lambda table: "\ufeff" + table.to_csv(sep=";", index=False, lineterminator="\r\n") + ";;;\r\n"),
        as_text(lambda table: "Round one\n\n" + table[::-1].rename(columns=str.title).to_csv(index=False)),
        as_text(lambda table: table.assign(label=table["label"].map({0: " No", 1: "YES "})).to_csv(index=False)),
        as_text(lambda table: table.astype({"label": float, "item_id": int, "annotator": int}).to_csv(index=False)),
        as_text(lambda table: table.assign(item_id="1.2E+17").to_csv(index=False)),
        as_text(lambda table: table.drop(columns="text").to_csv(index=False)),
    ],
)
def test_a_sheet_saved_by_a_spreadsheet_gives_the_same_person(run, resave):
    pd.DataFrame({"id": [f"{number:04}" for number in range(50)], "text": NEW_TEXTS[:50]}).to_csv(
        "ids.csv", index=False
    )
    select(run, "007", out="sheet.csv", texts="ids.csv")
    clean = Path(shutil.copytree(run, "clean"))
    filled().to_csv("clean.csv", index=False)
    adapt(clean, "clean.csv")
    adapt(run, resave(filled()))
    found, expected = ([replace(item, history=[]) for item in load_people(one)["007"].items] for one in (run, clean))
    assert found == expected and load_people(run).keys() == load_people(clean).keys()


def test_texts_garbled_by_a_spreadsheet_are_recognised_by_their_ids(run):
    texts = ["这太粗鲁了", "Это грубо", "ünï 😀 fix it", "007"]
    pd.DataFrame({"text": texts}).to_csv("world.csv", index=False)
    sheet = select(run, "008", out="sheet.csv", texts="world.csv")
    garbled = [text.encode().decode("latin-1").lstrip("0") for text in sheet["text"]]
    sheet.assign(annotator=8, text=garbled, label=1).to_csv("sheet.csv", index=False)
    assert adapt(run, "sheet.csv")[0].name == "008"
    assert sorted(item.text for item in load_people(run)["008"].answered) == sorted(texts)


@pytest.mark.parametrize("ending", ["csv", "xlsx", "json"])
def test_awkward_texts_and_names_stay_text_and_survive(run, tmp_path, ending):
    Path("awkward.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in AWKWARD))
    sheet, name = Path(f"sheet.{ending}"), "=../../x"
    select(run, name, out=sheet, texts="awkward.jsonl")
    if ending == "csv":
        assert not filled()[["annotator", "text"]].stack().str.match("[=@+-]").any()
        filled().to_csv(sheet, index=False)
    elif ending == "xlsx":
        workbook = openpyxl.load_workbook(sheet)
        for *cells, label in workbook.active.iter_rows(min_row=2):
            assert {cell.data_type for cell in cells} == {"s"}
            label.value = "yes"
        workbook.save(sheet)
    else:
        answer, skip = ({"result": [{"from_name": "label", "value": {"choices": [word]}}]} for word in ("yes", "no"))
        work = {"annotations": [answer, skip | {"was_cancelled": True}], "predictions": [skip]}
        sheet.write_text(json.dumps([task | work | {"id": 5} for task in json.loads(sheet.read_text())]))
    assert adapt(run, sheet)[0].name == name
    person = next(person for person in map(json.loads, stored(run).values()) if person["name"] == name)
    assert {item["text"]: item["label"] for item in person["items"]} == dict.fromkeys(AWKWARD, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"moved", "new.csv", "awkward.jsonl", sheet.name}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.assign(label=""), "no labels yet"),
        (lambda table: table.assign(label=[1] * 15 + ["maybe"]), "Line 17 .* 'maybe'"),
        (lambda table: table.assign(label=-1), "'-1'"),
        (lambda table: table.drop(columns="label"), "holds the label"),
        (lambda table: table.drop(columns="annotator"), "--annotator"),
        (lambda table: table.assign(text=table["text"][::-1].to_numpy()), "sorted alone"),
        (lambda table: pd.concat([table, table[:1].assign(label=1 - table["label"][0])]), "different labels"),
    ],
)
def test_a_bad_sheet_is_one_error_and_changes_nothing(run, spoil, message):
    select(run, "new", out="sheet.csv")
    files = stored(run)
    spoil(filled()).to_csv("sheet.csv", index=False)
    with pytest.raises(InputError, match=message):
        adapt(run, "sheet.csv")
    assert stored(run) == files


def test_nothing_of_value_is_overwritten(run):
    select(run, "new", out="sheet.csv")
    filled().to_csv("sheet.csv", index=False)
    for out in ("sheet.csv", "new.csv", run / "predictions.csv"):
        content = Path(out).read_bytes()
        with pytest.raises(InputError, match="another --out"):
            select(run, "new", out=out)
        with pytest.raises(InputError, match="another --out"):
            predict(run, "new.csv", out=out)
        assert Path(out).read_bytes() == content


def test_a_jurys_share_and_majority_are_those_of_its_expected_votes(run):
    names = ["Ann1", "Ann2", "Ann3", "Ann5"]
    each, jury = (Predictor(run, names, jury)(NEW_TEXTS) for jury in (False, True))
    chances = each["probability"].to_numpy().reshape(-1, 4)
    assert set(each["annotator"]) == set(names) and jury["share_yes"].tolist() == pytest.approx(chances.mean(axis=1))
    votes = (np.random.default_rng(0).random((4000, *chances.shape)) < chances).sum(axis=2)
    of_majority = (votes > 2).mean(axis=0)
    clear = abs(of_majority - 0.5) > 0.1
    assert jury["prediction"][clear].tolist() == (of_majority[clear] > 0.5).tolist()
    assert jury["prediction"][clear].nunique() == 2
    with pytest.raises(InputError, match="no labels from nobody"):
        Predictor(run, ["nobody"])


def test_predict_streams_and_encodes_each_text_once(run, monkeypatch):
    whole, encoded, forward = Predictor(run)(NEW_TEXTS), [], TextEncoder.forward
    monkeypatch.setattr(
        TextEncoder, "forward", lambda self, texts: encoded.append(texts.text_count) or forward(self, texts)
    )
    monkeypatch.setattr(prediction, "TEXTS_AT_ONCE", 50)
    monkeypatch.setattr(prediction, "_MOST_ROWS_AT_ONCE", 100)
    Path("new.txt").write_text("\n".join(NEW_TEXTS))
    predict(run, "new.txt", out="out.csv")
    assert sum(encoded) == len(NEW_TEXTS) and max(encoded) <= 50
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", dtype={"item_id": str}), whole, atol=1e-5)


def test_a_run_works_without_its_training_texts_and_its_encoders_folder(run, encoder):
    (run / "pool.json").unlink()
    hidden = encoder.rename(encoder.with_name("hidden"))
    try:
        assert onboard(run, texts="new.csv").labels == 16
    finally:
        hidden.rename(encoder)
    with pytest.raises(InputError, match="--texts"):
        select(run, "new", out="more.csv")


def test_answers_outlive_further_training(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": NEW_TEXTS}).to_csv("new.csv", index=False)
    run = train(settings(*BAYES, "stage1.epochs=1", "stage1.select_by=log_loss")).folder
    onboard(run, "Ann4", texts="new.csv")
    train(settings(*BAYES, "stage1.select_by=log_loss"))
    fresh = train(settings(*BAYES, "stage1.select_by=log_loss", out="fresh")).folder
    assert adapt(fresh, "sheet.csv")[0].labels == 8 + 16
    pd.testing.assert_frame_equal(Predictor(run)(NEW_TEXTS), Predictor(fresh)(NEW_TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    "part", ["panel.npz", "pool.json", "annotators/*.json", "annotators/team.npz", "checkpoints/best.ckpt"]
)
def test_a_damaged_part_is_named(run, part):
    file = next(run.glob(part))
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match=re.escape(file.name)):
        select(run, "new", out="sheet.csv", texts="new.csv" if part.endswith(".ckpt") else None)


def test_choosing_and_adapting_on_training_texts_never_loads_torch(run):
    program = (
        "import sys, annoshot;"
        "annoshot.select('moved', 'new', out='sheet.csv').assign(label=1).to_csv('sheet.csv');"
        "print(annoshot.adapt('moved', 'sheet.csv')[0], 'torch' in sys.modules)"
    )
    output = run_command([sys.executable, "-c", program])
    assert "says it more often" in output and output.endswith("False\n")
