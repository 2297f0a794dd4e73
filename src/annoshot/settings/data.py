"""The `data.*` settings."""

from dataclasses import dataclass
from typing import cast

from annoshot.settings.schema import setting


@dataclass
class DataSettings:
    corpus: str = setting("demo", "Which corpus to read", choices=("demo", "brexit", "mfsc", "custom"))
    path: str | None = setting(None, "Your file, files or folder of labels; for a published corpus, unset downloads it")
    task: str | None = setting(
        None, "One or several of Brexit's hate (unset), offensive and aggressive, or of MFSC's folders (Moral)"
    )
    mirror: str = setting("https://raw.githubusercontent.com", "Where downloads come from")
    text_column: list[str] | None = setting(None, "The column with the texts, or several to join in this order")
    annotator_column: str | None = setting(None, "In a table with a row per label, the column that says who gave it")
    label_column: list[str] | None = setting(
        None, "In such a table, the column with the labels, one for each question, or patterns such as rude.{class}"
    )
    question_column: str | None = setting(None, "In a table with a row per question, the column that names it")
    class_separator: str | None = setting(
        None, "What stands between several classes in a cell; each is then a question"
    )
    wide_columns: list[str] | None = setting(
        None,
        "In a table with a column per annotator, their names or patterns such as rater_* or {annotator}_{question}",
    )
    id_column: str | None = setting(None, "The column with the items' ids; the text column means there is none")
    texts_file: str | None = setting(None, "A table with the texts, if the labels have only their ids")
    drop_rows: list[str] | None = setting(None, "Rows that hold no label, each as COLUMN=VALUE")
    split_column: str | None = setting(None, "The column that says train, val or test")
    split_seed: int = setting(0, "Seeds the splits that the data does not give", at_least=0)
    classes: list[str] | None = setting(None, "All the classes in order, lowest first; of two, the second is positive")
    positive: list[str] | None = setting(None, "The positive class, or several; all others are then negative")
    scale: str = setting(
        "auto",
        "Whether three or more classes have an order; auto is ordinal for numbers",
        choices=("auto", "nominal", "ordinal"),
        by_question=True,
    )
    skip_labels: list[str] | None = setting(None, "Values that mean no label, such as unsure or 99", takes_none=True)
    all_submitted: bool = setting(False, "Argilla: take responses whose status the export does not give as submitted")
    traits: list[str] | None = setting(
        None,
        "Columns that describe the annotators; unset is all of data.traits_file's, and [] is none",
        may_be_empty=True,
    )
    traits_file: str | None = setting(None, "A table with a row for each annotator; unset finds LeWiDi's")

    def __post_init__(self) -> None:
        if isinstance(named := cast(object, self.label_column), str):  # One name needs no list.
            self.label_column = [named]
