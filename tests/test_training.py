import json
import re

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.metrics import f1_score, log_loss

from annoshot import AnnoshotError, InputError, train
from annoshot.datamodules import Annotations, AnnotatorDataModule, BrexitDataModule
from annoshot.lightning_modules import FewShotAdaptation, MultiTaskModule
from annoshot.lightning_modules.trained_heads import frozen
from annoshot.onboarding.prediction import Predictor
from annoshot.runs.people import load_people
from support.corpora import label_rows

STAGE1 = ["Ann1", "Ann2", "Ann3"]
OUTPUTS = ["item_id", "annotator", "prediction", "probability"]


def test_the_saved_files_agree_with_each_other_and_with_scikit_learn(settings, capsys):
    folder = train(settings()).folder
    metrics, table = json.loads((folder / "metrics.json").read_text()), pd.read_csv(folder / "predictions.csv")
    assert list(table) == ["item_id", "annotator", "stage", "split", "label", "prediction", "probability"]
    assert table.groupby(["stage", "split"]).size().tolist() == [60] * 4
    test = table[table["split"] == "test"].groupby("annotator")
    f1 = test.apply(lambda own: f1_score(own["label"], own["prediction"]))
    assert {name: scores["f1"] for name, scores in metrics["annotators"].items()} == pytest.approx(f1.to_dict())
    assert [metrics[key] for key in ("f1_overall", "f1_mtl", "f1_fs", "disparity")] == pytest.approx(
        [f1.mean(), f1[STAGE1].mean(), f1.drop(STAGE1).mean(), np.std(f1, ddof=1)]
    )
    assert metrics["log_loss"] == pytest.approx(test.apply(lambda own: log_loss(own.label, own.probability)).mean())
    assert re.search(r"Unadapted *\n.*\(k = 0\) +Always positive", capsys.readouterr().out)


def test_both_stages_learn(settings):
    chosen = settings("stage1.epochs=5", "stage1.head_lr=0.03", "adapt.k=64", "adapt.epochs=25", "adapt.lr=3e-3")
    metrics = train(chosen, annotations=Annotations.from_frame(label_rows(600))).metrics
    assert metrics["f1_mtl"] > 0.9
    assert metrics["f1_fs"] > metrics["baselines"]["unadapted"]["f1_fs"] + 0.05


def test_the_seed_decides_the_result(settings):
    first, again, other = (
        train(settings(f"seed={seed}", out=out)).predictions for out, seed in {"a": 1, "b": 1, "c": 2}.items()
    )
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize("method", ["bayes", "finetune"])
@pytest.mark.parametrize("sampler", ["informative", "random", "majority", "disagreement"])
def test_only_the_counted_labels_can_change_a_prediction(settings, method, sampler):
    rows = label_rows()

    def train_flipping(flipped, out):
        annotations = Annotations.from_frame(rows.assign(label=rows["label"] ^ flipped))
        return train(
            settings(f"adapt.method={method}", f"adapt.sampler={sampler}", "adapt.rounds=2", out=out),
            annotations=annotations,
        )

    original = train_flipping(False, "original")
    keys = ["item_id", "annotator"]
    shots = rows.set_index(keys).index.isin(pd.read_csv(original.folder / "shots.csv").set_index(keys).index)
    counted = shots | (rows["annotator"].isin(STAGE1) & (rows["split"] != "test"))
    assert original.metrics["labels_used"] == counted.sum() == 3 * 80 + 3 * 8
    assert train_flipping(~counted, "unread").predictions[OUTPUTS].equals(original.predictions[OUTPUTS])
    changed = train_flipping(shots & (rows["annotator"] == "Ann4"), "shots").predictions
    change = (changed["probability"] - original.predictions["probability"]).abs().groupby(changed["annotator"]).mean()
    assert change.idxmax() == "Ann4" and (change > 0).sum() == (6 if method == "bayes" else 1)


@pytest.mark.parametrize(
    ("overrides", "per_newcomer"),
    [
        (["adapt.sampler=balanced"], 60),
        (["adapt.select_on_validation=true"], 8 + 20),
        (["adapt.sampler=balanced", "adapt.k=0"], 0),
        (["adapt.k=1000"], 60),
    ],
)
def test_labels_used_counts_what_was_read(settings, overrides, per_newcomer):
    assert train(settings(*overrides)).metrics["labels_used"] == 3 * 80 + 3 * per_newcomer


def test_the_unadapted_baseline_is_the_run_with_k_0(settings):
    adapted, plain = train(settings()), train(settings("adapt.k=0", out="plain"))
    assert (adapted.folder / "predictions_unadapted.csv").read_text() == (plain.folder / "predictions.csv").read_text()


def test_the_papers_protocol_keeps_each_newcomers_best_epoch(tiny, tmp_path):
    results = train("brexit-paper", [*tiny, "adapt.epochs=12", "adapt.lr=0.01", f"out={tmp_path}"])
    for number in (3, 4, 5):
        curve = json.loads((tmp_path / "adaptations" / f"{number}.json").read_text())["curve"]
        kept = results.metrics["validation"]["annotators"][f"Ann{number + 1}"]["f1"]
        assert kept == pytest.approx(max(epoch["val_f1"] for epoch in curve))


def test_odd_annotators_get_defined_outcomes(settings, tmp_path):
    rows = label_rows().replace({"annotator": {"Ann4": "../=[bold]x", "Ann5": "=1+1"}})
    rows = rows[~((rows["annotator"] == "Ann6") & (rows["split"] == "train"))]
    rows = rows[~((rows["annotator"] == "Ann2") & (rows["split"] != "train"))]
    rows.loc[rows["annotator"] == "=1+1", "label"] = 0
    metrics = train(settings(), annotations=Annotations.from_frame(rows)).metrics
    assert set(metrics["annotators"]) == {"Ann1", "Ann3", "../=[bold]x", "=1+1", "Ann6"}
    assert metrics["annotators"]["=1+1"]["auc"] is None
    assert metrics["annotators"]["Ann6"] == metrics["baselines"]["unadapted"]["annotators"]["Ann6"]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_with_nobody_held_out_the_few_shot_f1_is_undefined(settings):
    metrics = train(settings("stage1.annotators=null", "stage1.budget=1")).metrics
    assert metrics["f1_fs"] is None and metrics["f1_overall"] == metrics["f1_mtl"]


class Saboteur(lightning.Callback):
    """Makes the first epoch the best, and checks the mode of every module on the way."""

    def on_train_batch_start(self, trainer, module, *_):
        assert all(part.training for part in module.modules())
        if trainer.current_epoch == 1:
            torch.nn.init.normal_(module.network.heads.shared, std=5)


@pytest.mark.parametrize("checkpointing", ["default", "off", "monitored"])
def test_a_users_own_trainer_adapts_from_the_best_checkpoint(settings, tmp_path, checkpointing):
    chosen = settings()
    data = BrexitDataModule(chosen)
    module, adaptation = MultiTaskModule(chosen, data), FewShotAdaptation(chosen)
    own = [ModelCheckpoint(monitor="stage1/val_log_loss")] if checkpointing == "monitored" else []
    trainer = lightning.Trainer(
        max_epochs=2,
        accelerator="cpu",
        callbacks=[Saboteur(), adaptation, *own],
        enable_checkpointing=checkpointing != "off",
        logger=CSVLogger(tmp_path),
    )
    trainer.fit(module, datamodule=data)
    assert adaptation.results.predictions.equals(train(settings("stage1.epochs=1", out="short")).predictions)
    assert module.network.heads.shared.std() > 1  # The fitted module is untouched.
    assert "test_f1/Ann5" in pd.read_csv(f"{trainer.logger.log_dir}/metrics.csv")


def test_limited_validation_scores_only_the_texts_that_it_saw(settings):
    chosen = settings("stage1.epochs=1")
    data = AnnotatorDataModule(chosen, Annotations.from_frame(label_rows(900)))
    module = MultiTaskModule(chosen, data)
    with torch.no_grad():
        module.network.heads.shared.normal_()
    trainer = lightning.Trainer(accelerator="cpu", logger=False, limit_val_batches=1)
    logged = trainer.validate(module, datamodule=data)[0]["stage1/val_log_loss"]
    batch = next(iter(data.val_dataloader()))
    features, items = module.eval().network.encoder(batch.texts), data.annotations.items_in("val")[batch.rows]
    assert len(items) < len(data.annotations.items_in("val"))
    labels = data.validation_labels.pivot(index="item", columns="annotator", values="label").loc[items]
    heads = frozen(module.network.heads, 3)
    losses = [log_loss(labels[head], heads.probabilities(features.detach().numpy(), head)) for head in labels]
    assert logged == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stage1.annotators=Ann1,Ann9", "Unknown annotator Ann9 .* has Ann1, Ann2"),
        ("model.encoder=/no/such/encoder", "Cannot load model.encoder '/no/such/encoder'"),
        ("data.path=/no/such/corpus", "/no/such/corpus does not exist"),
        ("data.task=ofensive", "Did you mean offensive"),
        ("data.corpus=demo", "takes no data.path"),
        ("trainer.device=2", "Did you mean devices"),
        ("trainer.max_epochs=2", "Set stage1.epochs instead"),
        ("trainer.precision=8", "must be one of"),
        ("trainer.devices=0", "Lightning refuses"),
        ("trainer.accumulate_grad_batches=0", "at least 1"),
        ("trainer.num_nodes=2", "needs a launcher"),
    ],
)
def test_a_mistake_is_one_error_before_anything_is_written(settings, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train(settings(override))
    assert not list(tmp_path.iterdir())


def test_divergence_is_an_error_and_the_folder_can_be_used_again(settings):
    with pytest.raises(AnnoshotError, match="diverged"):
        train(settings("stage1.lr=1e30"))
    assert train(settings()).metrics["epochs"] == 2


def test_mixed_precision_with_clipping_stays_close_to_full_precision(settings):
    mixed, full = (
        train(settings(f"trainer.precision={precision}", "trainer.gradient_clip_val=1", out=precision)).predictions
        for precision in ("bf16-mixed", "32")
    )
    assert 0 < (mixed["probability"] - full["probability"]).abs().max() < 0.05


@pytest.mark.parametrize("method", ["bayes", "finetune"])
def test_simulated_errors_are_scored_but_never_stored_or_served(settings, method):
    chosen = "adapt.k=60", f"adapt.method={method}", "adapt.batch_size=60", "model.dropout=0"
    sound, forgetful = (train(settings(*chosen, f"adapt.forgetting={own}", out=own)) for own in ("none", "fast"))
    true, given = (pd.read_csv(results.folder / "shots.csv") for results in (sound, forgetful))
    assert true["item_id"].equals(given["item_id"]) and 0.17 < (true["label"] != given["label"]).mean() < 0.4
    differs = sound.predictions != forgetful.predictions
    assert not differs["label"].any() and differs["probability"].equals(
        (sound.predictions["stage"] == "fs") | (method == "bayes")
    )
    assert load_people(forgetful.folder) == load_people(sound.folder)
    served = [Predictor(results.folder)(["Fix the chart today."]) for results in (sound, forgetful)]
    pd.testing.assert_frame_equal(*served, atol=1e-3)
