"""What every adapter and every kind of head must do: the built-in ones, and the manual's own."""

import shutil
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

from annoshot import InputError, adapt, predict, train
from annoshot.core.task import Task
from annoshot.datamodules import Annotations, AnnotatorDataModule
from annoshot.lightning_modules import Adapter, AnnotatorHeads, FewShotAdaptation, MultiTaskModule, Shots, Texts
from annoshot.lightning_modules.adapters.contract import ADAPTERS, AdaptedModel
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.question_heads import build_heads
from annoshot.lightning_modules.trained_heads import calibrated, frozen, mean_head
from annoshot.onboarding.prediction import Predictor
from annoshot.team.calibration import Calibration
from annoshot.team.odds import from_logits
from support.corpora import label_rows
from support.manual import OWN_ADAPTER, OWN_HEADS, OWN_SAMPLER, code
from support.processes import ANNOSHOT, run

pytestmark = pytest.mark.usefixtures("own_methods")
ROWS = label_rows(150, 5)
RATED = ROWS.assign(label=ROWS["label"] + ROWS["text"].str.contains("idiot|useless|lazy|fool"))
TEXTS = ROWS.query("split == 'test'")[["item_id", "text"]].drop_duplicates()
OUTPUTS = ["item_id", "annotator"]


@pytest.fixture(
    scope="module",
    params=[(adapter, heads) for adapter in [*ADAPTERS, OWN_ADAPTER] for heads in ("auto", OWN_HEADS)],
    ids="-".join,
)
def trained(request, tiny, tmp_path_factory, own_methods):
    """Runs with the manual's heads have three classes."""
    adapter, heads = request.param
    labels = Annotations.from_frame(ROWS) if heads == "auto" else Annotations.from_frame(RATED, ("a", "b", "c"))
    chosen = f"adapt.method={adapter}", f"model.heads={heads}", "adapt.lr=3e-3", "stage1.head_lr=0.02"
    return train("brexit", [*tiny, *chosen, f"out={tmp_path_factory.mktemp('run')}"], annotations=labels)


def assert_serves_what_was_scored(results, folder):
    predict(results.folder, TEXTS, out=folder / "served.csv")
    served, scored = pd.read_csv(folder / "served.csv"), pd.read_csv(results.folder / "predictions.csv")
    served, scored = (
        table.sort_values(OUTPUTS, ignore_index=True) for table in (served, scored.query("split == 'test'"))
    )
    pd.testing.assert_frame_equal(served, scored[list(served)], atol=1e-5)


def test_predict_on_the_test_texts_gives_the_runs_predictions(trained, tmp_path):
    assert_serves_what_was_scored(trained, tmp_path)
    unadapted = pd.read_csv(trained.folder / "predictions_unadapted.csv")
    assert (abs(unadapted["probability"] - trained.predictions["probability"]) > 0.01).any()


def test_an_adapter_forgets_earlier_calls_and_its_state_survives_the_disk(trained, tmp_path):
    (model,) = FittedModel.load(trained.folder)
    texts, classes = Texts(model, TEXTS["text"].tolist()), len(model.panel.task.classes)
    stage1 = model.network.features(texts.strings)

    def fit(label):
        shots = Shots(Texts(model, texts.strings[:8]), np.full(8, label), np.zeros((8, classes - 1)), seed=0)
        return model.adapt(shots)[0]

    first, opposite, again = fit(1), fit(0), fit(1)
    expected = first.probabilities(texts)
    assert expected[:, 1].mean() > opposite.probabilities(texts)[:, 1].mean() + 0.02
    first.save(tmp_path / "model.npz")
    for same in (again, AdaptedModel.load(tmp_path / "model.npz", FittedModel.load(trained.folder)[0].adapter)):
        assert np.array_equal(same.probabilities(texts), expected) and np.array_equal(same.thresholds, first.thresholds)
    assert np.array_equal(model.network.features(texts.strings), stage1)


def test_later_labels_change_one_person_or_else_the_team_and_leave_one_model_each(trained, tmp_path):
    folder, texts = Path(shutil.copytree(trained.folder, tmp_path / "run")), TEXTS["text"].tolist()
    before, models = Predictor(folder)(texts), set(folder.glob("annotators/*.npz"))
    adapt(folder, pd.DataFrame({"text": texts[:12], "label": trained.metrics["classes"][0]}), "Ann4")
    changed = Predictor(folder)(texts)["probability"] != before["probability"]
    model, after = FittedModel.load(folder)[0], set(folder.glob("annotators/*.npz"))
    with_team = {"Ann4", "Ann5"} if model.panel.keep_heads else set(before["annotator"])
    assert set(before["annotator"][changed]) == (with_team if model.learns_jointly else {"Ann4"})
    assert len(after) == len(models) and len(after - models) == (0 if model.learns_jointly else 1)


@pytest.mark.parametrize("name", ["auto", "linear", OWN_HEADS])
@pytest.mark.parametrize("classes", [2, 4])
def test_heads_are_seeded_and_evaluate_as_their_forward_does(name, classes):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 50, (3, classes))
    task = Task(tuple("abcd"[:classes]), (1, 2, 3, 5) if classes == 4 else ())
    heads, same, other = (build_heads(name, [task], counts, 8, 100, seed) for seed in (0, 0, 1))
    features = torch.from_numpy(rng.normal(size=(20, 8))).float()

    def log_odds(module, head):
        return from_logits(module(features, torch.full((20,), head)).detach().double().numpy())

    assert np.array_equal(log_odds(heads, 1), log_odds(same, 1)) and not np.allclose(
        log_odds(heads, 1), log_odds(other, 1)
    )
    for weights in heads.parameters():
        weights.data += torch.from_numpy(rng.normal(0, 0.3, weights.shape))
    own = np.array([log_odds(heads, head) for head in range(3)])
    calibration = Calibration(0.7, rng.normal(size=(3, classes - 1)))
    arrays, expected = frozen(calibrated(heads, calibration), 3), 0.7 * own + calibration.shifts[:, None]
    assert np.allclose([arrays.log_odds(features.numpy(), head) for head in range(3)], expected, atol=1e-5)
    assert np.allclose(arrays.mean().log_odds(features.numpy()), expected.mean(axis=0), atol=1e-5)
    assert np.allclose(log_odds(mean_head(heads, 3), 0), own.mean(axis=0), atol=1e-5)


class Reversed(AnnotatorHeads):
    def forward(self, features, annotator):
        return -super().forward(features, annotator)


def test_a_subclass_put_into_the_network_is_scored_and_served_by_its_own_forward(settings, tmp_path):
    chosen = settings("stage1.head_lr=0.03", "stage1.calibrate=false", "adapt.method=bayes")
    data = AnnotatorDataModule(chosen, Annotations.from_frame(ROWS))
    module, adaptation = MultiTaskModule(chosen, data), FewShotAdaptation(chosen)
    module.network.heads = Reversed(3, 2, module.network.encoder.width)
    trainer = lightning.Trainer(
        max_epochs=1, accelerator="cpu", callbacks=adaptation, logger=False, enable_checkpointing=False
    )
    trainer.fit(module, datamodule=data)
    labels = data.validation_labels
    features = module.network.encoder.encode(data.tokens, labels["item"].to_numpy())
    own = module.network.heads(features, torch.tensor(labels["annotator"].to_numpy())).double().softmax(dim=1).detach()
    expected = log_loss(labels["label"], own)
    assert trainer.callback_metrics["stage1/val_log_loss"].item() == pytest.approx(expected, abs=1e-4)
    scored = adaptation.results.predictions.query("split == 'val' and stage == 'mtl'")
    assert log_loss(scored["label"], scored["probability"]) == pytest.approx(expected, abs=1e-4)
    assert_serves_what_was_scored(adaptation.results, tmp_path)


def test_fine_tuned_weights_take_a_byte_each_and_too_many_are_refused_first(settings, tmp_path):
    with pytest.raises(InputError, match=r"for 3 newcomers. Allow it with checkpoint.max_adapted_gb=1\b"):
        train(settings("checkpoint.max_adapted_gb=1e-6"))
    assert not list(tmp_path.iterdir())
    folder = train(settings("checkpoint.max_adapted_gb=1")).folder
    weights = FittedModel.load(folder)[0].network.network.encoder.state_dict().values()
    for file in (files := list(folder.glob("annotators/*.npz"))):
        assert sum(array.nbytes for array in np.load(file).values()) < 1.2 * sum(map(torch.numel, weights))
    files[0].unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        Predictor(folder)(["Fix it."])


def repeating(pool, k, seed):
    return [0] * k


class Unnormalised(Adapter):
    def fit(self, shots):
        return {}

    def probabilities(self, state, texts):
        return np.ones((len(texts), 2))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("adapt.sampler=no_such_module:pick", "Cannot import adapt.sampler no_such_module:pick: No module"),
        ("adapt.sampler=my_methods.least_certain", "or your own as package.module:Name"),
        ("adapt.sampler=math:sqrt", "must be a function of pool, k and seed"),
        (f"adapt.sampler={__name__}:repeating", "must return 8 distinct positions"),
        ("adapt.method=my_methods:Nearest", "has no attribute 'Nearest'"),
        (f"adapt.method={OWN_HEADS}", "must be a subclass of annoshot.lightning_modules.Adapter"),
        ("adapt.method=annoshot.lightning_modules:Adapter", "must define fit and probabilities"),
        (f"adapt.method={__name__}:Unnormalised", "rows that sum to 1"),
        (f"model.heads={OWN_ADAPTER}", "must be a subclass of annoshot.lightning_modules.Heads"),
    ],
)
def test_a_broken_contract_is_one_clear_error(settings, override, message):
    assert __name__ in sys.modules
    with pytest.raises(InputError, match=message):
        train(settings(override, "stage1.epochs=1"))


@pytest.mark.slow
@pytest.mark.thorough
def test_the_manuals_methods_run_on_two_ranks_and_in_a_studys_workers(encoder, own_methods, tmp_path):
    shutil.copy(own_methods / "my_methods.py", tmp_path)
    tiny = f"model.encoder={encoder} model.dropout=0 stage1.epochs=1 trainer.accelerator=cpu tracking.mode=disabled"
    one_rank, study = code("extending.md", "sh").replace(" demo ", f" demo {tiny} ").splitlines()
    run([ANNOSHOT, *one_rank.split()[1:], "trainer.devices=2"], cwd=tmp_path)
    alone = train("demo", [*one_rank.split()[3:], f"out={tmp_path / 'alone'}"]).predictions
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "runs/mine/predictions.csv"), alone, atol=1e-3)
    run([ANNOSHOT, *study.split()[1:], f"model.heads={OWN_HEADS}", "study.workers=1"], cwd=tmp_path)
    cells = pd.read_csv(tmp_path / "runs/demo-study/report/cells.csv").query("k == 8")
    assert cells["log_loss"].nunique() == 4 and {OWN_SAMPLER, OWN_ADAPTER} <= {*cells["sampler"], *cells["method"]}
