import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from annoshot.bayes.posterior import Design, Posterior
from annoshot.bayes.prior import Prior, as_if_unseen, calibration
from annoshot.samplers import SAMPLERS, Pool


def world(seed, texts=300, parameters=5):
    """Returns texts on most of which everyone says no, and the labels of an annotator drawn from the prior."""
    rng = np.random.default_rng(seed)
    design = Design(
        rng.normal(-4, 3, texts), np.column_stack([np.full(texts, 1.5), rng.normal(0, 0.4, (texts, parameters - 1))])
    )
    return design, (rng.random(texts) < expit(design.log_odds + design.basis @ rng.normal(size=parameters))).astype(int)


def test_the_mode_is_that_of_ridge_logistic_regression():
    rng = np.random.default_rng(0)
    basis, labels = rng.normal(size=(40, 6)), rng.integers(0, 2, 40)
    expected = LogisticRegression(fit_intercept=False, tol=1e-10).fit(basis, labels).coef_[0]
    assert Posterior.fit(Design(np.zeros(40), basis), labels).mean == pytest.approx(expected, abs=1e-5)


@given(seed=st.integers(0, 999), scale=st.sampled_from([1, 30, 300]), count=st.integers(0, 30))
def test_the_fit_converges_however_surprising_the_labels(seed, scale, count):
    rng = np.random.default_rng(seed)
    shots, labels = (
        Design(scale * rng.normal(size=count), scale / 4 * rng.normal(size=(count, 3))),
        rng.integers(0, 2, count),
    )
    mean = Posterior.fit(shots, labels).mean
    assert shots.basis.T @ (labels - expit(shots.log_odds + shots.basis @ mean)) == pytest.approx(mean, abs=0.02)


def test_probabilities_are_calibrated_for_annotators_from_the_prior():
    pairs = []
    for seed in range(300):
        design, labels = world(seed)
        pairs.append((Posterior.fit(design[:16], labels[:16]).probability(design[16:]), labels[16:]))
    probability, labels = np.concatenate(pairs, axis=1)
    for low in np.arange(0, 1, 0.2):
        band = (low <= probability) & (probability < low + 0.2)
        assert labels[band].mean() == pytest.approx(probability[band].mean(), abs=0.04)


def pool_of(design, labels, asked, rounds=1):
    def ask(positions):
        asked.update(positions)
        return labels[positions]

    return Pool(np.zeros((len(labels), 2), int), ask, design, design if len(design) else world(0)[0], rounds)


@given(size=st.integers(0, 30), k=st.integers(0, 40), rounds=st.integers(1, 5), seed=st.integers(0, 99))
def test_informative_keeps_the_contract_and_reads_only_what_it_picked(size, k, rounds, seed):
    (design, labels), asked = world(seed, size), set()
    picks = SAMPLERS["informative"](pool_of(design, labels, asked, rounds), k, seed)
    assert len(set(picks)) == len(picks) == min(k, size)
    assert asked <= set(picks) and (rounds > 1 or not asked)
    assert picks.tolist() == SAMPLERS["informative"](pool_of(design, labels, set(), rounds), k, seed).tolist()


def test_a_later_round_depends_on_the_answers():
    design, labels = world(0)
    first, flipped = (
        SAMPLERS["informative"](pool_of(design, given, set(), 2), 16, 0) for given in (labels, 1 - labels)
    )
    assert first[:8].tolist() == flipped[:8].tolist() and set(first[8:]) != set(flipped[8:])


def test_informative_beats_random_with_twice_the_labels():
    def mean_loss(sampler, k):
        losses = []
        for seed in range(150):
            design, labels = world(seed)
            picks = SAMPLERS[sampler](pool_of(design[:150], labels[:150], set()), k, seed)
            probability = Posterior.fit(design[picks], labels[picks]).probability(design[150:])
            losses.append(log_loss(labels[150:], probability, labels=[0, 1]))
        return np.mean(losses)

    assert mean_loss("informative", 8) < mean_loss("random", 16)


@given(annotators=st.integers(1, 4), width=st.integers(1, 40), texts=st.integers(1, 50))
def test_a_prior_starts_from_the_mean_head_whatever_the_sizes(annotators, width, texts):
    rng = np.random.default_rng(0)
    weights, bias, features = (
        rng.normal(size=(annotators, width)),
        rng.normal(size=annotators),
        rng.normal(size=(texts, width)),
    )
    prior = Prior.learn(weights, bias, features, features[: 1 + texts // 2])
    design = prior.design(prior.coordinates(features))
    assert design.log_odds == pytest.approx((features @ weights.T + bias).mean(axis=1))
    assert np.isfinite(design.basis).all()


def test_the_prior_widens_where_the_stage_1_annotators_differ():
    features = np.random.default_rng(0).normal(size=(500, 3))
    alike = Prior.learn(np.array([[1.0, 0, 0]] * 2), np.zeros(2), features, features)
    unlike = Prior.learn(np.array([[1.0, 3, 0], [1, -3, 0]]), np.array([3.0, -3]), features, features)
    assert unlike.lean > alike.lean
    spread = np.linalg.norm(unlike.weights[1:], axis=0)
    assert spread[1] > 1.5 * spread[2] > np.linalg.norm(alike.weights[1:], axis=0)[2]


def test_overconfidence_is_undone():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 5000)
    labels = (rng.random(5000) < expit(truth)).astype(int)
    assert calibration(2 * truth + 1, np.ones(5000), labels) == pytest.approx((0.5, -1), abs=0.08)
    assert as_if_unseen(3 * truth[:, None], truth[:, None])[:, 0] == pytest.approx(2 * truth, abs=0.3)
