import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annoshot import InputError
from annoshot.core.csv_files import read_csv, write_csv
from annoshot.corpus.splits import draw_splits
from annoshot.datamodules import Annotations, simulate_demo
from annoshot.runs.upgrades import with_stored_splits
from support.corpora import label_rows


def corpus(*rows):
    return Annotations.from_frame(pd.DataFrame(rows, columns=["item_id", "text", "split", "annotator", "label"]))


def test_drawn_splits_are_about_80_10_10_and_adding_texts_moves_no_other():
    rows = pd.DataFrame({"item_id": range(3000), "annotator": "a", "label": 1}).eval("text = item_id")
    few, many, other = (
        Annotations.from_frame(rows[:count], split_seed=seed).items.set_index("id")["split"]
        for count, seed in ((600, 1), (3000, 1), (3000, 2))
    )
    assert many.value_counts(normalize=True)[["val", "test"]].tolist() == pytest.approx([0.1, 0.1], abs=0.02)
    assert few.equals(many[few.index]) and not many.equals(other)


@pytest.mark.parametrize("count", [3, 4, 8])
def test_a_tiny_corpus_has_every_split(count):
    keys = pd.Series(list("abcdefgh")[:count])
    assert all(draw_splits(keys, seed).nunique() == 3 for seed in range(200))


@given(
    st.lists(
        st.tuples(st.text("aA bｂ", max_size=3), st.sampled_from(["train", "val", "test"])), min_size=1, max_size=25
    ),
    st.booleans(),
)
def test_no_text_is_in_two_splits(texts, published):
    rows = pd.DataFrame(texts, columns=["text", "split"]).reset_index(names="item_id").assign(annotator="a", label=1)
    items = Annotations.from_frame(rows if published else rows.drop(columns="split")).items
    same_text = items["text"].map(lambda text: " ".join(text.replace("ｂ", "b").lower().split()))
    if published:
        text = rows["text"].map(lambda text: " ".join(text.replace("ｂ", "b").lower().split()))
        order = rows["split"].map(["train", "val", "test"].index)
        rows = rows[order == order.groupby(text).transform("max")]
        assert items.set_index("id")["split"].to_dict() == dict(
            zip(map(str, rows["item_id"]), rows["split"], strict=True)
        )
    assert len(items) == len(rows)
    assert (items.groupby(same_text)["split"].nunique() == 1).all()


def test_a_given_test_split_keeps_exactly_its_items_and_their_copies_leave_training():
    rows = [
        ("1", "Same text", "train", "a", 0),
        ("2", "same  text", "test", "b", 1),
        ("2", "same text", "train", "c", 0),
    ]
    found = corpus(*rows, ("3", "Other", "train", "b", 0))
    assert found.items[["id", "split"]].to_numpy().tolist() == [["2", "test"], ["3", "train"]]
    assert found.annotators == ("b", "c") and found.notes == (
        "Items with labels in several splits, moved to the last of them: 1",
        "Items whose text is also in a later split, left out: 1",
    )
    begun = corpus(*((*row[:2], "test", *row[3:]) for row in rows), ("3", "Other", "train", "b", 0))
    assert with_stored_splits(found, begun.fingerprint).fingerprint == begun.fingerprint != found.fingerprint


def test_missing_and_repeated_labels_are_counted():
    found = corpus(("1", "x", "val", "a", 0), ("1", "x", "val", "a", 1), ("1", "x", "val", "b", None))
    assert found.labels["label"].tolist() == [1] and found.annotators == ("a",)
    assert [note[-1] for note in found.notes] == ["1", "1"]


def test_the_fingerprint_follows_the_content_and_not_the_order_of_rows():
    rows = label_rows()
    fingerprint = Annotations.from_frame(rows).fingerprint
    assert Annotations.from_frame(rows.sample(frac=1, random_state=0)).fingerprint == fingerprint
    for change in ({"label": 1 - rows["label"]}, {"text": rows["text"] + "!"}, {"split": "val"}):
        assert Annotations.from_frame(rows.assign(**change)).fingerprint != fingerprint


def test_fingerprints_stay_what_run_folders_have_stored():
    rows = label_rows()
    again = rows[:9].assign(label=1, text=rows["text"][:9].str.upper(), split="test")
    untidy = pd.concat([rows, again, rows[20:30].assign(item_id="é10", text="")])
    assert simulate_demo().fingerprint == "fc517dd50f2cfdab"
    assert Annotations.from_frame(rows).fingerprint == "af199d3d25ac56b4"
    assert Annotations.from_frame(rows.drop(columns="split"), split_seed=3).fingerprint == "c564b7f7da06968c"
    assert Annotations.from_frame(untidy).fingerprint == "b7694ab920810104"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("1", "other", "val", "b", 0), "Item 1 has two different texts"),
        (("2", "y", "dev", "a", 0), "not 'dev'"),
        (("2", "y", "val", "a", 2), "class index from 0 to 1, not 2"),
        (("2", None, "val", "a", 0), "Row 1 has no text"),
    ],
)
def test_bad_rows_are_named(row, message):
    with pytest.raises(InputError, match=message):
        corpus(("1", "x", "val", "a", 0), row)


def test_the_simulated_annotators_really_differ():
    votes = simulate_demo().labels.pivot(index="item", columns="annotator", values="label")
    differences = [(votes[a] != votes[b]).mean() for a in votes for b in votes if a < b]
    assert min(differences) > 0.15


@given(st.lists(st.text("=+-@'\t\n\r\", a07NA", min_size=1, max_size=5), min_size=1, max_size=6))
def test_names_survive_a_csv_file_and_are_never_formulas(tmp_path_factory, names):
    file = tmp_path_factory.getbasetemp() / "names.csv"
    write_csv(file, pd.DataFrame({"annotator": names, "label": 1}))
    assert read_csv(file)["annotator"].tolist() == names
    for cell in pd.read_csv(file, dtype=str, keep_default_na=False)["annotator"]:
        assert cell[0] not in "=@+-\t\r" or cell[1:].isdigit()
