"""How a corpus was read. A run keeps this, and reads later files in the same way."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from annoshot.core.errors import InputError

MAX_QUESTIONS = 100


@dataclass(frozen=True)
class Layout:
    """The columns and labels of a corpus. Every field has a default, which stands for a corpus that did not say.

    Attributes:
        text_fields: The columns that the texts came from, as `texts.join_fields` was given them.
        id_column: The column with the items' ids.
        annotator_column: The column that says who gave a row's label.
        label_column: The column with that label.
        wide_columns: Names or patterns of columns that each hold one annotator's labels.
        unread_columns: The columns that had no role.
        class_labels: For each class, the corpus's labels that belong to it.
        skip_labels: Values that mean no label, beside the usual ones such as `NA`.
        label_patterns: The `data.label_column` of several questions, or of one in several columns.
        question_column: The column that says which question a row answers.
        class_separator: Between several classes in a cell.
        class_questions: For each answer of several classes, its name and then its classes.
        slot_columns: The settings that had `{slot}` in them.
        survey_columns: Those that had `{text}` in them.
        respondent: The column of names in such a survey.
        drop_rows: As the setting.
    """

    text_fields: tuple[str, ...] = ()
    id_column: str | None = None
    annotator_column: str | None = None
    label_column: str | None = None
    wide_columns: tuple[str, ...] = ()
    unread_columns: tuple[str, ...] = ()
    class_labels: tuple[tuple[str, ...], ...] = ()
    skip_labels: tuple[str, ...] = ()
    label_patterns: tuple[str, ...] = ()
    question_column: str | None = None
    class_separator: str | None = None
    class_questions: tuple[tuple[str, ...], ...] = ()
    slot_columns: tuple[str, ...] = ()
    survey_columns: tuple[str, ...] = ()
    respondent: str = ""
    drop_rows: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Layout":
        return cls(**{name: _as_tuples(value) for name, value in saved.items()})


class Question(NamedTuple):
    """What people are asked about each text.

    Attributes:
        classes: With two, the second is the positive one.
        ratings: Each class's value, ascending, if the classes are ordinal.
        layout: That of its corpus, with its own `class_labels`.
    """

    name: str
    classes: tuple[str, ...]
    ratings: tuple[float, ...] = ()
    layout: Layout = Layout()


def check_questions(count: int) -> None:
    if count > MAX_QUESTIONS:
        raise InputError(
            f"The data has more than the limit of {MAX_QUESTIONS} questions. Check data.label_column, "
            "data.question_column and data.class_separator, or divide the questions among several runs."
        )


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
