"""What the benchmarks of campaigns share: a published corpus as unlabelled texts, and its real labels to look up."""

import argparse
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

import annoshot
from annoshot.corpus.corpora import read_corpus


def arguments(description, seeds):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("preset", help="brexit, mfsc or custom")
    parser.add_argument("settings", nargs="*", help="such as data.path=FOLDER")
    parser.add_argument("--start", nargs="*", default=[], help="Settings for it")
    parser.add_argument("--seeds", type=int, default=seeds)
    return parser


class Team:
    """A corpus whose training texts have been given to `start`.

    Attributes:
        rows: `item_id`, `text`, `split`, `annotator` and `label`, with classes as indices.
    """

    def __init__(self, chosen, scratch):
        corpus = read_corpus(annoshot.load_settings(chosen.preset, chosen.settings).data)
        rows = corpus.labels.join(corpus.items.rename(columns={"id": "item_id"}), on="item").drop(columns="item")
        self.rows = rows.assign(annotator=[corpus.annotators[one] for one in rows["annotator"]])
        self.training, self.names = self.rows.query("split == 'train'"), list(corpus.annotators)
        self._scratch, texts = Path(scratch), self.training[["item_id", "text"]].drop_duplicates()
        annoshot.start(
            texts, ["tracking.mode=disabled", *chosen.start], out=self._scratch / "start", classes=["0", "1"]
        )

    @contextmanager
    def new_run(self):
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(shutil.copytree(self._scratch / "start", Path(folder) / "run", copy_function=os.link))

    def plan_and_answer(self, run, totals, seed):
        """Plays rounds up to these totals, and returns the labels. The corpus must lack no more than a few."""
        first = self.training.sample(1, random_state=seed)  # A run's own seed is fixed, so this varies its draws.
        answers = [first.drop(columns="split")]
        annoshot.adapt(run, answers[0])
        for total in totals:
            sheets = annoshot.plan(run, self.names, total - sum(map(len, answers)), out=run.parent / str(total))
            answers.append(sheets[["item_id", "annotator"]].merge(self.training.drop(columns="split")))
            annoshot.adapt(run, answers[-1])
        return pd.concat(answers, ignore_index=True)
