"""Counts how often the 90% interval that `adapt` prints holds a held-out annotator's real rate.

python benchmarks/intervals.py RUN...

The real rate is that of all their labels in the corpus.
"""

import sys
from collections import Counter
from pathlib import Path

from annoshot import load_settings
from annoshot.corpus.corpora import read_corpus
from annoshot.onboarding.profiles import Profiler
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.people import load_people


def covered(folder: Path) -> list[bool]:
    run, corpus, hits = TrainedRun(folder), read_corpus(load_settings(folder / "config.yaml").data), []
    for name in (people := load_people(folder)):
        profile = Profiler(run.questions[0], people, named=False).describe(name, Counter())
        given = corpus.labels["label"][corpus.labels["annotator"] == corpus.annotators.index(name)]
        low, high = profile.yes_rate_interval
        hits.append(bool(low <= (given == corpus.classes.index(profile.positive_class)).mean() <= high))
    return hits


if __name__ == "__main__":
    found = [hit for folder in sys.argv[1:] for hit in covered(Path(folder))]
    print(f"{sum(found)} of {len(found)} intervals hold the real rate: {sum(found) / len(found):.0%}")
