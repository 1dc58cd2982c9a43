"""Tab-separated tables that a spreadsheet can open and save."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from midge.core.errors import MidgeError
from midge.core.files import read_text, write_file

_FORMULA_START = r"'*[=+\-@]"
"""A spreadsheet evaluates such a cell, unless an apostrophe precedes it."""


def write_table(path: Path, rows: Iterable[Sequence[str]]) -> None:
    """Write `rows`, with an apostrophe before each cell that would be taken for a formula."""
    text = io.StringIO()
    csv.writer(text, "excel-tab", lineterminator="\n").writerows(
        [re.sub(f"^(?={_FORMULA_START})", "'", cell) for cell in row] for row in rows
    )
    write_file(path, text.getvalue().encode(errors="replace"))


def read_table(path: Path, required_columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number and its cells, by lower-case column name.

    The header is the first row that has `required_columns`. Empty rows are left out.
    """
    reader = csv.reader(io.StringIO(read_text(path)), "excel-tab", strict=True)
    header: list[str] = []
    rows, is_empty = [], True
    try:
        for raw_cells in reader:
            cells = [re.sub(f"^'(?={_FORMULA_START})", "", cell.strip()) for cell in raw_cells]
            if not any(cells):
                continue
            is_empty, names = False, [cell.lower() for cell in cells]
            if set(required_columns) <= set(names):
                header = names
                if repeated := [name for name in names if name and names.count(name) > 1]:
                    raise MidgeError(f"{path}: two columns are named {repeated[0]}")
            elif header and any(cells[len(header) :]):
                raise MidgeError(f"{path}, line {reader.line_num}: more cells than columns")
            elif header:
                row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                rows.append((reader.line_num, row))
    except csv.Error as error:
        raise MidgeError(f"{path}: unterminated quote or oversized cell: {error}") from None
    if not header and not is_empty:
        columns = " and ".join(required_columns)
        raise MidgeError(f"{path}: the first line must name the columns {columns}, with tabs")
    return rows
