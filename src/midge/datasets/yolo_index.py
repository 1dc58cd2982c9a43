"""The optional index.tsv beside a YOLO dataset's `images` directory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from midge.core.errors import MidgeError
from midge.core.tables import read_table, write_table
from midge.datasets.yolo_paths import normalize_separators, normalize_unicode

INDEX_NAME = "index.tsv"
_COLUMNS = ("file", "group", "poses")


@dataclass(frozen=True)
class IndexRow:
    """The person or scene of one image, and the poses of its labels."""

    group: str = ""
    poses: tuple[str, ...] = ()
    """One for each row of the label file; empty if no pose is declared."""


def read_index(path: Path) -> dict[str, IndexRow]:
    """Return the rows of the index at `path`, by image path relative to `images`."""
    rows: dict[str, IndexRow] = {}
    for line_number, cells in read_table(path, _COLUMNS[:2]):
        name = normalize_unicode(str(normalize_separators(cells["file"]))).removeprefix("images/")
        pose_cell = cells.get("poses", cells.get("pose", ""))
        poses = tuple(normalize_unicode(pose_cell).lower().replace(" ", "").split(","))
        row = IndexRow(normalize_unicode(cells["group"]), poses if any(poses) else ())
        if rows.setdefault(name, row) != row:
            raise MidgeError(
                f"{path}, line {line_number}: {name} is listed twice with different values"
            )
    return rows


def write_index(path: Path, rows: Iterable[tuple[str, IndexRow]]) -> None:
    """Write `rows`, which are pairs of an image's file name and its row, to `path`."""
    cells = ((name, " ".join(row.group.split()), ",".join(row.poses)) for name, row in rows)
    write_table(path, [_COLUMNS, *cells])
