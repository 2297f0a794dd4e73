"""Which person and which text a row of answers is about. Where that is not certain, the file is refused."""

import shlex
from collections import defaultdict
from functools import cached_property

from annoshot.core.csv_files import guard
from annoshot.core.errors import InputError, listing
from annoshot.core.texts import canonical
from annoshot.corpus.names import normalise_name
from annoshot.corpus.sheets import Answer
from annoshot.onboarding.spreadsheet_damage import as_value, damaged_forms
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.people import Item, Person


def group_by_person(
    run: TrainedRun, answers: list[Answer], chosen: str | None, people: dict[str, Person]
) -> dict[str, list[Answer]]:
    """Returns each person's rows.

    Args:
        run: Knows the stage-1 annotators.
        answers: A file's rows.
        chosen: Whose they are, as the user says. It may not contradict the file.
        people: The run's people.
    """
    if chosen is not None:
        name = run.name(chosen, people)
        allowed = "", normalise_name(name), as_value(name), guard(name)
        if other := next((answer for answer in answers if answer.annotator not in allowed), None):
            raise InputError(
                f"{other.where} names the annotator {other.annotator}, but --annotator says {name}. "
                "Leave --annotator out, or correct the file."
            )
        return {name: answers}
    rows = defaultdict(list)
    for answer in answers:
        if answer.annotator:
            rows[answer.annotator].append(answer)
        elif answer.label is not None:
            raise InputError(f"{answer.where} names no annotator. Fill that column in, or give --annotator.")
    altered_names = defaultdict(list)
    for person in people.values():
        for altered in {as_value(person.name), guard(person.name)} - {person.name}:
            altered_names[altered].append(person)
    groups: dict[str, list[Answer]] = defaultdict(list)
    for name, own in rows.items():
        restored = _restored_name(name, own, altered_names[name], name in people or name in run.panel.annotators)
        groups[run.name(restored, people)] += own
    return groups


def _restored_name(name: str, answers: list[Answer], originals: list[Person], is_known: bool) -> str:
    """Undoes a spreadsheet's turning 007 into 7, where these very items were handed to 007 and there is no 7."""
    handed = {person.name: sum(map(ItemFinder(person).was_handed_out, answers)) for person in originals}
    likely = [other for other, count in handed.items() if count]
    if not likely:
        return name
    if len(likely) == 1 and handed[likely[0]] == len(answers) and not is_known:
        return likely[0]
    raise InputError(
        f"{answers[0].where} names the annotator {name}, which may be a spreadsheet's form of {listing(likely)}. "
        f"Put each person in a file of their own, and say whose it is, as in --annotator {shlex.quote(likely[0])}"
    )


class ItemFinder:
    """Finds the item that a row is about, among those that one person had before the file was read."""

    def __init__(self, person: Person) -> None:
        self._items = list(person.items)
        self._by_text = {canonical(item.text): item for item in self._items}
        self._by_id = defaultdict(list)
        for item in self._items:
            self._by_id[as_value(item.id)].append(item)

    def find(self, answer: Answer) -> Item | None:
        """Returns the person's item, or None for a text that is new to them."""
        key, same_id = canonical(answer.text), self._by_id.get(as_value(answer.item_id), [])
        if not key:
            return self._only(answer, [item for item in same_id if item.id == answer.item_id] or same_id)
        exact, damaged = self._by_text.get(key), self._by_damaged_text.get(key, [])
        if exact and (not same_id or any(canonical(item.text) == key for item in same_id)):
            return exact
        if damaged_same_id := [item for item in damaged if item in same_id]:
            return self._only(answer, damaged_same_id)
        # A person's own files may each number their rows from 1, so a new text may take such an id.
        if exact or any(item.source != "file" for item in same_id):
            raise InputError(
                f"{answer.where} has the item_id {answer.item_id} but not the text that was given under it. Perhaps "
                "one column was sorted alone. Restore the row, or clear its item_id if the text is right."
            )
        if damaged:
            raise InputError(
                f"{answer.where} has what a spreadsheet would make of the item {damaged[0].id}, but not its item_id. "
                "Restore the row's text or its item_id."
            )
        return None

    def was_handed_out(self, answer: Answer) -> bool:
        try:
            item = self.find(answer)
        except InputError:
            return False
        return item is not None and item.source == "sheet"

    @cached_property
    def _by_damaged_text(self) -> dict[str, list[Item]]:
        found = defaultdict(list)
        for item in self._items:
            for form in damaged_forms(item.text) if item.source == "sheet" else ():
                found[form].append(item)
        return found

    @staticmethod
    def _only(answer: Answer, items: list[Item]) -> Item:
        if len(items) != 1:
            given = f"{len(items)} of this person's items have" if items else "this person was given no item with"
            raise InputError(
                f"{answer.where} lacks its text, and {given} the item_id {answer.item_id!r}. Add the text."
            )
        return items[0]
