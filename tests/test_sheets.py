"""Every stored label belongs to the text and the person that it was given for, or nothing is stored."""

import os
import random
import resource
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from annoshot import AnnoshotError, InputError, adapt, predict, select, train
from annoshot.core.files import atomic_write
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.people import load_people
from support.corpora import label_rows

SCRIPTS = [
    ["You are a complete idiot", "You are a complete star", "You are a complete idiot!", "=1+1", "007", "- fix it"],
    ["Ты полный идиот", "Ты полный гений", "Заткнись уже", "Спасибо тебе", "Отличная работа", "Ужасный отчёт"],
    ["这太粗鲁了", "这太优秀了", "谢谢你", "你真笨", "😀", "😡"],
    ["أنت غبي", "أنت ذكي", "naïve café", "naive café", 'a "quote", a; comma\nand a line', "NA"],
]
NAMES = ["JS", "js", "007", "7", "Zoë", "小明", "=x", "true"]


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    """Its corpus has columns of its own, and ids that count from 1 as users' files do."""
    rows = label_rows(80, 4)
    rows = rows.assign(item_id=rows["item_id"].factorize()[0] + 1).rename(
        columns={"text": "comment", "item_id": "comment_id", "annotator": "rater"}
    )
    chosen = [*tiny[1:], "adapt.method=bayes", "stage1.epochs=1", f"out={tmp_path_factory.mktemp('run')}"]
    return train("custom", chosen, annotations=rows).folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(trained, "run", ignore=shutil.ignore_patterns("last.ckpt")))


def labels(run):
    return {(name, item.text): item.label for name, person in load_people(run).items() for item in person.answered}


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def rows(*values):
    return pd.DataFrame(values, columns=["id", "text", "annotator", "label"])


def own_file(rng):
    """Returns labels of new texts, numbered from 1."""
    texts, names = rng.sample(rng.choice(SCRIPTS), 3), rng.sample(NAMES, rng.choice([1, 2]))
    return rows(*((number, text, name, rng.randrange(2)) for name in names for number, text in enumerate(texts, 1)))


def handed_sheet(rng, run, path):
    texts = rng.sample(rng.choice(SCRIPTS), 4)
    ids = rng.choice([["1", "2", "3", "4"], ["01", "02", "1", "2"], [f"{path.stem}-{place}" for place in range(4)]])
    try:
        sheet = select(run, rng.choice(NAMES), 3, out=path, texts=pd.DataFrame({"id": ids, "text": texts}))
    except InputError as error:
        assert "every one of these texts" in str(error)
        return None
    return sheet.rename(columns={"item_id": "id"}).assign(label=[rng.randrange(2) for _ in range(len(sheet))])


def as_saved(rng, table, was_handed):
    """Does what people and spreadsheets do. Only a handed sheet's damage leaves a way to know what was meant."""
    table = table.sample(frac=1, random_state=rng.randrange(99))
    damage = rng.choice(["none", "none", "numbers", "mojibake", "question marks", "no texts", "no ids", "ids sorted"])
    if not was_handed and damage != "no ids":
        damage = "none"
    if damage == "numbers":
        table = table.assign(id=table["id"].str.lstrip("0"), text=table["text"].str.lstrip("0"))
    elif damage == "mojibake":
        table["text"] = [text.encode().decode("latin-1") for text in table["text"]]
    elif damage == "question marks":
        table["text"] = [text.encode("ascii", "replace").decode() for text in table["text"]]
    elif damage in ("no texts", "no ids"):
        table = table.drop(columns="text" if damage == "no texts" else "id")
    elif damage == "ids sorted":
        table["id"] = sorted(table["id"])
    table["annotator"] = [unicodedata.normalize(rng.choice(["NFC", "NFD"]), name) for name in table["annotator"]]
    names = {"id": ["item_id", "ID", "comment_id"], "text": ["text", "Comment"], "annotator": ["annotator", "Rater"]}
    table = table.rename(columns={name: rng.choice(choices) for name, choices in names.items()})
    return table[rng.sample(list(table), len(table.columns))], damage


@pytest.mark.parametrize("seed", range(8))
def test_whatever_the_sheets_each_label_stays_with_its_text_and_person(run, seed):
    rng, expected, waiting, accepted = random.Random(seed), labels(run), [], 0
    for number in range(14):
        was_handed = rng.random() < 0.6
        table = handed_sheet(rng, run, Path(f"sheet{number}.csv")) if was_handed else own_file(rng)
        if table is not None:
            waiting.insert(rng.randrange(len(waiting) + 1), (table, was_handed))
        while waiting and (number == 13 or rng.random() < 0.5):
            table, was_handed = waiting.pop()
            saved, damage = as_saved(rng, table, was_handed)
            path, before = Path(f"filled.{rng.choice(['csv', 'jsonl'])}"), files(run)
            if path.suffix == ".csv":
                saved.to_csv(path, sep=rng.choice(",;\t"), index=False)
            else:
                saved.to_json(path, orient="records", lines=True)
            try:
                adapt(run, path)
                expected |= {(row.annotator, row.text): row.label for row in table.itertuples()}
                accepted += 1
            except InputError as error:
                assert files(run) == before
                assert not (was_handed and damage == "none") or "spreadsheet's form" in str(error)
            assert labels(run) == expected, (damage, saved)
    assert accepted >= 5


@pytest.mark.parametrize("pair", [SCRIPTS[0][:2], SCRIPTS[1][:2]])
def test_files_that_each_count_from_1_add_their_own_texts(run, pair):
    for label, text in enumerate(pair):
        assert adapt(run, rows((1, text, "new", label)))[0].rows["new"] == 1
    assert [labels(run)["new", text] for text in pair] == [0, 1]


def test_a_handed_text_that_was_edited_is_refused(run):
    sheet = select(run, "new", 2, out="sheet.csv")
    with pytest.raises(InputError, match="not the text that was given under it"):
        adapt(run, sheet.assign(text=sheet["text"] + "!", label=1))


def test_a_sheet_that_pandas_loaded_keeps_its_guarded_texts_and_name(run):
    select(run, "@new", out="sheet.csv", texts=pd.DataFrame({"text": ["@you fix it", "=1+1"]}))
    adapt(run, pd.read_csv("sheet.csv").assign(label=1))
    assert {item.text for item in load_people(run)["@new"].answered} == {"@you fix it", "=1+1"}


def test_an_id_alone_never_picks_a_training_text(run):
    with pytest.raises(InputError, match="given no item with the item_id '1'"):
        adapt(run, rows((1, "", "new", 1)).drop(columns="text"))


def test_the_annotator_option_never_overrules_the_file(run):
    for table in (rows((1, "Fine.", "u1", 0)), rows((1, "Fine.", "x", 0), (2, "Bad.", "u2", 1))):
        with pytest.raises(InputError, match="but --annotator says x"):
            adapt(run, table, "x")
    with pytest.raises(InputError, match="looks like several people"):
        select(run, "n1,n2", out="sheet.csv")


def test_a_name_that_could_be_either_of_two_people_must_be_settled(run):
    adapt(run, rows((1, "Fine.", "7", 0)))
    sheet = select(run, "007", 2, out="sheet.csv").assign(annotator=7, label=1)
    with pytest.raises(InputError, match="--annotator 007"):
        adapt(run, sheet)
    assert adapt(run, sheet, "007")[0].name == "007" and len(load_people(run)["7"].items) == 1


@contextmanager
def room_for_only(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(AnnoshotError, match="Cannot write"):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_saves_all_or_nothing_and_the_same_command_then_works(run):
    table = rows((1, "Fine.", "few", 0), *((number, f"Fix {number}.", "many", 1) for number in range(30)))
    before = files(Path())
    with room_for_only(3000):
        adapt(run, table)
    with room_for_only(2000):
        select(run, "new", out="sheet.csv")
    assert files(Path()) == before
    assert [profile.rows["new"] for profile in adapt(run, table)] == [1, 30]
    assert len(select(run, "new", out="sheet.csv")) == 16


def test_two_writers_of_one_file_never_mix(tmp_path):
    with atomic_write(tmp_path / "out.csv") as first:
        first.write(b"first " * 9999)
        with atomic_write(tmp_path / "out.csv") as second:
            second.write(b"second")
        assert (tmp_path / "out.csv").read_bytes() == b"second"
    assert (tmp_path / "out.csv").read_bytes() == b"first " * 9999 and os.listdir(tmp_path) == ["out.csv"]


def test_sheets_read_at_the_same_time_lose_no_label(run):
    texts = select(run, "new", 8, out="sheet.csv").assign(label=1)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda start: adapt(run, texts[start : start + 2]), range(0, 8, 2)))
    assert len(load_people(run)["new"].answered) == 8


def test_cut_skipped_and_empty_texts_are_mentioned(run, caplog):
    texts = pd.DataFrame({"comment_id": [7, 3, 5, 9], "comment": ["fix it " * 200, "", "Fine.", "fine."]})
    select(run, "new", out="sheet.csv", texts=texts)
    adapt(run, rows(("a", "the chart " * 200, "new", 1)))
    assert predict(run, texts, out="out.csv", annotators=["new"]) == 4
    cut = "Texts too long for the encoder, and so cut: 1"
    skipped = ["Rows without a text, skipped: 1", "Texts that repeat another, skipped: 1"]
    assert caplog.messages == [*skipped, cut, cut, cut, "Empty texts, predicted all the same: 1"]
    assert pd.read_csv("out.csv")["item_id"].tolist() == [7, 3, 5, 9]


@pytest.mark.parametrize(
    ("texts", "ids"), [([None], None), (["cut \ud83d"], None), ("one", None), ([], None), (["a"], [None]), (["a"], [])]
)
def test_bad_texts_in_memory_are_one_clear_error(run, texts, ids):
    with pytest.raises(InputError, match="[Tt]ext"):
        Predictor(run)(texts, ids)
