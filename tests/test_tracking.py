"""The real W&B client, offline or against a loopback stand-in."""

import json
import os
import re
import signal
from contextlib import suppress
from dataclasses import replace

import pandas as pd
import psutil
import pytest
import yaml

from annoshot import Interrupted, train
from annoshot.corpus.traits import Traits
from annoshot.datamodules import Annotations
from annoshot.lightning_modules import MultiTaskModule
from annoshot.settings import TrackingSettings
from annoshot.settings.loading import shipped_file
from annoshot.tracking.relay import Relay
from support.corpora import label_rows
from support.processes import ANNOSHOT, BIN, Job, run
from support.wandb_server import WandbServer, offline_runs

pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with WandbServer() as server:
        yield server
        server.shutdown()


@pytest.fixture
def logged_in(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


def summary(history):
    return {key: value for row in history for key, value in row.items()}


def validation_steps(history):
    return [row["trainer/global_step"] for row in history if "stage1/val_f1" in row]


def paste_sync_command(output, server):
    (command,) = set(re.findall("To upload later: (.*)", output))
    run(["bash", "-c", command], server.env)


def create_sweep(server, folder, *overrides):
    """Registers the shipped sweep over k and the sampler, in a project that is not the default one."""
    sweep = yaml.safe_load(shipped_file("k-sampler.yaml"))
    sweep["command"][-1:-1] = [*overrides, "tracking.mode=auto"]
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    assert "team/lab/grid" in run([BIN / "wandb", "sweep", "--project", "lab", "sweep.yaml"], server.env, cwd=folder)
    return sweep


def interrupt_at_step_5(settings, monkeypatch):
    def on_train_batch_start(module, *_):
        if module.global_step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(MultiTaskModule, "on_train_batch_start", on_train_batch_start)
        train(settings)


def test_without_a_login_everything_is_logged_offline(settings, server, monkeypatch, capsys):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    results = train(settings("tracking.mode=auto"))
    assert "Not logged in" in capsys.readouterr().out and not server.runs
    parent, *children = offline_runs(results.folder)
    logged, scores = summary(parent["history"]), results.metrics["annotators"]
    assert logged["test/disparity"] == results.metrics["disparity"]
    assert [logged[f"test_f1/{name}"] for name in scores] == [own["f1"] for own in scores.values()]
    assert sum("stage1_val_f1/Ann2" in row for row in parent["history"]) == 2 and "train/loss" in logged
    table = json.loads(next(parent["folder"].rglob("annotators*.table.json")).read_text())
    assert {row[0]: row[table["columns"].index("f1")] for row in table["data"]} == {
        name: own["f1"] for name, own in scores.items()
    }
    assert [child["config"]["annotator"] for child in children] == ["Ann4", "Ann5", "Ann6"]
    assert {child["run_group"] for child in children} == {parent["run_group"]}
    assert summary(children[0]["history"])["annotator/f1"] == scores["Ann4"]["f1"]


@pytest.mark.parametrize("send_traits", [False, True])
def test_no_text_private_name_path_or_small_group_is_logged(settings, encoder, send_traits):
    rows = label_rows()
    rows = rows.assign(annotator="secret-" + rows["annotator"], text="secret " + rows["text"])
    chosen = settings(
        "tracking.mode=offline", "stage1.annotators=secret-Ann1,secret-Ann2", f"tracking.traits={send_traits}"
    )
    faith = dict.fromkeys(rows["annotator"], "widespread") | {"secret-Ann3": "secret sect"}
    folder = train(chosen, annotations=replace(Annotations.from_frame(rows), traits=Traits.of({"faith": faith}))).folder
    runs = offline_runs(folder)
    assert len(runs) == 5 and runs[0]["config"]["stage1"]["annotators"] == ["annotator-1", "annotator-2"]
    sent = b"".join(file.read_bytes() for file in folder.glob("wandb/offline-*/**/*") if file.is_file())
    assert b"annotator-6" in sent and b"secret" not in sent
    assert (b"widespread" in sent) == (b"faith" in sent) == send_traits
    assert str(encoder) not in str(runs)
    assert pd.read_csv(folder / "aliases.csv").iloc[5].tolist() == ["annotator-6", "secret-Ann6"]


def test_a_resumed_run_is_the_same_run(settings, logged_in, monkeypatch):
    chosen = settings("tracking.mode=auto", "tracking.adaptation_runs=false")
    interrupt_at_step_5(chosen, monkeypatch)
    metrics = train(chosen).metrics
    (name,) = logged_in.runs
    assert {"preempting": True} in logged_in.endings[name] and logged_in.endings[name][-1] == {"exitcode": 0}
    assert validation_steps(logged_in.history[name]) == [3, 7]
    assert summary(logged_in.history[name])["test/f1_overall"] == metrics["f1_overall"]


def test_offline_resumptions_are_joined_by_the_printed_command(settings, server, monkeypatch, capsys):
    chosen = settings("tracking.mode=offline", "tracking.adaptation_runs=false", out="my run")
    interrupt_at_step_5(chosen, monkeypatch)
    train(chosen)
    paste_sync_command(capsys.readouterr().out, server)
    (history,) = server.history.values()
    assert validation_steps(history) == [3, 7] and "test/f1_overall" in summary(history)


def test_the_printed_command_uploads_what_an_outage_missed_and_nothing_twice(settings, logged_in, monkeypatch, capsys):
    chosen = settings("tracking.mode=online", "tracking.adaptation_runs=false")
    interrupt_at_step_5(chosen, monkeypatch)
    logged_in.refuses_history = True  # So the second part begins online.
    train(chosen)
    (history,) = logged_in.history.values()
    assert validation_steps(history) == [3]
    logged_in.refuses_history = False
    paste_sync_command(capsys.readouterr().out, logged_in)
    assert validation_steps(history) == [3, 7] and "test/f1_overall" in summary(history)


@pytest.mark.parametrize("fails_after_runs", [0, 1])
@pytest.mark.thorough
def test_an_outage_loses_nothing(settings, logged_in, fails_after_runs, capsys):
    logged_in.fails_after_runs = fails_after_runs
    results = train(settings("tracking.mode=online"))
    output = capsys.readouterr().out
    assert output.index("F1, all annotators") < output.index("Going offline")  # Training did not wait.
    runs = offline_runs(results.folder)
    assert [run["job_type"] for run in runs] == ["train", "adapt", "adapt", "adapt"]
    assert summary(runs[0]["history"])["annotators.nrows"] == 6


def test_an_agent_drives_a_sweep_of_two_rank_trials(tiny, server, tmp_path):
    sweep = create_sweep(server, tmp_path, *tiny, "trainer.devices=2")
    trials = {"first": 3, "second": 5}
    for name, k in trials.items():
        values = {"adapt.k": {"value": k}, "adapt.sampler": {"value": "majority"}, "adapt.lr": {"value": None}}
        server.trials.append({"type": "run", "run_id": name, "program": "annoshot", "args": values})
    output = run([BIN / "wandb", "agent", "--count", "2", "team/lab/grid"], server.env, cwd=tmp_path)
    for name, k in trials.items():
        # The second rank adapts Ann5, so this shows that it saw the swept value.
        shots = pd.read_csv(tmp_path / "runs/sweeps/grid" / name / "shots.csv")
        assert shots.groupby("annotator").size().to_dict() == {"Ann4": k, "Ann5": k, "Ann6": k}, output
        assert sweep["metric"]["name"] in summary(server.history[name])
        assert server.runs[name]["sweep"] == "grid"
        children = [run for run in server.runs.values() if run["groupName"] == name and run["jobType"] == "adapt"]
        assert len(children) == 3 and not any("sweep" in child for child in children)


def stop_a_trial(tiny, server, folder, whole_job):
    """Sends SIGTERM to an agent that was started as the sweep file says, or to all of its processes as SLURM does."""
    create_sweep(server, folder, *tiny, "stage1.epochs=1000", "tracking.adaptation_runs=false")
    server.trials.append({"type": "run", "run_id": "first", "program": "annoshot", "args": {"adapt.k": {"value": 3}}})
    (agent,) = re.findall(r"wandb agent [\w -]*?(?= TEAM)", shipped_file("k-sampler.yaml"))
    with Job([*agent.split(), "team/lab/grid"], server.env, cwd=folder) as job:
        job.wait_for(lambda: server.history["first"])
        for process in job.processes() if whole_job else [job.process]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        job.finish()


@pytest.mark.thorough
def test_stopping_an_agent_marks_its_trial(tiny, server, tmp_path):
    stop_a_trial(tiny, server, tmp_path, whole_job=False)
    assert server.endings["first"] == [{"preempting": True}, {"exitcode": 1}]


@pytest.mark.thorough
def test_stopping_a_whole_job_marks_its_trial_which_can_be_continued_by_hand(tiny, server, tmp_path):
    stop_a_trial(tiny, server, tmp_path, whole_job=True)
    assert server.endings["first"][-2:] == [{"preempting": True}, {"exitcode": 1}]

    server.runs["first"] |= {"project": None, "sweep": None}
    epochs = len(validation_steps(server.history["first"]))
    with Job([ANNOSHOT, "train", "runs/sweeps/grid/first/config.yaml"], server.env, cwd=tmp_path) as job:
        job.wait_for(lambda: len(validation_steps(server.history["first"])) > epochs)
    assert list(server.runs) == ["first"]
    assert [server.runs["first"][key] for key in ("project", "sweep")] == ["lab", "grid"]
    steps = validation_steps(server.history["first"])
    assert steps == list(range(3, 4 * len(steps), 4))


def test_a_trial_that_is_stopped_before_its_first_message_is_marked_in_its_project(logged_in, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "grid")
    monkeypatch.setenv("WANDB_RUN_ID", "first")
    with pytest.raises(Interrupted), Relay(tmp_path, TrackingSettings(project="lab", entity="us"), "id", "train", {}):
        raise Interrupted(signal.SIGTERM)
    assert {"preempting": True} in logged_in.endings["first"]
    assert [logged_in.runs["first"][key] for key in ("project", "entity")] == ["lab", "us"]


def test_the_dashboard_is_saved_with_charts_of_keys_that_are_logged(settings, server):
    assert "team/annoshot?nw=" in run([ANNOSHOT, "dashboard", "team"], server.env)
    sections = json.loads(server.view["spec"])["section"]["panelBankConfig"]["sections"]
    panels = [panel["config"] for section in sections for panel in section["panels"]]
    charted = {key for panel in panels for key in panel.get("metrics", [])}
    charted |= {panel[axis] for panel in panels for axis in ("xAxis", "yAxis") if axis in panel}
    charted |= {column["accessor"] for panel in panels for column in panel.get("columns", [])}
    runs = offline_runs(train(settings("tracking.mode=offline")).folder)
    logged = {key for run in runs for key in summary(run["history"])}
    logged |= {f"summary:{key}" for key in logged}
    for key, value in runs[0]["config"].items():
        paths = [f".{name}" for name in value] if isinstance(value, dict) else [""]
        logged |= {f"config:{key}.value{path}" for path in paths}
    assert len(charted) > 12 and charted <= logged, charted - logged


def test_the_dashboard_never_prompts_for_a_login():
    assert "wandb login" in run([ANNOSHOT, "dashboard", "team"], {"WANDB_MODE": "online"}, status=2)
