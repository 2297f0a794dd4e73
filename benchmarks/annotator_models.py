"""Compares finished runs with the annotator token and embedding, or with other runs, on the test split.

    python benchmarks/annotator_models.py runs/brexit --baseline annotator_token
    python benchmarks/annotator_models.py runs/a runs/b --against earlier/a earlier/b

A baseline gets the run's settings, its stage-1 annotators, and as many labels from everyone else. Its predictions
are kept in the run's folder. Several runs must share a corpus, and their differences are averaged.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot import load_settings
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.subsets import choose_stage1
from annoshot.lightning_modules.evaluation import predict_by_heads
from annoshot.runs.results import Results
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.fitting import Fitter
from annoshot.studies.grid import Fit, Model, Rates


def baseline_predictions(run: Path, kind: str, overrides: list[str]) -> pd.DataFrame:
    stored = run / f"{'-'.join([kind, *overrides])}.parquet"
    if not stored.exists():
        settings, started = load_settings(run / "config.yaml", overrides), time.perf_counter()
        corpus, stage1 = read_corpus(settings.data), settings.stage1
        subset = tuple(choose_stage1(corpus, stage1, settings.seed).tolist())
        model = Model(kind, len(subset), subset, settings.adapt.k)
        fit, fitter = Fit(model, settings.seed, Rates(stage1.lr, stage1.weight_decay)), Fitter(settings, corpus)
        if kind == "annotator_token":
            table = fitter.train_with_tokens(fit)[0]
        else:
            (fitted,), data = fitter.train(fit)[0]
            table = predict_by_heads(fitted, data, corpus.labels_in("val", "test"))
        table = table.join(corpus.items[["id", "split"]].rename(columns={"id": "item_id"}), on="item")
        table.assign(seconds=time.perf_counter() - started).drop(columns="item").to_parquet(stored)
    table = pd.read_parquet(stored)
    print(f"{kind} for {run.name}: {table['seconds'].iloc[0]:.0f} s")
    return table


def run_predictions(run: Path) -> pd.DataFrame:
    results = Results.load(run)
    return results.task.indexed(results.predictions)


def resampled(tables: list[pd.DataFrame], split: str, classes: int) -> np.ndarray:
    """Returns the mean log loss and macro-F1 over all labels, on the items as they are and on each resample."""
    rows = pd.concat(table.assign(group=number) for number, table in enumerate(tables))
    rows, groups = rows[rows["split"] == split].rename(columns={"item_id": "item"}), pd.RangeIndex(len(tables))
    resampler = Resampler(pd.Index(sorted(set(rows["item"]))), classes)
    return np.mean([resampler.log_loss(rows, groups), resampler.f1(rows, groups, macro=True)], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    rival = parser.add_mutually_exclusive_group(required=True)
    rival.add_argument("--baseline", choices=ANNOTATOR_MODELS)
    rival.add_argument("--against", nargs="+", type=Path, help="a run for each of the first")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="changes for the baseline")
    parser.add_argument("--split", default="test", choices=("val", "test"))
    chosen = parser.parse_args()
    if chosen.against:
        others = list(map(run_predictions, chosen.against))
    else:
        others = [baseline_predictions(run, chosen.baseline, chosen.set) for run in chosen.runs]
    classes = len(Results.load(chosen.runs[0]).task.classes)
    ours, theirs = (resampled(own, chosen.split, classes) for own in (list(map(run_predictions, chosen.runs)), others))
    for name, first, second in zip(("Log loss", "Macro-F1"), ours, theirs, strict=True):
        gap = Interval.of_resamples(first - second).text()
        print(f"{name}: {first[0]:.4f} against {second[0]:.4f}, {gap}, {first[0] / second[0] - 1:+.1%}")


if __name__ == "__main__":
    main()
