"""The record, in an output directory, of the files that midge wrote there."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from midge.core.files import read_text, write_file
from midge.core.versioned import parse_versioned_json

MANIFEST_NAME = ".midge-manifest.jsonl"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Entry:
    """The recorded state of one output file."""

    sha256: str | None
    """None while the file is being appended to."""
    provisional: bool = False
    """The file belongs to an unfinished result, which any later command may replace."""


class Manifest:
    """The manifest of a directory. `entries` is keyed by paths relative to that directory."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / MANIFEST_NAME
        self.entries: dict[str, Entry] = {}
        self.has_legacy_files = True
        """The directory held files before it had a manifest."""
        if self.path.exists():
            self._read_entries()

    def is_unchanged(self, name: str) -> bool:
        """Return whether the file `name` exists with the content that midge wrote."""
        path, entry = self.path.parent / name, self.entries.get(name)
        if entry is None or path.is_symlink() or not path.is_file():
            return False
        return entry.sha256 in (None, compute_sha256(path))

    def append(self, entries: Mapping[str, Entry]) -> None:
        """Add `entries` to a manifest that this process has saved."""
        self.entries |= entries
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_format_entries(entries))

    def save(self) -> None:
        """Rewrite the manifest file atomically."""
        header = json.dumps({"format": FORMAT_VERSION, "has_legacy_files": self.has_legacy_files})
        write_file(self.path, f"{header}\n{_format_entries(self.entries)}")

    def _read_entries(self) -> None:
        lines = read_text(self.path).split("\n")
        description = "an output manifest; delete it"
        with parse_versioned_json(lines[0], FORMAT_VERSION, self.path, description) as header:
            self.has_legacy_files = header["has_legacy_files"]
            # A kill can truncate the last line, which then has no newline.
            for record in map(json.loads, lines[1:-1]):
                name = Path(record["file"])
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError(f"{name} is outside the directory")
                self.entries[str(name)] = Entry(record["sha256"], record["provisional"])


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of the file `path`, in hexadecimal."""
    hasher = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(2**16):  # hashlib.file_digest clears 256 KiB for each file.
            hasher.update(chunk)
    return hasher.hexdigest()


def _format_entries(entries: Mapping[str, Entry]) -> str:
    return "".join(
        json.dumps({"file": name} | vars(entry)) + "\n" for name, entry in entries.items()
    )
