"""Study folders with simulated predictions, of any size and without any training."""

from dataclasses import replace

import numpy as np
import pandas as pd

from annoshot.core.task import Task
from annoshot.corpus.brexit import GROUPS
from annoshot.corpus.traits import Traits
from annoshot.datamodules import Annotations
from annoshot.settings import StudySettings
from annoshot.settings.loading import load
from annoshot.studies.baselines import stage1_labels
from annoshot.studies.grid import UNADAPTED, Fit, expand, oracle_samplers
from annoshot.studies.store import Store, StudyFolder

HOSTILE = ["<script>alert(1)</script>", "=1+1", r"\input{x} & 100% $a_b^c$ #~", "[1em]", "*", "名前"]


def simulated_corpus(names, texts=300, classes=("not hate", "hate"), kept=1.0):
    """Returns a corpus with splits of 70/15/15, in which annotators follow each text's class to differing degrees.

    `kept` is the share of the labels that each annotator gives: one number, or one for each.
    """
    rng = np.random.default_rng(0)
    rows = pd.DataFrame([(item, name) for item in range(texts) for name in names], columns=["item_id", "annotator"])
    usual, noise = rng.integers(len(classes), size=texts), np.tile(np.linspace(0.1, 0.6, len(names)), texts)
    label = np.where(rng.random(len(rows)) < noise, rng.integers(len(classes), size=len(rows)), usual[rows["item_id"]])
    split = np.array(["train"] * 14 + ["val"] * 3 + ["test"] * 3)[rows["item_id"] % 20]
    rows = rows.assign(text=rows["item_id"], label=label, split=split)
    rows = rows[rng.random(len(rows)) < np.resize(kept, len(rows))]
    groups = {name: group for name, group in GROUPS.items() if name in names}
    return replace(Annotations.from_frame(rows, classes, released_names=names), traits=Traits.of({"group": groups}))


def write_study(folder, annotations, overrides, share_done=1.0):
    """Writes cells whose accuracy rises with k."""
    settings, rng = (
        load(StudySettings, "brexit", ["stage1.lr=1", *overrides, f"out={folder}"]),
        np.random.default_rng(0),
    )
    branches, store, task = expand(settings, annotations), Store(folder), Task(annotations.classes)
    with StudyFolder(settings, annotations.fingerprint).claim(oracle_samplers=oracle_samplers(settings)):
        store.save_plan(annotations, branches)
    labels, pool = annotations.labels_in("val", "test"), len(annotations.items_in("train"))
    for branch in branches:
        own = labels["annotator"].isin(branch.model.annotators)
        fits = [Fit(branch.model, seed, rates) for seed in branch.seeds for rates in branch.candidates]
        for fit in fits:
            for variant in (UNADAPTED, *branch.variants * (fit.rates == branch.candidates[0])):
                if rng.random() >= share_done:
                    continue
                rows = labels[~own] if variant.k else labels[own] if fit.model.kind == "separate" else labels
                logits = rng.normal(size=(len(rows), len(task.classes)))
                logits[np.arange(len(rows)), rows["label"]] += 1 + min(variant.k, 64) / 64
                chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
                table = rows.reset_index(drop=True).join(task.table(chances, chances.argmax(axis=1)))
                shots = min(variant.k, pool) * rows["annotator"].nunique()
                used = shots or int(stage1_labels(annotations, fit.model, fit.seed).sum())
                store.write(fit, variant, table, labels_used=used, validation_score=0.0, seconds=0.0)
    return folder
