"""Times each command of a campaign, as a process of its own, on made-up texts with simulated labels.

python benchmarks/campaign_speed.py --texts 100000 --people 50 --labels 1000

The encoder is one random layer, since only `start` runs it. The texts get as many coordinates as with any other.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ENCODER = "intfloat/e5-base-v2"
WORDS_A_TEXT, ROUNDS = 12, 3
SAVE_ENCODER = f"""
from transformers import AutoConfig, AutoModel, AutoTokenizer
AutoTokenizer.from_pretrained({ENCODER!r}).save_pretrained("encoder")
sizes = dict(num_hidden_layers=1, hidden_size=288, intermediate_size=64)
AutoModel.from_config(AutoConfig.from_pretrained({ENCODER!r}, **sizes)).save_pretrained("encoder")
"""


def timed(*words):
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "annoshot", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    print(f"{words[0]:<8} {time.perf_counter() - started:7.1f} s {usage.ru_maxrss / 1e6:6.2f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"texts": 100_000, "people": 50, "labels": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    chosen, rng = parser.parse_args(), np.random.default_rng(0)
    names, words = [f"sim-{number}" for number in range(chosen.people)], np.arange(100, 400).astype(str)
    readiness = dict(zip(names, rng.normal(size=len(names)), strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        subprocess.run([sys.executable, "-c", SAVE_ENCODER], check=True, capture_output=True)
        with open("texts.txt", "w") as file:
            file.writelines(f"w {' '.join(rng.choice(words, WORDS_A_TEXT))}\n" for _ in range(chosen.texts))
        timed(
            "start",
            "texts.txt",
            "--out",
            "run",
            "--classes",
            "no,yes",
            "model.encoder=encoder",
            "tracking.mode=disabled",
        )
        for number in range(ROUNDS):
            timed("plan", "run", "--annotators", ",".join(names), "--labels", chosen.labels, "--out", f"round{number}")
            for path in Path(f"round{number}").iterdir():
                sheet = pd.read_csv(path)
                score = sheet["text"].str.count(" 1") - 5 + sheet["annotator"].map(readiness)
                sheet.assign(label=(score + rng.logistic(size=len(sheet)) > 0).astype(int)).to_csv(path, index=False)
            timed("adapt", "run", f"round{number}")
        timed("people", "run")
        timed("export", "run", "--out", "dataset.parquet")
        timed("report", "run")


if __name__ == "__main__":
    main()
