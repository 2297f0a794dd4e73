import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from annoshot.samplers import SAMPLERS, Pool
from annoshot.team.calibration import Calibration, as_if_unseen
from annoshot.team.odds import contrasts, from_logits, to_probabilities
from annoshot.team.posterior import Design, Posterior


def draw(rng, log_odds):
    return rng.multinomial(1, to_probabilities(log_odds)).argmax(axis=1)


def world(seed, texts=300, classes=2):
    """Returns texts that mostly get the first class, and the labels of an annotator drawn from the prior."""
    rng, size = np.random.default_rng(seed), classes - 1
    intercept, factors = np.tile(1.5 * np.eye(size), (texts, 1, 1)), rng.normal(0, 0.4, (texts, size, 4))
    logits = np.column_stack([np.zeros(texts), rng.normal(-4, 3, (texts, size))])
    design = Design.plain(from_logits(logits), np.concatenate([intercept, factors], axis=2))
    return design, draw(rng, design.at(rng.normal(size=size + 4)))


def test_two_classes_have_the_usual_log_odds():
    assert from_logits(np.array([1.0, 4.0])) == pytest.approx([3])
    assert to_probabilities(np.array([3.0])) == pytest.approx([expit(-3), expit(3)])


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_the_mode_is_that_of_ridge_logistic_regression(classes):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(60, 6)), rng.integers(0, classes, 60)
    ridge = LogisticRegression(fit_intercept=False, tol=1e-10, C=1 if classes == 2 else 0.5).fit(features, labels)
    design = Design.plain(
        np.zeros((60, classes - 1)), np.array([np.kron(np.eye(classes - 1), row) for row in features])
    )
    fitted = to_probabilities(design.at(Posterior.fit(design, labels).mean))
    assert fitted == pytest.approx(ridge.predict_proba(features), abs=1e-5)


@given(seed=st.integers(0, 999), scale=st.sampled_from([1, 10, 60]), count=st.integers(0, 30), size=st.integers(1, 3))
def test_the_fit_converges_however_surprising_the_labels(seed, scale, count, size):
    rng = np.random.default_rng(seed)
    shots = Design.plain(scale * rng.normal(size=(count, size)), scale / 4 * rng.normal(size=(count, size, 3)))
    labels = rng.integers(0, size + 1, count)
    mean = Posterior.fit(shots, labels).mean
    surprise = (np.eye(size + 1)[labels] - to_probabilities(shots.at(mean))) @ contrasts(size + 1)
    assert shots.rows.T @ surprise.ravel() == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_calibrated_for_annotators_from_the_prior(classes):
    pairs = []
    for seed in range(300):
        design, labels = world(seed, classes=classes)
        probabilities = Posterior.fit(design[:16], labels[:16]).probabilities(design[16:])
        pairs.append((probabilities[:, 1], labels[16:] == 1))
    probability, labels = np.concatenate(pairs, axis=1)
    for low in np.arange(0, 1, 0.2):
        band = (low <= probability) & (probability < low + 0.2)
        assert labels[band].mean() == pytest.approx(probability[band].mean(), abs=0.05)


def pool_of(design, labels, asked, rounds=1):
    def ask(positions):
        asked.update(positions)
        return labels[positions]

    return Pool(np.zeros((len(labels), 2), int), ask, design, design if len(design) else world(0)[0], rounds)


def test_with_many_classes_informative_scores_only_a_sample(monkeypatch):
    design, labels = world(0, texts=3000, classes=41)
    scored, evidence = [], Posterior.evidence
    monkeypatch.setattr(Posterior, "evidence", lambda self, texts: scored.append(len(texts)) or evidence(self, texts))
    picks = SAMPLERS["informative"](pool_of(design, labels, set()), 8, 0)
    assert len(set(picks)) == 8 and picks.max() > 500 and max(scored) == 500


def test_a_later_round_depends_on_the_answers():
    design, labels = world(0)
    first, flipped = (
        SAMPLERS["informative"](pool_of(design, given, set(), 2), 16, 0) for given in (labels, 1 - labels)
    )
    assert first[:8].tolist() == flipped[:8].tolist() and set(first[8:]) != set(flipped[8:])


@pytest.mark.parametrize(("classes", "random_k"), [(2, 16), (4, 10)])
def test_informative_beats_random_with_more_labels(classes, random_k):
    def mean_loss(sampler, k):
        losses = []
        for seed in range(150):
            design, labels = world(seed, classes=classes)
            picks = SAMPLERS[sampler](pool_of(design[:150], labels[:150], set()), k, seed)
            probabilities = Posterior.fit(design[picks], labels[picks]).probabilities(design[150:])
            losses.append(log_loss(labels[150:], probabilities, labels=range(classes)))
        return np.mean(losses)

    assert mean_loss("informative", 8) < mean_loss("random", random_k)


def test_overconfidence_is_undone():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, (5000, 1))
    fitted = Calibration.fit(2 * truth + 1, np.zeros(5000, int), draw(rng, truth), centres=np.ones((1, 1)))
    assert (fitted.scale, fitted.shifts.item()) == pytest.approx((0.5, -0.5), abs=0.08)
    assert as_if_unseen(3 * truth, truth) == pytest.approx(truth, abs=0.6)
