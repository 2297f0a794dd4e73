"""Where a run keeps what belongs to each of its questions."""

import json
from collections.abc import Sequence
from pathlib import Path

from annoshot.core.errors import InputError, first_line, refuse_newer_format
from annoshot.core.files import write_text
from annoshot.runs.layout import QUESTION_LIST, QUESTIONS, QUESTIONS_FORMAT


def folders_for(run: Path, count: int) -> list[Path]:
    """A lone question has the run's own folder. Names never go into paths."""
    return [run] if count == 1 else [run / QUESTIONS / str(number) for number in range(1, count + 1)]


def question_folders(run: Path) -> list[Path]:
    """Returns the folders of a run that has been written."""
    if not (path := run / QUESTION_LIST).exists():
        return [run]
    try:
        saved = json.loads(path.read_bytes())
        refuse_newer_format(path, saved["format_version"], QUESTIONS_FORMAT)
        return folders_for(run, len(saved["names"]))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Run the command that made the run again."
        ) from error


def save_question_list(run: Path, names: Sequence[str]) -> None:
    if len(names) > 1:
        write_text(run / QUESTION_LIST, json.dumps({"format_version": QUESTIONS_FORMAT, "names": list(names)}))
    else:
        (run / QUESTION_LIST).unlink(missing_ok=True)
