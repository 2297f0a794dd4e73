"""Times every command as a user would run it, on simulated labels of a usual size and of ten times that.

python benchmarks/commands.py
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from annoshot.datamodules import simulate_demo

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.studies import simulated_corpus, write_study

MINILM = ["model.encoder=sentence-transformers/all-MiniLM-L6-v2", "stage1.lr=1e-4", "stage1.epochs=1"]


def timed(title, *words):
    started = time.perf_counter()
    command = [sys.executable, "-m", "annoshot", *map(str, words)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    assert status == 0, command
    print(f"  {title:<44}{time.perf_counter() - started:8.1f} s{usage.ru_maxrss / 1e6:7.2f} GB", flush=True)


def label_table(scale):
    """Returns `scale` copies of the demo, each with its own annotators and its texts' words shuffled."""
    demo, rng, copies = simulate_demo(), random.Random(0), []
    for copy in range(scale):
        texts = demo.items["text"].map(lambda text: " ".join(rng.sample(text.split(), len(text.split()))))
        rows = demo.labels.assign(text=texts[demo.labels["item"]].to_numpy())
        copies.append(rows.assign(annotator=rows["annotator"] + 8 * copy).drop(columns="item"))
    return pd.concat(copies)


def time_commands(folder, scale, overrides):
    labels, run, sheet, texts = (folder / name for name in ("labels.csv", "run", "sheet.csv", "texts.csv"))
    (table := label_table(scale)).to_csv(labels, index=False)
    table[["text"]].drop_duplicates().to_csv(texts, index=False)
    print(f"{len(table):,} labels, {table['text'].nunique():,} texts, {table['annotator'].nunique()} annotators")
    own = "custom", f"data.path={labels}", *MINILM, "tracking.mode=disabled", *overrides
    timed("inspect", "inspect", labels)
    timed("train, one epoch", "train", *own, f"out={run}")
    timed("select", "select", run, "--annotator", "simulated", "--out", sheet)
    pd.read_csv(sheet).assign(label=[0, 1] * 8).to_csv(sheet, index=False)
    timed("adapt", "adapt", run, sheet)
    timed("predict, every text and annotator", "predict", run, texts, "--out", folder / "out.csv")
    timed("report, run", "report", run)
    grid = "study.budgets=0.5", "study.subsets=2", "study.baselines=null", f"out={folder / 'study'}"
    timed("study --dry-run", "study", *own, *grid, "--dry-run")
    timed("study, 2 fits and 50 cells", "study", *own, *grid)
    grid = f"study.subsets={2 * scale}", "study.seeds=0,1", "study.budgets=0.25,0.5,0.75", "study.weight_decays=0"
    corpus = simulated_corpus([f"Ann{number}" for number in range(20)], texts=1200)
    write_study(folder / "simulated", corpus, grid)
    timed(f"report, study of {2 * scale * 2 * 42 * (15 + 10 + 5):,} adaptations", "report", folder / "simulated")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_intermixed_args()
    timed("--help", "--help")
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(Path(scratch), scale, arguments.overrides)


if __name__ == "__main__":
    main()
