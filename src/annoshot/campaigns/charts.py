"""The figures of a campaign's report."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from sklearn.decomposition import PCA

from annoshot.campaigns.people import People
from annoshot.core.arrays import Floats
from annoshot.reporting.page import Chart
from annoshot.reporting.style import COLOURS, GREY, INK, look, panels, shared_legend, short_name

_MOST_NAMES_DRAWN = 30


def learning_curve(curve: pd.DataFrame, gains: Floats, scored: str) -> Chart:
    """`gains` continue the log loss from the last point."""
    figure, both = panels(columns=2)
    for axes, score, title in zip(both, ("log_loss", "f1"), ("Log loss (lower is better)", "F1"), strict=True):
        for number, (_, own) in enumerate(curve.groupby("encoder")):
            name = f"After retraining {number}" if number else "Measured"
            axes.plot(own["labels"], own[score], label=name, **look(number))
            colour, (low, high) = look(number)["color"], own[[f"{score}_low", f"{score}_high"]].to_numpy().T
            axes.fill_between(own["labels"], low, high, color=colour, alpha=0.15, linewidth=0)
            axes.vlines(own["labels"][-1:], low[-1], high[-1], color=colour, linewidth=1)
        axes.set(title=title)
    last = curve.iloc[-1]
    both[0].plot(last["labels"] + np.arange(len(gains)), last["log_loss"] - gains, "--", color=INK, label="Forecast")
    for axes in both:
        label_axis(axes)
    shared_legend(figure)
    return Chart("curve", f"Quality against labels, with 95% intervals. {scored}", figure)


def label_axis(axes: Axes) -> None:
    """Makes the horizontal axis a logarithmic one of labels, with plain numbers."""
    axes.set(xscale="log", xlabel="Labels")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if np.divide(*axes.get_xlim()) > 0.02 else (1, 3)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def annotator_map(people: People, names: list[str], views: Floats, group_of: dict[str, str]) -> Chart:
    """`views` has a row of predictions for each name. Colours follow the groups, if there are few enough."""
    figure, (axes,) = panels(height=4)
    x, y = 100 * PCA(2, random_state=0).fit_transform(views).T / np.sqrt(views.shape[1])
    groups = np.array([group_of.get(name, "") for name in names], object)
    groups = groups if len(set(groups)) <= len(COLOURS) else np.full(len(names), "", object)
    sizes = np.array([people.annotators[name].labels for name in names])
    for number, group in enumerate(sorted(set(groups))):
        own, style = groups == group, look(number)
        label = short_name(group) or ("Unknown" if groups.any() else None)
        axes.scatter(
            x[own], y[own], s=15 + 85 * sizes[own] / sizes.max(), alpha=0.75, linewidths=0, label=label, **style
        )
    flagged = np.array([bool(people.annotators[name].flags) for name in names])
    if flagged.any():
        axes.scatter(x[flagged], y[flagged], s=220, facecolors="none", edgecolors=INK, label="Flagged")
    for row in np.lexsort([-sizes, ~flagged])[:_MOST_NAMES_DRAWN]:
        axes.annotate(short_name(names[row]), (x[row], y[row]), (8, 5), textcoords="offset points", color=GREY, size=8)
    axes.margins(0.12)
    axes.set(xlabel="The main way in which they differ (percentage points)", ylabel="The second")
    shared_legend(figure)
    caption = "People lie close together where their predicted answers do. Larger marks have more labels."
    return Chart("map", caption, figure)
