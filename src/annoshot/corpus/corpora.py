"""Reading whichever corpus the `data.*` settings name."""

from dataclasses import asdict, replace

import pandas as pd

from annoshot.core.errors import InputError, listing
from annoshot.corpus import brexit, mfsc
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.custom import read_own_labels
from annoshot.corpus.demo import simulate_demo
from annoshot.corpus.formats.folders import named_paths, split_files, table_files
from annoshot.corpus.formats.people import read_traits_file, traits_file
from annoshot.corpus.remarks import describe_classes, describe_splits, remarks
from annoshot.corpus.traits import Traits
from annoshot.settings import DataSettings
from annoshot.settings.lists import split_list


def read_corpus(data: DataSettings, frame: pd.DataFrame | Annotations | None = None) -> Annotations:
    """Reads the corpus from `data.path`. A published one is downloaded if that is unset.

    Args:
        data: Which corpus, and what is ambiguous in it.
        frame: Labels to read in its place, by the same rules as a file. `Annotations` only gain traits.
    """
    read = frame if isinstance(frame, Annotations) else _read_labels(data, frame)
    if data.traits == []:
        return replace(read, traits=Traits())
    if path := traits_file(data):
        read = replace(read, traits=read_traits_file(path, data, read.annotators))
    elif data.traits and (data.corpus != "custom" or read is frame) and set(data.traits) != read.traits.groups.keys():
        raise InputError(f"The corpus has no columns for data.traits={','.join(data.traits)}. Give a data.traits_file.")
    if not (read.traits and read.understood):
        return read
    earlier = [line for line in read.understood if not line.startswith("Traits: ")]
    return replace(read, understood=(*earlier, read.traits.describe(read.annotators)))


def _read_labels(data: DataSettings, frame: pd.DataFrame | None) -> Annotations:
    if not isinstance(frame, pd.DataFrame | None):
        raise InputError(f"annotations must be a DataFrame, not a {type(frame).__name__}. A file goes in data.path.")
    if frame is None and data.corpus != "custom":
        return _read_known(data)
    paths = named_paths(data.path or "")
    if frame is None and not data.path:
        raise InputError("Name your labels, as in: annoshot train custom data.path=labels.csv")
    if frame is None and paths[0].is_dir() and not split_files(table_files(paths[0])) and mfsc.is_in(paths[0]):
        known = _read_known(replace(data, corpus="mfsc"))
        return replace(known, notes=(*known.notes, *remarks(known)))
    if data.task:
        raise InputError("data.task is for HS-Brexit and MFSC. Choose among your own columns with data.label_column.")
    return read_own_labels(paths if frame is None else frame, data)


def _read_known(data: DataSettings) -> Annotations:
    plain = asdict(
        DataSettings(data.corpus, data.path, data.task, data.mirror, traits=data.traits, traits_file=data.traits_file)
    )
    if changed := [f"data.{name}" for name, value in asdict(data).items() if value != plain[name]]:
        raise InputError(
            f"The layout of {data.corpus} is fixed, so it takes no {listing(changed)}. "
            "For a table of your own: annoshot train custom data.path=FILE"
        )
    tasks = list(dict.fromkeys(split_list("data.task", data.task or "")))
    if data.corpus == "brexit":
        brexit.check_tasks(tasks)
        return _described(
            brexit.read_brexit(data.path or brexit.RELEASE.fetch(data.mirror), tasks or "hate"), "HS-Brexit"
        )
    if data.corpus == "mfsc":
        return _described(mfsc.read_mfsc(data.path or mfsc.release(tasks).fetch(data.mirror), tasks), "MFSC")
    if data.path or data.task:
        raise InputError(
            "The demo generates its own corpus, so it takes no data.path or data.task. "
            "Name a preset first, as in: annoshot train custom data.path=FILE"
        )
    return _described(simulate_demo(), "the demo")


def _described(known: Annotations, name: str) -> Annotations:
    return replace(known, understood=(f"Corpus: {name}", *describe_classes(known), describe_splits(known, name)))
