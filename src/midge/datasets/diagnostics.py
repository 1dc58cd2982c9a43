"""Errors and notes about input files, collected so that one run reports all of them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from midge.camera.listing import Listing
from midge.core.errors import MidgeError, describe_examples, log_warning


class Diagnostics:
    """The errors, notes and input paths of one command."""

    def __init__(self, strict: bool = False) -> None:
        """Create an empty collection. If `strict`, errors are raised instead of collected."""
        self.errors: list[str] = []
        self.input_paths: list[Path] = []
        """The files and directories that were read, with or without an error."""
        self._strict = strict
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, object] = {}

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Append the message of a MidgeError in the block to `errors`; re-raise it if strict."""
        try:
            yield
        except MidgeError as error:
            if self._strict:
                raise
            self.errors.append(str(error))

    def add_note(self, kind: str, example: object) -> None:
        """Count one corrected or skipped input of `kind`. Only the first `example` is kept."""
        self._counts[kind] += 1
        self._examples.setdefault(kind, example)

    def record_listing(self, listing: Listing) -> list[Path]:
        """Record the errors and the skipped paths of `listing`, and return its files."""
        for message in listing.errors:
            with self.collect_errors():
                raise MidgeError(message)
        for reason, paths in listing.skipped.items():
            for path in paths:
                self.add_note(reason, path)
        return listing.files

    def get_count(self, kind: str) -> int:
        """Return the number of notes of `kind`."""
        return self._counts[kind]

    def log_notes(self) -> None:
        """Log each note as a warning, for commands that print no report."""
        for note in self.notes:
            log_warning(note)

    @property
    def notes(self) -> list[str]:
        """One message per kind of note, with its first example and its count."""
        return [
            describe_examples(kind, self._examples[kind], count)
            for kind, count in self._counts.items()
        ]
