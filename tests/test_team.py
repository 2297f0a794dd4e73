"""The team's model, on labels that are simulated from known parameters."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit

from annoshot.team.fitting import fit_team
from annoshot.team.labels import Items, Labels
from annoshot.team.links import Classes, Ratings
from annoshot.team.odds import from_logits, to_probabilities
from annoshot.team.posterior import Posterior
from annoshot.team.projection import Projection

AXES = 10


def scale(points):
    return Ratings.like(np.full((1, points), 1 / points), 2.0)


def world(seed=0, people=60, texts=1500, each=100, lean_sd=1.0, shared_sd=2.0, item_sd=1.0, taste_sd=0.0):
    """Returns texts, and who judges which with what log-odds. The first 200 texts get no label."""
    rng = np.random.default_rng(seed)
    axes = rng.normal(size=(texts, AXES)) / np.sqrt(AXES)
    position = axes @ rng.normal(0, shared_sd, AXES) + rng.normal(0, item_sd, texts)
    leans, tastes = rng.normal(0, lean_sd, people), rng.normal(0, taste_sd, people)
    person = np.repeat(np.arange(people), each)
    item = np.concatenate([200 + rng.permutation(texts - 200)[:each] for _ in range(people)])
    truth = position[:, None] + leans + np.sqrt(AXES) * axes[:, :1] * tastes
    return SimpleNamespace(rng=rng, axes=axes, leans=leans, truth=truth, item=item, person=person)


def answers(w):
    return (w.rng.random(len(w.item)) < expit(w.truth[w.item, w.person])).astype(np.int64)


def coordinates(w, link):
    return np.hstack([np.zeros((len(w.axes), link.size)), w.axes]).astype(np.float32)


def fit(w, label, link=None, groups=None, rows=slice(None)):
    link, labels = link or Classes(2), Labels(w.item, w.person, label, np.zeros(len(label), bool))[rows]
    groups = np.zeros((w.person.max() + 1, 0)) if groups is None else groups
    return fit_team(link, Items(np.arange(len(w.axes)), coordinates(w, link)), labels, groups, 2.0)


def unlabelled(team, w):
    return team.design(coordinates(w, team.link)[:200])


@pytest.mark.parametrize("link", [Classes(2), Classes(4), scale(3), scale(6), scale(101)], ids=lambda own: own.classes)
def test_a_links_gradient_and_information_are_those_of_its_probabilities(link):
    rng, count = np.random.default_rng(0), link.classes
    latent, tilt, labels, variance = rng.normal(size=link.size), rng.normal(size=(1, count)), np.arange(count), 1.5
    score = link.score(np.tile(latent, (count, 1)), np.full(count, variance), labels, tilt)
    slopes = approx_fprime(latent, lambda at: np.log(link.probabilities(at[None], np.array([variance]), tilt)[0]))
    assert score.gradient == pytest.approx(slopes.reshape(count, -1), abs=1e-5)
    assert score.information[0] == pytest.approx(score.gradient.T * score.probabilities[0] @ score.gradient)


@pytest.mark.parametrize("link", [Classes(3), scale(6), scale(101)], ids=lambda own: own.classes)
def test_a_heads_prediction_becomes_the_latent_numbers_that_give_it(link, monkeypatch):
    monkeypatch.setattr("annoshot.team.links._STYLE_RIDGE", 0.05)
    latent = np.random.default_rng(0).normal(size=(20, link.size)) * [2, *[0.2] * (link.size - 1)]
    wanted = link.probabilities(latent, np.full(20, 2.0))
    found = link.probabilities(link.latent_of(from_logits(np.log(wanted)), 2.0), np.full(20, 2.0))
    assert np.abs(found - wanted).sum(axis=1).max() < 0.15


@pytest.mark.parametrize(("lean_sd", "item_sd"), [(0.3, 1.5), (2.0, 0.3)])
def test_the_spreads_are_learnt_from_the_labels(lean_sd, item_sd):
    w = world(people=150, lean_sd=lean_sd, item_sd=item_sd)
    team = fit(w, answers(w))
    assert np.sqrt(team.population.covariance[0, 0]) == pytest.approx(w.leans.std(), abs=0.25)
    assert np.sqrt(team.shared.item_variances[0]) == pytest.approx(item_sd, abs=0.25)


def test_90_percent_intervals_cover_peoples_intercepts_and_the_items_positions():
    w = world(people=400, each=30)
    team = fit(w, answers(w))
    people = np.abs(team.means[:, 0] - (w.leans - w.leans.mean())) / np.sqrt(team.covariances[:, 0, 0])
    items = np.abs(team.positions[:, 0] - w.truth.mean(axis=1)[team.keys]) / np.sqrt(team.variances)
    assert 0.85 <= (people < 1.645).mean() <= 0.95 and 0.85 <= (items < 1.645).mean() <= 0.95


def test_others_labels_sharpen_a_text_only_when_its_key_is_given():
    w = world(item_sd=2)
    team, keys = fit(w, answers(w)), np.arange(len(w.axes))
    helped, alone = (team.design(coordinates(w, team.link), own).latent[:, 0] for own in (keys, None))
    errors = [np.mean((own - w.truth.mean(axis=1))[200:] ** 2) for own in (helped, alone)]
    assert errors[0] < errors[1] / 2 and np.array_equal(helped[:200], alone[:200])


def test_a_few_labels_from_each_of_many_teach_the_shared_part():
    w = world(people=300, each=4)
    team = fit(w, answers(w))
    assert np.corrcoef(unlabelled(team, w).latent[:, 0], w.truth[:200].mean(axis=1))[0, 1] > 0.8


def test_16_labels_change_how_a_newcomer_ranks_texts_along_what_divides_the_others():
    w = world(shared_sd=0.7, item_sd=0.5, taste_sd=2.5)
    label = answers(w)
    team, gains = fit(w, label, rows=w.person < 40, groups=np.zeros((40, 0))), []
    for person in range(40, 60):
        rows, texts = np.flatnonzero(w.person == person)[:16], unlabelled(team, w)
        shots = team.design(coordinates(w, team.link)[w.item[rows]], w.item[rows])
        beliefs = Posterior.fit(shots, label[rows]), texts.prior
        after, before = (np.corrcoef(w.truth[:200, person], texts.at(own.mean)[:, 0])[0, 1] for own in beliefs)
        gains.append(after - before)
    assert np.mean(gains) > 0.15


def test_a_group_shapes_a_newcomers_prior_only_if_its_members_are_alike():
    w = world(lean_sd=0.3)
    groups = np.hstack([np.eye(2)[np.arange(60) % 2], np.eye(2)[np.arange(60) // 30]])
    w.truth += 2 * groups[:, 0]
    population = fit(w, answers(w), groups=groups).population
    first, second, other = (
        population.prior(np.array(own, float)) for own in ([1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1])
    )
    assert first.mean[0] - second.mean[0] == pytest.approx(2, abs=0.4) and abs(first.mean[0] - other.mean[0]) < 0.3
    assert population.prior().covariance[0, 0] > first.covariance[0, 0] + 0.5


def test_slips_are_not_taken_for_an_opinion_nor_a_minority_view_for_slips():
    w = world(each=300, lean_sd=0.5)
    w.truth -= 2.5
    w.truth[:, 1] += 4
    label = answers(w)
    slipped = (w.person == 0) & (w.rng.random(len(label)) < 0.5)
    label[slipped] = w.rng.integers(2, size=slipped.sum())
    team = fit(w, label)
    rates = [team.posterior(person).probabilities(unlabelled(team, w))[:, 1].mean() for person in (0, 1)]
    assert team.slip_rates[0] > 0.3 and team.slip_rates[1:].max() < 0.15
    assert rates == pytest.approx(expit(w.truth[:200, :2]).mean(axis=0), abs=0.07)
    assert label[w.person == 0].mean() > rates[0] + 0.1
    without = fit(w, label, rows=w.person < 59, groups=np.zeros((59, 0)))
    rows = np.flatnonzero(w.person == 59)
    noisy = np.where(w.rng.random(300) < 0.5, w.rng.integers(2, size=300), label[rows])
    alone = Posterior.fit(without.design(coordinates(w, team.link)[w.item[rows]], w.item[rows]), noisy)
    assert alone.probabilities(unlabelled(without, w))[:, 1].mean() == pytest.approx(label[rows].mean(), abs=0.08)


@pytest.mark.parametrize("points", [5, 101])
def test_each_persons_use_of_a_scale_is_learnt(points):
    w = world(people=30, each=150, lean_sd=0.2)
    stretch = np.where(w.person % 2, 0.25, 1.5)  # Half of them keep to the middle.
    label = (points * expit(stretch * (w.truth[w.item, w.person] + w.rng.logistic(size=len(w.item))))).astype(np.int64)
    team = fit(w, label.clip(0, points - 1), scale(points))
    predicted = np.array([team.posterior(person).probabilities(unlabelled(team, w)) for person in range(30)])
    is_end = np.abs((np.arange(points) + 0.5) / points - 0.5) > 0.3
    for odd in (0, 1):
        used = is_end[label.clip(0, points - 1)[w.person % 2 == odd]].mean()
        assert predicted[odd::2][:, :, is_end].sum(axis=2).mean() == pytest.approx(used, abs=0.08)
    assert np.corrcoef(predicted[0] @ np.arange(points), w.truth[:200, 0])[0, 1] > 0.8


def test_unordered_classes_are_learnt_and_calibrated():
    w = world(people=20, each=300)
    logits = (w.axes @ w.rng.normal(0, 2, (AXES, 4)))[:, None] + w.rng.normal(size=(20, 4))
    truth = to_probabilities(from_logits(logits))
    team = fit(w, w.rng.multinomial(1, truth[w.item, w.person]).argmax(axis=1), Classes(4))
    found = np.stack([team.posterior(person).probabilities(unlabelled(team, w)) for person in range(20)], axis=1)
    assert np.abs(found - truth[:200]).mean() < 0.04


def test_a_sample_of_the_texts_gives_the_curvature_where_there_are_many(monkeypatch):
    w = world(texts=4000)
    label = answers(w)
    exact = fit(w, label)
    monkeypatch.setattr("annoshot.team.shared._MOST_TEXTS_FOR_CURVATURE", 1000)
    assert fit(w, label).shared.weights == pytest.approx(exact.shared.weights, abs=0.08)


@given(
    seed=st.integers(0, 99),
    classes=st.sampled_from([2, 3, 8]),
    ordered=st.booleans(),
    people=st.integers(1, 4),
    texts=st.integers(1, 12),
    used_classes=st.integers(1, 8),
    size=st.sampled_from([0, 1, 1000]),
)
def test_any_few_labels_give_proper_probabilities_whatever_their_order(
    seed, classes, ordered, people, texts, used_classes, size
):
    rng, link = np.random.default_rng(seed), scale(classes) if ordered and classes > 2 else Classes(classes)
    features, log_odds = size * rng.normal(size=(texts, 5)), rng.normal(0, 5 * (seed % 2), (texts, classes - 1))
    keys, count = np.arange(texts), people * texts
    items = Items(keys, Projection.learn(link, features, log_odds, keys, tuned=True).coordinates(features, log_odds))
    label = rng.integers(min(classes, used_classes), size=count)
    labels = Labels(np.tile(keys, people), np.repeat(np.arange(people), texts), label, np.full(count, seed % 2 == 1))
    first, second = (
        fit_team(link, items, own, np.zeros((people, 0)), 2.0) for own in (labels, labels[rng.permutation(count)])
    )
    probabilities = first.posterior(0).probabilities(first.design(items.coordinates, keys))
    assert (probabilities > 0).all() and probabilities.sum(axis=1) == pytest.approx(1)
    assert np.array_equal(first.means, second.means)
