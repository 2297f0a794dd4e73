"""Bringing any table of labels into a shape in which a row is about one text."""

from collections.abc import Sequence

from annoshot.core.errors import InputError, suggest
from annoshot.corpus.formats.columns import Finder, spelt_like
from annoshot.corpus.formats.slots import has_slots, unfold_slots
from annoshot.corpus.formats.surveys import is_survey, unfold_survey
from annoshot.corpus.formats.table import Table
from annoshot.corpus.labels import YES_OR_NO, label_key
from annoshot.corpus.layout import Layout
from annoshot.corpus.readings import Ambiguous, Reading
from annoshot.settings.lists import list_override


def drop_rows(table: Table, rules: Sequence[str], required: bool) -> Table:
    """Leaves out the rows that a `COLUMN=VALUE` describes. Unless `required`, the column may be absent."""
    for rule in rules:
        column, equals, value = map(str.strip, rule.partition("="))
        if not equals:
            raise InputError(f"Write data.drop_rows as COLUMN=VALUE, such as status=rejected, not {rule!r}.")
        if found := spelt_like(column, table.names):
            cells = table.column(found[0])
            marked = cells.isin([cell for cell in cells.categories if _key(cell) == _key(value)])
            table = table.keep(~marked, f"Rows with {rule}")
        elif required:
            raise InputError(f"There is no column {column} for data.drop_rows. {suggest(column, table.names)}")
    if not len(table):
        raise InputError(f"No row of {table.source} is left." + "".join(f" {what}: all." for what in table.left_out))
    return table


def shaped_as_in_training(table: Table, layout: Layout) -> Table:
    """Does to a later file what was done to the corpus, as far as the file has the same shape."""
    has_texts = any(spelt_like(field, table.names) for field in (*layout.text_fields, "text"))
    if has_slots(table, layout.slot_columns):
        table = unfold_slots(table, layout.slot_columns)
    elif not has_texts and (is_survey(table) or (layout.survey_columns and not table.find("item_id"))):
        table = unfold_survey(
            table, layout.survey_columns, next(iter(spelt_like(layout.respondent, table.names)), None)
        )
    return drop_rows(table, layout.drop_rows, required=False)


def no_texts(finder: Finder) -> InputError:
    """Returns why a table has no column of texts."""
    if not (candidates := finder.text_like()):
        hint = (
            "name that in data.texts_file" if finder.takes_settings else "join them to this one, in a column named text"
        )
        return InputError(
            f"No column of {finder.table.source} holds texts. {finder.contents()}. "
            f"If the texts are in another file, {hint}."
        )
    doubt = finder.doubt("text", candidates, found_none=True)
    prose = [name for name in finder.free if name in candidates and _holds_prose(finder.table, name)]
    if len(prose) < 2 or not finder.takes_settings:
        return doubt
    together = Reading(f"{', '.join(prose)} make up one text", list_override("data.text_column", prose))
    return Ambiguous(doubt.problem, [together, *doubt.readings])


def _holds_prose(table: Table, name: str) -> bool:
    cells = table.peek(name).categories[:100]
    return sum(" " in cell for cell in cells) > len(cells) / 4


def _key(cell: str) -> object:
    return YES_OR_NO.get(key := label_key(cell), key)
