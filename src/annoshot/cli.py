"""The command line. Each command is a thin call of a public function."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from annoshot import api
from annoshot.core.errors import AnnoshotError, InputError, Interrupted
from annoshot.core.processes import collect_garbage_sparingly, handle_stop_signals
from annoshot.settings import Settings, StudySettings
from annoshot.settings.campaign import ReplaySettings
from annoshot.settings.lists import split_list
from annoshot.settings.loading import commented_yaml, load, preset_names, shipped_file, shipped_names
from annoshot.settings.schema import Schema
from annoshot.settings.stream import StreamSettings

if TYPE_CHECKING:
    import pandas as pd

_SCHEMAS: dict[str, type[Schema]] = {
    "train": Settings,
    "study": StudySettings,
    "replay": ReplaySettings,
    "stream": StreamSettings,
}
_MOST_FULL_PROFILES = 3
_settings_argument = click.argument("words", nargs=-1, metavar="[PRESET|FILE.yaml] [KEY=VALUE]...")
_overrides_argument = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
_text_column = click.option("--text-column", help="The columns with the texts, if neither those of training nor text.")
_id_column = click.option("--id-column", help="The column with their ids, if not item_id, id or text_id.")


def _read_traits(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"--trait takes a name and a value, as in age=34, not {odd[0]}.")
    return dict(pair.split("=", 1) for pair in pairs)


_traits = click.option(
    "--trait",
    "traits",
    multiple=True,
    callback=_read_traits,
    metavar="NAME=VALUE",
    help="Of this person. May be repeated.",
)


def _takes_settings(command: str) -> dict[str, Any]:
    epilog = f"\b\nPresets: {', '.join(preset_names(_SCHEMAS[command]))}.\nThe default is demo."
    return {"context_settings": {"ignore_unknown_options": True}, "epilog": epilog}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="annoshot")
def commands() -> None:
    """Model each annotator, and finish a dataset on a fraction of the labels."""


@commands.command(**_takes_settings("train"))
@_settings_argument
def train(words: tuple[str, ...]) -> None:
    """Train both stages and print the scores.

    Running the same command again continues the run. `annoshot settings` lists the keys.

    \b
    annoshot train
    annoshot train brexit adapt.k=32 trainer.devices=4 out=runs/k32
    """
    handle_stop_signals(signal.SIG_IGN)  # Training has its own handlers. A late signal must not undo its exit.
    api.train(*_source_and_overrides(words))


@commands.command(**_takes_settings("study"))
@_settings_argument
@click.option("--dry-run", is_flag=True, help="Only print the cells, labels, time and disk that it would take.")
@click.option("--replay", is_flag=True, help="Replay labelling campaigns on the corpus, in place of the grid.")
def study(words: tuple[str, ...], dry_run: bool, replay: bool) -> None:
    """Run a grid of both stages and the baselines, and report it.

    Running it again, also with a wider grid, runs only what is missing. `annoshot settings --for study`
    lists the keys.

    \b
    annoshot study
    annoshot study brexit study.methods=bayes study.ks=8,16 --dry-run
    annoshot study brexit --replay
    """
    if dry_run and replay:
        raise InputError("--dry-run is for the grid. A replay encodes the corpus once, and then takes seconds a seed.")
    (api.replay if replay else api.estimate_study if dry_run else api.study)(*_source_and_overrides(words))


@commands.command(**_takes_settings("train"))
@_settings_argument
@click.option(
    "--timeout", default=30, type=click.IntRange(1), show_default=True, help="Seconds before idle ranks count as hung."
)
def check(words: tuple[str, ...], timeout: int) -> None:
    """Test this machine's GPUs, and print the fastest way to train on them.

    It takes the settings of `annoshot train`, and leaves nothing on disk.

    \b
    annoshot check custom data.path=labels.csv
    """
    api.check_node(*_source_and_overrides(words), timeout)


@commands.command()
@click.argument("folder")
@click.option("--labels", multiple=True, type=click.IntRange(1), metavar="N", help="Say what N more labels should buy.")
def report(folder: str, labels: tuple[int, ...]) -> None:
    """Write a run's, a campaign's or a study's page, tables and figures."""
    click.echo(f"Report    {api.report(folder, labels)}")


@commands.command()
@click.argument("file")
@click.argument("words", nargs=-1, metavar="[FILE]... [KEY=VALUE]...")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
def inspect(file: str, words: tuple[str, ...], as_json: bool) -> None:
    """Show what is in label files, and how much their annotators differ."""
    files = [word for word in words if "=" not in word or os.path.exists(word)]
    inspection = api.inspect([file, *files], [word for word in words if word not in files])
    if as_json:
        click.echo(inspection.to_json())
    else:
        inspection.show()


@commands.command()
@click.argument("run")
@click.option("--annotator", required=True, metavar="NAME", help="Who will label them.")
@click.option("--k", default=16, show_default=True, help="How many items.")
@click.option("--out", required=True, metavar="FILE", help="Ends in .csv, .xlsx, or .json for Label Studio.")
@click.option("--texts", metavar="FILE", help="Choose from these texts, not from the training texts.")
@_text_column
@_id_column
@_traits
def select(run: str, annotator: str, k: int, out: str, **source: Any) -> None:
    """Write the items that a new annotator should label next."""
    count = _texts_in(api.select(run, annotator, k, out=out, **source))
    click.echo(f"Wrote {count} items for {annotator} to {out}{'' if count == k else ': no more are left'}.")
    _explain_sheets(run, out)


@commands.command()
@click.argument("texts_file")
@_overrides_argument
@click.option("--out", required=True, metavar="RUN", help="The folder to create.")
@click.option("--classes", metavar="A,B", help="The answers, lowest first. Of two, the second is the positive one.")
def start(texts_file: str, overrides: tuple[str, ...], out: str, classes: str | None) -> None:
    """Begin a labelling campaign from unlabelled texts.

    \b
    annoshot start texts.csv --out runs/rude --classes fine,rude
    annoshot start texts.csv --out runs/two --classes rude:no,yes,tone:1,2,3
    """
    api.start(texts_file, overrides, out=out, classes=classes)
    click.echo(f"Next      {shlex.join(['annoshot', 'plan', out])} --annotators ana,ben --labels 120 --out round1")


@commands.command()
@click.argument("run")
@click.option("--annotators", required=True, metavar="A,B,C", help="Who is present.")
@click.option("--labels", required=True, type=int, help="The budget for all of them.")
@click.option("--out", required=True, metavar="DIR", help="Gets a sheet for each.")
@click.option("--format", type=click.Choice(["csv", "xlsx", "json"]), default="csv", help="json is for Label Studio.")
@click.option(
    "--cap", "caps", multiple=True, metavar="[NAME=]N", help="The most for one, or for each. May be repeated."
)
@click.option("--texts", metavar="FILE", help="Add these texts to the run, and choose from them.")
@_text_column
@_id_column
def plan(run: str, annotators: str, labels: int, out: str, caps: tuple[str, ...], **choices: Any) -> None:
    """Divide a budget of labels among people, and write a sheet for each."""
    names = split_list("--annotators", annotators)
    rows = api.plan(run, names, labels, out=out, caps=_read_caps(caps, names), **choices)
    for (name, sheet), own in rows.groupby(["annotator", "sheet"]):
        click.echo(f"{name}: {_texts_in(own):,} texts in {sheet}")
    short = (
        ""
        if labels - len(rows) < len(rows) / _texts_in(rows)
        else f", not {labels:,}: the caps or the texts allow no more"
    )
    click.echo(f"That is {len(rows):,} labels on {rows['text'].nunique():,} texts{short}.")
    _explain_sheets(run, out)


@commands.command()
@click.argument("run")
@click.argument("names", nargs=-1, required=True)
def withdraw(run: str, names: tuple[str, ...]) -> None:
    """Take back the texts that people have not answered, so that `plan` can give them out again."""
    for name, count in api.withdraw(run, names).items():
        click.echo(f"{name}: {count:,} texts withdrawn")


@commands.command()
@click.argument("run")
@click.argument("filled", nargs=-1, required=True, metavar="FILE_OR_DIR...")
@click.option("--annotator", metavar="NAME", help="Whose answers they are, if the files do not say.")
@_traits
def adapt(run: str, filled: tuple[str, ...], annotator: str | None, traits: dict[str, str]) -> None:
    """Add anyone's labels to a run: all of them, or none."""
    profiles = api.adapt(run, filled, annotator, traits)
    for profile in profiles:
        click.echo(profile if len(profiles) <= _MOST_FULL_PROFILES else profile.heading)


@commands.command()
@click.argument("run")
@_overrides_argument
def retrain(run: str, overrides: tuple[str, ...]) -> None:
    """Tune the encoder on all labels so far, and keep it if it does better.

    Running the same command again continues it.

    \b
    annoshot retrain runs/rude trainer.devices=4
    """
    handle_stop_signals(signal.SIG_IGN)
    api.retrain(run, overrides)


@commands.command()
@click.argument("run")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--exclude", multiple=True, metavar="NAME", help="Set this person's labels aside. May be repeated.")
@click.option("--include", multiple=True, metavar="NAME", help="Count them again. May be repeated.")
def people(run: str, as_json: bool, exclude: tuple[str, ...], include: tuple[str, ...]) -> None:
    """Show each annotator's rate, likeness and trend, and flag careless answers."""
    described = api.people(run, exclude=exclude, include=include)
    if as_json:
        click.echo(described.to_json())
    else:
        described.show()


@commands.command()
@click.argument("run")
@click.option("--out", required=True, metavar="FILE", help="Ends in .csv, .parquet or .jsonl.")
@click.option("--per", type=click.Choice(["item", "label"]), default="item", help="What a row stands for.")
def export(run: str, out: str, per: str) -> None:
    """Write the finished dataset, with predictions where labels are missing."""
    click.echo(f"Wrote {api.export(run, out=out, per=per):,} rows to {out}.")


@commands.command()
@click.argument("run")
@click.argument("texts_file")
@click.option("--out", required=True, metavar="FILE", help="A CSV file.")
@click.option("--annotator", "annotators", multiple=True, metavar="NAME", help="Only this one. May be repeated.")
@click.option("--jury", is_flag=True, help="One row a text, with the vote of these annotators.")
@_text_column
@_id_column
def predict(run: str, texts_file: str, out: str, **choices: Any) -> None:
    """Predict what each annotator would say about new texts."""
    click.echo(f"Wrote the predictions for {api.predict(run, texts_file, out=out, **choices):,} texts to {out}.")


@commands.command(**_takes_settings("train"))
@_settings_argument
@click.option("--for", "command", type=click.Choice(list(_SCHEMAS)), default="train", help="Whose settings.")
def settings(words: tuple[str, ...], command: str) -> None:
    """Check settings and print them as YAML, with their meanings."""
    click.echo(commented_yaml(load(_SCHEMAS[command], *_source_and_overrides(words))))


@commands.command(**_takes_settings("stream"))
@_settings_argument
def stream(words: tuple[str, ...]) -> None:
    """Simulate forgetful annotators on a stream, and compare strategies."""
    api.stream(*_source_and_overrides(words))


@commands.command()
@click.argument("log")
@_overrides_argument
def forgetting(log: str, overrides: tuple[str, ...]) -> None:
    """Fit the forgetting curve to an annotation log that has gold labels."""
    click.echo(api.fit_forgetting(log, overrides))


@commands.command(epilog=f"\b\nFiles: {', '.join(shipped_names())}.")
@click.argument("name")
def template(name: str) -> None:
    """Print a W&B sweep file or the SLURM script."""
    click.echo(shipped_file(name), nl=False)


@commands.command()
@click.argument("entity")
@click.argument("project", default="annoshot")
def dashboard(entity: str, project: str) -> None:
    """Create a W&B dashboard for a project's runs and sweeps."""
    click.echo(api.create_dashboard(entity, project))


def _read_caps(caps: tuple[str, ...], names: list[str]) -> dict[str, int]:
    """A cap for one person counts before the one for each."""
    parts = sorted((cap.rpartition("=") for cap in caps), key=lambda part: part[1])
    if odd := ["".join(part) for part in parts if not part[2].strip().isdecimal()]:
        raise InputError(f"--cap takes a number, or a name and a number as in ana=20, not {odd[0]}.")
    return {name: int(number) for whose, named, number in parts for name in ([whose] if named else names)}


def _texts_in(rows: "pd.DataFrame") -> int:
    """Counts a sheet's rows for one question."""
    return len(rows) // (rows["question"].nunique() if "question" in rows else 1)


def _explain_sheets(run: str, out: str) -> None:
    from annoshot.corpus.menu import instructions
    from annoshot.runs.panel import Panel
    from annoshot.runs.questions import question_folders

    asked = [Panel.load(folder).asked for folder in question_folders(Path(run).expanduser())]
    click.echo(f"{instructions(asked)} Then: {shlex.join(['annoshot', 'adapt', run, out])}")


def _source_and_overrides(words: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    named = words and not words[0].startswith("-") and ("=" not in words[0] or Path(words[0]).is_file())
    return (words[0], words[1:]) if named else ("demo", words)


def main() -> None:
    """Runs a command, turning failures that a user can act on into one message."""
    collect_garbage_sparingly()
    try:
        commands(prog_name="annoshot")
    except AnnoshotError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except Interrupted as stop:
        click.echo(f"Stopped by {stop.signal.name}. Run the same command again to continue.", err=True)
        raise
