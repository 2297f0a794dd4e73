"""A study's main differences, with paired bootstrap intervals."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from annoshot.core.arrays import Floats
from annoshot.reporting.page import MISSING, Alert, Block, ReportTable
from annoshot.reporting.published import FAIRNESS_SAMPLER, MAIN_SAMPLER
from annoshot.reporting.titles import title
from annoshot.scoring.bootstrap import RESAMPLES, Resampler
from annoshot.scoring.intervals import Interval
from annoshot.scoring.scores import mean_of_defined
from annoshot.scoring.summary import SCORES
from annoshot.settings.study import ALL_LABELS
from annoshot.studies.report.view import StudyView
from annoshot.studies.setups import SETUP, where

_MOST_GROUPS = 12
_CONSTANT = -1  # The source of the predictions that need no model

Choice = dict[str, Any]


class Comparison(NamedTuple):
    """`ours` minus `other`, which choose rows of `StudyResults.annotators`. `score` is a key of `SCORES`."""

    score: str
    ours: Choice
    other: Choice


class PairedComparisons:
    """Pairs each annotator's score with that of the same annotator and seed, and the same subset if both have one."""

    def __init__(self, view: StudyView) -> None:
        self._view, self._results = view, view.results
        self._count = len(view.annotations.annotators)
        self._resampler = Resampler(pd.Index(view.annotations.items_in("test")), len(view.annotations.classes))
        self._f1 = functools.lru_cache(maxsize=2)(self._resample_f1)  # One side stays while the other changes.

    def main_table(self) -> Block:
        view, values = self._view, []
        shown: dict[tuple[str, str, str], dict[str, str]] = {}
        for size in view.sizes:
            for comparison in self._comparisons(size):
                if comparison.other["model"] != "constant" and not view.setup(**comparison.other):
                    continue
                ours, other, pairs = self._resampled(comparison)
                names = SCORES[comparison.score].heading, self._name(comparison.ours), self._name(comparison.other)
                interval = Interval.of_resamples(ours - other)
                shown.setdefault(names, {})[view.budget(size)] = interval.text() if pairs else MISSING
                values.append((*names, size, pairs, *interval))
        if not shown:
            return Alert("The differences are missing: the grid has no adaptation.")
        caption = view.caption(
            f"Differences, with 95% intervals from {RESAMPLES:,} paired resamples of the test items."
        )
        table = pd.DataFrame.from_dict(shown, orient="index").reindex(list(shown)).fillna("")
        table = table.reset_index(names=["Score", "This", "minus this"])
        columns = ["score", "this", "minus", "size", "pairs", *Interval._fields]
        return ReportTable("differences", caption, table, pd.DataFrame(values, columns=columns), name_columns=3)

    def group_table(self) -> Block:
        """Compares what both stages do for the largest groups of annotators."""
        view, traits, shown, values = self._view, self._view.annotations.traits, [], []
        largest = sorted(traits.members, key=lambda pair: -len(traits.members[pair]))[:_MOST_GROUPS]
        for method, sampler, size in itertools.product(
            view.methods, view.main_sampler_and(FAIRNESS_SAMPLER), view.sizes
        ):
            ours = self._ours(size, method, sampler)
            for trait, group in (pair for pair in traits.members if pair in largest):
                names = traits.members[trait, group]
                others = [name for name, own in traits.groups[trait].items() if own != group]
                f1, disparity = (
                    self._resampled(Comparison(key, ours, ours), names)[0] for key in ("f1_overall", "disparity")
                )
                against = Comparison("f1_overall", ours, {"model": "multitask", "size": size})
                gain, others_gain = (np.subtract(*self._resampled(against, some)[:2]) for some in (names, others))
                found = [Interval.of_resamples(f1), Interval.of_spread(disparity)]
                found += map(Interval.of_resamples, (gain, gain - others_gain))
                texts = [own.level() for own in found[:2]] + [own.text() for own in found[2:]]
                shown.append((self._name(ours), view.budget(size), f"{trait}: {group}", *texts))
                values.append((method, sampler, size, trait, group, *itertools.chain(*found)))
        if not shown:
            return Alert("The groups are missing: the grid has no adaptation.")
        caption = view.caption("Means over each group's annotators. A gain is over multitask at that budget.")
        scores = [key + end for key in ("f1", "disparity", "gain", "gain_gap") for end in ("", "_low", "_high")]
        table = pd.DataFrame(values, columns=["method", "sampler", "size", "trait", "group", *scores])
        headings = ["Model", "Budget", "Group", "F1", "Disparity", "Gain", "Gain minus the others'"]
        return ReportTable("groups", caption, pd.DataFrame(shown, columns=headings), table, name_columns=3)

    def _ours(self, size: int, method: str, sampler: str) -> Choice:
        return {"model": "two_stage", "size": size, "method": method, "sampler": sampler, "k": self._view.usual_k}

    def _comparisons(self, size: int) -> Iterator[Comparison]:
        view = self._view
        same_budget, full = ({"model": "multitask", "size": own} for own in (size, view.team_size))
        baselines: list[Choice] = [same_budget, full]
        baselines += [{"model": kind} for kind in ("separate", "majority_vote", "pooled", "constant")]
        samplers = view.main_sampler_and(MAIN_SAMPLER)
        for method in view.methods:
            if not view.setup(**self._ours(size, method, view.main_sampler)):
                continue
            for ours in (self._ours(size, method, sampler) for sampler in samplers):
                yield from (Comparison("f1_overall", ours, other) for other in baselines)
                yield Comparison("f1_fs", ours, {"model": "two_stage", "size": size, "k": 0})
                yield Comparison("disparity", ours, same_budget)
            # One change at a time, from the paper's sampler where the study has it
            ours = self._ours(size, method, samplers[-1])
            yield Comparison("f1_fs", ours, {"model": "no_stage1", "method": method, "k": ours["k"]})
            changes: list[Choice] = [{"sampler": name} for name in view.samplers] + [{"k": view.ks[-1]}]
            changes += [{"forgetting": curve} for curve in view.curves] + [{"method": view.main_method}]
            yield from (Comparison("f1_fs", ours | change, ours) for change in changes if ours | change != ours)
            if FAIRNESS_SAMPLER in set(view.samplers) - set(samplers):
                yield Comparison("disparity", ours | {"sampler": FAIRNESS_SAMPLER}, same_budget)
            everything = {"model": "two_stage", "size": size, "method": method, "k": ALL_LABELS}
            if view.setup(**everything):
                yield from (Comparison("f1_overall", everything, other) for other in (full, {"model": "separate"}))

    def _name(self, choice: Choice) -> str:
        if choice["model"] == "constant":
            return self._view.constant_title
        if choice["model"] == "multitask":
            return f"Multitask, {'all labels' if choice['size'] == self._view.team_size else 'same budget'}"
        return title(**{key: setup[key] for key in SETUP}) if (setup := self._view.setup(**choice)) else ""

    def _resampled(self, comparison: Comparison, names: list[str] | None = None) -> tuple[Floats, Floats, int]:
        """Returns both sides' score on each resample, over these annotators or all, and the number of pairs."""
        annotators, keys, score = self._results.annotators, ["annotator", "seed"], SCORES[comparison.score]
        ours = where(annotators, **comparison.ours)
        if score.stage:
            ours = ours[ours["stage"] == score.stage]
        if names is not None:
            ours = ours[np.isin(np.take(self._view.annotations.annotators, ours["annotator"]), names)]
        if comparison.other["model"] == "two_stage":
            keys.append("branch")
        if comparison.other["model"] == "constant":
            pairs = ours.assign(source_other=_CONSTANT)
        else:
            others = where(annotators, **comparison.other)[[*keys, "source"]]
            pairs = ours.merge(others, on=keys, suffixes=("", "_other"))
        sides = [self._f1(tuple(pairs[source]), tuple(pairs["annotator"])) for source in ("source", "source_other")]
        defined = ~np.isnan(sides[0] + sides[1])
        by_cell = (pd.DataFrame(np.where(defined, side, np.nan)).groupby(pairs["cell"].to_numpy()) for side in sides)
        first, second = (mean_of_defined(cells.agg(score.statistic).to_numpy(), axis=0) for cells in by_cell)
        return first, second, len(pairs)

    def _resample_f1(self, sources: tuple[int, ...], annotators: tuple[int, ...]) -> Floats:
        """Returns a row of resampled F1 for each annotator, under the predictions of the cell beside them."""
        if not sources:
            return np.empty((0, 1 + RESAMPLES))
        if sources[0] == _CONSTANT:
            predictions = self._results.constant_predictions().assign(source=_CONSTANT)
        else:
            predictions = self._results.test_predictions(list(sources))
        rows, groups = pd.factorize(np.array(sources) * self._count + annotators)
        predictions = predictions.assign(group=predictions["source"] * self._count + predictions["annotator"])
        return self._resampler.f1(predictions, pd.Index(groups))[rows]
