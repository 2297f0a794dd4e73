"""Runs the manual's own commands and code, with a tiny encoder in place of the demo's."""

import re
import sys

import pandas as pd
import pytest

from support.manual import DOCS, code
from support.processes import run


@pytest.mark.slow
def test_the_onboarding_tutorial(encoder, tmp_path):
    commands = code("onboarding.md", "sh").replace("train demo", f"train demo model.encoder={encoder} stage1.lr=3e-3")
    assert "newcomer: 24 labels in all" in run(["bash", "-euc", commands], cwd=tmp_path)
    assert [len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("everyone", "newcomer", "jury")] == [18, 2, 2]
    assert "share_yes" in run([sys.executable, "-c", code("onboarding.md", "python")], cwd=tmp_path)


@pytest.mark.slow
def test_the_campaign_tutorial(encoder, tmp_path):
    commands = code("campaign.md", "sh").replace("start texts.csv", f"start texts.csv model.encoder={encoder}")
    output = run(["bash", "-euc", commands], cwd=tmp_path)
    assert "dev: their answers follow neither" in output and "cleo: their" not in output
    labels = pd.read_parquet(tmp_path / "labels.parquet").merge(
        pd.read_csv(tmp_path / "dataset.csv")[["item_id", "text"]]
    )
    assert labels["source"].value_counts().to_dict() == {"given": 390, "predicted": 810}
    cleo = labels.query("annotator == 'cleo'")
    assert (cleo["label"] == cleo["text"].str.contains("idiot|useless|lazy|fool")).mean() > 0.9
    program = code("campaign.md", "python").replace(
        'out="runs/python"', f"['model.encoder={encoder}'], out='runs/python'"
    )
    assert "'ben': (20, ())" in run([sys.executable, "-c", program], cwd=tmp_path)


@pytest.mark.slow
def test_the_python_page(encoder, tmp_path):
    (tmp_path / "tiny.yaml").write_text(f"base: demo\nmodel: {{encoder: {encoder}}}")
    run([sys.executable, "-c", code("python.md", "python").replace('"demo"', '"tiny.yaml"')], cwd=tmp_path)
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 2
    assert len(list(tmp_path.glob("runs/own/wandb/offline-run-*"))) == 5


def test_links_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = (page.parent / file if file else page).read_text(errors="ignore")
            headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
            assert not anchor or anchor in anchors, (page.name, anchor)
