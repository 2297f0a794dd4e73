"""Real gloo processes, started the ways that users start them."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest
import torch

from annoshot import InputError, load_settings, train
from annoshot.lightning_modules import Results
from support.corpora import label_rows, write_mfsc
from support.faults import kill_and_resume
from support.processes import ANNOSHOT, BIN, Job, free_port, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def uneven(tiny, tmp_path_factory):
    """Overrides for sparse labels and steps of five texts, so ranks lack annotators and sometimes texts."""
    corpus = write_mfsc(tmp_path_factory.mktemp("sparse"), label_rows(70).sample(frac=0.6, random_state=0))
    return [*tiny, "data.corpus=mfsc", f"data.path={corpus}", "model.dropout=0", "stage1.batch_size=5"]


@pytest.fixture(scope="module")
def one_rank(uneven, tmp_path_factory):
    return train("brexit", [*uneven, f"out={tmp_path_factory.mktemp('one')}"])


def assert_same_experiment(folder, expected):
    results = Results.load(folder)
    pd.testing.assert_frame_equal(results.predictions, expected.predictions, atol=1e-4)
    assert results.metrics["labels_used"] == expected.metrics["labels_used"]
    found, wanted = (torch.load(next(out.rglob("best.ckpt"))) for out in (folder, expected.folder))
    assert found["global_step"] == wanted["global_step"]
    assert found["annoshot"]["validation"] == pytest.approx(wanted["annoshot"]["validation"], abs=1e-4, nan_ok=True)


def assert_same_gradients(folder, expected):
    """Adam's steps hide a wrongly scaled gradient, but its running mean of the gradients does not."""
    found, wanted = (
        [
            state["exp_avg"]
            for state in torch.load(out / "checkpoints/last.ckpt")["optimizer_states"][0]["state"].values()
        ]
        for out in (folder, expected.folder)
    )
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-3)


@pytest.mark.thorough
def test_four_ranks_with_accumulation_are_the_same_experiment(uneven, one_rank, tmp_path):
    command = [ANNOSHOT, "train", "brexit", *uneven, "trainer.devices=4", "trainer.accumulate_grad_batches=2"]
    output = run(command, cwd=tmp_path)
    assert "4 × cpu" in output and output.count("Worst annotator:") == 1
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")] == ["runs/brexit"]
    assert_same_experiment(tmp_path / "runs/brexit", one_rank)
    assert_same_gradients(tmp_path / "runs/brexit", one_rank)


def test_torchrun_continues_a_run_that_began_on_one_device(uneven, one_rank, tmp_path):
    train("brexit", [*uneven, f"out={tmp_path}", "stage1.epochs=1"])
    launcher = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    assert "2 × cpu" in run([*launcher, "-m", "annoshot", "train", "brexit", *uneven, f"out={tmp_path}"])
    assert_same_experiment(tmp_path, one_rank)
    assert_same_gradients(tmp_path, one_rank)


def slurm_variables(rank, tasks, nodes):
    numbers = {"NTASKS": tasks, "NNODES": nodes, "PROCID": rank, "JOB_ID": 7, "STEP_ID": 0}
    numbers |= {"NODEID": rank // (tasks // nodes), "LOCALID": rank % (tasks // nodes), "NODELIST": "127.0.0.1"}
    return {f"SLURM_{name}": str(value) for name, value in numbers.items()}


def test_two_slurm_nodes_are_the_same_experiment(uneven, one_rank, tmp_path):
    command, port = [ANNOSHOT, "train", "brexit", *uneven, f"out={tmp_path}"], {"MASTER_PORT": str(free_port())}
    named = {"SLURM_JOB_NAME": "interactive"}  # As under salloc
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job(command, slurm_variables(rank, 2, 2) | port | named)) for rank in range(2)]
        assert [job.finish() for job in jobs] == [0, 0], jobs[0].output
    assert "2 × cpu" in jobs[0].output and "F1" not in jobs[1].output
    assert_same_experiment(tmp_path, one_rank)


@pytest.mark.thorough
def test_a_users_own_ddp_trainer_outwaits_its_timeout(uneven, one_rank, tmp_path):
    output = run([sys.executable, Path(__file__).parent / "support/own_trainer.py", *uneven, f"out={tmp_path}"])
    for line in ("0 adapts 3", "1 adapts 4", "0 adapts 5", f"1 has {len(one_rank.predictions)} predictions"):
        assert output.count(f"rank {line}") == 1
    assert_same_experiment(tmp_path, one_rank)


@pytest.mark.thorough
def test_signals_to_a_slow_rank_and_during_adaptation_save_and_stop_every_rank(tiny, tmp_path):
    overrides = [*tiny, "model.dropout=0", "stage1.batch_size=1", "stage1.lr=1e-4", "adapt.epochs=150"]
    command = [ANNOSHOT, "train", "brexit", *overrides, f"out={tmp_path}/run", "trainer.devices=2"]
    with Job(command, slurm_variables(0, 1, 1)) as job:  # One task must not mean one device.
        job.wait_for((tmp_path / "run/checkpoints/last.ckpt").exists)
        slow = job.rank(1)
        slow.suspend()
        with pytest.raises(InputError, match="Another process"):
            train("brexit", [*overrides, f"out={tmp_path}/run"])
        slow.send_signal(signal.SIGTERM)
        slow.resume()
        assert job.finish() == 143, job.output
        assert job.output.count("Stopped by SIGTERM") == 1 and "Traceback" not in job.output
    with Job(command) as job:
        job.wait_for(lambda: any(tmp_path.glob("run/adaptations/*.json")))
        for process in job.processes():
            process.send_signal(signal.SIGINT)
        assert job.finish() == 130, job.output
        assert "Resuming" in job.output and "Traceback" not in job.output
    resumed = train("brexit", [*overrides, f"out={tmp_path}/run"])
    assert_same_experiment(resumed.folder, train("brexit", [*overrides, f"out={tmp_path}/whole"]))


@pytest.mark.thorough
def test_killed_runs_end_promptly_and_finish_identically(tmp_path):
    lines = list(kill_and_resume(tmp_path, kills=3, seed=4))
    assert len(lines) == 3 and {line[:6] for line in lines} == {"rank 0", "rank 1"}


def test_devices_that_are_not_there_are_an_error(settings, monkeypatch):
    with pytest.raises(InputError, match="GPU"):
        train(settings("trainer.accelerator=cuda", f"trainer.devices={torch.cuda.device_count() + 1}"))
    for name, value in slurm_variables(0, 2, 1).items():
        monkeypatch.setenv(name, value)
    for devices in (1, 4):
        with pytest.raises(InputError, match="launcher started 2 processes"):
            train(settings(f"trainer.devices={devices}"))


@pytest.mark.parametrize(
    "shell",
    [
        {"SLURM_JOB_NAME": "name"},
        {"SLURM_JOB_NAME": "name", "SLURM_STEP_ID": "4294967290", "SLURM_PROCID": "0", "SLURM_NODEID": "0"},
        {"ENVIRONMENT": "BATCH", "SLURM_PROCID": "0", "SLURM_NODEID": "0"},
        slurm_variables(0, 4, 1) | {"SLURM_PTY_PORT": "40000"},
    ],
    ids=["salloc", "salloc's interactive step", "sbatch", "srun --pty"],
)
def test_a_shell_in_an_allocation_is_not_one_of_its_tasks(settings, monkeypatch, capsys, shell):
    for name, value in ({"SLURM_NTASKS": "4", "SLURM_NNODES": "1", "SLURM_JOB_ID": "7"} | shell).items():
        monkeypatch.setenv(name, value)
    train(settings("stage1.epochs=1", "adapt.method=bayes"))
    assert "1 × cpu" in capsys.readouterr().out


def test_ddp_on_one_device_is_the_same_experiment(uneven, one_rank, tmp_path):
    run([ANNOSHOT, "train", "brexit", *uneven, "trainer.strategy=ddp", f"out={tmp_path}"])
    assert_same_gradients(tmp_path, one_rank)


def test_a_console_is_refused_several_devices_before_anything_is_written(tiny, tmp_path):
    overrides = [*tiny, "trainer.devices=2", f"out={tmp_path}/run"]
    output = run([sys.executable, "-i", "-c", f"import annoshot; annoshot.train('brexit', {overrides})"])
    assert "InputError: DDP starts your script again" in output and not (tmp_path / "run").exists()


def test_the_four_gpu_presets_train_a_member_on_each_and_change_nothing_else():
    for corpus in ("brexit", "mfsc"):
        plain, node = load_settings(corpus).flat(), load_settings(f"{corpus}-4xa6000").flat()
        assert {key for key in node if node[key] != plain[key] and "trainer." not in key} == {"out", "stage1.members"}
        assert node["trainer.devices"] == node["stage1.members"] == 4
