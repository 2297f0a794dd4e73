"""An inspection, for a person to read."""

import re
from typing import Any

import pandas as pd
import rich
from rich.markup import escape
from rich.text import Text

from annoshot.core.console import new_table, number
from annoshot.core.errors import listing
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.remarks import FEW_LABELS
from annoshot.inspection.differences import Differences

_MOST_ANNOTATORS = 24
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
VERDICTS = {
    "worthwhile": "The annotators differ systematically. Personal models are worth training.",
    "small": "The annotators differ systematically, but only a little. Expect a small gain from personal models.",
    "noise": "Nothing here tells the annotators apart. Personal models are unlikely to beat one shared model.",
    "unknown": "Too few texts have several labels to tell whether personal models would help.",
}


def show_corpus(annotations: Annotations, classes: dict[str, int]) -> None:
    """Prints what was read, and any problems."""
    total = len(annotations.labels)
    per_item, per_annotator = (annotations.labels[name].value_counts() for name in ("item", "annotator"))
    _say("Data", f"{total:,} labels from {len(per_annotator):,} annotators on {len(per_item):,} items")
    _say("Density", f"{_span(per_item)} labels an item, {_span(per_annotator)} an annotator")
    for line in annotations.understood:
        _say(*line.split(": ", 1))
    if classes:
        _say("Labels", listing(f"{name}: {count:,} ({count / total:.1%})" for name, count in classes.items()))
    for note in annotations.notes:
        _say("Problem", note)


def show_annotators(people: pd.DataFrame, classes: dict[str, int], scale: str) -> None:
    """Prints `Inspection.by_annotator`, or of many annotators those who agree least and most."""
    rated = list(classes)[1] if scale == "binary" else max(classes, key=classes.__getitem__)
    rate = "Mean rating" if scale == "ordinal" else f"Rate of {rated}"
    table = new_table("Annotator", "Labels", escape(_plain(rate).plain), "Agreement", "Kappa")
    parts = [people]
    if len(people) > _MOST_ANNOTATORS:
        # With a handful of labels, anyone can look extreme.
        enough = min(FEW_LABELS, people["labels"].nlargest(_MOST_ANNOTATORS).min())
        ranked = people[people["labels"] >= enough].sort_values("kappa", kind="stable", na_position="first")
        parts = [ranked.head(_MOST_ANNOTATORS // 3), ranked.tail(_MOST_ANNOTATORS // 3)]
        table.caption = f"The lowest and highest kappas of the {len(ranked):,} with {enough}+ labels. --json has all."
    for part in parts:
        for name, labels, *scores in part[["labels", "rate", "agreement", "kappa"]].itertuples(name=None):
            table.add_row(_plain(name), f"{labels:,}", *map(number, scores))
        table.add_section()
    rich.print(table)


def show_questions(findings: dict[str, dict[str, Any]], verdict: str) -> None:
    """Prints a row for each question, given its part of the JSON."""
    table = new_table("Question", "Labels", "People", "Rarest class", "Alpha", "Systematic", "Personal models")
    for name, own in findings.items():
        rarest, count = min(own["classes"].items(), key=lambda pair: pair[1])
        table.add_row(
            _plain(name),
            f"{own['labels']:,}",
            f"{len(own['by_annotator']):,}",
            _plain(f"{rarest[:12]}: {count:,}"),
            number(own["krippendorff_alpha"]),
            f"{own['differences']['systematic']:.1%}" if own["differences"] else "n/a",
            own["verdict"],
        )
    table.caption = "--json has each annotator's figures for each question."
    rich.print(table)
    _say("Verdict", VERDICTS[verdict])


def show_findings(alpha: float, kappa: float, scale: str, differences: Differences | None) -> None:
    """Prints the agreement and the verdict."""
    distance = " (ordinal)" if scale == "ordinal" else ""
    _say("Agreement", f"Krippendorff's alpha{distance} {number(alpha)}, Fleiss' kappa {number(kappa)}")
    if differences:
        _say(
            "Variance",
            f"{differences.disagreement:.1%} is disagreement. {differences.systematic:.1%} can be predicted from who "
            f"gave the label, where chance reaches {differences.chance:.1%}.",
        )
    _say("Verdict", VERDICTS[differences.verdict if differences else "unknown"])


def _say(title: str, line: str) -> None:
    rich.get_console().print(Text(f"{title:<9}", "bold"), _plain(line), soft_wrap=True)


def _plain(text: str) -> Text:
    """Names come from the file, so they are neither markup nor terminal commands."""
    return Text(_CONTROL_CHARACTERS.sub(" ", text))


def _span(counts: "pd.Series[int]") -> str:
    low, high = counts.min(), counts.max()
    return f"{low:,}" if low == high else f"{low:,} to {high:,} (median {counts.median():,.0f})"
