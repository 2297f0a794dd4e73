"""Beginning a campaign: a run with texts and a frozen encoder, and no labels yet."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from annoshot.core.arrays import Features
from annoshot.core.console import progress, say
from annoshot.core.errors import InputError, listing
from annoshot.core.seeds import random_stream
from annoshot.core.task import Task
from annoshot.core.texts import text_keys
from annoshot.corpus.formats.classes import Classes, find_classes
from annoshot.corpus.formats.people import read_traits_file
from annoshot.corpus.formats.scopes import advice_for, settings_by_question
from annoshot.corpus.layout import Layout, check_questions
from annoshot.corpus.texts import layout_of_texts
from annoshot.corpus.traits import Traits
from annoshot.datamodules.modules import MOST_REFERENCE_TEXTS
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.stage1 import inherited_adapt_settings
from annoshot.lightning_modules.texts import TEXTS_AT_ONCE
from annoshot.onboarding.selection import read_candidates, with_ids
from annoshot.onboarding.trained_run import note
from annoshot.runs.folder import OutputFolder
from annoshot.runs.layout import BEST_CHECKPOINT, CAMPAIGN_FORMAT, CHECKPOINTS, PANEL, QUESTION_LIST, RUN_ENTRIES
from annoshot.runs.panel import Panel
from annoshot.runs.pool import StoredTexts
from annoshot.runs.questions import folders_for, save_question_list
from annoshot.settings import DataSettings, Settings
from annoshot.settings.lists import by_question
from annoshot.team.fitting import TeamData
from annoshot.team.heads import LinearHeads
from annoshot.team.labels import Items, Labels
from annoshot.team.projection import MOST_TEXTS_FOR_AXES, Projection, frozen_projection

_FEWEST_TEXTS = 10


class CampaignFolder(OutputFolder):
    """The folder of `annoshot start`. Its panel, or its list of questions, is written last."""

    kind = "campaign"
    format_version = CAMPAIGN_FORMAT
    entries = RUN_ENTRIES
    progress = (PANEL, QUESTION_LIST)


def start_campaign(settings: Settings, source: Path | pd.DataFrame) -> Path:
    """Encodes the texts and writes the run. Every check comes before the first write."""
    data = settings.data
    if not data.classes:
        raise InputError("Name the classes, as in --classes fine,rude. Of two, the second is the positive one.")
    if settings.adapt.method != "bayes":
        raise InputError("A campaign learns by the team's model, so adapt.method must be bayes.")
    found = _classes_by_question(data)
    tasks = [Task(own.names, own.ratings, settings.model.decision) for own in found.values()]
    text_column = ",".join(data.text_column) if data.text_column else None
    rows = with_ids(read_candidates(source, Layout(), text_column, data.id_column))
    if len(rows) < _FEWEST_TEXTS:
        raise InputError(f"A campaign needs at least {_FEWEST_TEXTS} texts, and there are {len(rows)}.")
    layout = layout_of_texts(source, text_column, data.id_column)
    layout = replace(layout, skip_labels=tuple(data.skip_labels or ()))
    traits, (ids, texts) = _traits(data), map(list, zip(*rows, strict=True))
    folder = CampaignFolder(settings, hashlib.sha256(repr((rows, traits)).encode()).hexdigest()[:16])
    folders = folders_for(folder.path, len(tasks))
    if any((folder.path / name).exists() for name in folder.progress):
        say("This campaign has been started already, and stays as it is.")
        return folder.path
    network = FrozenNetwork.pretrained(settings, tasks, keep_end=len(layout.text_fields) > 1)
    asked = f"with the questions {listing(found)}" if len(tasks) > 1 else f"to be labelled {listing(tasks[0].classes)}"
    say(f"Texts     {len(texts):,}, {asked}")
    say(f"Encoder   {settings.model.encoder}, frozen, on {network.network.device.type}")
    with folder.claim():
        encoded = _encode(network, texts, tasks, settings.seed)
        note("Texts too long for the encoder, and so cut", network.tally["cut"])
        keys, everything = text_keys(texts), np.arange(len(texts))
        reference = np.sort(random_stream(settings.seed, "reference").permutation(everything)[:MOST_REFERENCE_TEXTS])
        checkpoint = f"{CHECKPOINTS}/{BEST_CHECKPOINT}"
        digest = network.save_untrained(folder.path / checkpoint, settings, tasks)
        StoredTexts(ids, texts, [texts[row] for row in reference]).save(folder.path)
        for name, task, (projection, coordinates), own_folder in zip(found, tasks, encoded, folders, strict=True):
            unlabelled = TeamData(
                projection, Items(keys, coordinates)[reference], Labels.none(), traits.memberships([])
            )
            Panel(
                task,
                projection,
                coordinates,
                everything,
                reference,
                inherited_adapt_settings(settings),
                settings.seed,
                keys=keys,
                labels=Labels.none(),
                team=unlabelled.fit(),
                traits=traits,
                head_weight=0.0,
                keep_heads=False,
                heads=LinearHeads.blank(len(task.classes), network.network.encoder.width),
                heads_class="auto",
                checkpoints=(checkpoint,),
                weights_digest=digest,
                full_precision=network.precision == "32-true",
                layout=replace(layout, class_labels=found[name].members),
                question=name,
            ).save(own_folder)
        save_question_list(folder.path, list(found))
    return folder.path


def _classes_by_question(data: DataSettings) -> dict[str, Classes]:
    """`rude:no,yes,tone:low,high` is two questions. Elsewhere, as in `1: bad,2: good`, a colon is part of a class."""
    named = by_question(data.classes or [], lambda name: True)
    if "" in named or len(named) < 2 or all(len(classes) < 2 for classes in named.values()):
        return {"": find_classes(dict.fromkeys(data.classes or [], 1), data, "--classes", lambda _: "--classes")}
    check_questions(len(named))
    if short := [name for name, classes in named.items() if len(classes) < 2]:
        raise InputError(f"The question {short[0]} needs at least two classes, as in {short[0]}:no,yes")
    return {
        name: find_classes(
            dict.fromkeys(named[name], 1), own, "--classes", lambda _: "--classes", advice_for(name, data)
        )
        for name, own in settings_by_question(data, named).items()
    }


def _encode(
    network: FrozenNetwork, texts: list[str], tasks: list[Task], seed: int
) -> list[tuple[Projection, Features]]:
    """The axes come from the first part of a shuffle, so the features of all texts are never held at once."""
    first, rest = np.split(random_stream(seed, "axes").permutation(len(texts)), [MOST_TEXTS_FOR_AXES])
    parts = [first, *np.array_split(rest, math.ceil(len(rest) / TEXTS_AT_ONCE))] if len(rest) else [first]
    for rows in progress(parts, "Encoding"):
        features = network.features([texts[row] for row in rows])
        if rows is first:
            projections = [frozen_projection(task, features) for task in tasks]
            encoded = [(own, np.empty((len(texts), len(own.scale)), np.float32)) for own in projections]
        for projection, coordinates in encoded:
            coordinates[rows] = projection.coordinates(features)
    return encoded


def _traits(data: DataSettings) -> Traits:
    if data.traits and not data.traits_file:
        raise InputError("Texts have no columns for data.traits. Give a data.traits_file with a row for each person.")
    return read_traits_file(Path(data.traits_file).expanduser(), data, ()) if data.traits_file else Traits()
