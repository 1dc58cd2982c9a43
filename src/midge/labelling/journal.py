"""An append-only JSON Lines file. A killed writer cannot corrupt earlier records."""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from midge.core.cache import get_file_stamps
from midge.core.files import read_text
from midge.core.versioned import parse_versioned_json
from midge.datasets.yolo_paths import normalize_unicode
from midge.labelling.records import Decision, Proposal

FORMAT_VERSION = 2
"""Version 2 adds a box's class. A record without one is written as version 1."""
Record = TypeVar("Record", Proposal, Decision)


@dataclass(frozen=True)
class Journal(Generic[Record]):
    """The proposals or the decisions of one scene, each read with `parse_record`."""

    path: Path
    parse_record: Callable[[dict[str, Any]], Record]

    def read_latest(self) -> dict[tuple[str, str], Record]:
        """Return the last record of each frame, by file name and content digest."""
        return {
            (normalize_unicode(record.frame), record.content): record
            for record in self._read_records()
        }

    def get_stamp(self) -> list[str]:
        """Return a value that changes whenever the file does."""
        return get_file_stamps([self.path]) if self.path.exists() else []

    @contextmanager
    def lock_file(self) -> Iterator[None]:
        """Wait for other writers, and exclude them during the block."""
        with self.path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def append_records(self, records: Iterable[Record]) -> None:
        """Append `records`, and sync them to the disk. The caller must hold `lock_file`."""
        lines = "".join(map(_serialize_record, records))
        with self.path.open("ab+") as file:
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                tail = self.path.read_bytes().rpartition(b"\n")[2]
                if _is_truncated(tail):
                    file.truncate(size - len(tail))
                else:
                    file.write(b"\n")
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())

    def _read_records(self) -> Iterator[Record]:
        *lines, tail = read_text(self.path).split("\n") if self.path.exists() else [""]
        for line_number, line in enumerate(lines if _is_truncated(tail) else [*lines, tail], 1):
            if not line.strip():
                continue
            source = f"{self.path}, line {line_number}"
            description = "a record; correct or delete that line"
            with parse_versioned_json(line, FORMAT_VERSION, source, description) as stored:
                record = self.parse_record(stored)
            yield record


def _serialize_record(record: Proposal | Decision) -> str:
    fields = {name: value for name, value in asdict(record).items() if value is not None}
    boxes = (box for key in ("candidates", "boxes", "edited_boxes") for box in fields.get(key, ()))
    version = FORMAT_VERSION if any(len(box) > 4 for box in boxes) else 1
    return json.dumps({"format": version, **fields}) + "\n"


def _is_truncated(tail: str | bytes) -> bool:
    """Return whether `tail`, the text after the last newline, is an incomplete write."""
    try:
        json.loads(tail)
    except (ValueError, RecursionError):
        return True
    return False
