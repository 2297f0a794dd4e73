"""Plans a round, has two simulated people label it in a real Label Studio, and adapts from each kind of export."""

import json
import secrets
import shutil
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import requests

import annoshot
from annoshot.runs.people import load_people
from support.corpora import label_rows
from support.encoders import save_tiny_encoder
from support.manual import code
from support.processes import Job, free_port

NAMES = ("sim-one", "sim-two")
EXPORTS = {"JSON": "json", "JSON_MIN": "json", "CSV": "csv", "TSV": "tsv"}
AWKWARD = ["=1+1", 'A "quote", a comma\nand a second line', "A\ttab, ünï 😀", "007", "<b>bold</b> & $text"]
NO_CALLS_HOME = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}


@contextmanager
def server(executable, folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health", timeout=30).ok

    command = [
        executable,
        "start",
        "--no-browser",
        "--internal-host",
        "127.0.0.1",
        "--port",
        port,
        "--data-dir",
        folder,
    ]
    homes = {"XDG_DATA_HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "XDG_CACHE_HOME": str(folder)}
    with Job(command, NO_CALLS_HOME | homes) as job:
        job.wait_for(answers, seconds=600)
        yield url


class Account:
    def __init__(self, url, name):
        self._url, self._session = url, requests.Session()
        self.call("GET", "/user/signup/")
        form = {"email": f"{name}@example.org", "password": secrets.token_hex(8)}
        self.call("POST", "/user/signup/", data=form)

    def call(self, method, path, **content):
        headers = {"X-CSRFToken": self._session.cookies.get("csrftoken", "")}
        response = self._session.request(method, self._url + path, headers=headers, timeout=120, **content)
        assert response.ok, (path, response.status_code, response.text[:500])
        return response


def label_in_label_studio(url, sheets):
    """Returns the labels by person and text, and each export. Each person skips one text and corrects another."""
    accounts, given = {name: Account(url, name) for name in NAMES}, {}
    lead, interface = accounts[NAMES[0]], code("onboarding.md", "xml")
    project = lead.call("POST", "/api/projects/", json={"title": "Round one", "label_config": interface}).json()["id"]
    for sheet in sheets:
        lead.call("POST", f"/api/projects/{project}/import", json=json.loads(Path(sheet).read_bytes()))
    tasks = lead.call("GET", f"/api/tasks/?project={project}&page_size=1000").json()["tasks"]
    for name, account in accounts.items():
        skipped, *others = (task for task in tasks if task["data"]["assigned_to"] == name)
        account.call("POST", f"/api/tasks/{skipped['id']}/annotations/", json={"result": [], "was_cancelled": True})
        for task in others:
            given[name, task["data"]["text"]] = label = len(task["data"]["text"]) % 2
            saved = account.call("POST", f"/api/tasks/{task['id']}/annotations/", json=result(label)).json()
        given[name, task["data"]["text"]] = 1 - label
        account.call("PATCH", f"/api/annotations/{saved['id']}/", json=result(1 - label))
    return given, {
        kind: lead.call("GET", f"/api/projects/{project}/export?exportType={kind}").content for kind in EXPORTS
    }


def result(label):
    value = {"choices": ["yes" if label else "no"]}
    return {"result": [{"from_name": "label", "to_name": "text", "type": "choices", "value": value}]}


def main(executable, folder):
    texts, run = pd.DataFrame({"text": [*label_rows(10, 1)["text"], *AWKWARD]}), folder / "run"
    annoshot.start(texts, [f"model.encoder={save_tiny_encoder(folder / 'encoder')}"], out=run, classes="fine,rude")
    sheets = annoshot.plan(run, NAMES, 30, out=folder / "round", format="json")["sheet"].unique()
    with server(executable, folder / "server") as url:
        given, exports = label_in_label_studio(url, sheets)
    for kind, content in exports.items():
        copy, file = shutil.copytree(run, folder / kind), folder / f"{kind}.{EXPORTS[kind]}"
        file.write_bytes(content)
        annoshot.adapt(copy, file)
        found = {(name, item.text): item.label for name, one in load_people(copy).items() for item in one.answered}
        assert found == given, (kind, found.items() ^ given.items())
        print(f"{kind}: all {len(found)} labels came back to their person and text")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
