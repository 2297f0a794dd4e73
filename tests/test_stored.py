"""Folders as earlier releases left them, with simulated labels and a tiny encoder, and what those made of them.

The folders of 0.2.0 also pin the seeded results of `train`, `study` and `stream`.
"""

import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import annoshot

TRAIN = [
    *(
        "data.path=labels.csv",
        "model.encoder=encoder",
        "stage1.epochs=1",
        "stage1.lr=3e-3",
        "stage1.select_by=log_loss",
    ),
    *("adapt.k=6", "trainer.accelerator=cpu", "tracking.mode=disabled"),
]
FINETUNE = ["adapt.method=finetune", "adapt.sampler=balanced", "adapt.lr=1e-3"]
STUDY = [
    *(*TRAIN, "study.subsets=1", "study.methods=bayes,finetune", "study.samplers=informative", "study.ks=4,8"),
    *("study.workers=1", "study.baselines=multitask,pooled,no_stage1"),
]
STREAM = [
    *("data.path=stream.csv", "model.encoder=encoder", "protocol.warm_up=5", "forgetting.curves=fast"),
    *("workers=1", "seeds=2", "tracking.mode=disabled"),
]
KEEP_HEADS = "model.keep_heads=true"
SAME_SPLITS = "data.path=labels-with-splits.csv"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def enter(name):
        with tarfile.open(Path(__file__).parent / "stored" / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)

    return enter


def assert_same(file, expected, atol=1e-4):
    pd.testing.assert_frame_equal(pd.read_csv(file), pd.read_csv(expected), atol=atol)


def assert_same_stage_1(file, expected):
    """Wherever stage 2 runs again, the newcomers get today's model."""
    found, expected = pd.read_csv(file), pd.read_csv(expected)
    assert found[["item_id", "annotator", "split", "label"]].equals(
        expected[["item_id", "annotator", "split", "label"]]
    )
    pd.testing.assert_frame_equal(found.query("stage == 'mtl'"), expected.query("stage == 'mtl'"), atol=1e-4)


@pytest.mark.parametrize(("archive", "answered"), [("run-0.1.0", 4), ("folders-0.2.0", 3)])
def test_a_run_predicts_onboards_and_reports(unpack, archive, answered):
    unpack(archive)
    annoshot.predict("run", "texts.txt", out="predicted.csv")
    assert_same("predicted.csv", "expected-predict.csv")
    assert annoshot.adapt("run", "sheet.csv")[0].rows["known"] == answered
    annoshot.select("run", "newcomer", 2, out="more.csv").assign(label=1).to_csv("more.csv", index=False)
    assert annoshot.adapt("run", "more.csv")[0].labels == answered + 2
    f1 = annoshot.train("run/config.yaml").metrics["f1_overall"]
    assert f"{f1:.3f}" in annoshot.report("run").read_text()


@pytest.mark.parametrize("archive", ["run-0.1.0", "folders-0.2.0"])
def test_a_run_trains_on_with_its_own_splits_and_keeps_its_newcomers(unpack, archive):
    unpack(archive)
    annoshot.train("run/config.yaml", ["stage1.epochs=2"])
    assert_same_stage_1("run/predictions.csv", "expected-longer.csv")
    assert annoshot.adapt("run", "sheet.csv")[0].rows["new"] == 0


@pytest.mark.parametrize("archive", ["run-0.1.0", "folders-0.2.0"])
def test_a_runs_results_can_be_rebuilt(unpack, archive):
    unpack(archive)
    Path("run/metrics.json").unlink()
    Path("run/predictions.csv").rename("before.csv")
    annoshot.train("run/config.yaml")
    assert_same_stage_1("run/predictions.csv", "before.csv")
    annoshot.predict("run", "texts.txt", out="predicted.csv")
    assert set(pd.read_csv("predicted.csv")["annotator"]) == set(pd.read_csv("expected-predict.csv")["annotator"])


def test_a_checkpoint_takes_its_splits_to_another_folder(unpack):
    unpack("folders-0.2.0")
    annoshot.train(
        "custom",
        [*TRAIN, "stage1.epochs=2", KEEP_HEADS, "out=other", "checkpoint.resume_from=run/checkpoints/last.ckpt"],
    )
    assert_same_stage_1("other/predictions.csv", "expected-longer.csv")


def test_a_run_that_kept_no_fine_tuned_weights_predicts_as_it_did(unpack):
    unpack("folders-0.2.0")
    annoshot.predict("finetuned", "texts.txt", out="predicted.csv")
    assert_same("predicted.csv", "expected-finetuned.csv")


@pytest.mark.parametrize(("stored", "changes"), [("run", []), ("finetuned", FINETUNE)])
def test_a_new_run_has_the_same_seeded_results(unpack, stored, changes):
    unpack("folders-0.2.0")
    annoshot.train("custom", [*TRAIN, *changes, SAME_SPLITS, KEEP_HEADS, "out=new"])
    for name in ("predictions_unadapted.csv", *(("predictions.csv", "shots.csv") if changes else ())):
        assert_same(f"new/{name}", f"{stored}/{name}")


@pytest.mark.slow
@pytest.mark.parametrize("changes", [["out=study"], ["out=new", SAME_SPLITS, KEEP_HEADS]], ids=["continued", "new"])
def test_a_study_continues_and_a_new_one_has_the_same_seeded_results(unpack, changes):
    unpack("folders-0.2.0")
    stored = {file: file.read_bytes() for file in Path("study").rglob("*.parquet") if "fits" in file.parts}
    assert len(stored) == 17 and "17 of 17 done" in annoshot.report("study").read_text()
    cells, expected = (
        annoshot.study("custom", [*STUDY, *changes, "study.ks=4,8,9"]).cells,
        pd.read_csv("expected-cells.csv"),
    )
    assert set(cells["state"]) == {"done"}
    cells = cells[cells["k"] != 9].reset_index(drop=True)
    # Wherever a fit runs, today's model chooses the shots. A new finetune cell repeats its fit.
    same = "k == 0 and model != 'no_stage1'" if KEEP_HEADS in changes else "method != 'finetune' or k == 4"
    cells, expected = cells.query(same), expected.query(same)
    pd.testing.assert_frame_equal(cells[expected.columns], expected, atol=1e-4, check_dtype=False)
    assert all(file.read_bytes() == content for file, content in stored.items())


def test_a_stream_continues_and_a_new_one_has_the_same_seeded_results(unpack):
    unpack("folders-0.2.0")
    shutil.copy("stream/seeds/0.json", "first-seed.json")
    for out in ("stream", "new"):
        annoshot.stream("custom", [*STREAM, f"out={out}"])
        assert_same(f"{out}/summary.csv", "expected-summary.csv", atol=1e-3)
    assert Path("stream/seeds/0.json").read_bytes() == Path("first-seed.json").read_bytes()
