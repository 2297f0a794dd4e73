"""One replay, from top to bottom."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import rich
from rich.text import Text

from annoshot.core.arrays import Features
from annoshot.core.console import new_table, progress, say
from annoshot.core.errors import InputError, first_line, listing, refuse_newer_format
from annoshot.core.files import write_text
from annoshot.core.seeds import derive_seed
from annoshot.core.task import Task
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.subsets import check_splits
from annoshot.replays.plans import load_plan
from annoshot.replays.results import ReplayResults
from annoshot.replays.trial import Corpus
from annoshot.runs.archives import load_archive, save_archive
from annoshot.runs.folder import OutputFolder
from annoshot.runs.layout import FEATURES, REPLAY_FORMAT, REPLAYS
from annoshot.settings.campaign import ReplaySettings
from annoshot.tracking.privacy import shareable_config
from annoshot.tracking.relay import Relay

_MOST_PAIRS = 20_000_000
_MOST_COLUMNS = 7
_ROUNDS, _FIRST_LABELS_EACH = 10, 10


class ReplayFolder(OutputFolder):
    """Each trial is stored under its own plan, rounds and seed, so those may change."""

    kind = "replay"
    format_version = REPLAY_FORMAT
    entries = (FEATURES, REPLAYS)
    progress = (FEATURES,)
    free_to_change = (*OutputFolder.free_to_change, "data.", "replay.", "trainer.accelerator")


def run_replay(settings: ReplaySettings, frame: Annotations | pd.DataFrame | None) -> ReplayResults:
    """Runs the trials that are missing, and reports all that the settings name."""
    annotations, plans = read_corpus(settings.data, frame), list(dict.fromkeys(settings.replay.plans))
    if annotations.questions:
        raise InputError(
            f"A replay is for one question, and these are {listing(own.name for own in annotations.questions)}. "
            "Name one in data.task or data.label_column."
        )
    check_splits(annotations)
    if (pairs := len(annotations.items_in("train")) * len(annotations.annotators)) > _MOST_PAIRS:
        raise InputError(f"A replay is for dense corpora. Texts times people make {pairs:,}, over {_MOST_PAIRS:,}.")
    for name in plans:
        load_plan(name)
    folder, totals = ReplayFolder(settings, annotations.fingerprint), _totals(settings, annotations)
    with folder.claim():
        corpus = Corpus(annotations, stored_features(folder.path / FEATURES, settings, annotations), settings)
        trials = [(name, repeat) for repeat in range(settings.replay.seeds) for name in plans]
        curves = pd.concat([_trial(folder.path, corpus, totals, *one) for one in progress(trials, "Replaying")])
        results = ReplayResults(folder.path, curves.reset_index(drop=True))
        facts = {
            "Data": f"{(corpus.answers >= 0).sum():,} training labels from {len(annotations.annotators):,} "
            f"{'simulated ' if settings.data.corpus == 'demo' and frame is None else ''}annotators",
            "Model": f"The team's, for every plan, on {Path(settings.model.encoder).name}, frozen",
            "Seeds": str(settings.replay.seeds),
        }
        _show(results)
        with Relay(
            folder.path, settings.tracking, folder.tracking_id, "replay", shareable_config(settings), say
        ) as relay:
            relay.table("curves", results.means.to_dict("records"))
        say(f"Report    {results.write_report(facts)}")
    return results


def stored_features(path: Path, settings: ReplaySettings, annotations: Annotations) -> Features:
    """Encodes the corpus, unless that has been done."""
    if not path.exists():
        from annoshot.lightning_modules.inference import FrozenNetwork

        network = FrozenNetwork.pretrained(
            settings, [Task(annotations.classes)], len(annotations.layout.text_fields) > 1
        )
        save_archive(path, {"features": network.features(annotations.items["text"].tolist())}, REPLAY_FORMAT)
    return np.asarray(load_archive(path, REPLAY_FORMAT, "Delete it and run the replay again.")[0]["features"])


def _totals(settings: ReplaySettings, annotations: Annotations) -> list[int]:
    labels = len(annotations.labels_in("train"))
    usual = np.geomspace(min(_FIRST_LABELS_EACH * len(annotations.annotators), labels / 20 + 1), labels, _ROUNDS)
    return sorted(set(settings.replay.labels or usual.round().astype(int).tolist()))


def _trial(folder: Path, corpus: Corpus, totals: list[int], name: str, repeat: int) -> pd.DataFrame:
    path = folder / REPLAYS / f"{name.replace(':', '-')}-{derive_seed(0, *totals):08x}-{repeat}.json"
    if not path.exists():
        write_text(path, json.dumps({"format_version": REPLAY_FORMAT, "rounds": corpus.replay(name, totals, repeat)}))
    try:
        saved = json.loads(path.read_bytes())
        refuse_newer_format(path, saved["format_version"], REPLAY_FORMAT)
        return pd.DataFrame([{"plan": name, "seed": repeat} | row for row in saved["rounds"]])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Delete it and run the replay again.") from error


def _show(results: ReplayResults) -> None:
    matching = results.matching_table()
    by_plan = matching.shown[:: 1 + len(matching.shown) // _MOST_COLUMNS].set_index("Log loss").T
    table = new_table("Labels for a log loss of", *by_plan.columns)
    for plan, counts in by_plan.iterrows():
        table.add_row(Text(str(plan)), *(count.replace("not reached", "never") for count in counts))
    rich.get_console().print(table)
