"""The demo's generated comments, written in the layouts of the real releases."""

import json

import numpy as np

from annoshot.datamodules import simulate_demo


def label_rows(texts=100, annotators=6):
    """Returns one row per label. Annotators are Ann1, Ann2 and so on, and splits are 60/20/20."""
    demo = simulate_demo()
    rows = demo.labels.join(demo.items, on="item")
    rows = rows[(rows["item"] < texts) & (rows["annotator"] < annotators)]
    return rows.assign(
        item_id=rows["id"],
        annotator="Ann" + (rows["annotator"] + 1).astype(str),
        split=np.array(["train", "train", "train", "val", "test"])[rows["item"] % 5],
    )[["item_id", "text", "split", "annotator", "label"]].reset_index(drop=True)


def write_brexit(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    for split, part in {"train": "train", "val": "dev", "test": "test"}.items():
        entries = {}
        for number, (_, item) in enumerate(rows[rows["split"] == split].groupby("item_id"), start=1):
            others = {
                "offensive language detection": ",".join("1" if label else "No" for label in item["label"]),
                "aggressive language detection": ",".join(str(1 - label) for label in item["label"]),
            }
            entries[number] = {
                "text": item["text"].iloc[0],
                "annotators": ",".join(item["annotator"]),
                "annotations": ",".join(map(str, item["label"])),
                "other_info": {"other annotations": others},
            }
        (folder / f"HS-Brexit_{part}.json").write_text(json.dumps(entries, indent=1))
    return folder


def write_mfsc(folder, rows, task="Moral"):
    for (annotator, split), own in rows.groupby(["annotator", "split"]):
        file = folder / task / "annotators" / annotator / f"{split}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        table = own[["item_id", "text", "label"]].set_axis(["text_id", "text", task], axis=1)
        table.assign(ann_id=annotator, aggrement=0).to_csv(file, index_label="Unnamed: 0")
    return folder


def question_rows(texts=100, annotators=6):
    """Returns a row per person and text, with a yes-or-no, a multi-class and an ordered question. Some are skipped."""
    rows = label_rows(texts, annotators).rename(columns={"label": "rude"})
    rng, share = np.random.default_rng(0), rows.groupby("item_id")["rude"].transform("mean")
    topic = rows["text"].str.lower().str.contains
    return rows.assign(
        topic=np.select([topic("idiot|fool|useless|lazy"), topic("thank|good|nice")], ["person", "praise"], "work"),
        anger=(1 + (share > 0.6) + 2 * rows["rude"]).astype("Int64").mask(rng.random(len(rows)) < 0.1),
    )
