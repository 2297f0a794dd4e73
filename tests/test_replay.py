"""Replaying campaigns on a labelled corpus."""

import numpy as np
import pandas as pd
import pytest

import annoshot
from annoshot import InputError
from annoshot.datamodules import Annotations
from annoshot.replays.plans import BUILT_IN
from annoshot.replays.results import ReplayResults
from annoshot.replays.trial import Corpus
from support.corpora import label_rows

ROWS = label_rows(200)


def bought(plan, rows, monkeypatch, totals=(60, 200)):
    """Returns the pairs that a plan asks for."""
    corpus, asked = Annotations.from_frame(rows), []
    features = np.random.default_rng(0).normal(size=(len(corpus.items), 8))
    real = Corpus.labels
    with monkeypatch.context() as patch:
        patch.setattr(
            Corpus, "labels", lambda self, *pairs: asked.extend(zip(*pairs, strict=True)) or real(self, *pairs)
        )
        rounds = Corpus(corpus, features, annoshot.load_settings()).replay(plan, list(totals), 0)
    assert rounds[-1]["labels"] == len(asked)
    return pd.DataFrame(asked, columns=["text", "person"]), corpus


@pytest.mark.parametrize("plan", BUILT_IN)
def test_a_plan_spends_exactly_and_reads_no_label_that_it_has_not_bought(plan, monkeypatch):
    pairs, corpus = bought(plan, ROWS, monkeypatch)
    assert len(pairs.drop_duplicates()) == 200
    ids = corpus.items["id"].to_numpy()[corpus.items_in("train")][pairs["text"]]
    paid = pd.MultiIndex.from_frame(ROWS[["item_id", "annotator"]]).isin(
        list(zip(ids, np.take(corpus.annotators, pairs["person"]), strict=True))
    )
    assert bought(plan, ROWS.assign(label=ROWS["label"].where(paid, 1 - ROWS["label"])), monkeypatch)[0].equals(pairs)


def test_the_baselines_are_what_they_are_called(monkeypatch):
    spread, same, stages = (
        bought(plan, ROWS, monkeypatch, (90, 300))[0] for plan in ("spread", "same_texts", "two_stages")
    )
    assert set(spread["text"].value_counts()) == {2, 3} and set(same["text"].value_counts()) == {6}
    assert sorted(stages["person"].value_counts()) == [16, 16, 16, 84, 84, 84]


def greedy(state, count, rng):
    return [0] * count, [0] * count


@pytest.fixture
def replay(encoder, tmp_path):
    chosen = [
        f"model.encoder={encoder}",
        f"out={tmp_path}/replay",
        "tracking.mode=disabled",
        "replay.labels=60,200,5000",
    ]
    return lambda *more: annoshot.replay("custom", [*chosen, "replay.seeds=2", *more], annotations=ROWS)


def test_a_replay_reports_and_runs_only_what_is_missing(replay):
    first = replay("replay.plans=annoshot,same_texts")
    files = {path: path.stat().st_mtime_ns for path in first.folder.glob("replays/*")}
    wider = replay()
    assert len(files) == 4 and all(path.stat().st_mtime_ns == time for path, time in files.items())
    means = wider.means.set_index(["plan", "round"])
    assert means["labels"][:, 5000].to_dict() == {"annoshot": 720, "spread": 720, "same_texts": 720, "two_stages": 408}
    assert means["log_loss"]["annoshot", 200] < means["log_loss"]["same_texts", 200]
    assert "Everyone labels the same texts" in (wider.folder / "report/index.html").read_text()
    with pytest.raises(InputError, match="different replay"):
        replay("model.pooling=first")


def test_a_plan_that_buys_a_label_twice_is_refused(replay):
    with pytest.raises(InputError, match="different labels that are open"):
        replay(f"replay.plans={__name__}:greedy")


def test_labels_to_match_are_interpolated_on_a_log_scale(tmp_path):
    losses = {"ours": [0.5, 0.4, 0.45, 0.1], "theirs": [0.6, 0.4, 0.4, 0.2]}
    rows = [(plan, 0, 10**n, 10**n, loss) for plan, own in losses.items() for n, loss in enumerate(own)]
    table = ReplayResults(
        tmp_path, pd.DataFrame(rows, columns=["plan", "seed", "round", "labels", "log_loss"])
    ).labels_to_match()
    assert table["ours"].tolist() == [1, 10, 1000] and table["theirs"].tolist() == pytest.approx(
        [10**0.5, 10, np.nan], nan_ok=True
    )
