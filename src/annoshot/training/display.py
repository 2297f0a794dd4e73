"""What a run prints."""

from typing import Any

import rich
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from rich.table import Table
from rich.text import Text

from annoshot.core.console import new_table, number, say
from annoshot.core.errors import listing
from annoshot.corpus.annotations import Annotations
from annoshot.datamodules import AnnotatorDataModule
from annoshot.runs.results import Results
from annoshot.scoring.summary import ANNOTATOR_HEADINGS
from annoshot.training.summary import (
    annotator_scores,
    compared_models,
    coverage_notes,
    group_scores,
    labels_used,
    question_table,
    score_titles,
)

_MOST_ANNOTATORS = 30


def show_data(annotations: Annotations, simulated: bool) -> None:
    """Prints what was understood."""
    sizes = " / ".join(f"{len(annotations.items_in(split)):,}" for split in ("train", "val", "test"))
    kind, classes = "simulated annotators" if simulated else "annotators", annotations.classes
    scored = f"positive class: {classes[1]}" if len(classes) == 2 else "F1 is the mean over classes"
    scored = f"{len(annotations.questions)} questions" if annotations.questions else scored
    say(f"Data      {len(annotations.labels):,} labels from {len(annotations.annotators):,} {kind}")
    for line in annotations.understood or [f"Texts: {sizes} for training / validation / test; {scored}"]:
        title, _, text = line.partition(": ")
        say(f"{title:<9} {text}")
    for note in annotations.notes:
        say(f"Note      {note}")


def show_plan(data: AnnotatorDataModule, hardware: str) -> None:
    """Prints what was understood and what will be done."""
    settings = data.settings
    show_data(data.annotations, simulated=settings.data.corpus == "demo")
    if data.tokens.truncated:
        say(f"Note      Texts cut to {data.tokens.lengths.max()} tokens: {data.tokens.truncated:,}")
    say(f"Model     {settings.model.encoder} on {hardware}")
    say(f"Stage 1   {listing(data.names(data.stage1))}")
    if len(data.held_out) and settings.adapt.k:
        adapt = settings.adapt
        say(f"Few-shot  {listing(data.names(data.held_out))}")
        forgetting = "" if adapt.forgetting == "none" else f", with simulated {adapt.forgetting} forgetting"
        shots = f"{adapt.k} {'texts' if data.annotations.questions else 'labels'}"
        say(f"Adapting  by {adapt.method}, from {shots} each, {adapt.sampler} sampler{forgetting}")


def show_results(results: Results) -> None:
    """Prints the test scores beside the two baselines."""
    metrics, console = results.metrics, rich.get_console()
    if results.questions:
        console.print(_question_table(metrics))
    else:
        console.print(_annotator_table(metrics))
        console.print(_summary_table(metrics))
        if metrics["groups"]:
            console.print(_group_table(metrics))
        say(f"Worst annotator: {metrics['worst_annotator'] or 'undefined'}")
        for note in coverage_notes(metrics):
            say(note)
    say(f"Labels used: {labels_used(metrics)}")
    which = f"epoch {metrics['best_epoch']}, the best on validation," if metrics["epochs"] else "the frozen encoder"
    say(f"Results of {which} are in {results.folder}")


class ProgressBar(RichProgressBar):
    """Lightning's bar, counting epochs from one and without the logger's version."""

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return dict(trainer.progress_bar_metrics)

    def _get_train_description(self, current_epoch: int) -> str:
        return f"Epoch {current_epoch + 1}/{self.trainer.max_epochs}"

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_progress()  # Lightning would leave it below the adaptation's bar.


class EpochLines(Callback):
    """Prints each epoch's validation scores, which also keeps a job's log file informative."""

    def __init__(self, ending: str = "") -> None:
        self._ending = ending

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and not trainer.sanity_checking:
            f1, auc, loss = (
                number(float(trainer.callback_metrics[f"stage1/val_{name}"])) for name in ("f1", "auc", "log_loss")
            )
            say(f"Epoch {trainer.current_epoch + 1:<3} validation F1 {f1}, AUC {auc}, log loss {loss}{self._ending}")


def _summary_table(metrics: dict[str, Any]) -> Table:
    models = compared_models(metrics)
    table = new_table("Test split", *(title.replace(" (", "\n(") for title in models))
    for key, title in score_titles(metrics).items():
        table.add_row(title, *(number(model[key], "undefined") for model in models.values()))
    table.rows[0].style = "bold"
    return table


def _question_table(metrics: dict[str, Any]) -> Table:
    questions = question_table(metrics)
    table = new_table(*(title.replace(" (", "\n(") for title in questions.columns))
    table.caption = "Over all test labels. `annoshot report` has each annotator's scores."
    for name, *cells in questions.itertuples(index=False):
        table.add_row(Text(name), *cells)
    table.rows[-1].style = "bold"
    return table


def _group_table(metrics: dict[str, Any]) -> Table:
    groups = group_scores(metrics)
    table = new_table(*groups.columns)
    table.caption = "With 95% intervals over test items."
    if len(groups) > _MOST_ANNOTATORS:
        table.caption += f" All {len(groups):,} groups are in metrics.json."
    for row in groups.head(_MOST_ANNOTATORS).itertuples(index=False):
        table.add_row(Text(row[0]), *(cell.replace(" [", "\n[").replace(", ", ",") for cell in row[1:]))
    return table


def _annotator_table(metrics: dict[str, Any]) -> Table:
    annotators = annotator_scores(metrics)
    measures = ["mae"] if metrics["ratings"] else ["precision", "recall"]
    columns = {"f1": "F1", "f1_unadapted": "F1\nk = 0", "f1_constant": "F1\nconst."}
    columns |= {name: ANNOTATOR_HEADINGS[name].replace(" ", "\n") for name in (*measures, "mcc", "auc", "log_loss")}
    table = new_table("Annotator", "Stage", *columns.values())
    if (count := len(annotators)) > _MOST_ANNOTATORS:
        table.caption = f"The {_MOST_ANNOTATORS} of {count:,} with the most test labels. All are in metrics.json."
        annotators = annotators.nlargest(_MOST_ANNOTATORS, "labels")
    for row in annotators.to_dict("records"):
        table.add_row(Text(row["annotator"]), row["stage"], *(number(row[name]) for name in columns))
    return table
