import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from annoshot.bayes.thresholds import choose_threshold
from annoshot.lightning_modules.metrics import always_positive, score_annotators, summarise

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
            "precision": sk.precision_score(label, prediction, zero_division=np.nan),
            "recall": sk.recall_score(label, prediction, zero_division=np.nan),
            "mcc": sk.matthews_corrcoef(label, prediction) if both_vary else np.nan,
            "auc": sk.roc_auc_score(label, own["probability"]),
            "log_loss": sk.log_loss(label, own["probability"], labels=[0, 1]),
        }
        assert scores.loc[name, list(expected)].to_dict() == pytest.approx(expected, nan_ok=True, abs=1e-12)


def annotator(name, stage, hits, misses, true_negatives=1):
    outcomes = [(1, 1)] * hits + [(1, 0)] * misses + [(0, 0)] * true_negatives
    return pd.DataFrame([(name, *outcome, 0.5) for outcome in outcomes], columns=COLUMNS).assign(stage=stage)


def test_averages_leave_out_undefined_scores_and_count_them():
    table = pd.concat([annotator("a", "mtl", 1, 8), annotator("b", "fs", 2, 1), annotator("c", "fs", 0, 0)])
    summary = summarise(table.reset_index(drop=True))
    assert [summary[key] for key in ("f1_mtl", "f1_fs", "f1_overall")] == pytest.approx([0.2, 0.8, 0.5])
    assert summary["disparity"] == pytest.approx(0.18**0.5)  # With N - 1, as in the paper
    assert summary["worst_annotator"] == "a"
    assert summary["annotators"]["c"]["f1"] is None and summary["undefined"]["f1"] == 1


def test_always_positive_has_an_f1_but_no_mcc_auc_or_log_loss():
    summary = summarise(always_positive(annotator("a", "mtl", 1, 0, true_negatives=3)))
    assert summary["f1_overall"] == pytest.approx(0.4)
    assert [summary[key] for key in ("mcc", "auc", "log_loss", "disparity", "f1_fs")] == [None] * 5


@pytest.mark.parametrize("shape", [(0.3, 3), (1, 1), (4, 1)])
def test_the_threshold_is_about_the_best_for_calibrated_probabilities(shape):
    rng = np.random.default_rng(0)
    probability = rng.beta(*shape, 20_000)
    label = rng.random(len(probability)) < probability
    best = max(sk.f1_score(label, probability > threshold) for threshold in np.linspace(0.05, 0.6, 12))
    assert sk.f1_score(label, probability > choose_threshold(probability, "expected_f1")) > best - 0.005
