"""Times reading and inspecting generated files of simulated labels, each in a fresh process.

python benchmarks/loading.py [--labels 250000 500000 1000000] [--formats csv parquet jsonl]
python benchmarks/loading.py --labels 200000 --texts 60000 --questions 28      # with several, it counts rows
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.corpus.corpora import read_corpus
from annoshot.settings import DataSettings

LABELS_PER_TEXT = 5
LABELS_PER_ANNOTATOR = 100
WORDS_PER_TEXT = 25
WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "parquet": lambda rows, path: rows.to_parquet(path, index=False),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


def write_labels(path, count, texts, questions):
    """Writes a row per person and text, in random order, from annotators who differ in how strict they are."""
    rng = np.random.default_rng(0)
    texts, people = texts or count // LABELS_PER_TEXT, count // LABELS_PER_ANNOTATOR
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefghijklmnop"), (20_000, 5))])
    text = np.array([" ".join(row) for row in rng.choice(words, (texts, WORDS_PER_TEXT))], dtype=object)
    turn, item = np.divmod(rng.permutation(count), texts)
    annotator = (rng.integers(people, size=texts)[item] + turn) % people
    rows = {"item_id": item, "text": text[item], "annotator": np.char.add("sim-", annotator.astype(str))}
    for question in range(questions):
        opinion = rng.normal(size=texts)[item] + rng.normal(size=people)[annotator] + rng.normal(size=len(item))
        rows[f"label_{question}"] = (opinion > 1).astype(int)
    WRITERS[path.suffix[1:]](pd.DataFrame(rows), path)


def measure(path):
    start, cpu_start = time.perf_counter(), time.process_time()
    annotations = read_corpus(DataSettings("custom", str(path), label_column=["label_*"]))
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    start = time.process_time()
    from annoshot.inspection import Inspection

    Inspection.of(annotations).to_json()
    sizes = f"{len(annotations.labels):,} | {len(annotations.annotators):,} | {len(annotations.items):,}"
    return (
        f"| {path.suffix[1:]} | {sizes} | {path.stat().st_size / 1e6:.0f} MB | {wall:.1f} s | {cpu:.1f} s "
        f"| {peak / 1e9:.2f} GB | {time.process_time() - start:.1f} s |"
    )


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, nargs="+", default=[250_000, 500_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--texts", type=int, help="unset is a fifth of the labels")
    parser.add_argument("--questions", type=int, default=1)
    arguments = parser.parse_args()
    print("| Format | Labels | Annotators | Texts | File | Reading | Its CPU time | Peak memory | Statistics, CPU |")
    for ending in arguments.formats:
        for count in arguments.labels:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"labels.{ending}")
                in_fresh_process(write_labels, path, count, arguments.texts, arguments.questions)
                print(in_fresh_process(measure, path), flush=True)
