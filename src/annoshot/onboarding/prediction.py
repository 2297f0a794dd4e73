"""Predicting what each annotator would say about new texts."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import rich.console
import rich.progress

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.core.csv_files import csv_text
from annoshot.core.errors import InputError, listing
from annoshot.core.files import atomic_write
from annoshot.core.task import Task, with_questions
from annoshot.corpus.formats.files import reading
from annoshot.corpus.texts import checked_texts, read_texts
from annoshot.lightning_modules.adapters.contract import AdaptedModel
from annoshot.lightning_modules.fitted import PersonModel
from annoshot.lightning_modules.texts import TEXTS_AT_ONCE, Texts
from annoshot.onboarding.trained_run import NO_LABELS, TrainedRun, known_name, note
from annoshot.runs.people import Person, reading_people

_MOST_ROWS_AT_ONCE = 200_000
_MOST_STORED_MODELS_IN_MEMORY = 8  # Each may be as large as the encoder.
_HEADERS = b"item_id,annotator,prediction,probability", b"item_id,annotator,question,prediction,probability"


class Predictor:
    """Scores texts for some of a run's annotators. Keep one to avoid loading the encoder again.

    Args:
        run: A finished run's folder.
        annotators: Names. None means everyone who has a label and is not excluded. Someone
            without one can be named if their traits are known.
        jury: Give one row a text for these annotators together, rather than a row for each.
    """

    def __init__(self, run: str | Path, annotators: Sequence[str] | None = None, jury: bool = False) -> None:
        self._run, self._jury = TrainedRun(run), jury
        with reading_people(self._run.folder) as people:
            panel, self._people = self._run.panel, people
            self._run.catch_up(people)
        answered = (name for name in people[0] if any(own[name].answered for own in people))
        labelled = dict.fromkeys([*panel.annotators, *answered])
        described = [name for of_person in panel.traits.groups.values() for name in of_person]
        described += [name for name, person in people[0].items() if person.traits]
        known = labelled | dict.fromkeys([] if panel.keep_heads else described)
        typed = [annotators] if isinstance(annotators, str) else annotators or []
        counted = [name for name in labelled if not (name in people[0] and people[0][name].excluded)]
        self.annotators = list(dict.fromkeys(known_name(name, known) for name in typed) or counted)
        if not self.annotators:
            raise InputError(NO_LABELS)
        if unknown := [name for name in self.annotators if name not in known]:
            raise InputError(f"The run has no labels from {listing(unknown)}. It knows {listing(known)}.")
        self._has_stored_models = self._run.questions[0].stores_models
        self._model_of = lru_cache(_MOST_STORED_MODELS_IN_MEMORY if self._has_stored_models else None)(self._load_model)

    def __call__(self, texts: Sequence[str] | pd.DataFrame, ids: Sequence[str] | None = None) -> pd.DataFrame:
        """Returns `item_id`, `annotator`, `prediction` and `probability`. Without ids, texts count from 1.

        A DataFrame is read as a file would be. A run with several questions adds a column `question`.
        """
        if isinstance(texts, pd.DataFrame):
            rows = list(read_texts(texts, self._run.panel.layout))
        else:
            rows = [("", text) for text in checked_texts(texts)]
        if not rows:
            raise InputError("Give a list of at least one text.")
        if ids is not None:
            if len(ids) != len(rows) or any(pd.isna(item_id) or not str(item_id) for item_id in ids):
                raise InputError(f"Give one id for each of the {len(rows):,} texts, or none at all.")
            rows = [(str(item_id), text) for item_id, (_, text) in zip(ids, rows, strict=True)]
        return pd.concat(self._tables(rows), ignore_index=True)

    def write(
        self, texts: Path | pd.DataFrame, out: Path, text_column: str | None = None, id_column: str | None = None
    ) -> int:
        """Streams a file of texts into a CSV file, and returns how many there were."""
        self._run.check_output(out, texts)
        if out.suffix.casefold() != ".csv":
            raise InputError(f"--out must end in .csv, not {out.name}.")
        if _holds_other_data(out):
            raise InputError(f"{out} exists and is not a file of predictions. Delete it, or choose another --out.")
        layout = self._run.panel.layout
        # A first pass costs little, finds a bad row before any encoding, and sizes the progress bar.
        count = sum(1 for _ in read_texts(texts, layout, text_column, id_column))
        if not count:
            raise InputError(f"{texts if isinstance(texts, Path) else 'The DataFrame'} holds no text.")
        console = rich.console.Console(stderr=True)
        rows = read_texts(texts, layout, text_column, id_column)
        tracked = rich.progress.track(rows, "Predicting", count, console=console, disable=not console.is_terminal)
        with atomic_write(out) as file:
            for number, table in enumerate(self._tables(tracked)):
                file.write(csv_text(table, header=number == 0).encode())
        return count

    def _load_model(self, question: int, name: str) -> PersonModel | AdaptedModel:
        return self._run.questions[question].model(self._people[question].get(name) or Person(name, ""))

    def _tables(self, rows: Iterable[tuple[str, str]]) -> Iterator[pd.DataFrame]:
        numbered = ((item_id or str(number), text) for number, (item_id, text) in enumerate(rows, start=1))
        names, empty = [question.name for question in self._run.asked], 0
        with self._run.noting_cut_texts():
            while chunk := list(itertools.islice(numbered, TEXTS_AT_ONCE)):
                ids, strings = np.array(chunk, object).T
                empty += int((strings == "").sum())
                for part, features in self._parts(strings.tolist()):
                    own = ids[part], strings[part].tolist(), features
                    table = with_questions({name: self._predict(number, *own) for number, name in enumerate(names)})
                    yield table.sort_index(kind="stable")
        note("Empty texts, predicted all the same", empty)

    def _parts(self, strings: list[str]) -> Iterator[tuple[slice, Features | None]]:
        """Divides a chunk only after encoding it, since the chunk's size changes rounding."""
        if self._has_stored_models:
            yield slice(None), None
            return
        features = Texts(self._run.questions[0].fitted, strings).features
        step = max(1, _MOST_ROWS_AT_ONCE // len(self.annotators) // len(self._people))
        for start in range(0, len(strings), step):
            yield (part := slice(start, start + step)), features[part].astype(np.float64)

    def _predict(self, question: int, ids: np.ndarray, strings: list[str], features: Features | None) -> pd.DataFrame:
        fitted, columns, thresholds = self._run.questions[question].fitted, [], []
        task, texts = fitted.panel.task, Texts(fitted, strings, features=features)
        for name in self.annotators:
            model = self._model_of(question, name)
            columns.append(model.probabilities(texts))
            thresholds.append(model.thresholds)
        probabilities = np.stack(columns, axis=1)
        predictions = task.decide(probabilities, np.array(thresholds))
        if self._jury:
            return task.named(_jury_table(task, ids, probabilities))
        return task.named(_table(task, ids, self.annotators, probabilities, predictions))


def _table(task: Task, ids: np.ndarray, names: list[str], probabilities: Floats, predictions: Indices) -> pd.DataFrame:
    who = pd.DataFrame({"item_id": np.repeat(ids, len(names)), "annotator": names * len(ids)})
    return who.join(task.table(probabilities.reshape(len(who), -1), predictions.ravel()))


def _jury_table(task: Task, ids: np.ndarray, probabilities: Floats) -> pd.DataFrame:
    """Uses expected votes. Each juror's own prediction is tuned for F1, and would overstate a rare class."""
    jurors, shares = probabilities.shape[1], probabilities.mean(axis=1)
    if task.binary:
        majority = jurors // 2 + 1
        verdict = (shares[:, 1] * jurors > majority - 0.5).astype(np.int64)
        votes = {"share_yes": shares[:, 1]}
    else:
        verdict, votes = shares.argmax(axis=1), {"share_agreeing": shares.max(axis=1)}
    return pd.DataFrame({"item_id": ids, "annotator": "jury"}).join(task.table(shares, verdict)).assign(**votes)


def _holds_other_data(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        start = file.read(100)
    return not any(header.startswith(start[: len(header)]) for header in _HEADERS)
