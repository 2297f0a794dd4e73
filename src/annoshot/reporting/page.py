"""What a report is made of, and writing it as HTML, CSV, LaTeX and PDF. All text in it is escaped."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from annoshot.core.csv_files import csv_text
from annoshot.core.errors import InputError, listing
from annoshot.core.files import atomic_write, write_text
from annoshot.reporting.latex import latex_table
from annoshot.reporting.style import house_style

MISSING = "missing"
_PAGE = "index.html"
_FILE_LIST = ".files"  # What the last report wrote in tables/ and figures/
_MADE_HERE = b'<meta name="generator" content="annoshot">'
_MOST_ROWS_ON_PAGE = 200


@dataclass(frozen=True)
class ReportTable:
    """A table, for the page and as CSV and LaTeX files.

    Attributes:
        name: Of its files. Never users' text.
        caption: What it shows.
        shown: Strings, for the page and LaTeX. Those that hold `MISSING` are highlighted, and
            columns whose title starts with "Paper" are muted.
        values: The same as plain numbers, for the CSV file.
        name_columns: How many columns at the left name the rows.
        number: Such as "Table 1". Only the page shows it, as LaTeX numbers tables itself.
    """

    name: str
    caption: str
    shown: pd.DataFrame
    values: pd.DataFrame
    name_columns: int = 1
    number: str = ""


@dataclass(frozen=True)
class Chart:
    """A figure drawn within `house_style`. `name` and `number` are as in `ReportTable`."""

    name: str
    caption: str
    figure: Figure
    number: str = ""


@dataclass(frozen=True)
class Alert:
    """A paragraph that stands out, for what is missing or went wrong."""

    text: str


@dataclass(frozen=True)
class QuestionLinks:
    """Leads to the page of each of these questions, which lies in a numbered folder below `questions`."""

    names: Sequence[str]


Block = str | Alert | ReportTable | Chart | QuestionLinks


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def question_pages(names: Iterable[str]) -> Section:
    return Section("Each question", ["Each has a full report of its own.", QuestionLinks(list(names))])


def p_value(p: float, equals: str = "") -> str:
    if pd.isna(p):
        return "n/a"
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


@house_style()
def write_report(
    folder: Path,
    title: str,
    facts: dict[str, str],
    sections: Sequence[Section],
    data: Mapping[str, pd.DataFrame] | None = None,
) -> Path:
    """Replaces the report in `folder`, and returns its page.

    Args:
        folder: Gets `index.html`, `tables/` and `figures/`.
        title: The page's heading.
        facts: Listed below it.
        sections: The content.
        data: Tables to write beside the page as CSV, by file name.

    Raises:
        InputError: It would overwrite a file that no report wrote. Nothing is changed.
    """
    files, pictures = {}, {}
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, ReportTable):
            latex = latex_table(block.name, block.caption, block.shown, block.name_columns)
            files[folder / "tables" / f"{block.name}.csv"] = csv_text(block.values).encode()
            files[folder / "tables" / f"{block.name}.tex"] = latex.encode()
        elif isinstance(block, Chart):
            pictures[block.name] = base64.b64encode(_picture(block.figure, "svg")).decode()
            for ending in ("pdf", "png"):
                files[folder / "figures" / f"{block.name}.{ending}"] = _picture(block.figure, ending)
    top_files = {folder / _PAGE: _html(title, facts, sections, pictures).encode()}
    top_files |= {folder / name: csv_text(table).encode() for name, table in (data or {}).items()}
    _replace_files(folder, top_files, files)
    return folder / _PAGE


def _html(title: str, facts: dict[str, str], sections: Sequence[Section], pictures: dict[str, str]) -> str:
    source = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    context = {"facts": facts, "sections": sections, "pictures": pictures, "most_rows": _MOST_ROWS_ON_PAGE}
    return template.render(title=title, kind=lambda block: type(block).__name__, missing=MISSING, **context)


def _picture(figure: Figure, ending: str) -> bytes:
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}[ending]
    figure.savefig(buffer := io.BytesIO(), format=ending, dpi=160, metadata=undated)
    return buffer.getvalue()


def _replace_files(folder: Path, top_files: dict[Path, bytes], files: dict[Path, bytes]) -> None:
    """Writes these files, and deletes what only the last report wrote. Users' own files stay."""
    page, file_list = folder / _PAGE, folder / _FILE_LIST
    listed = set(file_list.read_text(encoding="utf-8").splitlines()) if file_list.is_file() else set()
    ours = {path for path in (*folder.glob("tables/*"), *folder.glob("figures/*")) if path.name in listed}
    top_is_ours = _MADE_HERE in page.read_bytes() if page.is_file() else bool(listed)
    claimed = [*files] if top_is_ours else [*top_files, *files]
    if foreign := [str(path) for path in claimed if path.exists() and path not in ours]:
        raise InputError(
            f"The report would overwrite {listing(foreign, most=5)}, which annoshot did not write. "
            "Move or rename what you want to keep, and run the command again."
        )

    def write_list(paths: set[Path]) -> None:
        write_text(file_list, "".join(f"{path.name}\n" for path in sorted(paths)))

    write_list(ours | files.keys())  # First, so that a report that is cut off still knows its own files.
    for path, content in (top_files | files).items():
        with atomic_write(path) as file:
            file.write(content)
    for path in ours - files.keys():
        path.unlink()
    write_list(set(files))
