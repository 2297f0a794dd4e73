"""`people`: who is flagged, who is not, and excluding someone."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import annoshot
from annoshot import InputError
from annoshot.cli import commands
from annoshot.onboarding.prediction import Predictor
from annoshot.team.links import Classes, Ratings
from annoshot.team.vetting import Answers, find_flags
from support.campaigns import NEW_TEXTS, ROWS, TEAM

LINKS = [Classes(2), Classes(4), Ratings(np.array([-3.0, -1, 1, 3]))]


def simulated(link, seed, count=150, following=1.0, shift=0.0, own_view=0.0):
    rng = np.random.default_rng(seed)
    latent, axes = np.zeros((count, link.size)), rng.normal(size=(count, 10)) / np.sqrt(10)
    latent[:, : link.text_size] = 2.5 * rng.normal(size=(count, link.text_size))
    own = following * latent
    own[:, 0] += shift + own_view * axes[:, 3]
    labels = rng.multinomial(1, link.probabilities(own, np.ones(count))).argmax(axis=1)
    return Answers(link, latent, np.ones(count), axes, labels)


def share_flagged(link, flag, spoil=lambda labels, rng: None, **person):
    found = []
    for seed in range(10):
        answers = simulated(link, seed, **person)
        spoil(answers.label, np.random.default_rng(100 + seed))
        found.append(find_flags(answers) == flag)
    return np.mean(found)


@pytest.mark.parametrize("link", LINKS, ids=["binary", "classes", "ratings"])
def test_each_kind_of_carelessness_gets_its_flag(link):
    def at_random(start):
        return lambda labels, rng: np.copyto(labels[start:], rng.integers(link.classes, size=len(labels) - start))

    assert share_flagged(link, ["random"], at_random(0)) >= 0.9
    assert share_flagged(link, ["constant"], lambda labels, rng: labels.fill(1)) == 1
    assert share_flagged(link, ["inverted"], following=-1) == 1
    assert share_flagged(link, ["drifting"], at_random(150), count=300) >= 0.9


@pytest.mark.parametrize("link", LINKS, ids=["binary", "classes", "ratings"])
@pytest.mark.parametrize(
    "person", [{}, {"shift": -3}, {"following": 0.6}, {"following": 0, "own_view": 12}, {"count": 25}]
)
def test_a_strict_a_noisy_or_a_dissenting_person_is_not_flagged(link, person):
    assert share_flagged(link, [], **person) == 1


def test_drift_needs_a_known_order():
    answers = simulated(LINKS[0], 0, 300)
    answers.label[150:] = 1 - answers.label[150:]
    assert find_flags(answers) == ["drifting"] and "drifting" not in find_flags(answers, unordered=300)


@pytest.fixture
def with_coin(running):
    clean, rng = shutil.copytree(running, "clean"), np.random.default_rng(0)
    own = ROWS.query("annotator == 'Ann1'")[:150]
    annoshot.adapt(running, own.assign(annotator="coin", label=rng.integers(2, size=150)))
    return clean


def test_the_command_describes_everyone_and_flags_only_the_coin(running, with_coin):
    people = json.loads(CliRunner().invoke(commands, ["people", "running", "--json"]).output)["annotators"]
    assert {name: one["flags"] for name, one in people.items()} == dict.fromkeys(TEAM, []) | {"coin": ["random"]}
    for name, rate in ROWS.query("annotator in @TEAM").groupby("annotator")["label"].mean().items():
        assert people[name]["labels"] == 100 and people[name]["rate"] == pytest.approx(rate, abs=0.12)
        assert people[name]["likeness"] > people["coin"]["likeness"] and people[name]["closest"] != name
    assert "--exclude" in CliRunner().invoke(commands, ["people", "running"]).output


def test_the_trend_follows_the_order_in_which_labels_came(running):
    own = ROWS.query("annotator == 'Ann4'").assign(annotator="tired")
    for part in (own[200:], own[100:200], own[:100].assign(label=0)):
        annoshot.adapt(running, part)
    tired = annoshot.people(running).annotators["tired"]
    assert tired.flags == ("drifting",) and tired.trend[2] < min(tired.trend[:2]) / 2


def test_excluding_is_as_if_they_had_never_labelled_and_can_be_undone(running, with_coin):
    def dataset(run):
        annoshot.export(run, out="dataset.csv", per="label")
        return pd.read_csv("dataset.csv")

    before, predicted = dataset(running), Predictor(running)(NEW_TEXTS)
    coin = annoshot.people(running, exclude="coin").annotators["coin"]
    assert (coin.excluded, coin.labels, coin.flags) == (True, 150, ("random",))
    assert dataset(running).equals(dataset(with_coin))
    assert Predictor(running)(NEW_TEXTS).equals(Predictor(with_coin)(NEW_TEXTS))
    with pytest.raises(InputError, match="--include coin"):
        annoshot.plan(running, ["coin"], 5, out="round")
    annoshot.people(running, include=["coin"])
    assert dataset(running).equals(before) and Predictor(running)(NEW_TEXTS).equals(predicted)


def test_a_stage_1_annotator_can_be_excluded(settings, tmp_path):
    run = annoshot.train(settings("adapt.method=bayes")).folder
    before = Predictor(run)(NEW_TEXTS)
    annoshot.people(run, exclude="Ann1")
    annoshot.export(run, out=tmp_path / "dataset.csv")
    after = Predictor(run)(NEW_TEXTS)
    assert pd.read_csv(tmp_path / "dataset.csv")["labels"].sum() == 2 * 60 + 3 * 8 and "Ann1" not in set(
        after["annotator"]
    )
    assert not np.allclose(after["probability"], before.query("annotator != 'Ann1'")["probability"])
    annoshot.people(run, include="Ann1")
    assert Predictor(run)(NEW_TEXTS).equals(before)


@pytest.mark.parametrize(
    ("names", "message"), [({"exclude": "Ann9"}, "Did you mean"), ({"exclude": "Ann1", "include": "Ann1"}, "not both")]
)
def test_a_wrong_name_is_refused(running, names, message):
    with pytest.raises(InputError, match=message):
        annoshot.people(running, **names)
