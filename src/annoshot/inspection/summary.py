"""The statistics of a corpus."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.core.json_values import json_ready
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.readings import Ambiguous
from annoshot.corpus.splits import SPLITS
from annoshot.inspection.alternatives import with_counts
from annoshot.inspection.differences import Differences, measure_differences
from annoshot.inspection.terminal import VERDICTS, show_annotators, show_corpus, show_findings, show_questions
from annoshot.scoring.agreement import fleiss_kappa, kappa_with_group, krippendorff_alpha
from annoshot.settings import DataSettings, Settings
from annoshot.settings.lists import join_list
from annoshot.settings.loading import load_settings

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Inspection:
    """What `annoshot inspect` shows. An undefined statistic is NaN.

    Attributes:
        annotations: The corpus, as training would read it.
        by_annotator: Indexed by name. `labels` counts them, `classes` does so by class, `rate` is the
            share of positives, the mean rating or the share of the commonest class, `agreement` is
            how often another label of the same item is the same, and `kappa` corrects that for chance.
        krippendorff_alpha: With the ordinal distance for ratings.
        fleiss_kappa: Always treats the classes as nominal.
        differences: How much of the disagreement is systematic. None if no item has two labels.
        questions: With several, the inspection of each by name. The three figures above are then undefined, and
            `by_annotator` has each person's `labels` and mean `kappa` over the questions.
    """

    annotations: Annotations
    by_annotator: pd.DataFrame
    krippendorff_alpha: float
    fleiss_kappa: float
    differences: Differences | None
    questions: "dict[str, Inspection]" = field(default_factory=dict)

    @classmethod
    def of(cls, annotations: Annotations) -> "Inspection":
        """Computes the statistics of any corpus."""
        if annotations.questions:
            questions = {own.question: cls.of(own) for own in annotations.by_question}
            people = pd.concat(own.by_annotator for own in questions.values()).groupby("annotator")
            by_annotator = people.agg({"labels": "sum", "kappa": "mean"}).reindex(annotations.annotators)
            return cls(annotations, by_annotator, math.nan, math.nan, None, questions)
        votes = annotations.votes(annotations.labels)
        return cls(
            annotations,
            _annotator_table(annotations, votes),
            krippendorff_alpha(votes, annotations.ratings),
            fleiss_kappa(votes),
            measure_differences(annotations, votes),
        )

    @property
    def classes(self) -> dict[str, int]:
        """The number of labels in each class. Each of several questions has its own."""
        if self.questions:
            return {}
        counts = np.bincount(self.annotations.labels["label"], minlength=len(self.annotations.classes))
        return dict(zip(self.annotations.classes, counts.tolist(), strict=True))

    @property
    def scale(self) -> str:
        """`binary`, `ordinal` or `nominal`."""
        return "binary" if len(self.annotations.classes) == 2 else "ordinal" if self.annotations.ratings else "nominal"

    @property
    def verdict(self) -> str:
        """Whether personal models are worth training: `worthwhile`, `small`, `noise` or `unknown`.

        Of several questions, the most hopeful counts.
        """
        if self.questions:
            return min((own.verdict for own in self.questions.values()), key=list(VERDICTS).index)
        return self.differences.verdict if self.differences else "unknown"

    def to_json(self) -> str:
        """Returns everything as JSON, with null for what is undefined."""
        annotations = self.annotations
        content = {
            "format_version": FORMAT_VERSION,
            "items": len(annotations.items),
            "annotators": len(annotations.annotators),
            "labels": len(annotations.labels),
            "splits": {split: len(annotations.items_in(split)) for split in SPLITS},
            "fingerprint": annotations.fingerprint,
            "understood": annotations.understood,
            "problems": annotations.notes,
        }
        return json.dumps(json_ready(content | self._findings(), digits=6), indent=1, ensure_ascii=False)

    def show(self) -> None:
        """Prints the statistics. Of many annotators, it lists those who agree least and most."""
        show_corpus(self.annotations, self.classes)
        if self.questions:
            return show_questions({name: own._findings() for name, own in self.questions.items()}, self.verdict)
        show_annotators(self.by_annotator, self.classes, self.scale)
        show_findings(self.krippendorff_alpha, self.fleiss_kappa, self.scale, self.differences)

    def _findings(self) -> dict[str, Any]:
        common = {"verdict": self.verdict, "by_annotator": self.by_annotator.to_dict("index")}
        if self.questions:
            return {"questions": {name: own._findings() for name, own in self.questions.items()}} | common
        return {
            "labels": len(self.annotations.labels),
            "classes": self.classes,
            "scale": self.scale,
            "positive": self.annotations.classes[1] if self.scale == "binary" else None,
            "krippendorff_alpha": self.krippendorff_alpha,
            "fleiss_kappa": self.fleiss_kappa,
            "differences": self.differences and asdict(self.differences),
        } | common


def inspect_labels(source: str | Path | Sequence[str | Path] | pd.DataFrame, data: DataSettings) -> Inspection:
    """Reads files, a folder or a DataFrame as training would, and describes them."""
    frame = source if isinstance(source, pd.DataFrame) else None
    if not isinstance(source, pd.DataFrame):
        paths = source if isinstance(source, list | tuple) else [source]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(f"Give files, a folder or a DataFrame, not a {type(source).__name__}.")
        # A reading may advise other files.
        data = replace(data, path=data.path or (join_list(map(str, paths)) if len(paths) > 1 else str(paths[0])))
    try:
        return Inspection.of(read_corpus(data, frame))
    except Ambiguous as doubt:
        raise with_counts(
            doubt, lambda more: read_corpus(load_settings(Settings(data=data), more).data, frame)
        ) from None


def _annotator_table(annotations: Annotations, votes: Indices) -> pd.DataFrame:
    item, label = annotations.labels["item"].to_numpy(), annotations.labels["label"].to_numpy()
    one_hot = np.eye(len(annotations.classes), dtype=np.int64)
    counted = 1 if len(annotations.classes) == 2 else votes.sum(axis=0).argmax()
    values = np.array(annotations.ratings) if annotations.ratings else one_hot[counted]
    rows = []
    rows_of = annotations.labels.groupby("annotator").indices
    for own in rows_of.values():
        given = label[own]
        rest = votes[item[own]] - one_hot[given]
        others = rest.sum(axis=1)
        same = rest[np.arange(len(given)), given][others > 0] / others[others > 0]
        rows.append(
            {
                "labels": len(given),
                "classes": dict(zip(annotations.classes, one_hot[given].sum(axis=0).tolist(), strict=True)),
                "rate": values[given].mean(),
                "agreement": same.mean() if len(same) else math.nan,
                "kappa": kappa_with_group(given, rest),
            }
        )
    return pd.DataFrame(rows, index=pd.Index(annotations.annotators, name="annotator")[np.array([*rows_of])])
