"""Choosing the items that one person should label next."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.core.files import Transaction
from annoshot.core.seeds import random_stream
from annoshot.core.texts import canonical
from annoshot.corpus.sheets import read_answers
from annoshot.corpus.texts import read_texts
from annoshot.lightning_modules.texts import Texts
from annoshot.onboarding.matching import ItemFinder, group_by_person, text_id
from annoshot.onboarding.sheets import SHEET_ENDINGS, sheet_bytes
from annoshot.onboarding.trained_run import TrainedRun, note
from annoshot.runs.layout import POOL
from annoshot.runs.people import Item, Person, changing_people
from annoshot.samplers.informative import affordable_texts, most_informative

MAX_K = 2000
MAX_CANDIDATES = 1_000_000
# Picking from more would cost time and memory, and hardly find better items.
_MOST_TEXTS_SCORED = 5000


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
    candidates = _training_texts(run) if source is None else _new_texts(run, source, text_column, id_column)
    with changing_people(run.folder) as people:
        name = run.newcomer_name(annotator, people)
        if "," in name and name not in people:
            raise InputError(f"{name} looks like several people. Run select once for each, or drop the comma.")
        _refuse_to_lose_answers(run, out, people)
        person = people.get(name, Person(name, run.panel.coordinates_digest))
        person.traits |= run.panel.traits.find(traits)
        with run.noting_cut_texts():
            run.newcomers.catch_up(people.values())
            chosen = _choose(run, person, candidates, k)
        person.items += chosen
        table = pd.DataFrame([(item.id, name, item.text) for item in chosen], columns=["item_id", "annotator", "text"])
        with Transaction() as transaction:
            person.save(run.folder, transaction)
            transaction.write(out, sheet_bytes(table, out.suffix.casefold(), run.panel.layout, run.panel.task.classes))
    return table


def _training_texts(run: TrainedRun) -> list[tuple[str, str]]:
    pool = run.newcomers.pool
    if not pool.id:
        raise InputError(f"The run has no {POOL}. Give texts with --texts.")
    return list(zip(pool.id, pool.text, strict=True))


def _new_texts(
    run: TrainedRun, source: Path | pd.DataFrame, text_column: str | None, id_column: str | None
) -> list[tuple[str, str]]:
    name = source if isinstance(source, Path) else "The DataFrame"
    rows = list(itertools.islice(read_texts(source, run.panel.layout, text_column, id_column), MAX_CANDIDATES + 1))
    if len(rows) > MAX_CANDIDATES:
        raise InputError(f"{name} has more than the limit of {MAX_CANDIDATES:,} texts to choose from. Use a sample.")
    filled = [(item_id, text) for item_id, text in rows if text]
    if not filled:
        raise InputError(f"{name} holds no text.")
    note("Rows without a text, skipped", len(rows) - len(filled))
    return filled


def _choose(run: TrainedRun, person: Person, candidates: list[tuple[str, str]], k: int) -> list[Item]:
    given = {"", *(canonical(item.text) for item in person.items)}
    distinct = {canonical(text): (item_id, text) for item_id, text in reversed(candidates)}
    unseen = [distinct[key] for key in sorted(distinct.keys() - given)]
    if not unseen:
        raise InputError(f"{person.name} has been given every one of these texts. Give new ones with --texts.")
    note("Texts that repeat another, skipped", len(candidates) - len(distinct))
    most = affordable_texts(len(run.panel.task.classes), _MOST_TEXTS_SCORED, k)
    if len(unseen) > most:
        note(f"Chosen from a seeded sample of {most:,}. Texts left out of it", len(unseen) - most)
    rng = random_stream(run.panel.seed, "select", person.name, len(person.items))
    unseen = [unseen[row] for row in rng.permutation(len(unseen))[:most]]
    strings = [text for _, text in unseen]
    texts = Texts(run.model, strings, run.newcomers.coordinates(strings))
    posterior = run.model.posterior(run.newcomers.shots(person))
    picks = most_informative(posterior, texts.design, run.model.reference.design, k, rng, len(person.answered))
    chosen = [Item(item_id or text_id(text), text, "sheet") for item_id, text in (unseen[pick] for pick in picks)]
    run.newcomers.place(chosen, texts.coordinates[picks])
    return chosen


def _refuse_to_lose_answers(run: TrainedRun, out: Path, people: dict[str, Person]) -> None:
    """An existing file may only be replaced if it is a sheet whose answers the run already has."""
    if out.exists() and out.stat().st_size and not _is_spent_sheet(run, out, people):
        raise InputError(f"{out} holds something that the run does not. Adapt from it first, or choose another --out.")


def _is_spent_sheet(run: TrainedRun, path: Path, people: dict[str, Person]) -> bool:
    try:
        answers = read_answers(path, run.panel.layout, run.panel.task.classes)
        groups = group_by_person(run, answers, None, people)
        for name, own in groups.items():
            finder = ItemFinder(people.get(name, Person(name, "")))
            for answer in own:
                item = finder.find(answer)
                if item is None or answer.label not in (None, item.label):
                    return False
    except InputError:
        return False
    return 0 < len(answers) == sum(map(len, groups.values()))
