"""`annoshot check` over gloo, with real ranks in which a start-up file plants each fault."""

import re
import shlex
import signal
from dataclasses import replace

import pytest

from annoshot import AnnoshotError, InputError, check_node
from annoshot.nodes import cures
from annoshot.nodes.advice import NodeReport, advice
from annoshot.settings import Settings, StudySettings
from annoshot.settings.loading import load
from support.processes import ANNOSHOT, Job

HANG = "torch.distributed.all_reduce = lambda values: time.sleep(1000)"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Makes the second rank run a line of code as it starts."""

    def plant(line, unless="NEVER"):
        condition = f"os.environ.get('RANK') == '1' and '{unless}' not in os.environ"
        code = f"import os, sys, time\nif {condition}:\n    import torch\n    {line}\n"
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return plant


@pytest.mark.slow
@pytest.mark.thorough
def test_a_rank_that_hangs_is_found_and_cured_and_the_other_tests_pass(settings, plant, monkeypatch, tmp_path, capsys):
    plant(HANG, unless="NCCL_P2P_DISABLE")
    monkeypatch.setitem(cures.CURES, "cpu", cures.CURES["cuda"])
    monkeypatch.setenv("SLURM_NTASKS", "4")  # An allocation's tasks are not the check's ranks.
    with pytest.raises(AnnoshotError, match="run: export NCCL_P2P_DISABLE=1$"):
        check_node(settings(), timeout=5)
    output = capsys.readouterr().out
    assert "Nothing moved for 5 s: rank 0 while exchanging numbers, rank 1 while exchanging numbers." in output
    assert re.search("Retrying.*Cured.*Links.*Alone.*DDP.*Resume.*Limits.*Fastest", output, re.DOTALL), output
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


@pytest.mark.slow
def test_wrong_sums_fail_with_what_to_do_instead(settings, plant, capsys):
    plant("real = torch.distributed.all_reduce; torch.distributed.all_reduce = lambda own: real(own.mul_(2))")
    with pytest.raises(AnnoshotError, match="cannot work together, even with GLOO_SOCKET_IFNAME=lo.*trainer.devices=1"):
        check_node(settings())
    assert re.search("while exchanging numbers: .*the sum over the ranks is wrong", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.thorough
def test_a_resumed_fit_that_differs_fails(settings, plant):
    plant("torch.optim.Optimizer.load_state_dict = lambda *_: None")
    with pytest.raises(AnnoshotError, match="ended with different weights"):
        check_node(settings())


@pytest.mark.slow
def test_stopping_the_command_leaves_no_rank_and_no_file(tiny, plant, tmp_path):
    plant(HANG)
    with Job([ANNOSHOT, "check", "brexit", *tiny], cwd=tmp_path) as job:
        job.wait_for(lambda: any("exchanging" in file.read_text() for file in tmp_path.glob(".*/rank-1.jsonl")))
        job.process.terminate()
        assert job.finish() == 128 + signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


@pytest.mark.parametrize("mistake", ["trainer.num_nodes=2", "trainer.devises=2", "model.encoder=/no/such/folder"])
def test_a_mistake_is_refused_before_any_rank_starts(settings, mistake, capsys):
    with pytest.raises(InputError):
        check_node(settings(mistake))
    assert not capsys.readouterr().out


SMALL_STEPS = NodeReport("cuda", 4, 20e9, 178_000_000, 0.008, 0.007, 0.018)
LARGE_STEPS = replace(SMALL_STEPS, whole_step_seconds=0.4, share_step_seconds=0.1, ddp_step_seconds=0.11)


@pytest.mark.parametrize(("report", "devices"), [(SMALL_STEPS, 1), (LARGE_STEPS, 4)])
def test_the_advice_follows_the_step_times_and_can_be_pasted(report, devices):
    lines = advice(report, ["brexit-4xa6000", "data.path=my corpora", "trainer.devices=4"], members=4)
    commands = [shlex.split(line)[2:] for line in lines if re.match(" +annoshot", line)]
    chosen = [
        load(kind, own[0], own[1:]) for kind, own in zip([Settings, Settings, StudySettings], commands, strict=True)
    ]
    assert [(own.trainer["devices"], own.stage1.members) for own in chosen] == [(devices, 1), (4, 4), (4, 1)]
    assert {own.data.path for own in chosen} == {"my corpora"}


def test_a_gain_beyond_the_number_of_devices_is_doubted():
    assert "nothing else runs" not in str(advice(LARGE_STEPS, []))
    assert "nothing else runs" in str(advice(replace(LARGE_STEPS, whole_step_seconds=0.8), []))
