"""`annoshot forgetting`: reading an annotation log, and fitting the curve to it."""

from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError
from annoshot.corpus.formats.columns import Finder
from annoshot.corpus.formats.exports import accepted_rows
from annoshot.corpus.formats.rows import refuse_gaps
from annoshot.corpus.formats.sources import read_table
from annoshot.corpus.formats.times import read_seconds
from annoshot.corpus.labels import label_keys
from annoshot.corpus.names import normalise_name
from annoshot.settings.loading import Overrides, load
from annoshot.settings.stream import LogSettings
from annoshot.stream_sim.fitting import UNKNOWN, ForgettingFit, fit_curve


def fit_log(log: str | Path | pd.DataFrame, overrides: Overrides = ()) -> ForgettingFit:
    """Fits the curve to a table with a row for each label given. Without times, its rows must be in order."""
    settings = load(LogSettings, LogSettings(), overrides)
    source = Path(log).expanduser() if isinstance(log, str | Path) else log
    table = accepted_rows(read_table(source, [settings.label_column]), [settings.label_column])
    finder = Finder(table, "{}_column=")
    named = None if settings.label_column == LogSettings.label_column else settings.label_column
    label, gold = finder.require("label", named, ["label"]), finder.require("gold", settings.gold_column)
    time = finder.find("time", settings.time_column)
    who = finder.find("annotator", settings.annotator_column) or finder.find("user")

    keys = label_keys([*table.column(label).categories, *table.column(gold).categories])
    table = table.keep(table.column(label).isin(list(keys)))
    position = {key: place for place, key in enumerate(sorted(set(keys.values())))}
    index = {spelling: position[key] for spelling, key in keys.items()}
    given, truth = (np.array([index.get(cell, UNKNOWN) for cell in table.column(name)]) for name in (label, gold))
    if not len(given) or ((truth != UNKNOWN).any() and not np.isin(given, truth).any()):
        raise InputError(f"The columns {label} and {gold} must hold labels, and name classes alike.")

    in_seconds = settings.clock == "seconds"
    if in_seconds and not time:
        raise InputError("clock=seconds needs a column of times. Name it in time_column.")
    times = (
        read_seconds(table, time, settings.time_format, "time_format", in_seconds) if time else np.arange(len(table))
    )
    order = np.argsort(times, kind="stable")
    if who:
        refuse_gaps(table, who, np.flatnonzero(table.column(who) == ""))
    return fit_curve(
        truth[order],
        given[order],
        list(map(normalise_name, table.column(who)[order])) if who else None,
        times[order] if in_seconds else None,
        settings.reset_on == "given_label",
    )
