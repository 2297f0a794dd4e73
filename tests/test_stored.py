"""A run folder as release 0.1.0 left it, with simulated labels and a tiny encoder, and what that release made of it."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import annoshot


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "stored" / "run-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_same(file, expected):
    pd.testing.assert_frame_equal(pd.read_csv(file), pd.read_csv(expected), atol=1e-4)


def test_it_predicts_onboards_and_reports():
    annoshot.predict("run", "texts.txt", out="predicted.csv")
    assert_same("predicted.csv", "expected-predict.csv")
    annoshot.select("run", "newcomer", 2, out="more.csv").assign(label=1).to_csv("more.csv", index=False)
    assert annoshot.adapt("run", "more.csv")[0].labels == 6
    f1 = annoshot.train("run/config.yaml").metrics["f1_overall"]
    assert f"{f1:.3f}" in annoshot.report("run").read_text()


def test_it_trains_on():
    annoshot.train("run/config.yaml", ["stage1.epochs=2"])
    assert_same("run/predictions.csv", "expected-longer.csv")


def test_its_results_are_rebuilt_from_its_adaptations():
    Path("run/metrics.json").unlink()
    Path("run/predictions.csv").rename("before.csv")
    saved = {file: file.read_bytes() for file in Path("run/adaptations").iterdir()}
    annoshot.train("run/config.yaml")
    assert_same("run/predictions.csv", "before.csv")
    assert len(saved) == 2 and all(file.read_bytes() == content for file, content in saved.items())
