"""Sheets and texts, which are read as the run's corpus was."""

import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annoshot import InputError
from annoshot.corpus.formats import delimited, files
from annoshot.corpus.layout import Layout, Question
from annoshot.corpus.menu import instruction, menu, read_choices
from annoshot.corpus.sheets import read_answers
from annoshot.corpus.texts import checked_texts, read_texts
from annoshot.onboarding.sheets import sheet_bytes
from support.corpora import label_rows
from support.labels import read

ROWS = label_rows(12, 3).drop(columns="split")
CLASSES = ("not rude", "rude")
OWN = read(
    ROWS.set_axis(["Nummer", "Kommentar", "Person", "Urteil"], axis=1).assign(Alter=1),
    *("id_column=Nummer", "text_column=Kommentar", "annotator_column=Person", "label_column=Urteil"),
).layout
FIELDS = Layout(("context", "text"))
WIDE = Layout(("text",), wide_columns=("al", "bo"), unread_columns=("flag",))


@pytest.fixture
def file(tmp_path):
    def write(content, name="file.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_a_layout_survives_json():
    assert Layout.from_json(json.loads(json.dumps(OWN.to_json()))) == OWN != Layout()


@pytest.mark.parametrize(
    ("layout", "content", "expected"),
    [
        (
            Layout(),
            "id,comment,rater,label\n1,Hi,Zoe\u0308,1\n2,Go,7.0,",
            [("1", "Zoë", "Hi", 1), ("2", "7", "Go", None)],
        ),
        (OWN, "Nummer;Kommentar;Person;Alter;Urteil\n5;Hi;al;1;0", [("5", "al", "Hi", 0)]),
        (OWN, "item_id,annotator,text,label\n5,al,'@you,yes", [("5", "al", "@you", 1)]),
        (OWN, "item_id,label,notes\n5,no,hard one", [("5", "", "", 0)]),
        (FIELDS, "text,context,label\nGo,Hi,1", [("", "", "context: Hi\ntext: Go", 1)]),
        (FIELDS, 'text,label\n"context: Hi\ntext: Go",1', [("", "", "context: Hi\ntext: Go", 1)]),
        (WIDE, "text,al,rater_c,flag,majority\nHi,1,0,1,1", [("", "al", "Hi", 1), ("", "rater_c", "Hi", 0)]),
        (Layout(), "text,r1,r2\nHi,1,0", [("", "r1", "Hi", 1), ("", "r2", "Hi", 0)]),
        (Layout(), "text,label,r1,r2\nHi,1,1,1", [("", "r1", "Hi", 1), ("", "r2", "Hi", 1)]),
        (OWN, "Kommentar,Urteil,rater_is_new\nHi,1,1", [("", "", "Hi", 1)]),
        (Layout(), "text,assigned_to,annotator,label\nHi,al,bo,1", [("", "bo", "Hi", 1)]),
        (Layout(), "text,label,date\nHi,1,2024-02-01\nHi,0,2024-01-01", [("", "", "Hi", 1)]),
        (Layout(), "annotator,assigned_to,id,item_id,label,text\n3,al,1,x,yes,Hi", [("x", "al", "Hi", 1)]),
    ],
)
def test_answers_are_found_as_in_training(file, layout, content, expected):
    assert [answer[1:] for answer in read_answers(file(content), [Question("", CLASSES, (), layout)])[0]] == expected


@pytest.mark.parametrize(
    ("layout", "content", "message"),
    [
        (Layout(), "id,remark,annotator,label\n1,Hi there,al,1", "holds the text"),
        (FIELDS, "text,label\nGo,1", "has no context"),
        (OWN, "Kommentar,Person,Alter\nHi,al,1", "holds the label"),
        (OWN, "Kommentar,Person,lustig\nHi,al,1", "learnt the column Urteil"),
        (OWN, "Kommentar,Urteil,label\nHi,1,0", "could be Urteil, label"),
        (WIDE, "text,al,di\nHi,1,1", "whether the columns di"),
        (Layout(), "text,rater,worker,label\nHi,a,b,1", "could be rater, worker"),
        (Layout(), "annotator,assigned_to,label,text\n3,al,1,Hi\n4,al,1,Go", "several accounts: 3, 4"),
        (Layout(), "text,rater,label\n" + "Hi,al,1\n" * 5 + "Go,AL,1", "Line 7 .* 'AL', where most"),
        (Layout(), "text,label\nHi,1\nGo,maybe", "Line 3 .* 'maybe'"),
    ],
)
def test_a_doubtful_sheet_is_refused(file, layout, content, message):
    with pytest.raises(InputError, match=message):
        read_answers(file(content), [Question("", CLASSES, (), layout)])


def corpus_of(labels, *chosen):
    found = read(pd.DataFrame({"text": labels, "rater": "a", "label": labels}), *chosen)
    return found.layout, found.classes


def meanings(cells, layout, classes):
    return list(read_choices(cells, layout, classes, "Cell {}".format).values())


SCALE = corpus_of(["-3", "-2", "-1", "0", "1"], "positive=-3,-2,-1")


@pytest.mark.parametrize(
    ("corpus", "cells", "expected"),
    [
        (SCALE, ["1", "-3", "0"], [0, 1, 0]),
        (SCALE, ["yes", "No", "NA"], [1, 0, None]),
        (corpus_of(["1", "2", "3"], "positive=3"), ["0", "1"], [0, 1]),
        (corpus_of(["0", "1", "9"], "skip_labels=9"), ["9", "TRUE"], [None, 1]),
        ((Layout(), ("1", "2")), ["1.0"], [0]),
        ((Layout(), ("yes", "no")), ["yes"], [0]),
        ((Layout(), ("-1", "0", "0.5")), ["0,5"], [2]),
        ((Layout(), ("low", "mid", "high")), [" HIGH", " "], [2, None]),
    ],
)
def test_an_answer_means_its_class(corpus, cells, expected):
    assert meanings(cells, *corpus) == expected


@pytest.mark.parametrize(
    ("corpus", "cells"),
    [
        (SCALE, ["1", "0"]),
        (SCALE, ["yes", "1"]),
        (corpus_of(["0", "low", "high"], "skip_labels=0", "positive=high"), ["0"]),
        ((Layout(), ("1", "2")), ["0"]),
        ((Layout(), ("yes", "no")), ["1"]),
        ((Layout(), ("a", "b", "c")), ["1"]),
    ],
)
def test_an_answer_that_could_mean_two_things_is_refused(corpus, cells):
    with pytest.raises(InputError, match="Cell .* has the label"):
        meanings(cells, *corpus)


@given(
    st.lists(st.sampled_from(["-1", "0", "1", "2", "yes", "no", "rude", "other"]), min_size=2, unique=True), st.data()
)
def test_a_sheet_filled_as_instructed_always_works(labels, data):
    positive = data.draw(st.lists(st.sampled_from(labels), min_size=1, max_size=len(labels) - 1, unique=True))
    try:
        layout, classes = corpus_of(labels, "scale=nominal", f"positive={','.join(positive)}")
    except InputError:  # Such as yes and 1, which are one label
        return
    offered = menu(Question("", classes, (), layout))
    assert meanings(offered, layout, classes) == ([0, 1] if offered == classes else [1, 0])
    if "1 or yes (" in instruction(layout, classes):
        assert meanings(["0", "1"], layout, classes) == [0, 1] and meanings(["1"], layout, classes) == [1]


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".json"])
def test_an_unfilled_sheet_reads_back_as_it_was_given(file, ending):
    texts = ["=1+1", "'=kept", "first\r=1+1", "Привет", "NA"]
    items = pd.DataFrame({"item_id": ["007", "b", "c", "d", "e"], "annotator": "@al", "text": texts})
    content = sheet_bytes(items, ending, asked := [Question("", SCALE[1], (), SCALE[0])])
    (answers,) = read_answers(file(content, f"sheet{ending}"), asked)
    assert [(a.item_id, a.annotator, a.text.replace("\n", "\r")) for a in answers] == list(map(tuple, items.values))
    if ending == ".xlsx":
        (hint,) = openpyxl.load_workbook(io.BytesIO(content)).active.data_validations.dataValidation
        assert hint.formula1 == '"yes,no"' and "1 or yes" not in hint.prompt


LEWIDI = {"annotation task": "x", "text": json.dumps({"context": "Hi", "text": "Go"}), "split": "dev"}
LABELLED = LEWIDI | {"annotators": "a,b", "annotations": "0,1"}


@pytest.mark.parametrize(
    ("layout", "name", "content", "expected"),
    [
        (OWN, "a.csv", "id,Nummer,text,Kommentar\n1,007,x,Hi\n,,,\n2,7.0,y,", [("007", "Hi"), ("7.0", "")]),
        (Layout(), "a.csv", "comment_id,comment\n3,Hi", [("3", "Hi")]),
        (
            Layout(),
            "a.csv",
            'text\nHi, you\n""\n\nGo, post\nOn, up\n\n\n',
            [("", t) for t in ("Hi, you", "", "", "Go, post", "On, up")],
        ),
        (Layout(), "a.txt", '"Hi\n\ntext\n', [("", '"Hi'), ("", ""), ("", "text")]),
        (Layout(), "a.tsv", 'id\ttext\n1\t"Hi\n2\tGo\n3\t27"\n', [("1", '"Hi'), ("2", "Go"), ("3", '27"')]),
        (Layout(), "a.json", json.dumps([{"id": 9, "data": {"item_id": "x", "text": "Hi"}}]), [("x", "Hi")]),
        (
            FIELDS,
            "a.jsonl",
            '{"text": "Go", "context": "Hi"}\n{"text": "On"}',
            [("", "context: Hi\ntext: Go"), ("", "text: On")],
        ),
        (FIELDS, "a.json", json.dumps({"7": LEWIDI}), [("7", "context: Hi\ntext: Go")]),
        (FIELDS, "a.json", json.dumps({"7": LABELLED}), [("7", "context: Hi\ntext: Go")]),
    ],
)
def test_texts_keep_their_ids_and_their_places(file, layout, name, content, expected):
    assert list(read_texts(file(content, name), layout)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n2,Hi\n,Go", "Line 3 .* has no id.*\n  --id-column=text"),
        ("a.csv", "id,text\n" + ",Hi\n" * 99 + "2,Go", "Line 101 .* rows above have none"),
        ("a.csv", "id,remark\n1,Hi there", "\n  --text-column=remark"),
        ("a.jsonl", '{"text": "cut \\ud83d"}', "Line 1 .* broken character"),
        ("a.jsonl", '{"text": "Hi"}\n{"body": "Go"}', "Line 2 .* has no text"),
    ],
)
def test_doubtful_texts_are_refused(file, monkeypatch, name, content, message):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 40)
    with pytest.raises(InputError, match=message):
        list(read_texts(file(content, name), Layout()))


def test_options_name_the_columns():
    frame = pd.DataFrame({"id": [2, None], "a": ["Hi", None], "b": "Go"})
    assert list(read_texts(frame, FIELDS, "a,b", "a")) == [("", "context: Hi\ntext: Go"), ("", "text: Go")]


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_texts_stream(file, monkeypatch, ending):
    for module in (delimited, files):
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 100)
    line = {"csv": "1,Hi\n", "jsonl": '{"id": 1, "text": "Hi"}\n'}[ending]
    texts = read_texts(file("id,text\n" * (ending == "csv") + line * 200 + "broken", f"a.{ending}"), Layout())
    assert next(texts) == ("1", "Hi")
    with pytest.raises(InputError, match="Line 20[12] "):
        list(texts)


@pytest.mark.parametrize(
    "texts", [["Hi", None], [float("nan")], ["\ud83d"], "Hi", None, pd.DataFrame({"text": ["Hi"]})]
)
def test_texts_in_memory_are_checked(texts):
    with pytest.raises(InputError):
        checked_texts(texts)
