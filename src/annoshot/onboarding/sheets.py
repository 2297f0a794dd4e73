"""The files that people are handed to fill in."""

import io
import json
import re
from collections.abc import Sequence

import pandas as pd

from annoshot.core.csv_files import csv_text, guard, unguard
from annoshot.core.task import with_questions
from annoshot.corpus.formats import label_studio
from annoshot.corpus.layout import Question
from annoshot.corpus.menu import instructions, menu

SHEET_ENDINGS = (".csv", ".xlsx", ".json")
_EXCEL_CELL_CHARACTERS = 32_767
_EXCEL_MENU_CHARACTERS = 255
_WIDTHS = {"item_id": 20, "annotator": 16, "text": 90, "question": 24, "label": 12}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def sheet_rows(texts: pd.DataFrame, asked: Sequence[Question]) -> pd.DataFrame:
    """Returns a row for each label that is wanted, given one for each text. A text's questions stay together."""
    rows = with_questions({question.name: texts for question in asked}, after="text")
    return rows.sort_index(kind="stable").reset_index(drop=True)


def sheet_bytes(texts: pd.DataFrame, ending: str, asked: Sequence[Question]) -> bytes:
    """Returns a file with `item_id`, `annotator`, `text` and empty labels, for one of `SHEET_ENDINGS`."""
    if ending.casefold() == ".json":
        return json.dumps(label_studio.tasks(texts), indent=1, ensure_ascii=False).encode()
    rows = sheet_rows(texts, asked).assign(label="")
    if ending.casefold() == ".xlsx":
        return _workbook_bytes(rows, asked)
    text = csv_text(rows)
    # Without a byte-order mark, Excel shows other alphabets garbled, and saves them so.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def workbook_cell(text: str) -> str:
    """Returns as much of a text as a workbook's cell can hold."""
    return _NOT_IN_XML.sub(" ", text)[:_EXCEL_CELL_CHARACTERS]


def _workbook_bytes(rows: pd.DataFrame, asked: Sequence[Question]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.cell_range import MultiCellRange
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for row, values in enumerate([rows.columns, *rows.to_numpy()], start=1):
        for column, value in enumerate(values, start=1):
            if value:
                # Reading undoes guards, since a workbook may have been saved from a CSV sheet.
                cell = sheet.cell(row, column, workbook_cell(value if unguard(value) == value else guard(value)))
                cell.data_type, cell.quotePrefix = "s", True  # Text, even if it starts with = and is edited
                cell.alignment = Alignment(wrap_text=True, vertical="top")
        sheet.cell(row, len(values)).number_format = "@"  # A class such as 1-2 must not become a date.
    for letter, name in zip("ABCDE", rows.columns, strict=False):
        sheet.column_dimensions[letter].width, sheet[f"{letter}1"].font = _WIDTHS[name], Font(bold=True)
    sheet.freeze_panes = "A2"
    for number, question in enumerate(asked):
        answers = menu(question, among_others=len(asked) > 1)
        prompt, choices = instructions([question]), ",".join(answers)
        hint = DataValidation(prompt=prompt[:_EXCEL_MENU_CHARACTERS], showInputMessage=True, allow_blank=True)
        if len(choices) <= _EXCEL_MENU_CHARACTERS and not any({",", '"'} & set(choice) for choice in answers):
            hint.type, hint.formula1 = "list", f'"{choices}"'
        cells = " ".join(f"E{row + 2}" for row in range(number, len(rows), len(asked)))
        hint.sqref = MultiCellRange(cells if len(asked) > 1 else f"D2:D{len(rows) + 1}")
        sheet.add_data_validation(hint)
    workbook.save(file := io.BytesIO())
    return file.getvalue()
