"""The command line. Each command is a thin call of a public function."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Any

import click

from annoshot import api
from annoshot.core.errors import AnnoshotError, InputError, Interrupted
from annoshot.core.processes import handle_stop_signals
from annoshot.settings import Settings, StudySettings
from annoshot.settings.loading import commented_yaml, load, preset_names, shipped_file, shipped_names
from annoshot.settings.schema import Schema
from annoshot.settings.stream import StreamSettings

_SCHEMAS: dict[str, type[Schema]] = {"train": Settings, "study": StudySettings, "stream": StreamSettings}
_settings_argument = click.argument("words", nargs=-1, metavar="[PRESET|FILE.yaml] [KEY=VALUE]...")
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
    """Learn a few annotators, then adapt to each new one from a handful of labels."""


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
def study(words: tuple[str, ...], dry_run: bool) -> None:
    """Run a grid of both stages and the baselines, and report it.

    Running it again, also with a wider grid, runs only what is missing. `annoshot settings --for study`
    lists the keys.

    \b
    annoshot study
    annoshot study brexit study.methods=bayes study.ks=8,16 --dry-run
    """
    (api.estimate_study if dry_run else api.study)(*_source_and_overrides(words))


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
@click.option("--labels", multiple=True, type=click.IntRange(1), metavar="N", help="Recommend how to spend N labels.")
def report(folder: str, labels: tuple[int, ...]) -> None:
    """Write a run's or a study's page, tables and figures."""
    click.echo(f"Report    {api.report(folder, labels)}")


@commands.command()
@click.argument("file")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
def inspect(file: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Show what is in a label file, and how much its annotators differ."""
    inspection = api.inspect(file, overrides)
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
    from annoshot.corpus.menu import instruction
    from annoshot.runs.panel import Panel

    count = len(api.select(run, annotator, k, out=out, **source))
    panel = Panel.load(Path(run).expanduser())
    click.echo(f"Wrote {count} items for {annotator} to {out}{'' if count == k else ': no more are left'}.")
    click.echo(f"{instruction(panel.layout, panel.task.classes)} Then: {shlex.join(['annoshot', 'adapt', run, out])}")


@commands.command()
@click.argument("run")
@click.argument("filled_file")
@click.option("--annotator", metavar="NAME", help="Whose answers they are, if the file does not say.")
@_traits
def adapt(run: str, filled_file: str, annotator: str | None, traits: dict[str, str]) -> None:
    """Add an annotator to a run from the file that they filled in."""
    for profile in api.adapt(run, filled_file, annotator, traits):
        click.echo(profile)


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
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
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


def _source_and_overrides(words: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    named = words and not words[0].startswith("-") and ("=" not in words[0] or Path(words[0]).is_file())
    return (words[0], words[1:]) if named else ("demo", words)


def main() -> None:
    """Runs a command, turning failures that a user can act on into one message."""
    try:
        commands(prog_name="annoshot")
    except AnnoshotError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code)
    except Interrupted as stop:
        click.echo(f"Stopped by {stop.signal.name}. Run the same command again to continue.", err=True)
        raise
