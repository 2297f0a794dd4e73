"""Long and wide tables of a user's own, in every file type."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annoshot import InputError, load_settings
from annoshot.corpus import annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.formats import sources
from annoshot.datamodules import Annotations
from support.corpora import label_rows, write_mfsc
from support.labels import named_labels, read, read_text

ROWS = label_rows(20, 3)
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path, orient="records"),
}
TASKS = [(0, 1), ("no", "yes"), ("not rude", "rude"), (-1, 0, 1), (0.5, 1, 1.5, 2), ("angry", "calm", "none")]


def widen(rows):
    index = [name for name in rows if name not in ("annotator", "label")]
    return rows.pivot(index=index, columns="annotator", values="label").reset_index()


@st.composite
def corpora_of(draw):
    """Rows in which the first annotator gives every class, and the classes in their expected order."""
    classes = draw(st.sampled_from(TASKS))
    awkward = st.text("aé😀 ,;|\t\n\"'0", max_size=8).map(str.strip) | st.sampled_from(["NA", "007", "1.0", "text"])
    texts = ["first", *draw(st.lists(awkward, min_size=len(classes), max_size=8))]
    people = draw(st.lists(st.sampled_from(["007", "7", "NA", "Zoë", "a, b", "0"]), min_size=2, unique=True))
    cells = st.sampled_from([*classes, None])
    rows = [
        (f"{item:03}", text, person, classes[item % len(classes)] if place == 0 else draw(cells))
        for item, text in enumerate(texts)
        for place, person in enumerate(people)
    ]
    return pd.DataFrame(rows, columns=["item_id", "text", "annotator", "label"]), classes


@pytest.mark.parametrize("ending", [*WRITERS, "frame"])
@pytest.mark.parametrize("wide", [False, True])
@settings(max_examples=12)
@given(corpus=corpora_of())
def test_any_corpus_survives_any_format(tmp_path_factory, ending, wide, corpus):
    rows, classes = corpus
    source = widen(rows) if wide else rows
    if ending != "frame":
        WRITERS[ending](source, source := tmp_path_factory.getbasetemp() / f"labels.{ending}")
    found = read(source, *["wide_columns=*"] * wide)
    positions = rows["label"].map(dict(zip(classes, range(9), strict=False)))
    expected = Annotations.from_frame(rows.assign(label=positions), list(map(str, classes)))
    assert found.items.equals(expected.items) and found.labels.equals(expected.labels)
    assert (found.annotators, found.classes) == (expected.annotators, expected.classes)
    assert found.ratings == (classes if len(classes) > 2 and not isinstance(classes[0], str) else ())


@pytest.mark.parametrize("shape", [lambda rows: rows, widen])
@pytest.mark.parametrize(
    "resave",
    [
        lambda table: "\ufeff" + table.to_csv(sep=";", index=False, lineterminator="\r\n") + ";;;;\r\n",
        lambda table: "Comment\nRound two, May, by hand\n\n" + table.to_csv(index=False),
        lambda table: "sep=;\n" + table.to_csv(sep=";", float_format="%.1f", decimal=","),
        lambda table: table[:9].to_csv(index=False) + "\n" + table[9:].to_csv(index=False),
        lambda table: table.iloc[::-1, ::-1].rename(columns={"item_id": " Item ID", "text": "TWEET"}).to_csv(),
        lambda table: table.to_csv(index=False).replace("\n", ",\n", 1),
        lambda table: table.assign(source="web", majority=1).to_csv(index=False),
    ],
)
def test_a_table_as_people_save_it_reads_the_same(tmp_path, shape, resave):
    found = read_text(tmp_path, resave(shape(ROWS.astype({"label": float}))))
    assert found.fingerprint == Annotations.from_frame(ROWS, ("0", "1")).fingerprint


def test_a_workbook_may_have_a_title_other_sheets_and_a_number_as_a_name(tmp_path):
    table = widen(ROWS).rename(columns={"Ann1": 0, "Ann2": 1, "Ann3": 2})
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["Thanks"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Labels", index=False, startrow=3, startcol=1)
    assert read(path).annotators == ("0", "1", "2")
    with pd.ExcelWriter(path, mode="a") as book:
        table.to_excel(book, sheet_name="Again")
    with pytest.raises(InputError, match="several sheets: Labels, Again"):
        read(path)


def test_settings_name_unusual_columns(tmp_path):
    table = ROWS.set_axis(["Nummer", "Kommentar", "Teil", "Person", "Urteil"], axis=1).assign(Alter=3)
    content = table.to_csv(sep=";", index=False)
    steps = ["text_column=kommentar", "annotator_column=Person", "label_column=Urteil"]
    for done, step in enumerate(steps):
        with pytest.raises(InputError, match=f"(?s)Urteil, Alter.*data.{step.split('=')[0]}"):
            read_text(tmp_path, content, *steps[:done])
    found = read_text(tmp_path, content, *steps, "id_column=Nummer", "split_column=Teil")
    assert found.fingerprint == read(ROWS).fingerprint and "Not read: Alter" in found.understood


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ROWS.assign(rating=1), "(?s)could be label, rating.*\n  data.label_column=label\n"),
        (ROWS.assign(comment="x"), "could be text, comment.\nIf it is text:\n  data.text_column=text"),
        (ROWS.assign(**{"text.length": 9}), "could be text, text.length"),
        (ROWS.assign(worker_id="x"), "(?s)could be annotator, worker_id.*\n  data.annotator_column=annotator"),
        (ROWS.assign(label=None, age=ROWS["label"]), "no labels"),
        (ROWS.assign(text=None), r"text \(empty\)"),
        (ROWS.assign(annotator=ROWS.index % 3).set_axis([*ROWS.columns[:3], "who", "rude"], axis=1), "who gave"),
        (ROWS[::3].rename(columns={"annotator": "user"}), "who gave"),
        (widen(ROWS).assign(verified=1), "(?s)could be Ann1, Ann2, Ann3, verified.*wide_columns=Ann1,Ann2,Ann3$"),
        (widen(ROWS).assign(who1="a", who2="b"), "data.wide_columns"),
        (widen(ROWS).assign(Ann1_why="unsure"), "data.wide_columns"),
        (widen(ROWS).set_axis([*ROWS.columns[:3], "al", "bo", "cy"], axis=1).assign(likes=range(20)), "bo, cy, likes"),
    ],
)
def test_a_doubtful_column_is_never_guessed(table, message):
    with pytest.raises(InputError, match=message):
        read(table)


@pytest.mark.parametrize("names", [["rater_a", "rater_b", "rater_c"], ["al@a.org", "bo@b.org", "cy.gold@c.org"]])
def test_wide_columns_are_found_by_their_names_or_named(names):
    table = widen(ROWS).set_axis([*ROWS.columns[:3], *names], axis=1).assign(lang="en", is_reply=1)
    assert read(table).annotators == tuple(names)
    assert read(widen(ROWS).assign(verified=1), "wide_columns=ann*").annotators == ("Ann1", "Ann2", "Ann3")
    with pytest.raises(InputError, match="matches Ann9 in data.wide_columns"):
        read(widen(ROWS), "wide_columns=Ann1,Ann9")


def test_an_id_that_numbers_the_labels_does_not_split_the_items():
    assert len(read(ROWS.drop(columns="item_id").assign(id=ROWS.index)).items) == 20
    assert len(read(ROWS.assign(item_id="1.2E+17"), "id_column=text").items) == 20


def test_several_fields_are_joined_under_their_names():
    rows = ROWS.assign(**{"Earlier Turn": np.where(ROWS.index < 3, "Hello", "")})
    found = read(rows, "text_column=earlier_turn,text")
    assert found.layout.text_fields == ("earlier_turn", "text")
    assert found.items["text"][:2].tolist() == [
        f"earlier_turn: Hello\ntext: {ROWS['text'][0]}",
        f"text: {ROWS['text'][3]}",
    ]


def labelled(labels):
    return pd.DataFrame({"text": [f"text {place}" for place in range(len(labels))], "rater": "a", "label": labels})


@pytest.mark.parametrize(
    ("labels", "chosen", "classes", "ratings", "positions"),
    [
        (["Yes", "yes ", "N", "TRUE"], [], ("no", "yes"), (), [1, 1, 0, 1]),
        (["1.0", "no", "1.00E+00"], [], ("0", "1"), (), [1, 0, 1]),
        (["Hateful", "hateful", "Hateful", "Non-hateful"], [], ("Non-hateful", "Hateful"), (), [1, 1, 1, 0]),
        (["abuse", "not_abuse", "NA"], [], ("not_abuse", "abuse"), (), [1, 0]),
        (["1", "2"], ["positive=1"], ("2", "1"), (), [1, 0]),
        (["0", "1"], ["positive=no"], ("1", "0"), (), [1, 0]),
        (["-2", "-1", "0", "1"], ["positive=-1,-2"], ("other", "-2 or -1"), (), [1, 1, 0, 0]),
        (["10", "9", "8", "99"], ["skip_labels=99"], ("8", "9", "10"), (8, 9, 10), [2, 1, 0]),
        (["0", "1", "2"], ["scale=nominal"], ("0", "1", "2"), (), [0, 1, 2]),
        (["hi", "lo"], ["classes=lo,mid,hi", "scale=ordinal"], ("lo", "mid", "hi"), (0, 1, 2), [2, 0]),
        (["NA", "EU", "AS"], ["classes=EU,NA,AS"], ("EU", "NA", "AS"), (), [1, 0, 2]),
    ],
)
def test_classes(labels, chosen, classes, ratings, positions):
    rows = labelled(labels).reset_index(names="id")
    found = read(rows, *chosen)
    assert (found.classes, found.ratings, found.labels["label"].tolist()) == (classes, ratings, positions)


@pytest.mark.parametrize(
    ("labels", "chosen", "message"),
    [
        (["spam", "ham"], [], "data.positive=ham\n.*\n  data.positive=spam"),
        (["1", "2"], [], "data.positive=1\n.*\n  data.positive=2"),
        (["spam", "ham"], ["positive=spma"], "Did you mean spam"),
        (["0", "1"], ["positive=0,1"], "at least one"),
        (["0", "1", "maybe"], [], "Row 2 .* 'maybe', among numbers"),
        (["1", "2", "3", "99"], [], "Row 3 .* '99', far from the others"),
        (["ok", "rude"] * 30 + ["rdue"], [], "Row 60 .* 'rdue', where nearly all are ok or rude"),
        (["a", "b", "a,b"], [], "Row 2 .* looks like several classes"),
        (["lo", "mid", "hi"], ["scale=ordinal"], "order of hi, lo, mid"),
        (["lo", "mid", "hi"], ["classes=lo,hi"], "Row 1 .* 'mid', which is not in data.classes"),
        (["1", "2", "3"], ["classes=3,2,1"], "lowest first"),
        (["spam", "spam"], [], "needs two classes"),
        ([f"word{number}" for number in range(102)], [], "102 different labels"),
    ],
)
def test_doubtful_classes_are_never_guessed(labels, chosen, message):
    with pytest.raises(InputError, match=message):
        read(labelled(labels), *chosen)


def test_everything_irregular_is_counted(tmp_path):
    content = f"""id,text,worker,label,split
        1,NA,007,1,train
        1,NA,007,0,train
        1,NA,7.0,,
        2,null,7,1,test
        5,NULL,7,0,train
        3,,Al,1,dev
        4,{"long " * 500},al,n/a,train
        4,{"long " * 500},al,0,train
    """
    found = read_text(tmp_path, content)
    assert named_labels(found) == {("1", "007", "0"), ("2", "7", "1"), ("3", "Al", "1"), ("4", "al", "0")}
    assert found.notes == (
        "Cells that read n/a, taken as no label: 1",
        "Rows without a label, left out: 1",
        "Labels that the same annotator gave again, of which the last counts (1 differ): 1",
        "Items whose text is also in a later split, left out: 1",
        "Items with an empty text, kept: 1",
        "Texts of over 2,000 characters, which model.max_tokens may cut: 1",
        "Annotators with fewer than 20 labels (007, 7, Al and 1 more), kept: 4",
        "Annotators whose names differ only in case or spacing (Al, al), kept: 2",
    )


def test_labels_that_cannot_be_personal_are_pointed_out():
    assert "one class throughout (Ann2)" in read(widen(ROWS).assign(Ann2=0)).notes[0]
    assert "Nobody ever disagrees" in read(ROWS.assign(label=ROWS.index // 3 % 2)).notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,text,rater,label\n1,"x\ny",a,1\n\n1,z,b,0', "Line 2 of .*a.csv has one, and Line 5 of"),
        ("a.csv", "text,rater,label\nx,a,1\ny,,0", "Line 3 of .* nothing in the column rater"),
        ("a.csv", "id,text,rater,label\n1,x,a,1\n,y,a,0", "Line 3 of .* nothing in the column id"),
        ("a.csv", "text,rater,label\nx,a,1\nwell, no,a,0", "Line 3 of .* 4 fields, not 3"),
        ("a.csv", "text,rater,label\nx,a,1\ny,a", "Line 3 of .* 2 fields, not 3"),
        ("a.csv", 'text,rater,label\n"x,a,1\ny,a,0', "Line 2 of .* stray quotation mark"),
        ("a.csv", "text,rater,label,split\nx,a,1,later", "Line 2 of .* 'later' in the column split"),
        ("a.csv", "text,rater,label,Label\nx,a,1,0", "Line 2 of .* more than one label"),
        ("a.csv", "text,al,bo\nx,1,2\ny,2,3\nAverage,1.5,2.5", "Line 4 of .* row of totals"),
        ("a.csv", "text,rater,label\n", "no rows in .*a.csv"),
        ("a.csv", "", "a.csv is empty"),
        ("a.jsonl", '{"text": "x"}\n\n{"text"', "Line 3 of .* not JSON"),
        ("a.jsonl", '{"text": "x\\ud83d", "rater": "a", "label": 1}', "Line 1 of .* broken character.* in text"),
        ("a.jsonl", '{"text": "x", "rater": "a", "label": 1, "Label": 0}', "Line 1 of .* more than one label"),
        ("a.json", '[{"text": "x", "a": 1, "a": 0}]', "the key 'a' twice"),
        ("a.json", "[1]", "Entry 1 of .* object"),
        ("a.parquet", "PAR1", "a.parquet is cut short or damaged"),
        ("a.xlsx", "text", "a.xlsx is cut short or damaged"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, content, name=name)


def test_a_folder_of_split_files_with_ids_that_restart(tmp_path):
    for split, name in {"train": "my_train.csv", "test": "test-0.jsonl"}.items():
        rows = ROWS[ROWS["split"] == split].drop(columns="split")
        WRITERS[name.split(".")[1]](rows.assign(item_id=pd.factorize(rows["item_id"])[0]), tmp_path / name)
    (tmp_path / "people.csv").touch()
    found = read(tmp_path)
    assert found.items["split"].value_counts().to_dict() == {"train": 10, "test": 4, "val": 2}
    assert set(found.items["id"][found.items_in("test")]) == {f"test-{number}" for number in range(4)}
    assert "val drawn from train" in found.understood[-1] and "people.csv" in found.notes[0]
    ROWS.to_csv(tmp_path / "my_train.csv")
    ROWS[ROWS["split"] == "test"].to_json(tmp_path / "test-0.jsonl", orient="records", lines=True)
    with pytest.raises(InputError, match="my_train.csv is in the split val, against its file's name"):
        read(tmp_path)
    ROWS.to_csv(tmp_path / "train.csv")
    with pytest.raises(InputError, match="two train files"):
        read(tmp_path)


def test_mfsc_folders_are_recognised(tmp_path):
    assert read(write_mfsc(tmp_path, ROWS)).classes == ("not Moral", "Moral")


@pytest.mark.parametrize(
    ("preset", "chosen", "message"),
    [
        ("custom", [], "data.path=labels.csv"),
        ("custom", ["data.path=/no/such.csv"], "Cannot read /no/such.csv: No such file"),
        ("custom", ["data.path=a.csv", "data.task=hate"], "data.label_column"),
        ("brexit", ["data.positive=0"], "takes no data.positive"),
    ],
)
def test_no_setting_is_ignored(preset, chosen, message):
    with pytest.raises(InputError, match=message):
        read_corpus(load_settings(preset, chosen).data)


def test_files_past_the_limits_are_refused_unparsed(tmp_path):
    with (path := tmp_path / "big.csv").open("wb") as file:
        file.truncate(sources.MAX_STREAMED_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read(path)
    with pytest.raises(InputError, match="limit of 10,000,000"):
        read_text(tmp_path, '"' + "\n" * (sources.MAX_ROWS + 1))
    header = ",".join(["text", *map(str, range(2_500))]) + "\n"
    with pytest.raises(InputError, match="limit of 250,000,000 cells"):
        read_text(tmp_path, header + ("x" + "," * 2_500 + "\n") * 3_500 + "broken\n" * 100_000)
    with pytest.raises(InputError, match="limit of 1,000,000 characters"):
        read_text(tmp_path, json.dumps({"text": "x" * 1_000_001, "rater": "a", "label": 1}), name="a.json")
    many = labelled([1]).merge(pd.Series(range(annotations.MAX_ANNOTATORS + 1), name="annotator"), how="cross")
    with pytest.raises(InputError, match="100,001 annotators"):
        Annotations.from_frame(many.assign(item_id="1"))


def test_keys_may_differ_from_row_to_row_and_be_nested(tmp_path):
    table = widen(label_rows(250, 3)[lambda rows: rows.index % 7 > 0])
    entries = [
        {"meta": {"id": row.pop("item_id")}, **{key: value for key, value in row.items() if value == value}}
        for row in table.to_dict("records")
    ]
    found = read_text(tmp_path, "\n".join(map(json.dumps, entries)), "id_column=meta.id", name="a.jsonl")
    assert found.fingerprint == read(table).fingerprint and len(found.labels) == 642


def test_the_real_mfsc_gives_the_same_labels_wide_and_in_folders(corpora):
    if not (path := corpora / "mfsc" / "wide.csv").exists():
        pytest.skip("needs mfsc/wide.csv")
    wide, folders = read(path), read(path.parent)
    assert wide.labels.equals(folders.labels) and wide.items.equals(folders.items)
    assert wide.annotators == folders.annotators
