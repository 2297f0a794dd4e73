"""Choosing the items that one person should label next."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import random_stream
from annoshot.core.texts import canonical, text_id
from annoshot.corpus.layout import Layout
from annoshot.corpus.texts import read_texts
from annoshot.onboarding.handing_out import Candidates, choose_items, items_on_spent_sheet, keys_had, write_sheets
from annoshot.onboarding.sheets import SHEET_ENDINGS
from annoshot.onboarding.trained_run import TrainedRun, note
from annoshot.runs.people import Everyone, changing_people
from annoshot.samplers.informative import affordable_texts

MAX_K = 2000
MAX_CANDIDATES = 1_000_000
# Encoding more would cost time and memory, and hardly find better items.
_MOST_TEXTS_ENCODED = 5000

Rows = list[tuple[str, str]]  # Ids and texts


def select_items(
    run: TrainedRun,
    annotator: str,
    k: int,
    out: Path,
    source: Path | pd.DataFrame | None,
    text_column: str | None,
    id_column: str | None,
    traits: Mapping[str, object],
) -> pd.DataFrame:
    """Writes up to k items that the person has not been given before, and remembers them. It does both or neither."""
    run.check_output(out, source)
    if not 1 <= k <= MAX_K:
        raise InputError(f"k must be from 1 to {MAX_K}, not {k}.")
    if out.suffix.casefold() not in SHEET_ENDINGS:
        raise InputError(f"--out must end in one of {listing(SHEET_ENDINGS)} (for Label Studio), not {out.name}.")
    rows = None if source is None else read_candidates(source, run.panel.layout, text_column, id_column)
    with changing_people(run.folder) as people:
        items_on_spent_sheet(run, out, people)
        name, known = run.name(annotator, people[0]), run.questions[0].known
        if "," in annotator and name not in (*people[0], *run.panel.annotators):
            raise InputError(f"{annotator} looks like several people. Use `annoshot plan`, or drop the comma.")
        run.present_person(name, people)
        run.add_traits(name, run.panel.traits.find(traits), people)
        with run.noting_cut_texts():
            candidates = Candidates.known(run, known.distinct) if rows is None else _sample(run, name, people, rows, k)
            references = [question.fitted.reference.located for question in run.questions]
            chosen = choose_items(run, people, {name: k}, k, candidates, references)
        if not chosen:
            raise InputError(f"{name} has been given every one of these texts. Give new ones with --texts.")
        return write_sheets(run, people, chosen, {name: out})


def read_candidates(
    source: Path | pd.DataFrame, layout: Layout, text_column: str | None, id_column: str | None
) -> Rows:
    """Returns the rows that have a text."""
    name = source if isinstance(source, Path) else "The DataFrame"
    rows = list(itertools.islice(read_texts(source, layout, text_column, id_column), MAX_CANDIDATES + 1))
    if len(rows) > MAX_CANDIDATES:
        raise InputError(f"{name} has more than the limit of {MAX_CANDIDATES:,} texts to choose from. Use a sample.")
    filled = [(item_id, text) for item_id, text in rows if text]
    if not filled:
        raise InputError(f"{name} holds no text.")
    note("Rows without a text, skipped", len(rows) - len(filled))
    return filled


def with_ids(rows: Rows) -> Rows:
    """Returns one row for each id, deriving those that are missing from the texts."""
    text_of: dict[str, str] = {}
    for item_id, text in rows:
        earlier = text_of.setdefault(item_id or text_id(text), text)
        if earlier != text and canonical(earlier) != canonical(text):
            raise InputError(f"The id {item_id} stands for two different texts. Give each text its own id.")
    note("Rows that repeat another, skipped", len(rows) - len(text_of))
    return list(text_of.items())


def _sample(run: TrainedRun, name: str, people: Everyone, rows: Rows, k: int) -> Candidates:
    keys, first = np.unique(run.questions[0].known.keys_of([text for _, text in rows]), return_index=True)
    note("Texts that repeat another, skipped", len(rows) - len(first))
    unseen = first[~np.isin(keys, keys_had(run, name, people))]
    most = affordable_texts(max(len(question.classes) for question in run.asked), _MOST_TEXTS_ENCODED, k)
    if len(unseen) > most:
        note(f"Chosen from a seeded sample of {most:,}. Texts left out of it", len(unseen) - most)
    rng = random_stream(run.panel.seed, "select", name, len(people[0][name].items))
    rows = [rows[row] for row in rng.permutation(unseen)[:most]]
    return Candidates(rows, [question.known.items([text for _, text in rows]) for question in run.questions])
