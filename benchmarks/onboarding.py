"""Times `select`, `adapt` and `predict` as commands, with their peak memory, on a copy of a run.

python benchmarks/onboarding.py RUN [TEXT_COUNT ...]
"""

import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd


def timed(title, *words):
    started = time.perf_counter()
    command = [sys.executable, "-m", "annoshot", *map(str, words)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    assert status == 0, command
    print(f"{title:<24}{time.perf_counter() - started:8.2f} s{usage.ru_maxrss / 1024:8.0f} MiB", flush=True)


def main(source, *counts):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        run, sheet, texts = (Path(scratch, name) for name in ("run", "sheet.csv", "texts.csv"))
        shutil.copytree(source, run, ignore=shutil.ignore_patterns("last.ckpt", "wandb"))
        timed("--help", "--help")
        timed("select", "select", run, "--annotator", "simulated", "--out", sheet)
        pd.read_csv(sheet).assign(label=rng.choices([0, 1], k=16)).to_csv(sheet, index=False)
        timed("adapt", "adapt", run, sheet)
        print(f"Largest annotator file: {max(file.stat().st_size for file in run.glob('annotators/*.json')):,} bytes")
        words = [text.split() for text in json.loads((run / "pool.json").read_text())["text"]]
        for count in map(int, counts or (1_000, 100_000)):
            # Shuffled words give distinct texts of real lengths.
            shuffled = (" ".join(rng.sample(text, len(text))) for text in rng.choices(words, k=count))
            pd.DataFrame({"text": shuffled}).to_csv(texts, index=False)
            timed(f"predict {count:,} texts", "predict", run, texts, "--out", Path(scratch, "out.csv"))


if __name__ == "__main__":
    main(*sys.argv[1:])
