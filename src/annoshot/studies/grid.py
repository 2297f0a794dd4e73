"""Which models a study trains, and how each is then adapted."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.core.seeds import random_stream
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.subsets import choose_stage1, subset_size, trainable
from annoshot.lightning_modules.adapters.contract import load_adapter
from annoshot.samplers.registry import is_oracle
from annoshot.settings import StudySettings
from annoshot.settings.study import ALL_LABELS, ANNOTATOR_MODELS

MAX_CELLS = 1_000_000


class Rates(NamedTuple):
    """One candidate of the search."""

    lr: float
    weight_decay: float

    @property
    def name(self) -> str:
        return f"lr-{self.lr!r}-decay-{self.weight_decay!r}"


class Variant(NamedTuple):
    """One way of adapting to every held-out annotator."""

    method: str
    sampler: str
    k: int
    forgetting: str = "none"

    @property
    def needs_encoder(self) -> bool:
        return self.k > 0 and load_adapter(self.method).needs_encoder

    @property
    def name(self) -> str:
        k = "all" if self.k == ALL_LABELS else self.k
        parts = [self.method, self.sampler, str(k)]
        if self.forgetting != "none":
            parts.append(self.forgetting)
        return "-".join(parts).replace(":", ".")  # It names a file.


UNADAPTED = Variant("none", "none", 0)


@dataclass(frozen=True)
class Model:
    """The labels that stage 1 learns from.

    Attributes:
        kind: `two_stage`, or a baseline.
        size: How many annotators' worth of labels it reads.
        annotators: Whose, for the kinds that do not read everyone's.
        shots: For `ANNOTATOR_MODELS`, how many labels it also reads from each of the others.
    """

    kind: str
    size: int
    annotators: tuple[int, ...] = ()
    shots: int = 0

    @property
    def name(self) -> str:
        whose = f"-{hashlib.sha256(repr(self.annotators).encode()).hexdigest()[:10]}" if self.annotators else ""
        return f"{self.kind}-{self.size}{whose}" + (f"-{self.shots}" if self.shots else "")


@dataclass(frozen=True)
class Fit:
    """A model with one seed and one candidate's rates."""

    model: Model
    seed: int
    rates: Rates


@dataclass(frozen=True)
class Branch:
    """A model and all that follows from it.

    Attributes:
        seeds: The first is fitted with every candidate, and the others with the best.
        variants: With `UNADAPTED`, which each fit gives by itself, these are the cells of each seed.
    """

    model: Model
    seeds: tuple[int, ...]
    candidates: tuple[Rates, ...]
    variants: tuple[Variant, ...] = ()


def encoder_adapters(settings: StudySettings) -> list[str]:
    """Returns the study's methods that need the encoder's weights, and so take far longer."""
    return [name for name in settings.study.methods or [settings.adapt.method] if load_adapter(name).needs_encoder]


def oracle_samplers(settings: StudySettings) -> list[str]:
    return [name for name in settings.study.samplers or [settings.adapt.sampler] if is_oracle(name)]


def expand(settings: StudySettings, annotations: Annotations) -> list[Branch]:
    """Returns the study's grid. A wider one contains every branch of a narrower one."""
    grid, stage1, adapt = settings.study, settings.stage1, settings.adapt
    seeds, methods = _distinct(grid.seeds or [settings.seed]), _distinct(grid.methods or [adapt.method])
    rates = itertools.product(grid.lrs or [stage1.lr], grid.weight_decays or [stage1.weight_decay])
    candidates, baselines = _distinct([Rates(*pair) for pair in rates]), grid.baselines or []
    if annotations.questions and "annotator_token" in baselines:
        raise InputError("The baseline annotator_token learns only one question. Take it out of study.baselines.")
    ks, samplers = sorted(set(grid.ks or [adapt.k]) - {0}), _distinct(grid.samplers or [adapt.sampler])
    curves = _distinct(["none", *(grid.forgetting or [adapt.forgetting])])  # Forgetting is measured against none.
    variants = [Variant(*choice) for choice in itertools.product(methods, samplers, ks, curves)]
    if "all_labels" in baselines:
        variants += [Variant(method, "random", ALL_LABELS) for method in methods]
    variants.sort(key=lambda variant: variant.needs_encoder)  # The quick ones first
    able, branches = trainable(annotations), []
    subsets = _subsets(settings, annotations, able, cells_each=len(seeds) * (len(variants) + len(candidates)))
    for size, drawn in subsets.items():
        for number, annotators in enumerate(drawn):
            finetuned = number < (grid.finetune_subsets or len(drawn))
            own = [variant for variant in variants if finetuned or not variant.needs_encoder]
            has_held_out = size < len(annotations.annotators)
            branches.append(
                Branch(Model("two_stage", size, annotators), seeds, candidates, tuple(own) if has_held_out else ())
            )
    answering = (own.labels_in(split)["annotator"] for own in annotations.by_question for split in ("train", "val"))
    validated = reduce(np.intersect1d, answering, able).tolist()
    models = [
        *(Model("multitask", size) for size in sorted({*subsets, len(able)})),
        *(Model("separate", 1, (annotator,)) for annotator in validated),
        *(Model(kind, len(able)) for kind in ("majority_vote", "pooled")),
        *(
            Model(kind, size, annotators, usual_k(ks))
            for kind in ANNOTATOR_MODELS
            for size, drawn in subsets.items()
            for annotators in drawn
        ),
    ]
    branches += [Branch(model, seeds, candidates) for model in models if model.kind in baselines]
    if "no_stage1" in baselines and ks:
        unaided = tuple(Variant(method, "random", k) for method in methods for k in ks)
        branches.append(Branch(Model("no_stage1", 0), seeds, (Rates(stage1.lr, stage1.weight_decay),), unaided))
    return branches


def usual_k(ks: list[int]) -> int:
    """Returns the paper's smallest number of shots if it is among these, and else the smallest."""
    return 16 if 16 in ks else min(ks, default=0)


def _subsets(
    settings: StudySettings, annotations: Annotations, able: Indices, cells_each: int
) -> dict[int, list[tuple[int, ...]]]:
    grid, stage1 = settings.study, settings.stage1
    if grid.budgets is None and stage1.annotators:
        named = tuple(choose_stage1(annotations, stage1, settings.seed).tolist())
        return {len(named): [named]}
    sizes = sorted({subset_size(budget, len(able)) for budget in grid.budgets or [stage1.budget]})
    counts = {size: min(grid.subsets, math.comb(len(able), size)) for size in sizes}
    if sum(counts.values()) * cells_each > MAX_CELLS:
        raise InputError(f"The grid has more than the limit of {MAX_CELLS:,} cells. Lower study.subsets, or split it.")
    return {size: list(itertools.islice(_draws(able, size, settings.seed), count)) for size, count in counts.items()}


def _draws(able: Indices, size: int, seed: int) -> Iterator[tuple[int, ...]]:
    """Yields distinct subsets, in an order that does not depend on how many are taken."""
    rng, seen = random_stream(seed, "subsets", size), set()
    while True:
        if (subset := tuple(np.sort(rng.choice(able, size, replace=False)).tolist())) not in seen:
            seen.add(subset)
            yield subset


Item = TypeVar("Item")


def _distinct(values: list[Item]) -> tuple[Item, ...]:
    return tuple(dict.fromkeys(values))
