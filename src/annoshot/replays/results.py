"""The curves of a replay, and its report."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.campaigns.charts import label_axis
from annoshot.replays.plans import TITLES
from annoshot.reporting.page import Block, Chart, ReportTable, Section, write_report
from annoshot.reporting.style import INK, house_style, look, panels, shared_legend
from annoshot.runs.layout import CURVES, REPORT
from annoshot.scoring.intervals import Interval

_SHOWN = {"log_loss": "Log loss (lower is better)", "f1_overall": "F1"}


@dataclass(frozen=True)
class ReplayResults:
    """Scores are means over annotators, on the test split unless they start with `val_`.

    Attributes:
        curves: A row for each `plan`, `seed` and `round`, with the `labels` and `texts` bought by then.
    """

    folder: Path
    curves: pd.DataFrame

    @cached_property
    def means(self) -> pd.DataFrame:
        """Those rows averaged over the seeds."""
        return self.curves.drop(columns="seed").groupby(["plan", "round"], sort=False, as_index=False).mean()

    def labels_to_match(self) -> pd.DataFrame:
        """Returns how many labels each plan needs for the log loss that the first has after a round, or NaN.

        Rounds that do not improve on the earlier ones are left out.
        """
        curves = {str(plan): own for plan, own in self.means.groupby("plan", sort=False)}
        first, *others = curves
        table = pd.DataFrame({"log_loss": curves[first]["log_loss"], first: curves[first]["labels"]})
        table = table[table["log_loss"] == table["log_loss"].cummin()]
        for plan in others:
            table[plan] = [_first_reaching(curves[plan], wanted) for wanted in table["log_loss"]]
        return table.reset_index(drop=True)

    def matching_table(self) -> ReportTable:
        values = self.labels_to_match()
        shown = values.map(lambda count: "not reached" if np.isnan(count) else f"{count:,.0f}")
        shown = shown.assign(log_loss=values["log_loss"].map("{:.3f}".format))
        caption = "The labels that each plan needs for the same mean test log loss, interpolated between rounds."
        return ReportTable("labels", caption, shown.rename(columns=_title), values)

    @house_style()
    def write_report(self, facts: dict[str, str]) -> Path:
        blocks: list[Block] = [self._chart(), self.matching_table(), *map(self._score_table, _SHOWN)]
        title = f"Replay: {self.folder.resolve().name}"
        return write_report(
            self.folder / REPORT, title, facts, [Section("Quality against labels", blocks)], {CURVES: self.curves}
        )

    def _intervals(self, score: str) -> "pd.Series[Any]":
        return self.curves.groupby(["plan", "round"], sort=False)[score].apply(Interval.of_mean)

    def _chart(self) -> Chart:
        figure, both = panels(columns=2, height=3.4)
        for axes, (score, title) in zip(both, _SHOWN.items(), strict=True):
            intervals = self._intervals(score)
            for number, (plan, own) in enumerate(self.means.groupby("plan", sort=False)):
                _, low, high = np.array(intervals[plan].tolist()).T
                style = look(number - 1) if number else {"color": INK, "marker": "*", "markersize": 6, "zorder": 3}
                axes.plot(own["labels"], own[score], label=_title(str(plan)), **style)
                axes.fill_between(own["labels"], low, high, color=style["color"], alpha=0.12, linewidth=0)
            axes.set(title=title)
            label_axis(axes)
        shared_legend(figure)
        return Chart("curves", "Test scores, averaged over annotators, with 95% intervals over seeds.", figure)

    def _score_table(self, score: str) -> ReportTable:
        intervals = self._intervals(score)
        shown = (
            intervals.map(Interval.level)
            .unstack("plan")[self.curves["plan"].unique()]
            .fillna("")
            .rename(columns=_title)
        )
        shown.insert(0, "Budget", [f"{total:,}" for total in shown.index])
        values = pd.DataFrame(intervals.tolist(), intervals.index).reset_index()
        return ReportTable(score, f"{_SHOWN[score]} after each round, with 95% intervals over seeds.", shown, values)


def _title(plan: str) -> str:
    return (TITLES | {"log_loss": "Log loss"}).get(plan, plan.rpartition(":")[2])


def _first_reaching(curve: pd.DataFrame, wanted: float) -> float:
    labels, losses = np.log(curve["labels"].to_numpy()), curve["log_loss"].to_numpy()
    if not len(reached := np.flatnonzero(losses <= wanted)):
        return np.nan
    around = [reached[0], max(reached[0] - 1, 0)]
    return float(np.exp(np.interp(wanted, losses[around], labels[around])))
