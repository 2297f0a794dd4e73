"""From labels as people wrote them to classes."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from annoshot.core.errors import InputError, listing, suggest
from annoshot.corpus.labels import MAX_CLASSES, YES_OR_NO, is_number, label_key, label_keys
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings import DataSettings
from annoshot.settings.lists import list_override, override

Advice = Callable[[str, list[str]], str]  # Writes a setting for this question

_OBVIOUS_PAIRS = (["0", "1"], ["-1", "1"], ["negative", "positive"], ["neg", "pos"])
_MAYBE_NO_LABEL = re.compile(r"nil|missing|blank|skip(ped)?|\?+|[-–—]|#[a-z/0]+[!?]")
_WIDEST_GAP = 3  # In steps of the scale
_SLIDER_VALUES = 12  # With this many different ratings, some are just unused.


@dataclass(frozen=True)
class Classes:
    """A task's classes.

    Attributes:
        names: In order. Of two, the second is positive.
        ratings: Their values, if there are three or more and they are ordinal.
        members: For each, the names of the labels that it covers.
        index: Each spelling's position in `names`. One that means no label is absent.
        notes: What was left out or looks wrong.
    """

    names: tuple[str, ...]
    ratings: tuple[float, ...]
    members: tuple[tuple[str, ...], ...]
    index: dict[str, int]
    notes: tuple[str, ...]


def find_classes(
    counts: Mapping[str, int],
    data: DataSettings,
    source: str,
    where: Callable[[str], str],
    advice: Advice = list_override,
) -> Classes:
    """Works out the classes, where that takes no guess.

    Args:
        counts: How often each spelling occurs.
        data: What the user said about them.
        source: The file, for messages.
        where: Gives the first place that has a spelling.
        advice: Writes `data.classes`, `data.positive` and `data.scale` for an error.
    """
    _refuse_split_labels(counts, data)
    labels = _Labels(counts, data, source, where, advice)
    order = labels.declared_order(data.classes) if data.classes else labels.natural_order()
    groups = [[key] for key in order]
    if data.positive:
        groups = labels.negative_and_positive(order, data.positive)
    elif len(order) == 2 and not data.classes:
        groups = [[key] for key in labels.obvious_pair(order)]
    members = tuple(tuple(labels.names[key] for key in group) for group in groups)
    names = [" or ".join(group) for group in members]
    if len(groups[0]) > 1:
        names[0] = f"not {names[1]}" if len(groups[1]) == 1 else "other"
    position = {key: place for place, group in enumerate(groups) for key in group}
    notes = [] if data.classes else labels.rare_notes()
    if left_out := {label: count for label, count in counts.items() if label not in labels.keys}:
        notes.insert(0, f"Cells that read {listing(sorted(left_out))}, taken as no label: {sum(left_out.values()):,}")
    return Classes(
        tuple(names),
        labels.ratings(order) if len(groups) > 2 else (),
        members,
        {label: position[key] for label, key in labels.keys.items()},
        tuple(notes),
    )


class _Labels:
    """The spellings in a file, grouped by key."""

    def __init__(
        self, counts: Mapping[str, int], data: DataSettings, source: str, where: Callable[[str], str], advice: Advice
    ) -> None:
        self._data, self._source, self._where, self._advice = data, source, where, advice
        keys = label_keys(counts, data.classes or (), data.skip_labels or ())
        skipped = set(map(label_key, data.skip_labels or ()))
        self.keys = {label: keys[label] for label in counts if label in keys and label_key(label) not in skipped}
        if not self.keys:
            raise InputError(f"There are no labels in {source}.")
        self._yes_or_no = set(keys.values()) <= {"0", "1"}
        self._sizes: Counter[str] = Counter()
        self._spellings: dict[str, str] = {}
        for label in sorted(self.keys, key=lambda label: (counts[label], label)):
            self._sizes[self.keys[label]] += counts[label]
            self._spellings[self.keys[label]] = label  # The commonest comes last.
        self.names = {key: key if is_number(key) else label for key, label in self._spellings.items()}
        if self._yes_or_no:
            in_digits = any(is_number(label_key(label)) for label in self.keys)
            self.names = {"0": "0", "1": "1"} if in_digits else {"0": "no", "1": "yes"}
        self.names |= {keys[name]: name for name in data.classes or ()}

    def declared_order(self, classes: list[str]) -> list[str]:
        order = list(map(self._key, classes))
        if not 2 <= len(set(order)) == len(order) <= MAX_CLASSES:
            raise InputError(f"data.classes must name 2 to {MAX_CLASSES} different classes, not {listing(classes)}.")
        if unknown := [key for key in self._sizes if key not in order]:
            longer = self._advice("data.classes", [*classes, *(self.names[key] for key in unknown)])
            raise self._fault(unknown[0], f"which is not in data.classes ({listing(classes)})", longer)
        return order

    def natural_order(self) -> list[str]:
        if len(self.names) > MAX_CLASSES:
            raise InputError(
                f"There are {len(self.names):,} different labels in {self._source}, over the limit of {MAX_CLASSES}: "
                f"{listing((name[:40] for name in self.names.values()), most=5)}. Check data.label_column."
            )
        numbers = sorted(filter(is_number, self.names), key=float)
        words = sorted(self.names.keys() - numbers)
        self._refuse_combinations(numbers + words)
        if len(self.names) == 1:
            raise InputError(
                f"Every label in {self._source} is {listing(self.names.values())}. A task needs two classes. Check "
                f"data.label_column, or list them all: {self._advice('data.classes', [*self.names.values(), '...'])}"
            )
        if self._data.scale != "nominal":
            self._refuse_strangers(numbers, words)
        return numbers + words

    def negative_and_positive(self, order: list[str], wanted: list[str]) -> list[list[str]]:
        names = [self.names[key] for key in order]
        if unknown := [name for name in wanted if self._key(name) not in order]:
            raise InputError(f"data.positive {unknown[0]} is no class of {self._source}. {suggest(unknown[0], names)}")
        positive = set(map(self._key, wanted))
        if len(positive) == len(order):
            raise InputError(f"data.positive must leave at least one of {listing(names)} as negative.")
        return [[key for key in order if key not in positive], [key for key in order if key in positive]]

    def obvious_pair(self, order: list[str]) -> list[str]:
        if pair := _negative_first(order):
            return pair
        raise Ambiguous(
            f"Cannot tell which class of {self._source} is the positive one, which F1 is about.",
            (
                Reading(f"{self.names[key]} is positive", self._advice("data.positive", [self.names[key]]))
                for key in order
            ),
        )

    def ratings(self, order: list[str]) -> tuple[float, ...]:
        data, numeric = self._data, all(map(is_number, order))
        if data.scale == "nominal" or (data.scale == "auto" and not numeric):
            return ()
        if not numeric and not data.classes:
            names = listing(self.names[key] for key in order)
            raise InputError(f"Cannot tell the order of {names}. List them in data.classes, lowest first.")
        ratings = tuple(map(float, order if numeric else range(len(order))))
        steps = [high - low for low, high in itertools.pairwise(ratings)]
        if min(steps) < 0:
            raise InputError("List the ratings in data.classes lowest first, or set data.scale=nominal.")
        widest = _WIDEST_GAP * min(steps) * 1.001
        if len(ratings) >= _SLIDER_VALUES:
            widest = max(widest, sum(steps) / 3)
        if data.scale == "auto" and not data.classes and max(steps) > widest:
            # A code for "no answer", or a row of totals, would pass for a rating.
            cut = steps.index(max(steps)) + 1
            fewer = min(order[cut:], order[:cut], key=self._size)
            raise self._fault(fewer[0], f"far from the others ({listing(order)})", self._scale("ordinal"))
        return ratings

    def rare_notes(self) -> list[str]:
        rare = self._rare()
        places = [f"{self.names[key]} ({self._where(self._spellings[key])})" for key in rare[:3]]
        return [f"Classes so rare that they may be slips, such as {listing(places)}: {len(rare)}"] if rare else []

    def _refuse_combinations(self, order: list[str]) -> None:
        """Refuses cells such as `price#food`, unless `data.positive` lists one, and so asks about one class."""
        words = {key: label for key, label in self._spellings.items() if not is_number(key)}
        parts = {key: set(map(label_key, re.split(r"[,;|#\n]", words.get(key, key)))) for key in self._spellings}
        for key, label in words.items():
            place = f"{self._where(label)} has the label {label[:80]!r}"
            if label.startswith(("[", "{")):
                raise InputError(f"{place}, which is no class and no list of classes. Check data.label_column.")
            known = parts[key] & self.names.keys()
            is_mix = known == parts[key] or (known and re.search(r"\w[#\n|]\w", label))
            shared = [other for other in words if other != key and len(parts[other] & parts[key]) > 0]
            if len(parts[key]) > 1 and (is_mix or (len(shared) > 1 and re.search(r"\w[#\n|;]\w", label))):
                if any(len(parts.get(label_key(name), ())) > 1 for name in self._data.positive or ()):
                    return
                separator = re.findall(r"[,;|#\n]", label)[0].replace("\n", r"\n")
                every = [self.names[other] for other in order]
                raise Ambiguous(
                    f"{place}, which looks like several classes.",
                    [
                        Reading("each class is a yes-or-no question", override("data.class_separator", separator)),
                        Reading("each combination is a class", self._advice("data.classes", every)),
                    ],
                )

    def _refuse_strangers(self, numbers: list[str], words: list[str]) -> None:
        """Refuses a label that may be a slip or a gap, as one such would turn the task into another kind."""
        order, as_class = numbers + words, self._scale("nominal")
        if numbers and words:
            fewer = min(words, numbers, key=self._size)
            raise self._fault(fewer[0], f"among {'numbers' if fewer is words else 'words'}", as_class)
        positive = set(map(label_key, self._data.positive or ()))
        for key in words:
            others = [other for other in order if other != key]
            is_none = key == "none" and (self.names[key] == "None" or _negative_first(others))
            is_settled = len(others) < 2 or key in positive or positive >= set(others)
            if (is_none or _MAYBE_NO_LABEL.fullmatch(key)) and not is_settled:
                raise self._fault(key, "which may mean no label", as_class)
        if (rare := self._rare()) and len(order) - len(rare) == 2 and self._data.scale == "auto":
            common = (self.names[key] for key in order if key not in rare)
            as_class = as_class if words else self._scale("ordinal")
            raise self._fault(rare[0], f"where nearly all are {' or '.join(common)}", as_class)

    def _scale(self, scale: str) -> str:
        return self._advice("data.scale", [scale])

    def _key(self, label: str) -> str:
        key = label_key(label)
        return str(YES_OR_NO.get(key, key)) if self._yes_or_no else key

    def _size(self, keys: list[str]) -> int:
        return sum(self._sizes[key] for key in keys)

    def _rare(self) -> list[str]:
        total = self._sizes.total()
        return [key for key, size in self._sizes.items() if size <= min(max(2, total / 1000), total / 50)]

    def _fault(self, key: str, fault: str, as_class: str) -> InputError:
        label = self._spellings[key]
        skip = list_override("data.skip_labels", [*(self._data.skip_labels or ()), label])
        return Ambiguous(
            f"{self._where(label)} has the label {label[:80]!r}, {fault}. Correct it if it is a slip.",
            [Reading("it means no label", skip), Reading("it is a class", as_class)],
        )


def _negative_first(keys: list[str]) -> list[str] | None:
    """Orders two labels such as `yes` and `no`, or `rude` and `not rude`. Any others give None."""
    for pair in (keys, keys[::-1]) if len(keys) == 2 else ():
        negative, positive = (re.sub(r"[\W_]", "", key) for key in pair)
        is_no_and_yes = [YES_OR_NO.get(key) for key in pair] == [0, 1]
        if is_no_and_yes or pair in _OBVIOUS_PAIRS or re.fullmatch(f"no[nt]?{positive}", negative):
            return pair
    return None


def _refuse_split_labels(labels: Mapping[str, int], data: DataSettings) -> None:
    """Refuses a setting in which a label's own comma was taken for a separator."""
    known = set(map(label_key, labels))
    for setting in ("skip_labels", "positive", "classes"):
        given = getattr(data, setting) or []
        for label in (label for label in labels if given and "," in label and not is_number(label_key(label))):
            parts = set(map(label_key, label.split(",")))
            if parts <= set(map(label_key, given)) and not parts <= known:
                kept = [name for name in given if label_key(name) in known or label_key(name) not in parts]
                fix = list_override(f"data.{setting}", [*kept, label])
                raise Ambiguous(f"The label {label!r} has a comma, so it needs quotes.", [Reading("it is meant", fix)])
