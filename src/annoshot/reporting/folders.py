"""Reporting on whatever a folder holds."""

from collections.abc import Sequence
from pathlib import Path

from annoshot.errors import InputError
from annoshot.lightning_modules.results import METRICS, Results
from annoshot.output_folder import CONFIG, read_config


def report_on(folder: Path, budgets: Sequence[int]) -> Path:
    """Returns the page that it wrote. Neither kind of report loads torch."""
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder} has no {CONFIG}. Give the out of `annoshot train` or `annoshot study`.")
    settings, record = read_config(folder)
    if record["kind"] == "study":
        from annoshot.reporting.study import study_report
        from annoshot.studies.results import StudyResults

        return study_report(StudyResults.load(folder), budgets)
    if record["kind"] != "run":
        raise InputError(f"{folder} holds a {record['kind']}. Repeat its command, which writes the report again.")
    if budgets:
        raise InputError(f"Only a study can recommend how to spend labels, and {folder} holds one run.")
    if not (folder / METRICS).exists():
        raise InputError(f"The run in {folder} has not finished. Run its training command again first.")
    from annoshot.reporting.run import run_report

    return run_report(Results.load(folder), settings, record)
