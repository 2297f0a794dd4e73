"""`start`, `plan` and `withdraw`, and the allocation behind them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import annoshot
from annoshot import InputError
from annoshot.cli import commands
from annoshot.core.task import Task
from annoshot.datamodules.tokens import load_tokenizer
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.people import load_people
from annoshot.samplers import allocation
from annoshot.samplers.allocation import Knowledge, Member, allocate, even_shares
from annoshot.stream_sim import CURVES, ForgetfulAnnotator
from annoshot.stream_sim.ordering import against_forgetting, expected_errors
from annoshot.team.fitting import TeamData
from annoshot.team.labels import Items, Labels
from annoshot.team.projection import frozen_projection
from support.campaigns import NEW_TEXTS, TEAM, TEXTS, TRUTH, answered, fill, play, start


def world(texts, labels, classes=2, ratings=(), people=3, seed=0):
    """Returns a fitted team, its pool and its labels. The first feature decides, and the last class is rare."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(texts, 12))
    projection = frozen_projection(Task(tuple(map(str, range(classes))), ratings), features)
    pool, key = Items(np.arange(texts), projection.coordinates(features)), rng.permutation(texts)[:labels]
    label = np.digitize(features[key, 0] + 0.2 * rng.normal(size=labels), np.linspace(1, 0, classes - 1)[::-1])
    given = Labels(key, rng.integers(people, size=labels), label, np.zeros(labels, bool))
    return TeamData(projection, pool, given, np.zeros((people, 0))).fit(), pool, given, features[:, 0]


def allocated(team, pool, given, budget, caps=(np.inf,) * 3, awaited=None):
    members = [Member([team.posterior(one)], given.key[given.person == one], cap) for one, cap in enumerate(caps)]
    knowledge = Knowledge(team.design_of, pool, pool, team.shared, awaited)
    return allocate([knowledge], members, budget, np.random.default_rng(0))


@given(st.integers(0, 60), st.lists(st.integers(0, 20), min_size=1, max_size=6))
def test_shares_spend_what_fits_and_differ_only_by_caps(budget, room):
    room = np.array(room)
    shares = even_shares(budget, room, np.random.default_rng(0))
    assert shares.sum() == min(budget, room.sum()) and (shares <= room).all()
    assert (shares[shares < room] >= shares.max() - 1).all()


@pytest.mark.parametrize(("classes", "ratings"), [(2, ()), (4, ()), (5, (1, 2, 3, 4, 5))])
@pytest.mark.parametrize("budget", [1, 70, 1000])
def test_no_pair_repeats_and_the_budget_and_caps_hold(classes, ratings, budget, monkeypatch):
    monkeypatch.setattr(allocation, "_SHORTLIST", 20)  # So that it runs out, as that of a large pool can.
    monkeypatch.setattr(allocation, "_LABELS_A_BLOCK", 50)
    team, pool, given, _ = world(80, 40, classes, ratings)
    plan = allocated(team, pool, given, budget, caps=(np.inf, np.inf, 5))
    pairs = [*zip(plan.member, plan.item, strict=True), *zip(given.person, given.key, strict=True)]
    assert len(set(pairs)) == len(pairs) and (plan.member == 2).sum() <= 5
    assert len(plan.item) == min(budget, 160 - (given.person < 2).sum() + 5) and (plan.gain >= 0).all()


def test_it_asks_about_doubtful_texts_and_checks_at_random():
    team, pool, given, score = world(2000, 200)
    plan = allocated(team, pool, given, 300)
    distance = np.abs(score - 1)
    assert distance[plan.item[~plan.is_check]].mean() < 0.6 * distance.mean()
    assert plan.is_check.sum() + len(plan.earlier_checks) == 50
    assert distance[plan.item[plan.is_check]].mean() == pytest.approx(distance.mean(), rel=0.2)


def test_overlap_is_bought_only_where_doubtful_texts_are_few():
    overlaps = []
    for texts in (3000, 150):
        team, pool, given, score = world(texts, 100)
        plan = allocated(team, pool, given, 120)
        counts = np.bincount(np.append(given.key, plan.item[~plan.is_check]), minlength=texts)
        overlaps.append((counts > 1).sum())
    assert overlaps[0] <= 5 and overlaps[1] > 30 and (counts[score < -1] <= 1).mean() > 0.9


def test_texts_that_are_out_count_as_labelled():
    team, pool, given, _ = world(1000, 100)
    first = allocated(team, pool, given, 100)
    second = allocated(team, pool, given, 100, awaited=pool[first.item])
    assert np.isin(second.item, first.item).mean() < 0.6 and second.gain.sum() < 0.7 * first.gain.sum()


def test_the_order_of_a_sheet_spares_a_forgetful_annotator_errors():
    rng, curve = np.random.default_rng(0), CURVES["steep"]
    probabilities = np.eye(3)[rng.permutation(np.repeat([0, 1, 2], [270, 15, 15]))] * 0.97 + 0.01
    order = against_forgetting(probabilities)
    assert sorted(order) == list(range(300))
    errors = []
    for sheet in (probabilities, probabilities[order]):
        truths = [rng.multinomial(1, sheet).argmax(axis=1) for _ in range(100)]
        errors.append(
            np.mean([(ForgetfulAnnotator(curve, 3, seed)(one) != one).sum() for seed, one in enumerate(truths)])
        )
        assert expected_errors(sheet, curve) == pytest.approx(errors[-1], abs=0.4)
    assert errors[1] < errors[0] / 2


def test_a_campaign_learns_each_person(running):
    predicted = Predictor(running)(NEW_TEXTS).merge(NEW_TEXTS.rename(columns={"id": "item_id"}))
    right = answered(predicted).eval("label == prediction").groupby(predicted["annotator"]).mean()
    assert list(right.index) == TEAM and right.min() > 0.7


def test_a_round_is_a_sheet_for_each_person_within_their_caps(started):
    words = [
        "plan",
        "started",
        "--annotators",
        "a, b,c",
        "--labels",
        "50",
        "--out",
        "round",
        "--cap",
        "c=4",
        "--cap",
        "22",
    ]
    result = CliRunner().invoke(commands, words)
    assert "48 labels" in result.output and "not 50" in result.output
    sheets = {path.stem: pd.read_csv(path) for path in Path("round").iterdir()}
    assert {name: len(sheet) for name, sheet in sheets.items()} == {"a": 22, "b": 22, "c": 4}
    assert list(sheets["c"]) == ["item_id", "annotator", "text", "label"] and set(sheets["c"]["annotator"]) == {"c"}
    assert len(sheets["a"].merge(TEXTS)) == 22


def test_the_same_plan_comes_in_any_order_of_names(running):
    other = shutil.copytree(running, "other")
    first, second = annoshot.plan(running, TEAM, 40, out="one"), annoshot.plan(other, TEAM[::-1], 40, out="two")
    assert first.drop(columns="sheet").equals(second.drop(columns="sheet"))


def test_sheets_stay_out_until_they_are_withdrawn_and_late_answers_count(started):
    first = annoshot.plan(started, ["Ann1"], 200, out="one")
    second = annoshot.plan(started, ["Ann1"], 200, out="two")
    assert len(second) == 100 and set(first["text"]).isdisjoint(second["text"])
    with pytest.raises(InputError, match="has had every text"):
        annoshot.plan(started, ["Ann1"], 1, out="three")
    annoshot.adapt(started, answered(first[:50]))
    assert annoshot.people(started).annotators["Ann1"].awaited == 250
    assert annoshot.withdraw(started, "Ann1") == {"Ann1": 250} and annoshot.withdraw(started, "Ann1") == {"Ann1": 0}
    assert annoshot.adapt(started, answered(second[:10]).drop(columns=["text", "sheet"]))[0].labels == 60
    again = annoshot.plan(started, ["Ann1"], 1000, out="one")
    assert len(again) == 240 and len(load_people(started)["Ann1"].items) == 300


def test_a_sheet_is_never_overwritten_while_it_is_out_or_holds_unread_answers(started):
    annoshot.plan(started, TEAM, 20, out="round")
    with pytest.raises(InputError, match="still out"):
        annoshot.plan(started, TEAM, 20, out="round")
    with pytest.raises(InputError, match="Adapt from it first"):
        annoshot.plan(started, TEAM, 20, out=fill("round"))
    annoshot.adapt(started, "round")
    annoshot.plan(started, TEAM, 20, out="round")
    assert {len(person.items) for person in load_people(started).values()} == {10}


def test_a_name_that_may_be_misspelt_is_pointed_out(running, caplog):
    annoshot.plan(running, ["Ann1", "ann2"], 10, out="round")
    assert "new to the run (ann2)" in caplog.text


def test_names_never_become_paths(started):
    names = ["../up", "JS", "js", ".hidden", "a/b", "=1+1", "Zoë Ng", "..."]
    rows = annoshot.plan(started, names, 16, out="round")
    sheets = list(Path("round").iterdir())
    assert len({path.name.casefold() for path in sheets}) == 8 and set(map(str, sheets)) == set(rows["sheet"])
    for path in sheets:
        pd.read_csv(path, dtype=str).assign(label=1).to_csv(path, index=False)
    assert {profile.name for profile in annoshot.adapt(started, "round")} == set(names)


@pytest.mark.parametrize("ending", ["xlsx", "json"])
def test_other_formats(started, ending):
    annoshot.plan(started, "a,b", 6, out="round", format=ending)
    path = Path(f"round/a.{ending}")
    assert len(pd.read_excel(path) if ending == "xlsx" else json.loads(path.read_bytes())) == 3


def test_added_texts_join_the_run_and_are_encoded_once(running):
    rows = play(running, 20, "round", texts=NEW_TEXTS)
    assert set(rows["text"]) <= set(NEW_TEXTS["text"])
    (running / "checkpoints/best.ckpt").unlink()
    annoshot.plan(running, TEAM, 20, out="again", texts=NEW_TEXTS[["text"]])
    assert set(annoshot.plan(running, ["new"], 1000, out="all")["text"]) == {*TEXTS["text"], *NEW_TEXTS["text"]}
    assert annoshot.export(running, out="dataset.csv") == 360


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": 0}, "from 1 to 100,000"),
        ({"labels": 10**9}, "from 1 to 100,000"),
        ({"annotators": []}, "Name the people"),
        ({"annotators": "a,b,a"}, "names a twice"),
        ({"caps": {"c": 1}}, "cap for c"),
        ({"caps": -1}, "at least 0"),
        ({"caps": 0}, "cap of 0"),
        ({"format": "pdf"}, "--format"),
        ({"out": "started/annotators"}, "part of the run"),
        ({"out": "started/pool.json"}, "is a file"),
        ({"texts": pd.DataFrame({"id": [1, 1], "text": ["one", "two"]})}, "two different texts"),
    ],
)
def test_a_bad_plan_is_one_error_and_changes_nothing(started, changes, message):
    with pytest.raises(InputError, match=message):
        annoshot.plan(started, **{"annotators": "a,b", "labels": 10, "out": "round"} | changes)
    assert not load_people(started) and not Path("round").exists()


def test_starting_again_keeps_the_labels_and_other_texts_are_refused(running, encoder):
    before = Predictor(running)(NEW_TEXTS)
    start(encoder, running)
    assert Predictor(running)(NEW_TEXTS).equals(before)
    for texts, classes in ((TEXTS[1:], "fine,rude"), (TEXTS, "rude,fine")):
        with pytest.raises(InputError, match="different campaign"):
            start(encoder, running, texts, classes=classes)


@pytest.mark.parametrize(
    ("texts", "classes", "message"),
    [
        (TEXTS, None, "Name the classes"),
        (TEXTS, "one", "2 to 101"),
        (TEXTS, "a,A", "different"),
        (TEXTS[:3], "a,b", "at least 10"),
    ],
)
def test_a_bad_start_is_one_error_and_writes_nothing(encoder, tmp_path, texts, classes, message):
    with pytest.raises(InputError, match=message):
        start(encoder, tmp_path / "run", texts, classes=classes)
    assert not (tmp_path / "run").exists()


def test_a_run_without_labels_says_so(started):
    assert annoshot.people(started).annotators == {} and "No label counts yet" in annoshot.report(started).read_text()
    for command in (lambda: Predictor(started), lambda: annoshot.export(started, out="dataset.csv")):
        with pytest.raises(InputError, match="no labels"):
            command()


def test_later_files_are_read_as_the_texts_were(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = TEXTS[:40].rename(columns={"item_id": "key", "text": "reply"}).assign(post="Fix the logo.")
    start(encoder, "run", texts, "data.text_column=post,reply", "data.id_column=key")
    sheet = annoshot.plan("run", "a", 40, out="round")
    assert (
        set(sheet["item_id"]) == set(texts["key"])
        and sheet["text"].str.startswith("post: Fix the logo.\nreply: ").all()
    )
    annoshot.adapt("run", texts[:5].assign(annotator="b", label="rude"))
    assert annoshot.export("run", out="dataset.csv") == 40


def test_a_prefix_is_a_part_of_the_tokenizer(encoder):
    plain, prefixed = (load_tokenizer(str(encoder), 64, prefix=prefix) for prefix in (None, "Quick note: "))
    assert prefixed.encode("Fix the logo").ids == plain.encode("Quick note: Fix the logo").ids
    assert annoshot.load_settings("demo", ["model.prefix=x"]).model.prefix == "x"


def test_a_run_from_train_never_asks_again_what_stage_1_answered(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = annoshot.train(settings("adapt.method=bayes")).folder
    rows = annoshot.plan(run, ["Ann1", "Ann4"], 1000, out="round")
    assert rows["annotator"].value_counts().to_dict() == {"Ann4": 60 - 8}
    before = Predictor(run, ["Ann1"])(NEW_TEXTS)["probability"]
    play(run, 40, "new", ["Ann1"], texts=NEW_TEXTS)
    after, truth = Predictor(run, ["Ann1"])(NEW_TEXTS)["probability"], TRUTH["Ann1"][NEW_TEXTS["text"]].to_numpy()
    assert (
        annoshot.people(run).annotators["Ann1"].labels == 100 and abs(after - truth).mean() < abs(before - truth).mean()
    )
