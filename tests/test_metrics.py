import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance
from sklearn import metrics as sk

from annoshot.core.task import Task
from annoshot.scoring.constant import always
from annoshot.scoring.scores import (
    Outcomes,
    macro_auc,
    majority_f1,
    perspectivist_error,
    score_annotators,
    soft_cross_entropy,
    soft_distance,
)
from annoshot.scoring.summary import summarise

COLUMNS = ["annotator", "label", "prediction", "probability"]


@pytest.mark.filterwarnings("ignore")
@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"), st.integers(0, 1), st.integers(0, 1), st.sampled_from([0, 0.1, 0.5, 0.7, 1.0])
        ),
        min_size=1,
        max_size=40,
    )
)
def test_scores_equal_scikit_learns_or_are_undefined(rows):
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"probability": float})
    scores = score_annotators(table)
    for name, own in table.groupby("annotator"):
        label, prediction = own["label"], own["prediction"]
        both_vary = label.nunique() == prediction.nunique() == 2
        expected = {
            "f1": sk.f1_score(label, prediction, zero_division=np.nan),
            "macro_f1": sk.f1_score(label, prediction, average="macro"),
            "precision": sk.precision_score(label, prediction, zero_division=np.nan),
            "recall": sk.recall_score(label, prediction, zero_division=np.nan),
            "mcc": sk.matthews_corrcoef(label, prediction) if both_vary else np.nan,
            "auc": sk.roc_auc_score(label, own["probability"]),
            "log_loss": sk.log_loss(label, own["probability"], labels=[0, 1]),
        }
        assert scores.loc[name, list(expected)].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-12)


def annotator(name, stage, hits, misses, true_negatives=1):
    outcomes = [(1, 1)] * hits + [(1, 0)] * misses + [(0, 0)] * true_negatives
    return pd.DataFrame([(name, *outcome, 0.5) for outcome in outcomes], columns=COLUMNS).assign(stage=stage, item_id=0)


def test_averages_leave_out_undefined_scores_and_count_them():
    table = pd.concat([annotator("a", "mtl", 1, 8), annotator("b", "fs", 2, 1), annotator("c", "fs", 0, 0)])
    summary = summarise(table.reset_index(drop=True))
    assert [summary[key] for key in ("f1_mtl", "f1_fs", "f1_overall")] == pytest.approx([0.2, 0.8, 0.5])
    assert summary["disparity"] == pytest.approx(0.18**0.5)  # With N - 1, as in the paper
    assert summary["worst_annotator"] == "a"
    assert summary["annotators"]["c"]["f1"] is None and summary["undefined"]["f1"] == 1


def test_always_positive_has_an_f1_but_no_mcc_auc_or_log_loss():
    summary = summarise(always(annotator("a", "mtl", 1, 0, true_negatives=3)))
    assert summary["f1_overall"] == pytest.approx(0.4)
    assert [summary[key] for key in ("mcc", "auc", "log_loss", "disparity", "f1_fs")] == [None] * 5


@pytest.mark.parametrize("shape", [(0.3, 3), (1, 1), (4, 1)])
def test_the_threshold_is_about_the_best_for_calibrated_probabilities(shape):
    rng = np.random.default_rng(0)
    probability = rng.beta(*shape, 20_000)
    label = rng.random(len(probability)) < probability
    best = max(sk.f1_score(label, probability > threshold) for threshold in np.linspace(0.05, 0.6, 12))
    both = np.column_stack([1 - probability, probability])
    assert sk.f1_score(label, Task(("no", "yes")).predict(both, both)["prediction"]) > best - 0.005


@pytest.mark.filterwarnings("ignore")
@given(seed=st.integers(0, 999), count=st.integers(1, 40), classes=st.integers(3, 5))
def test_scores_of_several_classes_equal_scikit_learns(seed, count, classes):
    rng, ratings = np.random.default_rng(seed), (-3, -1, 0, 0.5, 4)[:classes]
    probabilities, (label, prediction) = rng.dirichlet([1] * classes, count), rng.integers(0, classes, (2, count))
    table = Task(tuple(map(str, ratings))).table(probabilities, prediction).assign(annotator="a", label=label)
    aucs = [sk.roc_auc_score(label == own, probabilities[:, own]) for own in range(classes)]
    expected = {
        "f1": sk.f1_score(label, prediction, average="macro"),
        "precision": sk.precision_score(label, prediction, average="macro", zero_division=np.nan),
        "recall": sk.recall_score(label, prediction, average="macro", zero_division=np.nan),
        "mcc": sk.matthews_corrcoef(label, prediction) if min(len(set(label)), len(set(prediction))) > 1 else np.nan,
        "auc": np.nanmean(aucs),
        "log_loss": sk.log_loss(label, probabilities, labels=range(classes)),
        "mae": sk.mean_absolute_error(np.take(ratings, label), np.take(ratings, prediction)),
    }
    assert score_annotators(table, ratings).loc["a", list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_soft_cross_entropy_compares_each_items_mean_prediction_with_its_shares():
    table = pd.DataFrame({"item": [0, 0, 0, 1, 0], "label": [1, 1, 0, 0, 1], "probability": [0.9, 0.6, 0.3, 0.2, 0.1]})
    outcomes = Outcomes.of(table.assign(prediction=0), group=np.array([0, 0, 0, 0, 1]))
    by_hand = [-(np.log(0.6) * 2 / 3 + np.log(0.4) / 3 + np.log(0.8)) / 2, -np.log(0.1)]
    assert soft_cross_entropy(outcomes) == pytest.approx(by_hand)


@given(st.integers(0, 1000), st.sampled_from([(), (1, 2, 3), (1, 2, 4, 5)]))
def test_lewidis_scores_follow_their_definitions_item_by_item(seed, ratings):
    rng, classes = np.random.default_rng(seed), len(ratings) or 2
    chances, (label, prediction) = rng.dirichlet(np.ones(classes), 30), rng.integers(classes, size=(2, 30))
    item, values, rows = rng.integers(8, size=30), np.array(ratings or (0, 1)), []
    for own in (item == number for number in set(item)):
        given, mean = np.bincount(label[own], minlength=classes) / own.sum(), chances[own].mean(axis=0)
        soft = wasserstein_distance(values, values, given, mean) if ratings else np.abs(given - mean).sum()
        error = np.abs(values[label[own]] - values[prediction[own]]).mean() / (max(ratings) if ratings else 1)
        rows.append((soft, error, np.mean(np.flatnonzero(given == given.max()) == mean.argmax())))
    outcomes = Outcomes(np.zeros(30, int), label, prediction, chances, ratings, item)
    found = [measure(outcomes).item() for measure in (soft_distance, perspectivist_error, majority_f1)]
    assert found == pytest.approx(np.mean(rows, axis=0))


@given(st.integers(0, 1000), st.integers(2, 5))
def test_macro_auc_equals_scikit_learns(seed, classes):
    labels, chances = np.arange(30) % classes, np.random.default_rng(seed).integers(4, size=(30, classes)) / 4  # Ties
    outcomes = Outcomes(np.zeros(30, int), labels, chances.argmax(axis=1), chances)
    assert macro_auc(outcomes) == pytest.approx([sk.roc_auc_score(np.eye(classes)[labels], chances)])


def test_annotators_with_few_labels_are_counted_and_left_out():
    table = pd.concat([annotator("many", "fs", 4, 4), annotator("few", "fs", 2, 0)], ignore_index=True)
    summary = summarise(table, min_labels=5)
    assert (summary["f1_overall"], summary["too_few_labels"]) == (pytest.approx(2 / 3), 1)
    assert summary["annotators"]["few"]["f1"] == 1 and summary["pooled"]["f1"] == pytest.approx(0.75)
    assert (summary["f1_pooled"], summary["annotators_averaged"], summary["annotators_scored"]) == (0.75, 1, 2)


def test_each_rule_is_best_at_its_own_score():
    rng, ratings = np.random.default_rng(0), (0, 1, 2, 3)
    probabilities = rng.dirichlet([2, 0.4, 0.3, 0.3], 20_000)
    label = rng.multinomial(1, probabilities).argmax(axis=1)
    tasks = Task(tuple("abcd")), Task(tuple("abcd"), rule="half"), Task(tuple("abcd"), ratings, "half")
    tuned, likeliest, median = (task.predict(probabilities, probabilities)["prediction"] for task in tasks)
    assert sk.f1_score(label, tuned, average="macro") > sk.f1_score(label, likeliest, average="macro") + 0.01
    assert (likeliest == probabilities.argmax(axis=1)).all()
    assert abs(median - label).mean() < min(abs(likeliest - label).mean(), abs(tuned - label).mean())
