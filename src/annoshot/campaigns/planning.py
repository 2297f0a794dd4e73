"""A round of a campaign: a sheet for each person, and taking sheets back."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import derive_seed
from annoshot.onboarding.handing_out import Candidates, choose_items, items_on_spent_sheet, write_sheets
from annoshot.onboarding.selection import read_candidates, with_ids
from annoshot.onboarding.sheets import SHEET_ENDINGS
from annoshot.onboarding.trained_run import TrainedRun, known_name, note
from annoshot.runs.people import Everyone, all_at_once, changing_people

MAX_LABELS = 100_000
_PLAIN_NAME = re.compile(r"\w[\w.@-]{0,49}")


def check_budget(run: TrainedRun, labels: int) -> None:
    if not (fewest := len(run.questions)) <= labels <= MAX_LABELS:
        why = f" Each text takes {fewest}, one for each question." if fewest > 1 else ""
        raise InputError(f"--labels must be from {fewest} to {MAX_LABELS:,}, not {labels:,}.{why}")


def plan_round(
    run: TrainedRun,
    annotators: Sequence[str],
    labels: int,
    out: Path,
    ending: str,
    caps: Mapping[str, int] | int | None,
    source: Path | pd.DataFrame | None,
    text_column: str | None,
    id_column: str | None,
) -> pd.DataFrame:
    """Writes a sheet for each person who gets any text, and returns all their rows with a column `sheet`."""
    check_budget(run, labels)
    if f".{ending}" not in SHEET_ENDINGS:
        raise InputError(f"--format must be one of {listing(one[1:] for one in SHEET_ENDINGS)}, not {ending}.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out names the folder for the sheets.")
    new = [] if source is None else with_ids(read_candidates(source, run.panel.layout, text_column, id_column))
    with changing_people(run.folder) as people:
        earlier = {*run.panel.annotators, *people[0]}
        cap_of = _caps(run, people, annotators, caps)
        paths = {name: out / f"{stem}.{ending}" for name, stem in _file_stems(list(cap_of)).items()}
        for path in paths.values():
            run.check_output(path, source)
            if any(item.is_awaited for item in items_on_spent_sheet(run, path, people)):
                raise InputError(f"{path} is a sheet that is still out. Choose another --out, or withdraw it first.")
        known = run.questions[0].known
        with run.noting_cut_texts():
            for question in run.questions:
                question.known.add(new)
            places = known.distinct if source is None else known.places_of_distinct([text for _, text in new])
            candidates = Candidates.known(run, places)
            chosen = choose_items(run, people, cap_of, labels // len(people), candidates, candidates.pools)
        if not chosen:
            raise InputError("Each of these people has had every text, or has a cap of 0. Give new texts with --texts.")
        table = write_sheets(run, people, chosen, paths)
    strangers = sorted(chosen.keys() - earlier) if earlier else []  # One may be a misspelling.
    note(f"People who are new to the run ({listing(strangers)})", len(strangers))
    return table.assign(sheet=table["annotator"].map(lambda name: str(paths[name])))


def withdraw_sheets(run: TrainedRun, annotators: Sequence[str]) -> dict[str, int]:
    """Stops awaiting these people's unanswered items, and returns how many each had."""
    with changing_people(run.folder) as people:
        leaving = [run.known_person(typed, people) for typed in annotators]
        counts = {first.name: sum(item.is_awaited for item in first.items) for first, *_ in leaving}
        for item in (item for parts in leaving for person in parts for item in person.items):
            item.withdrawn = item.label is None
        with all_at_once(run.folder) as transaction:
            run.write([name for name, count in counts.items() if count], people, transaction)
    return counts


def _caps(
    run: TrainedRun, people: Everyone, annotators: Sequence[str], caps: Mapping[str, int] | int | None
) -> dict[str, float]:
    """Returns the most texts for each person present."""
    names = [run.present_person(typed, people)[0].name for typed in annotators]
    if not names:
        raise InputError("Name the people who are present, as in --annotators ana,ben")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"--annotators names {listing(repeated)} twice.")
    given = dict.fromkeys(names, caps) if isinstance(caps, int) else caps or {}
    given = {known_name(typed, names): cap for typed, cap in given.items()}
    if absent := [name for name in given if name not in names]:
        raise InputError(f"There is a cap for {listing(absent)}, but the people present are {listing(names)}.")
    if negative := [name for name, cap in given.items() if cap < 0]:
        raise InputError(f"The cap of {negative[0]} must be at least 0, not {given[negative[0]]}.")
    return {name: given[name] // len(run.questions) if name in given else math.inf for name in names}


def _file_stems(names: list[str]) -> dict[str, str]:
    """A name that is no safe file name, or that only case tells from another, is cleaned and gets a suffix."""
    folded = Counter(name.casefold() for name in names)
    return {
        name: name
        if _PLAIN_NAME.fullmatch(name) and folded[name.casefold()] == 1
        else "-".join([*re.findall(r"\w+", name[:50]), f"{derive_seed(0, name):08x}"])
        for name in names
    }
