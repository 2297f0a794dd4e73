"""The team's model against published annotator models that read the same labels."""

import itertools

import numpy as np
import pandas as pd

from annoshot.core.arrays import Floats
from annoshot.reporting.page import Block, ReportTable
from annoshot.reporting.titles import title
from annoshot.scoring.bootstrap import Resampler
from annoshot.scoring.intervals import Interval
from annoshot.settings.study import ANNOTATOR_MODELS
from annoshot.studies.report.view import StudyView
from annoshot.studies.setups import where


def annotator_model_tables(view: StudyView) -> list[Block]:
    """Returns the paired differences over all test labels, if the study has such baselines."""
    results, shown, values = view.results, [], []
    cells = results.cells[results.cells["state"] == "done"].reset_index(names="cell")
    cells["subset"] = [results.branches[branch].model.annotators for branch in cells["branch"]]
    for kind, size in itertools.product(ANNOTATOR_MODELS, view.sizes):
        name, ours = _our_cells(view, cells, size)
        pairs = ours.merge(where(cells, model=kind, size=size), on=["subset", "seed"], suffixes=("", "_other"))
        if len(pairs):
            gaps = (_scores(view, pairs["cell"]) - _scores(view, pairs["cell_other"])).mean(axis=1)
            log_loss, macro_f1 = map(Interval.of_resamples, gaps)
            time = pairs["seconds"].sum() / pairs["seconds_other"].sum()
            shown.append((name, title(kind), view.budget(size), log_loss.text(), macro_f1.text(), f"{time:.2f}"))
            values.append((name, kind, size, *log_loss, *macro_f1, time))
    if not shown:
        return []
    caption = (
        "Differences over all test labels, with paired 95% intervals. The baselines read the labels of the same "
        f"stage 1, and {view.usual_k} random ones from everyone else."
    )
    headings = ["This", "minus this", "Budget", "Log loss", "Macro-F1", "Time, as a ratio"]
    scores = [key + end for key in ("log_loss", "macro_f1") for end in ("", "_low", "_high")]
    table = pd.DataFrame(values, columns=["this", "minus", "size", *scores, "time_ratio"])
    return [ReportTable("annotator-models", caption, pd.DataFrame(shown, columns=headings), table, name_columns=3)]


def _our_cells(view: StudyView, cells: pd.DataFrame, size: int) -> tuple[str, pd.DataFrame]:
    """Returns the cells that read the baselines' labels, or else come closest, with the time of both stages."""
    unadapted = where(cells, model="two_stage", size=size, k=0)
    sampler = "random" if "random" in view.samplers else view.main_sampler
    choice = {"model": "two_stage", "size": size, "method": view.main_method, "sampler": sampler, "k": view.usual_k}
    if not view.setup(**choice):  # Nobody is held out.
        return "Stage 1 alone", unadapted
    first = unadapted.set_index(["branch", "seed"])["seconds"].rename("stage1_seconds")
    adapted = where(cells, **choice).join(first, on=["branch", "seed"])
    name = title("two_stage", view.main_method, sampler, view.usual_k)
    return name, adapted.assign(seconds=adapted["seconds"] + adapted["stage1_seconds"])


def _scores(view: StudyView, cells: "pd.Series[int]") -> Floats:
    """Returns shape (2, cells, 1 + resamples): log loss and macro-F1."""
    resampler = Resampler(pd.Index(view.annotations.items_in("test")), len(view.annotations.classes))
    predictions, groups = view.results.whole_test_predictions(cells).rename(columns={"cell": "group"}), pd.Index(cells)
    return np.array([resampler.log_loss(predictions, groups), resampler.f1(predictions, groups, macro=True)])
