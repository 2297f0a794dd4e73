"""What a person may enter as a label once the classes are fixed, and what it then means."""

from collections.abc import Callable, Collection, Sequence

from annoshot.core.errors import InputError, listing
from annoshot.corpus.labels import MISSING, YES_OR_NO, is_number, label_key
from annoshot.corpus.layout import Layout, Question

Meanings = dict[str, int | None]


def menu(question: Question, among_others: bool = False) -> tuple[str, ...]:
    """Returns the answers to offer. None of them can be mistaken for another of the corpus's labels.

    No sentence says what yes means for a question `among_others`, so classes with names of their own go by those.
    """
    classes = question.classes
    if among_others and not all(_key(name) in YES_OR_NO for name in classes):
        return classes
    return ("yes", "no") if _are_clear(("no", "yes"), question.layout, classes) else classes


def instruction(layout: Layout, classes: tuple[str, ...]) -> str:
    """Returns a sentence that tells a person what to enter."""
    if not _are_clear(("no", "yes"), layout, classes):
        return f"Label each with one of {listing(classes, most=101)}."
    if not _are_clear(("0", "1"), layout, classes):
        return f"Label each yes ({classes[1]}) or no ({classes[0]})."
    return f"Label each 1 or yes ({classes[1]}), or 0 or no ({classes[0]})."


def instructions(asked: Sequence[Question]) -> str:
    """Returns the `instruction` of a lone question, or the answers to each of several."""
    if len(asked) == 1:
        return instruction(asked[0].layout, asked[0].classes)
    names: dict[tuple[str, ...], list[str]] = {}
    for question in asked:
        names.setdefault(menu(question, among_others=True), []).append(question.name)
    each = (f"{listing(own)} with one of {listing(answers, most=101)}" for answers, own in names.items())
    return f"Answer {'; '.join(each)}."


def read_choices(
    cells: Collection[str], layout: Layout, classes: tuple[str, ...], where: Callable[[str], str]
) -> Meanings:
    """Returns the class of each of a file's distinct label cells, or None if it holds no label.

    A whole file is on the corpus's own scale, or else says yes and no. One that fits both must mean the same in both.

    Args:
        cells: In the order of their first rows.
        layout: Has the corpus's own scale.
        classes: Their names, which both scales accept.
        where: Gives the first place that has a cell.
    """
    keys = {cell: _key(cell) for cell in cells}
    scales = _scales(layout, classes)
    fitting = [scale for scale in scales if all(key in scale for key in keys.values())]
    if not fitting:
        cell = min(([cell for cell, key in keys.items() if key not in scale] for scale in scales), key=len)[0]
        raise InputError(
            f"{where(cell)} has the label {cell[:80]!r}. {instruction(layout, classes)} An empty cell skips the item."
        )
    for cell, key in keys.items():
        if (own := fitting[0][key]) != fitting[-1][key]:
            raise InputError(
                f"{where(cell)} has the label {cell!r}, which on the corpus's own scale is "
                f"{'no label' if own is None else classes[own]}, but could stand for {classes[YES_OR_NO[key]]}. "
                f"{instruction(layout, classes)}"
            )
    return {cell: fitting[0][key] for cell, key in keys.items()}


def _key(label: str) -> str:
    """The classes are known here, so `2,5` can only be a spreadsheet's way to write 2.5."""
    number = label_key(label.replace(",", "."))
    return number if is_number(number) else label_key(label)


def _scales(layout: Layout, classes: tuple[str, ...]) -> list[Meanings]:
    """Returns the corpus's own scale and then, unless the classes' names rule it out, that of yes and no."""
    names: Meanings = {_key(name): index for index, name in enumerate(classes)}
    skipped: Meanings = dict.fromkeys([*MISSING, *map(_key, layout.skip_labels)])
    own = skipped | {_key(label): index for index, labels in enumerate(layout.class_labels) for label in labels}
    contradicted = any(YES_OR_NO.get(key, index) != index for key, index in names.items())
    other_numbers = all(map(is_number, names)) and list(names) != ["0", "1"]
    if len(classes) > 2 or contradicted or other_numbers:
        return [own | names]
    words: Meanings = {key: index for key, index in YES_OR_NO.items() if not is_number(key)}
    return [words | own | names, {**skipped, **YES_OR_NO, **names}]


def _are_clear(answers: tuple[str, str], layout: Layout, classes: tuple[str, ...]) -> bool:
    """Whether these answers mean the first and the second class, on every scale that has them."""
    scales = _scales(layout, classes)
    return len(scales) == 2 and all(
        scale.get(answer, index) == index for scale in scales for index, answer in enumerate(answers)
    )
