"""The functions behind the commands. Each imports the heavy libraries only when it is called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from annoshot.core.processes import supervised
from annoshot.settings import Settings, StudySettings
from annoshot.settings.loading import Overrides, load, load_settings
from annoshot.settings.stream import StreamSettings

if TYPE_CHECKING:
    import pandas as pd

    from annoshot.corpus.annotations import Annotations
    from annoshot.inspection import Inspection
    from annoshot.nodes.advice import NodeReport
    from annoshot.onboarding.profiles import Profile
    from annoshot.runs.results import Results
    from annoshot.stream_sim.fitting import ForgettingFit
    from annoshot.streams.running import StreamResults
    from annoshot.studies.estimate import Estimate
    from annoshot.studies.results import StudyResults

    TableSource = str | Path | pd.DataFrame
    OwnLabels = Annotations | pd.DataFrame | None


def train(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), *, annotations: "OwnLabels" = None
) -> "Results":
    """Trains both stages, prints the scores and returns them. Calling it again continues the run.

    Args:
        settings: A preset's name, a YAML file, or settings from `load_settings`.
        overrides: Changes to them: `key=value` strings, or values by dotted key.
        annotations: Labels of your own, in place of `data.corpus`. A DataFrame is read as a file would be.

    Raises:
        InputError: A mistake in the settings or the data, found before any training.
        AnnoshotError: A failure on the way, such as a full disk.
        Interrupted: A signal stopped the run, after saving it.
    """
    with supervised():
        chosen = load_settings(settings, overrides)
        from annoshot.training.running import run_training

        return run_training(chosen, annotations)


def study(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), *, annotations: "OwnLabels" = None
) -> "StudyResults":
    """Runs a grid of both stages and the baselines, and writes its report. Calling it again runs what is missing.

    The arguments are those of `train`, with the `study.*` settings too.

    Raises:
        InputError: A mistake in the settings or the data, found before any training.
        AnnoshotError: Some cells failed. The others are saved and reported.
        Interrupted: A signal stopped the study.
    """
    with supervised():
        chosen = load(StudySettings, settings, overrides)
        from annoshot.studies.running import Study

        return Study(chosen, annotations).run()


def estimate_study(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), *, annotations: "OwnLabels" = None
) -> "Estimate":
    """Prints and returns the cells, labels, time and disk that `study` would still need. It writes nothing."""
    chosen = load(StudySettings, settings, overrides)
    from annoshot.studies.running import Study

    return Study(chosen, annotations).estimate()


def report(folder: str | Path, labels: Sequence[int] = ()) -> Path:
    """Writes `report/` in the folder of a run or a study, finished or not, and returns its page.

    Args:
        folder: The `out` of `train` or `study`.
        labels: Budgets for which a study's report should recommend what to buy.
    """
    from annoshot.runs.folder import read_config

    folder = Path(folder).expanduser()
    if read_config(folder)[1]["kind"] == "study":
        from annoshot.studies.report.sections import study_report
        from annoshot.studies.results import StudyResults

        return study_report(StudyResults.load(folder), labels)
    from annoshot.training.report import report_on_run

    return report_on_run(folder, labels)


def select(
    run: str | Path,
    annotator: str,
    k: int = 16,
    *,
    out: str | Path,
    texts: "TableSource | None" = None,
    text_column: str | None = None,
    id_column: str | None = None,
    traits: Mapping[str, object] | None = None,
) -> "pd.DataFrame":
    """Writes the k items that would teach the run most about a person, and returns them.

    A later call builds on their answers so far and never repeats an item.

    Args:
        run: A finished run's folder.
        annotator: The person's name.
        k: How many items. Fewer are written if fewer are left.
        out: Ends in `.csv`, `.xlsx`, or `.json` for Label Studio.
        texts: A file or DataFrame of unlabelled texts to choose from, in place of the run's training texts.
        text_column: Its column with the texts, or several with commas between. None is as in training, or `text`.
        id_column: The one that holds their ids, if it is not `item_id`, `id` or `text_id`.
        traits: What is known about the person, such as `{"age": 34}`. The run remembers it.
    """
    from annoshot.onboarding.selection import select_items
    from annoshot.onboarding.trained_run import TrainedRun

    source = None if texts is None else _source(texts)
    return select_items(
        TrainedRun(run), annotator, k, Path(out).expanduser(), source, text_column, id_column, traits or {}
    )


def adapt(
    run: str | Path, answers: "TableSource", annotator: str | None = None, traits: Mapping[str, object] | None = None
) -> "list[Profile]":
    """Adds the people in a filled file to a run, and describes each. With `bayes`, everyone's model learns from them.

    Args:
        run: A finished run's folder.
        answers: A file from `select` with some labels filled in, Label Studio's export of one, or any table of labels.
        annotator: Whose answers they are, if the file does not say.
        traits: What is known about that person, as for `select`.
    """
    from annoshot.onboarding.answers import add_answers
    from annoshot.onboarding.trained_run import TrainedRun

    return add_answers(TrainedRun(run), _source(answers), annotator or None, traits or {})


def stream(settings: StreamSettings | str | Path = "demo", overrides: Overrides = ()) -> "StreamResults":
    """Simulates forgetful annotators on a stream under each strategy, and writes the scores and a report.

    Args:
        settings: A stream preset's name, a YAML file, or settings.
        overrides: Changes to them: `key=value` strings, or values by dotted key.
    """
    with supervised():
        chosen = load(StreamSettings, settings, overrides)
        from annoshot.streams.running import run_stream

        return run_stream(chosen)


def fit_forgetting(log: "TableSource", overrides: Overrides = ()) -> "ForgettingFit":
    """Estimates the forgetting curve, with intervals, from an annotation log that has gold labels.

    Args:
        log: A table with a row for each label given.
        overrides: The clock, and the columns where they are ambiguous.
    """
    from annoshot.streams.logs import fit_log

    return fit_log(log, overrides)


def predict(
    run: str | Path,
    texts: "TableSource",
    *,
    out: str | Path,
    annotators: Sequence[str] | None = None,
    jury: bool = False,
    text_column: str | None = None,
    id_column: str | None = None,
) -> int:
    """Writes what each annotator would say about each text of a file, and returns the number of texts.

    For texts in memory, use `annoshot.onboarding.prediction.Predictor`.

    Args:
        run: A finished run's folder.
        texts: CSV, TSV, xlsx, Parquet, JSON, JSON Lines, a `.txt` file with a text a line, or a DataFrame.
        out: A CSV file.
        annotators: Names. None means everyone whom the run knows.
        jury: Write one row a text for them together, with the expected share who would agree.
        text_column: The column with the texts, or several with commas between. None is as in training, or `text`.
        id_column: The one that holds their ids, if it is not `item_id`, `id` or `text_id`.
    """
    from annoshot.onboarding.prediction import Predictor

    return Predictor(run, annotators, jury).write(_source(texts), Path(out).expanduser(), text_column, id_column)


def inspect(source: "TableSource", overrides: Overrides = ()) -> "Inspection":
    """Describes a file, folder or DataFrame of labels as training would read it, without loading torch.

    Args:
        source: The labels.
        overrides: `data.*` settings, where the columns or classes are ambiguous.
    """
    from annoshot.inspection import inspect_labels

    return inspect_labels(source, load_settings("custom", overrides).data)


def check_node(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), timeout: float = 30
) -> "NodeReport":
    """Tests this machine's devices and links with a short fit, and prints the fastest way to train on it.

    Args:
        settings: As for `train`. Without `trainer.devices`, it tests every GPU, or two ranks on a CPU.
        overrides: As for `train`.
        timeout: The seconds after which ranks that make no progress count as hung.

    Raises:
        InputError: A mistake in the settings or the data.
        AnnoshotError: A test failed. The message has the cure.
    """
    with supervised():
        overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
        chosen = load_settings(settings, overrides)
        from annoshot.nodes.advice import as_words
        from annoshot.nodes.checking import run_check

        return run_check(chosen, as_words(settings, overrides), timeout)


def create_dashboard(entity: str, project: str = "annoshot") -> str:
    """Saves a W&B workspace with annoshot's charts and returns its address. Needs the `dashboard` extra."""
    from annoshot.tracking.dashboard import save_dashboard

    return save_dashboard(entity, project)


def _source(table: "TableSource") -> "Path | pd.DataFrame":
    return Path(table).expanduser() if isinstance(table, str | os.PathLike) else table
