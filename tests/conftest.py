import gc
import os
import shutil
import sys
from pathlib import Path

# Set before any library reads them. Nothing may reach W&B, and ranks must not fight over cores.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_DISABLE_STATS="true",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    WANDB_BASE_URL="http://127.0.0.1:9",
    OMP_NUM_THREADS="1",
    COLUMNS="120",
)
os.environ.pop("WANDB_API_KEY", None)

import hypothesis  # noqa: E402
import pytest  # noqa: E402

from annoshot import load_settings  # noqa: E402
from support.corpora import label_rows, write_brexit  # noqa: E402
from support.encoders import save_tiny_encoder  # noqa: E402
from support.manual import write_own_methods  # noqa: E402
from support.processes import BIN  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Collections then skip the libraries' million objects.


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    assert os.environ["WANDB_BASE_URL"].startswith("http://127.0.0.1") and os.environ["WANDB_MODE"] == "offline"
    home = tmp_path_factory.mktemp("home")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "ANNOSHOT_CACHE"):
        os.environ[name] = str(home)
    os.environ["NETRC"] = str(home / "netrc")
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session")
def corpora():
    """A folder that holds the real HS-Brexit and MFSC files."""
    return Path(os.environ.get("ANNOSHOT_CORPORA") or pytest.skip("needs ANNOSHOT_CORPORA")).resolve()


@pytest.fixture(scope="session")
def own_methods(tmp_path_factory):
    """The folder of the manual's own sampler, adapter and heads, which this process can import."""
    folder = write_own_methods(tmp_path_factory.mktemp("methods"))
    sys.path.append(str(folder))
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def tiny(encoder, tmp_path_factory):
    """Overrides of the brexit preset for a run of two epochs of four steps."""
    return [
        f"data.path={write_brexit(tmp_path_factory.mktemp('corpus'), label_rows())}",
        f"model.encoder={encoder}",
        "stage1.annotators=Ann1,Ann2,Ann3",
        "stage1.epochs=2",
        "stage1.batch_size=16",
        "stage1.lr=3e-3",
        "stage1.select_by=log_loss",
        "adapt.method=finetune",
        "adapt.sampler=random",
        "adapt.k=8",
        "adapt.epochs=2",
        "trainer.accelerator=cpu",
        "tracking.mode=disabled",
    ]


@pytest.fixture
def settings(tiny, tmp_path):
    """Makes the tiny run's settings, with further overrides."""
    return lambda *changes, out="run": load_settings("brexit", [*tiny, f"out={tmp_path / out}", *changes])


@pytest.fixture(scope="session")
def campaigns(encoder, tmp_path_factory):
    """A folder with the runs `started`, which has no labels, and `running`, which has 400 from four rounds."""
    from support.campaigns import play, start

    folder = tmp_path_factory.mktemp("campaigns")
    running = shutil.copytree(start(encoder, folder / "started"), folder / "running")
    for number in range(4):
        play(running, 100, folder / f"round{number}")
    return folder


@pytest.fixture
def started(campaigns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(campaigns / "started", "started"))


@pytest.fixture
def running(campaigns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(campaigns / "running", "running"))
