"""Adding the answers in filled files to a run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.core.texts import canonical, text_id
from annoshot.corpus.formats.files import FILE_TYPES
from annoshot.corpus.menu import instructions
from annoshot.corpus.sheets import Answer, read_answers
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.onboarding.matching import ItemFinder, group_by_person
from annoshot.onboarding.profiles import Profile, Profiler
from annoshot.onboarding.trained_run import TrainedRun, note
from annoshot.runs.people import Answered, Item, Person, changing_people

Source = Path | pd.DataFrame


class _Row(NamedTuple):
    answer: Answer
    source: int
    file: str


def add_answers(
    run: TrainedRun, sources: Sequence[Source], annotator: str | None, traits: Mapping[str, object]
) -> list[Profile]:
    """Stores all the answers or none, each under its person and text. Reading them again changes nothing."""
    groups, files = run.panel.traits.find(traits), [file for source in sources for file in _files_of(source)]
    read = [read_answers(file, run.asked) for file in files]
    if all(answer.label is None for by_question in read for answers in by_question for answer in answers):
        names = listing(str(one) if isinstance(one, Path) else "The DataFrame" for one in sources)
        raise InputError(f"{names} {'has' if len(sources) == 1 else 'have'} no labels yet. {instructions(run.asked)}")
    with changing_people(run.folder) as people:
        by_person: dict[str, list[list[_Row]]] = defaultdict(lambda: [[] for _ in people])
        for number, (file, by_question) in enumerate(zip(files, read, strict=True)):
            file_name = file.name if isinstance(file, Path) else ""
            for question, answers in enumerate(by_question):
                for name, own in group_by_person(run, answers, annotator, people[question]).items():
                    by_person[name][question] += [_Row(answer, number, file_name) for answer in own]
        if groups and len(by_person) > 1:
            raise InputError(f"Traits are for one person, and these answers are from {listing(by_person)}.")
        latest = max((item.round for own in people for person in own.values() for item in person.items), default=0)
        rereading = len(files) > 1 or files[0] is not sources[0]
        mergers, updated = [_Merger(question, latest + 1, rereading) for question in run.questions], {}
        for name, rows in by_person.items():
            run.add_traits(name, groups, people)
            parts = run.person(name, people)
            counts = [merger.merge(person, own) for merger, person, own in zip(mergers, parts, rows, strict=True)]
            _close_skipped(parts)
            if any(person.answered for person in parts) or name in run.panel.annotators:
                updated[name] = counts
        with run.noting_cut_texts():
            run.save(updated, people)
    note("Excluded people, whose labels are stored but do not count", sum(people[0][name].excluded for name in updated))
    profilers = [Profiler(question, own, named=len(people) > 1) for question, own in run.each(people)]
    return [
        profiler.describe(name, own)
        for name, counts in updated.items()
        for profiler, own in zip(profilers, counts, strict=True)
        if own.total() > own["blank"] or len(profilers) == 1
    ]


def _close_skipped(parts: list[Person]) -> None:
    """Once someone has answered any question about a text, the others are not awaited. They still can be answered."""
    answered = {canonical(item.text): item for person in parts for item in person.answered} if len(parts) > 1 else {}
    for person in parts if answered else ():
        own = {canonical(item.text): item for item in person.items}
        for text, item in answered.items():
            if text not in own:
                person.items.append(Item(item.id, item.text, item.source, withdrawn=True))
            elif own[text].label is None:
                own[text].withdrawn = True


def _files_of(source: Source) -> list[Source]:
    """Returns the tables in a folder, without the hidden files and those that Office keeps beside an open one."""
    if not isinstance(source, Path) or not source.is_dir():
        return [source]
    entries = sorted(path for path in source.iterdir() if not path.name.startswith((".", "~$")))
    tables = [path for path in entries if path.is_file() and path.suffix.casefold() in FILE_TYPES]
    if not tables:
        raise InputError(f"{source} has no file that ends in one of {listing(FILE_TYPES)}.")
    others = [path.name for path in entries if path not in set(tables)]
    note(f"Not read in {source}, as no table ({listing(others, most=5)})", len(others))
    return list(tables)


class _Merger:
    """Applies one question's answers to people.

    Args:
        round: The number of this call.
        rereading: The answers come from a folder or several files. Old sheets among those must not undo corrections.
    """

    def __init__(self, question: Newcomers, round: int, rereading: bool) -> None:
        self._question, self._round, self._rereading = question, round, rereading
        self._time = datetime.now(UTC).isoformat(timespec="seconds")

    def merge(self, person: Person, rows: list[_Row]) -> Counter[str]:
        """Returns how many of the rows were `new`, `changed`, `known` and `blank`."""
        finder, counts, first = ItemFinder(person), Counter[str](), self._question.fitted.first_labels(person.name)
        in_stage1 = dict(zip(first.key.tolist(), first.label.tolist(), strict=True))
        by_text: dict[str, tuple[Item | None, list[_Row]]] = {}
        for row in rows:
            if row.answer.label is None:
                counts["blank"] += 1
            else:
                item = finder.find(row.answer)
                by_text.setdefault(canonical(item.text if item else row.answer.text), (item, []))[1].append(row)
        keys = self._question.known.keys_of([(item or own[0].answer).text for item, own in by_text.values()])
        places = self._question.known.places(keys)
        for (item, own), key, place in zip(by_text.values(), keys.tolist(), places.tolist(), strict=True):
            before = in_stage1.get(key) if item is None or item.label is None else item.label
            history = item.history if item and item.history else [] if before is None else [Answered(before)]
            deciding = self._deciding(own, history)
            counts["known"] += len(own)
            if deciding is None or (label := deciding.answer.label) is None or label == before:
                continue
            counts["known"] -= 1
            counts["new" if before is None else "changed"] += 1
            if item is None:
                person.items.append(item := self._new_item(deciding.answer, place))
            item.label, item.withdrawn = label, False
            if before is None:
                item.round = self._round
            item.history = [*history, Answered(label, self._time, deciding.file)]
            if item.source == "training":
                item.source = "sheet"  # Further training replaces the corpus's shots, and must keep this correction.
        return counts

    def _deciding(self, rows: list[_Row], history: list[Answered]) -> _Row | None:
        """Returns the row that says what one person's label of one text now is, unless all of them are old news."""
        first_in = {row.source: row for row in reversed(rows)}
        for row in rows:
            _require_same(first_in[row.source], row, "Keep one.")
        if self._rereading:
            last_from, earlier = {entry.file: entry.label for entry in history}, {entry.label for entry in history}
            disputed = len({row.answer.label for row in rows}) > 1
            rows = [
                row
                for row in rows
                if row.answer.label != last_from.get(row.file) and not (disputed and row.answer.label in earlier)
            ]
        for row in rows:
            _require_same(rows[0], row, "Adapt the earlier file alone, and then the one that corrects it.")
        return rows[0] if rows else None

    def _new_item(self, answer: Answer, place: int) -> Item:
        known_id, known_text = self._question.known.rows[place] if place >= 0 else ("", "")
        return Item(answer.item_id or known_id or text_id(answer.text), known_text or answer.text.strip(), "file")


def _require_same(first: _Row, second: _Row, remedy: str) -> None:
    if first.answer.label != second.answer.label:
        raise InputError(f"{second.answer.where} and {first.answer.where} give one text different labels. {remedy}")
