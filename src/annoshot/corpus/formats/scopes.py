"""What `data.classes`, `data.positive` and `data.scale` say about each of several questions."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from annoshot.core.errors import InputError, listing
from annoshot.corpus.formats.classes import Advice
from annoshot.corpus.labels import MISSING, YES_OR_NO, label_key
from annoshot.settings import DataSettings
from annoshot.settings.lists import by_question, list_override, split_list


def settings_by_question(data: DataSettings, labels: Mapping[str, Collection[str]]) -> dict[str, DataSettings]:
    """Returns each question's own settings, given the labels in it.

    Values after `QUESTION:` are for that one. Others are for every question that has such labels.
    """
    name_of = {label_key(name): name for name in labels}
    said = {}
    for setting, values in _values(data).items():
        divided = by_question(values, lambda name: label_key(name) in name_of)
        said[setting] = {name and name_of[label_key(name)]: own for name, own in divided.items()}
    if odd := [value for value in said["scale"].get("", ()) if ":" in value]:
        raise InputError(f"data.scale has {odd[0]}, but the questions are {listing(labels)}.")
    found = {}
    for name, spellings in labels.items():
        classes, positive = said["classes"].get("", []), said["positive"].get("", [])
        if len(labels) > 1:
            keys = set(map(label_key, spellings)) - MISSING
            positive = [label for label in positive if _key(label_key(label)) in map(_key, keys)]
            classes = classes if _fit(classes, keys) else []
        found[name] = replace(
            data,
            classes=said["classes"].get(name, classes) or None,
            positive=said["positive"].get(name, positive) or None,
            scale=(said["scale"].get(name) or said["scale"].get("") or ["auto"])[-1],
        )
    for setting in ("classes", "positive"):
        used = {label for own in found.values() for label in getattr(own, setting) or ()}
        if idle := [label for label in said[setting].get("", ()) if label not in used]:
            raise InputError(
                f"data.{setting} has {idle[0]}, which fits none of the questions {listing(labels)}. "
                f"For one of them, write its name first, as in data.{setting}={next(iter(labels))}:a,b"
            )
    return found


def advice_for(question: str, data: DataSettings) -> Advice:
    """Returns how to write a setting for one question, keeping what it says of the others."""

    def advice(key: str, values: list[str]) -> str:
        earlier = [
            value for value in _values(data)[key.removeprefix("data.")] if (key, value) != ("data.scale", "auto")
        ]
        return list_override(key, [*earlier, f"{question}:{values[0]}", *values[1:]])

    return advice


def _values(data: DataSettings) -> dict[str, list[str]]:
    return {
        "classes": data.classes or [],
        "positive": data.positive or [],
        "scale": split_list("data.scale", data.scale),
    }


def _fit(classes: list[str], keys: set[str]) -> bool:
    """A scale that includes 0 and 1 is not meant for a yes-or-no question."""
    is_yes_or_no = keys <= YES_OR_NO.keys()
    return len(keys & set(map(label_key, classes))) > len(keys) / 2 and not (is_yes_or_no and len(classes) > 2)


def _key(key: str) -> object:
    return YES_OR_NO.get(key, key)
