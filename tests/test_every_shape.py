"""One made-up corpus, written in every supported shape, reads back the same."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from support.labels import read

CLASSES = {"rude": ["no", "yes"], "main_topic": ["food", "price", "staff"], "anger": ["1", "2", "3"]}
QUESTIONS, TOPICS = list(CLASSES), CLASSES["main_topic"]
LISTED = f"label_column={','.join(QUESTIONS)}"
WORDS = ["late", "again", "Café", "名前", '"quoted"', "a, b", "x;y", "1.0", "NA", "50%", "two\nlines", "it's"]


def made_up(seed, classes):
    """Returns a row for each person and text, with a column for each question. Some people skip some of either."""
    rng = np.random.default_rng(seed)
    texts = [f"Text {number} is {' '.join(rng.choice(WORDS, 3))}" for number in range(rng.integers(6, 10))]
    rows = pd.DataFrame(
        [(f"{number:03}", text, who) for number, text in enumerate(texts) for who in ("al", "Bo Li", "u07", "zoë")],
        columns=["item_id", "text", "annotator"],
    )
    for number, (question, own) in enumerate(classes.items()):
        rows[question] = rng.permutation(np.resize(own, len(rows)))
        rows[question] = rows[question].mask((rng.random(len(rows)) < 0.15) & (number > 0))
    return rows.drop(rng.choice(len(rows), 3, replace=False)).sample(frac=1, random_state=rng)


def long(rows, questions=QUESTIONS):
    return rows.melt(["item_id", "text", "annotator"], questions, "question", "label").dropna()


def as_read(found):
    return {
        (own.items["text"][item], own.annotators[annotator], own.question, own.classes[label])
        for own in found.by_question
        for item, annotator, label in own.labels.to_numpy()
    }


def saved(table, path, **options):
    if path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, {".xlsx": "to_excel", ".parquet": "to_parquet"}.get(path.suffix, "to_csv"))(
            path, index=False, **options
        )
    return path


def dumped(entries, path):
    path.write_text("\n".join(map(json.dumps, entries)) if path.suffix == ".jsonl" else json.dumps(entries))
    return path


def by_item(rows, answer):
    """Yields each item's id and text, and `answer(annotator, their answers)` for each of its rows."""
    for (item, text), own in rows.groupby(["item_id", "text"]):
        answers = own.set_index("annotator").drop(columns=["item_id", "text"])
        yield item, text, [answer(who, dict(row.dropna())) for who, row in answers.iterrows()]


def in_slots(rows, fixed, moving):
    table = rows.assign(slot=rows.groupby(fixed).cumcount() + 1).pivot(index=fixed, columns="slot", values=moving)
    return table.set_axis([f"{name}_{slot}" for name, slot in table.columns], axis=1).reset_index()


def crossed(rows, index, heading):
    answers = long(rows)
    table = answers.assign(heading=answers.apply(lambda row: heading.format(**row), axis=1))
    return table.pivot(index=index, columns="heading", values="label").reset_index()


def columns(rows, folder):
    return saved(rows, folder / "a.csv"), LISTED


def workbook(rows, folder):
    return saved(rows, folder / "a.xlsx"), LISTED


def question_rows(rows, folder):
    return (saved(long(rows), folder / "a.parquet"),)


def named_question_rows(rows, folder):
    return saved(long(rows).rename(columns={"question": "Frage"}), folder / "a.jsonl"), "question_column=Frage"


def person_and_question(rows, folder):
    table = crossed(rows, ["item_id", "text"], "{annotator}_{question}")
    return saved(table, folder / "a.csv", sep=";"), "wide_columns={annotator}_{question}"


def one_hot(rows, folder):
    table = pd.get_dummies(rows, columns=["anger", "main_topic"], prefix_sep=".", dtype=int)
    return saved(table, folder / "a.csv"), "label_column=rude,main_topic.{class},anger.{class}"


def people_in_slots(rows, folder):
    table = in_slots(rows, ["item_id", "text"], ["annotator", *QUESTIONS])
    labels = ",".join(f"{question}_{{slot}}" for question in QUESTIONS)
    return saved(table, folder / "a.csv"), "annotator_column=annotator_{slot}", f"label_column={labels}"


def texts_in_slots(rows, folder):
    table = in_slots(rows, ["annotator"], ["text", *QUESTIONS])
    labels = ",".join(f"{question}_{{slot}}" for question in QUESTIONS)
    return saved(table, folder / "a.csv"), "text_column=text_{slot}", f"label_column={labels}"


def file_each(rows, folder):
    for who, own in rows.groupby("annotator"):
        saved(own.drop(columns="annotator"), folder / f"{who}.csv")
    return folder, LISTED, "annotator_column={file}"


def texts_apart(rows, folder):
    texts = saved(rows[["item_id", "text"]].drop_duplicates(), folder / "texts.jsonl")
    return saved(rows.drop(columns="text"), folder / "a.csv"), LISTED, f"texts_file={texts}"


def rows_to_drop(rows, folder):
    table = pd.concat([rows.assign(phase="main"), rows[:5].assign(phase="pilot", annotator="tester")])
    return saved(table, folder / "a.csv"), LISTED, "drop_rows=phase=pilot"


def nested(rows, folder):
    items = by_item(rows, lambda who, answers: {"annotator": who} | answers)
    return dumped([{"id": item, "text": text, "votes": own} for item, text, own in items], folder / "a.json"), LISTED


def survey(rows, folder):
    table = crossed(rows, "annotator", "{question} [{text}]").rename(columns={"annotator": "Name"})
    return (saved(table, folder / "a.csv"),)


def qualtrics(rows, folder):
    table = crossed(rows, "annotator", "{question} - {text}")
    names = ["ResponseId", *(f"Q1_{number}" for number in range(1, table.shape[1]))]
    ids = [json.dumps({"ImportId": name.replace("Q1", "QID1")}) for name in names]
    return (
        saved(
            pd.DataFrame([["Response ID", *table.columns[1:]], ids, *table.to_numpy()], columns=names), folder / "a.csv"
        ),
    )


def label_studio(rows, folder):
    def annotation(who, answers):
        values = {
            name: {"rating": int(own)} if name == "anger" else {"choices": [own]} for name, own in answers.items()
        }
        results = [{"from_name": name, "value": value} for name, value in values.items()]
        return {"completed_by": {"id": 1, "email": who}, "result": results}

    tasks = [{"id": item, "data": {"text": text}, "annotations": own} for item, text, own in by_item(rows, annotation)]
    return (dumped(tasks, folder / "a.json"),)


def argilla(rows, folder):
    records = [{"id": item, "text": text} for item, text, _ in by_item(rows, lambda *_: None)]
    for record in records:
        for question, own in long(rows[rows["item_id"] == record["id"]]).groupby("question"):
            record[f"{question}.responses"] = own["label"].tolist()
            record[f"{question}.responses.users"] = own["annotator"].tolist()
            record[f"{question}.responses.status"] = ["submitted"] * len(own)
    return (dumped(records, folder / "a.json"),)


def mturk(rows, folder):
    names = {"item_id": "HITId", "annotator": "WorkerId", "text": "Input.text"}
    return (saved(rows.rename(columns=lambda name: names.get(name, f"Answer.{name}")), folder / "a.csv"),)


def toloka(rows, folder):
    names = {"item_id": "ASSIGNMENT:task_id", "annotator": "ASSIGNMENT:worker_id", "text": "INPUT:text"}
    return (saved(rows.rename(columns=lambda name: names.get(name, f"OUTPUT:{name}")), folder / "a.tsv", sep="\t"),)


@pytest.mark.parametrize(
    "shape",
    [
        *(columns, workbook, question_rows, named_question_rows, person_and_question, one_hot, people_in_slots),
        *(texts_in_slots, file_each, texts_apart, rows_to_drop, nested),
        *(survey, qualtrics, label_studio, argilla, mturk, toloka),
    ],
)
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000))
def test_any_mix_of_questions(tmp_path_factory, shape, seed):
    rows = made_up(seed, CLASSES)
    found = read(*shape(rows, tmp_path_factory.mktemp("shape")))
    assert as_read(found) == set(long(rows)[["text", "annotator", "question", "label"]].itertuples(index=False))
    assert {own.question: own.ratings for own in found.by_question} == {
        "rude": (),
        "main_topic": (),
        "anger": (1, 2, 3),
    }


def joined(rows, separator, column="label", none="none"):
    return rows.drop(columns="ticked").assign(**{column: [separator.join(own) or none for own in rows["ticked"]]})


def separated(rows, folder):
    return saved(joined(rows, ", "), folder / "a.csv"), "class_separator=,"


def lists(rows, folder):
    return (saved(rows.rename(columns={"ticked": "labels"}), folder / "a.jsonl"),)


def python_lists(rows, folder):
    return (saved(rows.rename(columns={"ticked": "labels"}), folder / "a.csv"),)


def crowdflower(rows, folder):
    table = joined(rows, "\n", "topics").rename(columns={"item_id": "_unit_id", "annotator": "_worker_id"})
    return (saved(table, folder / "a.csv"),)


def doccano(rows, folder):
    for who, own in joined(rows, "#").assign(Comments="").rename(columns={"item_id": "id"}).groupby("annotator"):
        saved(own.drop(columns="annotator"), folder / f"{who}.csv")
    return (folder,)


def doccano_lines(rows, folder):
    """It has every text for everyone, so that only `none` can say that no class applies."""
    for who, own in rows.groupby("annotator"):
        ticked = dict(zip(own["item_id"], [ticked or ["none"] for ticked in own["ticked"]], strict=True))
        texts = rows[["item_id", "text"]].drop_duplicates().to_numpy()
        lines = [{"id": item, "text": text, "label": ticked.get(item, []), "Comments": []} for item, text in texts]
        dumped(lines, folder / f"{who}.jsonl")
    return (folder,)


def prodigy(rows, folder):
    tasks = [
        {"text": text, "_input_hash": item, "_annotator_id": who, "accept": ticked, "answer": "accept"}
        for item, text, who, ticked in rows.to_numpy()
    ]
    return (dumped(tasks, folder / "a.jsonl"),)


@pytest.mark.parametrize("shape", [separated, lists, python_lists, crowdflower, doccano, doccano_lines, prodigy])
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000))
def test_several_classes_in_an_answer(tmp_path_factory, shape, seed):
    rows = made_up(seed, dict.fromkeys(TOPICS, ("no", "yes"))).fillna("no")
    ticked = [[topic for topic in TOPICS if row[topic] == "yes"] for _, row in rows.iterrows()]
    found = read(*shape(rows.drop(columns=TOPICS).assign(ticked=ticked), tmp_path_factory.mktemp("shape")))
    assert as_read(found) == set(long(rows, TOPICS)[["text", "annotator", "question", "label"]].itertuples(index=False))
