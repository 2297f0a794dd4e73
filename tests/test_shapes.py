"""Tables that are easily misread. Each is read right, or refused with its cause and settings that work when pasted."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annoshot import InputError, load_settings
from annoshot.corpus.formats import delimited
from annoshot.settings.lists import list_override
from support.corpora import label_rows
from support.labels import advised, named_labels, read, read_text

ROWS = label_rows(12, 3).drop(columns="split")
TRUTH = named_labels(read(ROWS))
WIDE = ROWS.pivot(index=["item_id", "text"], columns="annotator", values="label")


def wide(*names, **more):
    return WIDE.set_axis(names, axis=1).assign(**more).reset_index()


def answers(found):
    return sorted((item, label) for item, _, label in named_labels(found))


@pytest.mark.parametrize(
    ("table", "chosen", "people"),
    [
        (wide("al", "bo, jr", "cy_gold", majority=1), [], ("al", "bo, jr", "cy_gold")),
        (wide("rater_a", "rater_b", "rater_gold"), [], ("rater_a", "rater_b", "rater_gold")),
        (wide("x_a", "x_b", "x_gold"), ["wide_columns=x_*"], ("x_a", "x_b", "x_gold")),
        (wide("q1", "q2", "q3"), [], ("q1", "q2", "q3")),
    ],
)
def test_columns_are_people_only_if_their_names_or_the_user_say_so(table, chosen, people):
    found = read(table, *advised(table, *chosen)[0])
    assert found.annotators == people and answers(found) == answers(read(ROWS))


def test_the_advice_leaves_out_a_majority_and_a_flag():
    rng = np.random.default_rng(0)
    votes = (rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=(400, 3)) > 0).astype(int)
    table = pd.DataFrame(votes, columns=["al", "bo", "cy"]).reset_index(names="text")
    table = table.assign(verdict=votes.sum(axis=1) // 2, pinned=rng.integers(2, size=400))
    assert advised(table) == [["wide_columns=al,bo,cy"]]


@pytest.mark.parametrize("chosen", [[], ["wide_columns=label_*"]])
def test_gold_and_majority_beside_a_numbered_series_are_nobody(chosen):
    found = read(wide("label_1", "label_2", "label_3", label_gold=1, label_maj=0), *chosen)
    assert found.annotators == ("label_1", "label_2", "label_3")


SLOTS = wide("rude_G1", "rude_G2", "rude_G3", annotator_G1=["al", "bo"] * 6, annotator_G2="cy", annotator_G3="di")
BATCH = pd.DataFrame(
    {"WorkerId": ["a", "b"], "Input.t_0": "Hi", "Input.t_1": "Go", "Answer.rude0": [0, 1], "Answer.rude1": 1}
)
QUESTIONS = pd.concat([ROWS.assign(question="rude"), ROWS.assign(question="funny", label=0)], ignore_index=True)


@pytest.mark.parametrize(
    ("table", "chosen", "message"),
    [
        (SLOTS, ["wide_columns=rude_G*"], "are slots"),
        (SLOTS, ["annotator_column=annotator_G1", "label_column=rude_G1"], "are slots"),
        (BATCH, [], "several items"),
        (BATCH, ["text_column=t_0", "label_column=rude0"], "several items"),
        (wide("toxic", "obscene", "insult"), [], "look like categories"),
        (ROWS.rename(columns={"label": "rude.1"}).assign(**{"rude.0": [0] * 35 + ["#REF!"]}), [], "Row 35 .* one-hot"),
        (QUESTIONS[:37], [], r"Row 36 .* another question \(rude, funny\)"),
        (QUESTIONS.rename(columns={"question": "Frage"}).assign(date="2024-01-01"), [], "another Frage"),
        (ROWS.drop(columns="text").assign(annotator=1), [], "No column .* holds texts"),
        (pd.DataFrame({"text": ["Hi"], "annotations": [[{"user": 1}, {"user": 2}]]}), [], "who gave the labels"),
    ],
)
def test_a_row_that_is_not_one_answer_to_one_question_is_refused(table, chosen, message):
    with pytest.raises(InputError, match=message):
        read(table, *chosen)


@pytest.mark.parametrize("slip", ["ANN1", "Ann1.", "Ａnn1"])
def test_a_slip_in_a_name_is_no_new_person_but_a_namesake_is(slip):
    with pytest.raises(InputError, match=f"Row 3 .* '{slip}', where most rows have 'Ann1'"):
        read(ROWS.assign(annotator=ROWS["annotator"].where(ROWS.index != 3, slip)))
    assert len(read(pd.concat([ROWS, ROWS[:1].assign(annotator=slip)])).annotators) == 4


def test_a_question_is_the_same_in_any_spelling():
    respelt = QUESTIONS.assign(question=["Rude.", *QUESTIONS["question"][1:]])
    assert read(respelt).labels.equals(read(QUESTIONS).labels) and len(read(respelt).questions) == 2


def test_texts_under_merged_cells_do_not_become_one_blank_item():
    with pytest.raises(InputError, match="Row 1 .* nothing in the column text"):
        read(ROWS.drop(columns="item_id").assign(text=ROWS["text"].where(ROWS.index % 3 == 0)))


def test_advice_on_columns_works_when_pasted():
    rounded = ROWS.assign(item_id="1.2E+17")
    assert len(read(rounded, *advised(rounded)[0]).items) == 12
    unusual = ROWS.rename(columns={"text": "What's said, in full"})
    assert named_labels(read(unusual, *advised(unusual)[0])) == TRUTH


def test_numbered_columns_may_be_the_parts_of_one_text_or_a_persons_comments():
    assert len(read(BATCH, "text_column=t_0,t_1", "label_column=rude0").labels) == 2
    table = wide("rater1", "rater2", "rater3", why1="a", why2="b", why3="c")
    assert answers(read(table, "wide_columns=rater*")) == answers(read(ROWS))


@pytest.mark.parametrize("separator", ["#", "\n", ", ", "|"])
def test_several_classes_in_a_cell_are_questions_or_combinations_as_the_user_says(separator):
    cells = ["food", "price", f"food{separator}price", "price"] * 9
    questions, combinations = advised(rows := ROWS.assign(label=cells))
    assert read(rows, *questions).labels.groupby("question")["label"].sum().tolist() == [18, 27]
    assert read(rows, f'positive=food,"food{separator}price"').labels["label"].sum() == 18
    assert len(read(rows, *combinations).classes) == 3


@pytest.mark.parametrize("gap", ["None", "none", "?", "???", "-", "#REF!", "skipped"])
def test_a_word_for_a_gap_is_never_silently_a_class(gap):
    rows = ROWS.assign(label=ROWS["label"].map({0: "no", 1: "yes"}).where(ROWS.index % 4 > 0, gap))
    skipping, as_class = advised(rows)
    assert (len(read(rows, *skipping).labels), len(read(rows, *as_class).classes)) == (27, 3)
    assert advised(rows, "positive=yes") == [skipping, as_class]


def test_a_label_with_a_comma_needs_its_quotes():
    rows = ROWS.assign(label=ROWS["label"].map({0: "low", 1: "high"}).where(ROWS.index % 4 > 0, "sorry, unsure"))
    (quoted,) = advised(rows, "skip_labels=sorry, unsure")
    assert len(read(rows, *quoted, "positive=high").labels) == 27


@given(st.lists(st.text("aN ,'\"[]*?#:\\\n", min_size=1, max_size=5) | st.sampled_from(["None", "null"]), min_size=1))
def test_any_list_survives_a_shell(items):
    items = [item for item in items if item.strip()] or ["a"]
    words = shlex.split(list_override("data.positive", items))
    assert [item.strip() for item in load_settings("custom", words).data.positive] == list(map(str.strip, items))


def test_none_is_a_label_to_skip_unless_a_sweep_sends_it(monkeypatch):
    assert load_settings("custom", ["data.skip_labels=None"]).data.skip_labels == ["None"]
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    assert load_settings("custom", ["data.skip_labels=None"]).data.skip_labels is None


@pytest.mark.parametrize(
    ("names", "column", "kept", "dropped"),
    [
        ({"annotator": "_worker_id", "item_id": "_unit_id"}, "_tainted", "false", "true"),
        (
            {"annotator": "ASSIGNMENT:worker_id", "text": "INPUT:text", "label": "OUTPUT:result"},
            "ASSIGNMENT:status",
            "APPROVED",
            "REJECTED",
        ),
        ({"annotator": "rater_id", "label": "joy"}, "example_very_unclear", False, True),
    ],
)
def test_rows_that_a_tool_marks_as_no_label_are_left_out(names, column, kept, dropped):
    rows = pd.concat([ROWS.assign(**{column: kept}), ROWS[::3].assign(annotator="spam", **{column: dropped})])
    found = read(rows.rename(columns=names))
    assert named_labels(found) == TRUTH and found.notes[0].endswith("left out: 12")


def relabelled(column, late, early):
    """The true labels come first in the file, and their opposites below them."""
    rows = [ROWS.assign(**{column: late}), ROWS.assign(label=1 - ROWS["label"], **{column: early})]
    return pd.concat(rows, ignore_index=True)


@pytest.mark.parametrize(
    "rows",
    [
        relabelled("timestamp", "2024-03-02 09:00", "2024-03-01 10:00"),
        relabelled("_created_at", "3/10/2024 9:00:00", "3/9/2024 10:00:00"),
        relabelled("SubmitTime", "Sun Mar 10 09:00:00 PDT 2024", "Sat Mar 09 10:00:00 PST 2024"),
        relabelled("annotation_id", 10, 9).assign(updated_at="2024-01-01"),
        relabelled("time", "10:00", "9:30").assign(date="2024-01-01"),
        relabelled("time", 2.5, 40)[::-1],  # Seconds taken, which order nothing
    ],
)
def test_the_latest_label_counts(rows):
    assert named_labels(read(rows)) == TRUTH


def test_times_that_leave_the_latest_label_in_doubt_are_refused():
    with pytest.raises(InputError, match="'1/2/2024', which could have the day or the month first"):
        read(relabelled("date", "1/2/2024", "2/1/2024"))


def test_a_slider_with_unused_values_is_one_scale_but_a_code_is_not_on_it():
    ratings = [0, 9, 20, 26, 41, 47, 50, 51, 62, 77, 90, 100]
    assert read(ROWS.assign(label=ratings * 3)).ratings == tuple(ratings)
    with pytest.raises(InputError, match="'999', far from"):
        read(ROWS.assign(label=[*ratings * 2, *ratings[1:], 999]))


def test_json_lines_under_another_ending_and_a_repeated_unread_column(tmp_path):
    lines = "\n".join(map(json.dumps, ROWS.to_dict("records")))
    assert named_labels(read_text(tmp_path, lines, name="a.json")) == TRUTH
    twice = ROWS.assign(a="x", b="y").rename(columns={"a": "note", "b": "note"})
    assert named_labels(read_text(tmp_path, twice.to_csv(index=False))) == TRUTH


def test_a_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    texts = ['"You fool', "Fine.", 'It is 27"', '"Hi," she said', '"Whole"']
    for chosen in (texts, texts[:3]):
        lines = "".join(f"{number}\t{text}\ta\t{number % 2}\n" for number, text in enumerate(chosen))
        assert read_text(tmp_path, "id\ttext\trater\tlabel\n" + lines).items["text"].tolist() == chosen


@settings(max_examples=25)
@given(
    st.lists(st.text('a, "\n', max_size=6).map(lambda text: f"x{text}x"), min_size=2, max_size=12, unique=True),
    st.sampled_from([",", ", ", ";"]),
    st.sampled_from(["", ",", "\n"]),
    st.integers(30, 200),
)
def test_blocks_spaces_and_ragged_rows_change_no_text_and_no_line(tmp_path_factory, texts, comma, tail, block):
    folder, quoted = tmp_path_factory.getbasetemp(), [text.replace('"', '""') for text in texts]
    rows = [
        f'{n:02}{comma}"{text}"{comma}a{comma}{n % 2}{tail.replace(",", comma) * (n % 2)}\n'
        for n, text in enumerate(quoted)
    ]
    content = "Title\n" + comma.join(["id", "text", "rater", "label\n"]) + "".join(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", block)
        assert read_text(folder, content).items["text"].tolist() == texts
        for bad in (comma.join(["99", "x", "a", "maybe"]), comma.join(["99", '"x" y', "a", "1"]), "99"):
            with pytest.raises(InputError, match=f"^Line {len(content.splitlines()) + 1} of"):
                read_text(folder, content + bad)
