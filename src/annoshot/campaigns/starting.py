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
from annoshot.corpus.formats.classes import find_classes
from annoshot.corpus.formats.people import read_traits_file
from annoshot.corpus.layout import Layout
from annoshot.corpus.texts import layout_of_texts
from annoshot.corpus.traits import Traits
from annoshot.datamodules.modules import MOST_REFERENCE_TEXTS
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.stage1 import inherited_adapt_settings
from annoshot.lightning_modules.texts import TEXTS_AT_ONCE
from annoshot.onboarding.selection import read_candidates, with_ids
from annoshot.onboarding.trained_run import note
from annoshot.runs.folder import OutputFolder
from annoshot.runs.layout import BEST_CHECKPOINT, CAMPAIGN_FORMAT, CHECKPOINTS, PANEL, RUN_ENTRIES
from annoshot.runs.panel import Panel
from annoshot.runs.pool import StoredTexts
from annoshot.settings import DataSettings, Settings
from annoshot.team.fitting import TeamData
from annoshot.team.heads import LinearHeads
from annoshot.team.labels import Items, Labels
from annoshot.team.projection import MOST_TEXTS_FOR_AXES, Projection, frozen_projection

_FEWEST_TEXTS = 10


class CampaignFolder(OutputFolder):
    """The folder of `annoshot start`. Its panel is written last."""

    kind = "campaign"
    format_version = CAMPAIGN_FORMAT
    entries = RUN_ENTRIES
    progress = (PANEL,)


def start_campaign(settings: Settings, source: Path | pd.DataFrame) -> Path:
    """Encodes the texts and writes the run. Every check comes before the first write."""
    data = settings.data
    if not data.classes:
        raise InputError("Name the classes, as in --classes fine,rude. Of two, the second is the positive one.")
    if settings.adapt.method != "bayes":
        raise InputError("A campaign learns by the team's model, so adapt.method must be bayes.")
    classes = find_classes(dict.fromkeys(data.classes, 1), data, "--classes", lambda _: "--classes")
    task = Task(classes.names, classes.ratings, settings.model.decision)
    text_column = ",".join(data.text_column) if data.text_column else None
    rows = with_ids(read_candidates(source, Layout(), text_column, data.id_column))
    if len(rows) < _FEWEST_TEXTS:
        raise InputError(f"A campaign needs at least {_FEWEST_TEXTS} texts, and there are {len(rows)}.")
    layout = layout_of_texts(source, text_column, data.id_column)
    layout = replace(layout, class_labels=classes.members, skip_labels=tuple(data.skip_labels or ()))
    traits, (ids, texts) = _traits(data), map(list, zip(*rows, strict=True))
    folder = CampaignFolder(settings, hashlib.sha256(repr((rows, traits)).encode()).hexdigest()[:16])
    if (folder.path / PANEL).exists():
        say("This campaign has been started already, and stays as it is.")
        return folder.path
    network = FrozenNetwork.pretrained(settings, task, keep_end=len(layout.text_fields) > 1)
    say(f"Texts     {len(texts):,}, to be labelled {listing(task.classes)}")
    say(f"Encoder   {settings.model.encoder}, frozen, on {network.network.device.type}")
    with folder.claim():
        projection, coordinates = _encode(network, texts, task, settings.seed)
        note("Texts too long for the encoder, and so cut", network.tally["cut"])
        items, everything = Items(text_keys(texts), coordinates), np.arange(len(texts))
        reference = np.sort(random_stream(settings.seed, "reference").permutation(everything)[:MOST_REFERENCE_TEXTS])
        checkpoint = f"{CHECKPOINTS}/{BEST_CHECKPOINT}"
        panel = Panel(
            task,
            projection,
            coordinates,
            everything,
            reference,
            inherited_adapt_settings(settings),
            settings.seed,
            keys=items.keys,
            labels=Labels.none(),
            team=TeamData(projection, items[reference], Labels.none(), traits.memberships([])).fit(),
            traits=traits,
            head_weight=0.0,
            keep_heads=False,
            heads=LinearHeads.blank(len(task.classes), network.network.encoder.width),
            heads_class="auto",
            checkpoints=(checkpoint,),
            weights_digest=network.save_untrained(folder.path / checkpoint, settings, task),
            full_precision=network.precision == "32-true",
            layout=layout,
        )
        StoredTexts(ids, texts, [texts[row] for row in reference]).save(folder.path)
        panel.save(folder.path)
    return folder.path


def _encode(network: FrozenNetwork, texts: list[str], task: Task, seed: int) -> tuple[Projection, Features]:
    """The axes come from the first part of a shuffle, so the features of all texts are never held at once."""
    first, rest = np.split(random_stream(seed, "axes").permutation(len(texts)), [MOST_TEXTS_FOR_AXES])
    parts = [first, *np.array_split(rest, math.ceil(len(rest) / TEXTS_AT_ONCE))] if len(rest) else [first]
    for rows in progress(parts, "Encoding"):
        features = network.features([texts[row] for row in rows])
        if rows is first:
            projection = frozen_projection(task, features)
            coordinates = np.empty((len(texts), len(projection.scale)), np.float32)
        coordinates[rows] = projection.coordinates(features)
    return projection, coordinates


def _traits(data: DataSettings) -> Traits:
    if data.traits and not data.traits_file:
        raise InputError("Texts have no columns for data.traits. Give a data.traits_file with a row for each person.")
    return read_traits_file(Path(data.traits_file).expanduser(), data, ()) if data.traits_file else Traits()
