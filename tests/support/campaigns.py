"""Campaigns on the demo's texts, whose simulated annotators fill the sheets in."""

from pathlib import Path

import pandas as pd

import annoshot
from annoshot.datamodules import simulate_demo
from annoshot.runs.people import load_people
from support.corpora import label_rows

ROWS = label_rows(300, 8).drop(columns="split")
TEXTS = ROWS[["item_id", "text"]].drop_duplicates(ignore_index=True)
NEW_TEXTS = simulate_demo().items.query("id not in @TEXTS.item_id")[["id", "text"]][:60]
TRUTH = label_rows(900, 8).set_index(["annotator", "text"])["label"]
TEAM = ["Ann1", "Ann2", "Ann3", "Ann4"]


def start(encoder, out, texts=TEXTS, *settings, classes="fine,rude"):
    return annoshot.start(
        texts, [f"model.encoder={encoder}", "tracking.mode=disabled", *settings], out=out, classes=classes
    )


def answered(rows):
    return rows.assign(label=[TRUTH[pair] for pair in zip(rows["annotator"], rows["text"], strict=True)])


def fill(folder):
    for path in Path(folder).glob("*.csv"):
        answered(pd.read_csv(path)).to_csv(path, index=False)
    return folder


def play(run, labels, out, team=TEAM, **options):
    """Plans a round, fills it in and adapts it. Returns its labels."""
    rows = annoshot.plan(run, team, labels, out=out, **options)
    annoshot.adapt(run, fill(out))
    return answered(rows)


def stored_labels(run):
    return {
        (name, item.text): item.label for name, person in load_people(Path(run)).items() for item in person.answered
    }


def by_person_and_text(rows):
    return dict(zip(zip(rows["annotator"], rows["text"], strict=True), rows["label"], strict=True))
