import functools
import os
import resource
import shutil
import signal

import filelock
import pytest
import torch

from annoshot import AnnoshotError, InputError, Interrupted, train
from annoshot.lightning_modules import MultiTaskModule, stage2
from annoshot.lightning_modules.checkpoints import AtomicCheckpointIO
from support.corpora import label_rows, write_brexit


def outcome(folder):
    weights = [torch.load(folder / "checkpoints" / name)["state_dict"] for name in ("last.ckpt", "best.ckpt")]
    files = [(folder / name).read_text() for name in ("predictions.csv", "metrics.json")]
    return files, [{key: value.tolist() for key, value in state.items()} for state in weights]


@pytest.fixture
def after_call(monkeypatch):
    """Runs an action after each call of a function, and returns a list that grows with the calls."""

    def hook(owner, name, action=lambda count: None):
        original, calls = getattr(owner, name), []

        @functools.wraps(original)
        def hooked(*arguments, **options):
            result = original(*arguments, **options)
            calls.append(arguments)
            action(len(calls))
            return result

        monkeypatch.setattr(owner, name, hooked)
        return calls

    return hook


def signal_at(moment, number=signal.SIGTERM):
    return lambda count: count == moment and os.kill(os.getpid(), number)


@pytest.mark.parametrize(
    "overrides", [[], ["trainer.accumulate_grad_batches=3", "stage1.imbalance=sampling"], ["stage1.batch_size=99"]]
)
def test_resuming_after_any_save_is_bit_identical(settings, tmp_path, after_call, monkeypatch, overrides):
    overrides = ["checkpoint.every_seconds=0", "stage1.epochs=3", *overrides]
    saves = after_call(
        AtomicCheckpointIO, "save_checkpoint", lambda count: shutil.copytree(tmp_path / "run", tmp_path / str(count))
    )
    expected = outcome(train(settings(*overrides)).folder)
    monkeypatch.undo()
    assert len(saves) >= 4
    for count in range(1, len(saves) + 1):
        assert outcome(train(settings(*overrides, out=str(count))).folder) == expected, count


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 2), (signal.SIGUSR1, 4), (signal.SIGINT, 5), (signal.SIGTERM, 8)]
)
def test_a_signal_saves_the_step_and_no_step_is_repeated(settings, tmp_path, after_call, number, step):
    earlier_handler = signal.getsignal(number)
    steps = after_call(MultiTaskModule, "training_step", signal_at(step, number))
    with pytest.raises(Interrupted) as stop:
        train(settings())
    assert stop.value.code == 128 + number and signal.getsignal(number) == earlier_handler
    resumed = outcome(train(settings()).folder)
    assert len(steps) == 8
    assert resumed == outcome(train(settings(out="whole")).folder)


def test_a_finished_adaptation_is_not_repeated(settings, after_call):
    runs = after_call(stage2, "adapt_annotator", signal_at(2))
    with pytest.raises(Interrupted):
        train(settings())
    resumed = outcome(train(settings()).folder)
    assert [arguments[2] for arguments in runs] == [3, 4, 4, 5]
    assert resumed == outcome(train(settings(out="whole")).folder)


def test_a_finished_run_says_so_and_writes_nothing(settings, capsys):
    folder = train(settings()).folder
    stamps = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    assert train(folder / "config.yaml").metrics["epochs"] == 2
    assert "already finished" in capsys.readouterr().out
    assert stamps == {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def test_raising_the_epochs_equals_a_run_that_was_long_from_the_start(settings):
    assert train(settings()).metrics["best_epoch"] == 2
    extended = train(settings("stage1.epochs=4"))
    assert extended.metrics["best_epoch"] > 2
    assert outcome(extended.folder) == outcome(train(settings("stage1.epochs=4", out="long")).folder)


@pytest.mark.parametrize(
    "limits",
    [
        ["trainer.max_steps=2", "trainer.max_steps=3"],
        ["trainer.max_steps=4", "trainer.max_steps=6", "trainer.max_steps=6"],
        ["trainer.max_time=00:00:00:00"] * 2,
    ],
)
def test_a_run_that_a_limit_ended_continues_as_if_it_had_not(settings, after_call, limits):
    steps = after_call(MultiTaskModule, "training_step")
    early = [train(settings(limit)) for limit in limits]
    assert not any(results.metrics["finished"] for results in early)
    assert len(steps) == (2 if "time" in limits[0] else int(limits[-1][-1]))
    resumed = outcome(train(settings()).folder)
    assert len(steps) == 8 and resumed == outcome(train(settings(out="whole")).folder)


def test_a_run_that_never_validates_trains_on_from_its_latest_weights(settings):
    train(settings("trainer.limit_val_batches=0", "stage1.epochs=1"))
    longer, whole = (train(settings("trainer.limit_val_batches=0", out=out)) for out in ("run", "whole"))
    assert longer.predictions.equals(whole.predictions)


def test_the_input_is_never_overwritten(settings, tmp_path):
    folder = train(settings()).folder
    with pytest.raises(InputError, match="shots.csv is among what this command writes"):
        label_rows().to_csv(folder / "shots.csv", index=False)
        train(settings("data.corpus=custom", f"data.path={folder}/shots.csv", "stage1.epochs=3"))


def test_the_latest_checkpoint_advances_while_the_score_worsens(settings):
    results = train(settings("stage1.epochs=8", "stage1.lr=0.03", "stage1.lr_decay=1", "adapt.k=0"))
    last, best = (
        torch.load(results.folder / "checkpoints" / name, weights_only=True) for name in ("last.ckpt", "best.ckpt")
    )
    assert last["global_step"] == 32 > best["global_step"] == 4 * results.metrics["best_epoch"]
    assert sorted(os.listdir(results.folder / "checkpoints")) == ["best.ckpt", "last.ckpt"]
    assert best["annoshot"]["format_version"] == 4 and "optimizer_states" not in best


def test_a_named_checkpoint_continues_in_another_folder_and_only_once(settings, tmp_path, after_call):
    steps = after_call(MultiTaskModule, "training_step", lambda count: count in (5, 7) and signal_at(count)(count))
    named = f"checkpoint.resume_from={tmp_path / 'run/checkpoints/last.ckpt'}"
    for chosen in (settings(), settings(named, out="other")):
        with pytest.raises(Interrupted):
            train(chosen)
    resumed = outcome(train(settings(named, out="other")).folder)
    assert len(steps) == 8
    assert resumed == outcome(train(settings(out="whole")).folder)


def test_a_named_checkpoint_allows_another_stage_2_but_not_another_stage_1(settings, after_call):
    checkpoints = train(settings()).folder / "checkpoints"
    named, steps = f"checkpoint.resume_from={checkpoints}/last.ckpt", after_call(MultiTaskModule, "training_step")
    assert train(settings(named, "adapt.k=3", out="k3")).metrics["labels_used"] == 249 and not steps
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train(settings(named, "seed=1", out="other"))
    with pytest.raises(InputError, match="only weights"):
        train(settings(named.replace("last.ckpt", "best.ckpt"), out="other"))


def test_changed_settings_and_data_are_refused_by_name(settings, tmp_path):
    train(settings())
    for change, message in {
        "adapt.k=4": "adapt.k was 8 and is now 4",
        "stage1.epochs=1": "stage1.epochs was 2 and is now 1",
        "trainer.gradient_clip_val=1": "trainer.gradient_clip_val was None and is now 1",
        f"data.path={write_brexit(tmp_path / 'other', label_rows().assign(label=1))}": "data's .* changed",
    }.items():
        with pytest.raises(InputError, match=message):
            train(settings(change))
    assert train(settings(f"data.path={write_brexit(tmp_path / 'moved', label_rows())}")).metrics


@pytest.mark.parametrize(
    "name", ["config.yaml", "predictions.csv", "shots.csv", "pool.json", "aliases.csv", "annotators"]
)
def test_someone_elses_files_are_not_overwritten(settings, tmp_path, name):
    (tmp_path / name).write_text("mine: true")
    with pytest.raises(InputError, match=name):
        train(settings(out=""))
    assert (tmp_path / name).read_text() == "mine: true"


def test_a_folder_in_use_is_refused(settings, tmp_path):
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(InputError, match="Another process"):
        train(settings())


@pytest.mark.parametrize("name", ["last.ckpt", "best.ckpt"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted"])
def test_a_damaged_checkpoint_is_named_and_kept(settings, name, damage):
    file = train(settings("stage1.epochs=1")).folder / "checkpoints" / name
    content = bytearray(file.read_bytes())
    weights = torch.load(file)["state_dict"]["network.heads.shared"].numpy().tobytes()
    content[content.index(weights)] ^= 1
    content = content[:5000] if damage == "cut" else content
    file.unlink() if damage == "deleted" else file.write_bytes(content)
    with pytest.raises(InputError, match=f"{name} (is damaged|does not exist)"):
        train(settings())
    assert damage == "deleted" or file.read_bytes() == content


def test_a_failed_write_is_an_error_and_keeps_the_last_checkpoint(settings):
    file = train(settings("stage1.epochs=1")).folder / "checkpoints" / "last.ckpt"
    content, limits = file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) * 3 // 4, limits[1]))
    try:
        with pytest.raises(AnnoshotError, match="Cannot write .*last.ckpt: File too large"):
            train(settings())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_bytes() == content and len(os.listdir(file.parent)) == 2
    assert outcome(train(settings()).folder) == outcome(train(settings(out="whole")).folder)
