"""The functions behind the commands. Each imports the heavy libraries only when it is called."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from annoshot.core.errors import InputError
from annoshot.core.processes import supervised
from annoshot.settings import Settings, StudySettings
from annoshot.settings.campaign import CampaignSettings, ReplaySettings
from annoshot.settings.lists import split_list
from annoshot.settings.loading import Overrides, load, load_settings
from annoshot.settings.stream import StreamSettings

if TYPE_CHECKING:
    import pandas as pd

    from annoshot.campaigns.people import People
    from annoshot.corpus.annotations import Annotations
    from annoshot.inspection import Inspection
    from annoshot.nodes.advice import NodeReport
    from annoshot.onboarding.profiles import Profile
    from annoshot.onboarding.trained_run import TrainedRun
    from annoshot.replays.results import ReplayResults
    from annoshot.runs.attempts import Verdict
    from annoshot.runs.results import Results
    from annoshot.stream_sim.fitting import ForgettingFit
    from annoshot.streams.running import StreamResults
    from annoshot.studies.estimate import Estimate
    from annoshot.studies.results import StudyResults

    TableSource = str | Path | pd.DataFrame
    Classes = Sequence[str] | str | Mapping[str, Sequence[str]]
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


def replay(
    settings: Settings | str | Path = "demo", overrides: Overrides = (), *, annotations: "OwnLabels" = None
) -> "ReplayResults":
    """Replays campaigns on a labelled corpus under several plans, and writes a report. Calling it again resumes.

    The arguments are those of `train`, with the `replay.*` settings too.
    """
    with supervised():
        chosen = load(ReplaySettings, settings, overrides)
        from annoshot.replays.running import run_replay

        return run_replay(chosen, annotations)


def report(folder: str | Path, labels: Sequence[int] = ()) -> Path:
    """Writes `report/` in the folder of a run, a campaign or a study, finished or not, and returns its page.

    Args:
        folder: The `out` of `train`, `start` or `study`.
        labels: Budgets for which a study recommends what to buy, or a campaign forecasts what they bring.
    """
    from annoshot.runs.folder import read_config
    from annoshot.runs.people import has_later_labels

    folder = Path(folder).expanduser()
    kind = read_config(folder)[1]["kind"]
    if kind == "study":
        from annoshot.studies.report.sections import study_report
        from annoshot.studies.results import StudyResults

        return study_report(StudyResults.load(folder), labels)
    if kind not in ("run", "campaign"):
        raise InputError(f"{folder} holds a {kind}. Repeat its command, which writes the report again.")
    if (kind == "campaign" or has_later_labels(folder)) and (run := _open(folder)).panel.team:
        from annoshot.campaigns.report import campaign_report
        from annoshot.campaigns.state import Campaign

        return campaign_report(Campaign.read(run), labels)
    if labels:
        raise InputError(f"Only a study or a campaign can say how to spend labels, and {folder} holds one run.")
    from annoshot.training.report import finished_run, run_report

    return run_report(*finished_run(folder))


def start(
    texts: "TableSource", overrides: Overrides = (), *, out: str | Path, classes: "Classes | None" = None
) -> Path:
    """Begins a campaign from unlabelled texts, on a frozen encoder, and returns its folder.

    Args:
        texts: A file or DataFrame, as for `predict`.
        overrides: `model.*` and `data.*` settings, such as `model.encoder` or `data.text_column`.
        out: The run's folder.
        classes: What people may answer, lowest first. Of two, the second is the positive one. For several questions,
            each one's by its name.
    """
    if isinstance(classes, Mapping):
        several = len(classes) > 1
        classes = [
            f"{name}:{one}" if several and not place else one
            for name, own in classes.items()
            for place, one in enumerate(own)
        ]
    named = {} if classes is None else {"data.classes": _names("--classes", classes)}
    settings = load(CampaignSettings, load(CampaignSettings, "start", overrides), {"out": str(out), **named})
    from annoshot.campaigns.starting import start_campaign

    return start_campaign(settings, _source(texts))


def plan(
    run: str | Path,
    annotators: Sequence[str] | str,
    labels: int,
    *,
    out: str | Path,
    format: str = "csv",
    caps: Mapping[str, int] | int | None = None,
    texts: "TableSource | None" = None,
    text_column: str | None = None,
    id_column: str | None = None,
) -> "pd.DataFrame":
    """Divides a budget among people, writes a sheet for each, and returns all their rows with a column `sheet`.

    Args:
        run: A run's folder, from `start` or `train`.
        annotators: Who is present. They may be new to the run.
        labels: The budget, of which a text takes one for each question. Less is spent if the caps or the texts
            allow no more.
        out: The folder for the sheets.
        format: `csv`, `xlsx`, or `json` for Label Studio.
        caps: The most labels for some people, by name, or for everyone.
        texts: New texts to add to the run, and to choose this round's from.
        text_column: As for `select`.
        id_column: Likewise.
    """
    from annoshot.campaigns.planning import plan_round

    names, source = _names("--annotators", annotators), None if texts is None else _source(texts)
    return plan_round(_open(run), names, labels, Path(out).expanduser(), format, caps, source, text_column, id_column)


def withdraw(run: str | Path, annotators: Sequence[str] | str) -> dict[str, int]:
    """Takes back what these people have not answered, and returns how many items each had. Late answers still count."""
    from annoshot.campaigns.planning import withdraw_sheets

    return withdraw_sheets(_open(run), [annotators] if isinstance(annotators, str) else annotators)


def retrain(run: str | Path, overrides: Overrides = ()) -> "Verdict | None":
    """Tunes the encoder on a run's labels, and keeps it if it does better on held-out ones. Calling it again resumes.

    Args:
        run: A run's folder, from `start` or `train`.
        overrides: Changes to the settings that made its present encoder.

    Returns:
        None if a limit ended the training early, and on any rank but the first.
    """
    with supervised():
        from annoshot.campaigns.retraining import retrain_encoder

        return retrain_encoder(_open(run), overrides)


def people(run: str | Path, *, exclude: Sequence[str] | str = (), include: Sequence[str] | str = ()) -> "People":
    """Describes everyone in a run, and flags answers that look careless.

    Args:
        run: A run's folder.
        exclude: People whose labels should no longer count. They stay stored.
        include: People whose labels should count again.
    """
    from annoshot.campaigns.people import describe_people, set_excluded
    from annoshot.campaigns.state import Campaign

    opened = _open(run)
    if exclude or include:
        set_excluded(opened, *([names] if isinstance(names, str) else names for names in (exclude, include)))
    return describe_people(Campaign.read(opened))


def export(run: str | Path, *, out: str | Path, per: str = "item") -> int:
    """Writes the finished dataset, and returns its number of rows.

    Args:
        run: A run's folder.
        out: Ends in `.csv`, `.parquet` or `.jsonl`.
        per: `item` for the whole team's view of each text, or `label` for each person's, given or predicted.
    """
    from annoshot.campaigns.dataset import export_dataset
    from annoshot.campaigns.state import Campaign

    return export_dataset(Campaign.read(_open(run)), Path(out).expanduser(), per)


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

    source = None if texts is None else _source(texts)
    return select_items(_open(run), annotator, k, Path(out).expanduser(), source, text_column, id_column, traits or {})


def adapt(
    run: str | Path,
    answers: "TableSource | Sequence[TableSource]",
    annotator: str | None = None,
    traits: Mapping[str, object] | None = None,
) -> "list[Profile]":
    """Adds anyone's answers to a run, all or none, and describes each person.

    Args:
        run: A finished run's folder.
        answers: A sheet with some labels filled in, Label Studio's export of one, or any table of labels. Or a
            folder of those, or a list.
        annotator: Whose answers they are, if the file does not say.
        traits: What is known about that person, as for `select`.
    """
    from annoshot.onboarding.answers import add_answers

    sources: Sequence[Any] = answers if isinstance(answers, list | tuple) else [answers]
    return add_answers(_open(run), list(map(_source, sources)), annotator or None, traits or {})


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
        annotators: Names. None means everyone who has a label and is not excluded.
        jury: Write one row a text for them together, with the expected share who would agree.
        text_column: The column with the texts, or several with commas between. None is as in training, or `text`.
        id_column: The one that holds their ids, if it is not `item_id`, `id` or `text_id`.
    """
    from annoshot.onboarding.prediction import Predictor

    return Predictor(run, annotators, jury).write(_source(texts), Path(out).expanduser(), text_column, id_column)


def inspect(source: "TableSource | Sequence[str | Path]", overrides: Overrides = ()) -> "Inspection":
    """Describes files, a folder or a DataFrame of labels as training would read it, without loading torch.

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


def _open(run: str | Path) -> "TrainedRun":
    from annoshot.onboarding.trained_run import TrainedRun

    return TrainedRun(run)


def _names(option: str, names: Sequence[str] | str) -> list[str]:
    return split_list(option, names) if isinstance(names, str) else list(map(str, names))


def _source(table: "TableSource") -> "Path | pd.DataFrame":
    return Path(table).expanduser() if isinstance(table, str | os.PathLike) else table
