"""The layouts of labelling tools and of LeWiDi, on made-up entries."""

import json

import pandas as pd
import pytest

from annoshot import InputError
from annoshot.datamodules import read_brexit
from support.corpora import label_rows, write_brexit
from support.labels import advised, named_labels, read, read_text


@pytest.fixture
def read_json(tmp_path):
    return lambda content, *chosen: read_text(tmp_path, json.dumps(content), *chosen, name="export.json")


@pytest.fixture
def read_lines(tmp_path):
    return lambda lines, *chosen: read_text(tmp_path, "\n".join(map(json.dumps, lines)), *chosen, name="export.jsonl")


def test_lewidi_2023_agrees_with_the_brexit_reader(tmp_path):
    def by_text(corpus):
        rows = corpus.labels.join(corpus.items, on="item")
        return set(rows[["text", "split", "annotator", "label"]].itertuples(index=False))

    folder = write_brexit(tmp_path, label_rows(20, 3))
    for chosen, task in (([], "hate"), (["label_column=aggressive language detection"], "aggressive")):
        found, known = read(folder, *chosen), read_brexit(folder, task)
        assert by_text(found) == by_text(known)


@pytest.mark.parametrize("year", [2023, 2025])
def test_lewidi_dialogues_with_ratings(read_json, year):
    text, labels = {"context": "Hi", "response": "Go away"}, {"Ann1": "-1", "Ann2": "1", "Ann3": "0"}
    entry = {"text": text, "annotators": "Ann1,Ann2,Ann3", "annotations": labels, "split": "dev", "hard_label": "0"}
    if year == 2023:
        entry |= {"text": json.dumps(text), "annotations": "-1,1,0"}
    found = read_json({"7": entry})
    assert named_labels(found) == {("dev-7", name, label) for name, label in labels.items()}
    assert found.items["text"][0] == "context: Hi\nresponse: Go away" and found.ratings == (-1, 0, 1)
    with pytest.raises(InputError, match="Entry 8 of .*export.json has 3 annotators but 2 labels"):
        read_json({"7": entry, "8": entry | {"annotations": "0,1"}})


def test_label_studio_json(read_json):
    def annotation(who, choice, **more):
        results = [
            {"from_name": "tone", "value": {"choices": [choice]}},
            {"from_name": "why", "value": {"text": ["x"]}},
        ]
        return {"completed_by": who, "result": results, **more}

    work = [annotation(1, "rude"), annotation({"id": 2, "email": "b@example.org"}, "not rude")]
    work.append(annotation(3, "rude", was_cancelled=True))
    tasks = [
        {"id": 5, "data": {"item_id": "007", "remark": "Fix it"}, "annotations": work, "predictions": work[:1]},
        {"id": 6, "data": {"item_id": "008", "remark": "Thanks"}, "annotations": [], "drafts": work},
    ]
    found = read_json(tasks)
    assert named_labels(found) == {("007", "1", "rude"), ("007", "b@example.org", "not rude")}
    assert {"Cancelled annotations, left out: 1", "Rows without a label, left out: 1"} <= set(found.notes)
    work[0]["result"].append({"from_name": "stars", "value": {"rating": 4}})
    with pytest.raises(InputError, match="Every label in stars .* data.label_column, .* data.classes=stars:4,"):
        read_json(tasks)
    assert [question.name for question in read_json(tasks, "classes=stars:3,4,5").questions] == ["tone", "stars"]
    assert named_labels(read_json(tasks, "label_column=tone")) == named_labels(found)
    del work[0]["result"]
    with pytest.raises(InputError, match="Entry 1 of .* Label Studio's layout: it lacks 'result'"):
        read_json(tasks)


def test_label_studio_csv(tmp_path):
    content = """annotation_id,annotator,created_at,id,lead_time,tone,text,updated_at
        1,1,2024-01-01,5,1.5,rude,Fix it,2024-01-01
        2,2,2024-01-01,5,2.5,not rude,Fix it,2024-01-01
        ,,,6,,,Thanks,
    """
    assert named_labels(read_text(tmp_path, content)) == {("5", "1", "rude"), ("5", "2", "not rude")}


def test_prodigy(read_lines):
    def task(who, answer, **more):
        return {"text": "Fix it", "_input_hash": -12, "_task_hash": 3, "_session_id": who, "answer": answer, **more}

    binary = [
        task(f"set-{who}", answer, label="RUDE")
        for who, answer in zip("abc", ("accept", "reject", "ignore"), strict=True)
    ]
    found = read_lines(binary)
    assert named_labels(found) == {("-12", "set-a", "RUDE"), ("-12", "set-b", "not RUDE")}
    assert found.classes[1] == "RUDE" and found.notes[0].endswith("left out: 1")
    both = read_lines([*binary, task("set-a", "accept", label="SPAM"), task("set-b", "reject", label="SPAM")])
    assert [question.classes for question in both.questions] == [("not RUDE", "RUDE"), ("not SPAM", "SPAM")]
    choices = [task("a", "accept", accept=["yes"]), task("b", "accept", accept=[]), task("c", "reject", accept=["no"])]
    assert named_labels(read_lines(choices)) == {("-12", "a", "yes")}
    with pytest.raises(InputError, match="Line 2 of .* unnamed session"):
        read_lines([choices[0], task("2024-03-01_10-15-00", "accept", accept=["no"])])


def test_label_studio_ratings_and_relabelling_in_flat_exports(tmp_path, read_json):
    work = [(9, "2024-02-01", 1, 5), (8, "2024-01-02", 2, 4), (7, "2024-01-01", 1, 3), (6, "2024-01-01", 3, 3)]
    rows = [
        {
            "annotation_id": number,
            "updated_at": day,
            "annotator": who,
            "stars": [{"rating": stars}],
            "id": 5,
            "text": "x",
        }
        for number, day, who, stars in work
    ]
    as_csv = pd.DataFrame(rows).assign(stars=lambda table: table["stars"].map(json.dumps)).to_csv(index=False)
    for found in (read_json(rows), read_text(tmp_path, as_csv)):
        assert named_labels(found) == {("5", "1", "5"), ("5", "2", "4"), ("5", "3", "3")}
    several = [
        row | {"stars": stars} for row, stars in zip(rows, ["a", {"choices": ["a", "b"]}, "b", "b"], strict=True)
    ]
    ticked = read_json(several, "label_column=stars")
    assert ticked.labels.groupby("question")["label"].agg(list).tolist() == [[1, 1, 0], [0, 1, 1]]


def test_argilla_counts_only_what_is_known_to_be_submitted(read_json, tmp_path):
    users, values, statuses = ["u1", "u2", "u3"], ["yes", "no", "yes"], ["submitted", "submitted", "draft"]
    flat = {"id": "r1", "status": "completed", "remark": "Fix it", "rude.suggestion": "no", "rude.responses": values}
    flat |= {"rude.responses.users": users, "rude.responses.status": statuses}
    pd.DataFrame([flat, {"id": "r2", "remark": "Thanks"}]).to_parquet(path := tmp_path / "flat.parquet")
    for found in (read_json([flat]), read(path), read(pd.read_parquet(path))):
        assert named_labels(found) == {("r1", "u1", "yes"), ("r1", "u2", "no")}
        assert found.items["text"][0] == "Fix it" and found.notes[0] == "Draft and discarded responses, left out: 1"
    # The nested export gives the record a status, but no response.
    responses = [{"value": value, "user_id": user} for user, value in zip(users, values, strict=True)]
    nested = {"id": "r1", "fields": {"remark": "Fix it"}, "responses": {"rude": responses}, "status": "completed"}
    (path := tmp_path / "nested.json").write_text(json.dumps([nested]))
    assert len(read(path, *advised(path)[0]).labels) == 3


def test_mturk(tmp_path):
    content = """HITId,Title,AssignmentId,WorkerId,AssignmentStatus,Input.tweet,Input.label,Answer.rude,Approve,Reject
        H1,Rate it,S1,W1,Approved,Fix it,0,1
        H1,Rate it,S2,W2,Submitted,Fix it,0,0
        H1,Rate it,S3,W3,Rejected,Fix it,0,1
    """
    found = read_text(tmp_path, content)
    assert named_labels(found) == {("H1", "W1", "1"), ("H1", "W2", "0")}
    assert found.notes[0] == "Rejected assignments, left out: 1"


@pytest.mark.parametrize(
    ("name", "sizes", "ratings"),
    [("ConvAbuse", (4023, 8, 12075), (-3, -2, -1, 0, 1)), ("MD-Agreement", (10753, 819, 53764), ())],
)
def test_the_real_lewidi_corpora_need_no_setting(corpora, name, sizes, ratings):
    found = read(next(corpora.glob(f"**/{name}_dataset"), None) or pytest.skip(f"needs {name}"))
    assert (len(found.items), len(found.annotators), len(found.labels)) == sizes and found.ratings == ratings
