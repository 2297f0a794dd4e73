import dataclasses
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from annoshot import InputError
from annoshot.corpus import brexit, mfsc
from annoshot.datamodules import BrexitDataModule, MFSCDataModule
from support.corpora import label_rows, write_brexit, write_mfsc
from support.processes import free_port


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("ANNOSHOT_CACHE", str(tmp_path / "cache"))

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=tmp_path / "site")

        def log_message(self, *_):
            server.requests.append(self.path)

        def copyfile(self, source, target):
            target.write(source.read(server.most_bytes))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.most_bytes = [], -1
        server.overrides = ["data.path=null", f"data.mirror=http://127.0.0.1:{server.server_port}"]
        server.folder = lambda release: tmp_path / "site" / release.repository / release.commit / release.folder
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_brexit_is_downloaded_once_and_mended_if_the_cache_is_damaged(mirror, settings, monkeypatch, tmp_path):
    served = write_brexit(mirror.folder(brexit.RELEASE), label_rows())
    checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in served.iterdir()}
    monkeypatch.setattr(brexit, "RELEASE", dataclasses.replace(brexit.RELEASE, checksums=checksums))
    for _ in range(2):
        assert len(BrexitDataModule(settings(*mirror.overrides)).annotations.labels) == 600
    assert len(mirror.requests) == 3
    next((tmp_path / "cache").rglob("*_dev.json")).write_text("{")
    assert len(BrexitDataModule(settings(*mirror.overrides)).annotations.labels) == 600
    assert len(mirror.requests) == 4


def test_a_wrong_checksum_is_refused_and_not_cached(mirror, settings, tmp_path):
    write_brexit(mirror.folder(brexit.RELEASE), label_rows())
    with pytest.raises(InputError, match="checksum does not match"):
        BrexitDataModule(settings(*mirror.overrides))
    assert not list((tmp_path / "cache").rglob("*.json"))


def test_the_pinned_checksums_are_those_of_the_real_files(mirror, settings, corpora):
    served = mirror.folder(brexit.RELEASE)
    served.parent.mkdir(parents=True)
    served.symlink_to(next(corpora.resolve().rglob("HS-Brexit_dataset")))
    assert len(BrexitDataModule(settings(*mirror.overrides)).annotations.items) == 1120


def test_mfsc_survives_a_broken_connection(mirror, settings):
    rows = pd.concat(label_rows(10, 1).assign(annotator=str(number)) for number in range(24))
    write_mfsc(mirror.folder(mfsc.release()).parent, rows)
    chosen = settings(*mirror.overrides, "stage1.budget=0.25", "stage1.annotators=null")
    mirror.most_bytes = 100
    with pytest.raises(InputError, match="Cannot download"):
        MFSCDataModule(chosen)
    mirror.most_bytes = -1
    data = MFSCDataModule(chosen)
    assert (len(data.annotations.labels), len(data.stage1)) == (240, 6)


def test_offline_the_error_says_what_to_fetch_and_where_to_put_it(mirror, settings, tmp_path):
    with pytest.raises(InputError) as error:
        BrexitDataModule(settings("data.path=null", f"data.mirror=http://127.0.0.1:{free_port()}"))
    for part in (*brexit.RELEASE.checksums, brexit.RELEASE.commit, str(tmp_path / "cache"), "data.path"):
        assert part in str(error.value)


def test_a_label_that_mfscs_release_lacks_is_refused_before_any_download():
    with pytest.raises(InputError, match="Moral only, not for data.task 'Care'"):
        mfsc.release(["Care"])
