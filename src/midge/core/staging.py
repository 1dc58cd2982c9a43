"""Staging of a directory's new files, and their publication. Commands use it through `outputs`."""

import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from midge.core.errors import MidgeError, log_warning
from midge.core.locks import (
    PARTIAL_NAME,
    remove_stale_partials,
)
from midge.core.manifest import MANIFEST_NAME, Entry, Manifest, compute_sha256
from midge.core.output_paths import (
    check_not_input,
    check_writable,
    get_file_ids,
    get_parent_names,
    move_files,
)

BACKUP_NAME, LEGACY_NAME = ".midge-previous", ".midge-legacy"
Inputs = Iterable[str | Path | None]
LegacyPredicate = Callable[[Path], bool]


class OutputDirectory:
    """A result that is written to the staging directory `path`, and then moved to `directory`.

    A caller that learns them late may extend `patterns` and call `protect_inputs`. Each
    publication replaces the files that match the `patterns` added since the one before.
    """

    def __init__(
        self, directory: Path, path: Path, patterns: Iterable[str], is_legacy: LegacyPredicate
    ) -> None:
        self.directory, self.path, self.patterns = directory, path, list(patterns)
        self.keeps_legacy_files = False
        """Set if `is_legacy` can mistake a user's file: replaced ones then go to LEGACY_NAME."""
        self._is_legacy = is_legacy
        self._manifest = Manifest(directory)
        self._input_ids: set[tuple[int, int]] = set()
        self._published: set[str] = set()
        self._is_streaming = False
        self._provisional = {
            name
            for name, entry in self._manifest.entries.items()
            if entry.provisional and self._manifest.is_unchanged(name)
        }
        self.was_empty = all(name in self._provisional for name in _walk_files(directory))
        self._manifest.has_legacy_files &= not self.was_empty

    def protect_inputs(self, inputs: Inputs) -> None:
        """Never replace or delete the files `inputs`."""
        if not self.was_empty or self._provisional:
            self._input_ids |= get_file_ids(inputs)

    def get_path(self, name: str | Path) -> Path:
        """Return the staging path of the file `name`, with its parent directory created.

        Raises MidgeError at once if the file could not be published.
        """
        self._check_destinations([str(name)])
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def publish(self, open_names: Collection[str] = ()) -> None:
        """Move the staged files to `directory` now, as a result that stands even after a kill.

        Files in `open_names` are still being appended to through open file objects. The previous
        result stays in BACKUP_NAME until the block ends normally, by Ctrl-C or by GeneratorExit.
        """
        self._is_streaming |= self._move_staged_files(False, open_names)

    def publish_provisionally(self) -> None:
        """Move the staged files to `directory` now, unless that would mix them with other files.

        If the block does not end normally they remain, but do not block the next command.
        """
        if self.was_empty:
            self._move_staged_files(True)

    def discard_staged_files(self) -> None:
        """Abandon the unpublished files, and keep the previous files that they were to replace."""
        self.patterns.clear()
        for name in list(_walk_files(self.path)):
            (self.path / name).unlink()

    @contextmanager
    def publish_on_exit(self) -> Iterator[None]:
        """Publish the staged files if the block ends normally, and finalise the manifest."""
        is_complete = False
        try:
            yield
            self._move_staged_files(not self._is_streaming)
            is_complete = True
        except (KeyboardInterrupt, GeneratorExit):
            is_complete = self._is_streaming
            raise
        except OSError as error:
            if error.filename and (path := Path(str(error.filename))).is_relative_to(self.path):
                error.filename = str(self.directory / path.relative_to(self.path))
            raise
        finally:
            self._finish_publication(is_complete)

    def _move_staged_files(self, provisional: bool, open_names: Collection[str] = ()) -> bool:
        """Return whether any file was staged."""
        if not (names := sorted(_walk_files(self.path))):
            return False
        previous_names = self._check_destinations(names) | self._find_stale_files(names)
        entries = {
            name: Entry(
                None if name in open_names else compute_sha256(self.path / name), provisional
            )
            for name in names
        }
        with ExitStack() as rollback:
            if previous_names or not self._published:
                self._back_up_files(previous_names, rollback)
            self._manifest.append(entries)  # First, so that a kill leaves no file unrecorded.
            move_files(self.path, self.directory, names, rollback)
            rollback.pop_all()
        self._published.update(names)
        self._provisional.clear()
        self.patterns.clear()
        return True

    def _find_stale_files(self, new_names: Iterable[str]) -> set[str]:
        matches = (path for pattern in self.patterns for path in self.directory.glob(pattern))
        stale = {str(path.relative_to(self.directory)) for path in matches} | self._provisional
        return set(filter(self.is_replaceable, stale.difference(new_names, self._published)))

    def _back_up_files(self, names: set[str], rollback: ExitStack) -> None:
        legacy_names = {name for name in names if name not in self._manifest.entries}
        previous_entries = {name: self._manifest.entries.get(name, Entry(None)) for name in names}
        if not self._published:
            # Legacy files are recorded first, since the evidence for them moves too.
            self._manifest.entries |= previous_entries
            self._manifest.save()
        rollback.callback(self._restore_entries, previous_entries)
        kept_names = legacy_names if self.keeps_legacy_files else set()
        if kept_names and not (self.directory / LEGACY_NAME).exists():
            log_warning(
                f"replaced files of an older midge are kept in {self.directory / LEGACY_NAME}"
            )
        for parent in get_parent_names(names):
            remove_stale_partials(self.directory / parent)
        move_files(self.directory, self.directory / LEGACY_NAME, kept_names, rollback)
        move_files(self.directory, self.directory / BACKUP_NAME, names - kept_names, rollback)
        for name in names:
            self._manifest.entries.pop(name, None)

    def _restore_entries(self, entries: dict[str, Entry]) -> None:
        self._manifest.entries |= entries
        with suppress(OSError):
            self._manifest.save()
        with suppress(OSError):
            (self.directory / BACKUP_NAME).rmdir()

    def _check_destinations(self, names: Collection[str]) -> set[str]:
        """Return the previous files among `names`. Raises MidgeError if one cannot be written."""
        for parent in get_parent_names(names):
            check_writable(self.directory / parent, self.directory / parent)
        unpublished = (name for name in names if name not in self._published)
        existing = [name for name in unpublished if os.path.lexists(f"{self.directory}/{name}")]
        for name in existing:
            self._check_replaceable(name)
        return set(existing)

    def _check_replaceable(self, name: str) -> None:
        path = self.directory / name
        check_not_input(path, self._input_ids)
        if not self.is_replaceable(name):
            is_recorded = name in self._manifest.entries
            cause = (
                "has changed since midge wrote it"
                if is_recorded
                else "is a file that midge did not write"
            )
            raise MidgeError(
                f"{path} {cause}, and the result would replace it: move it or change the output"
            )

    def is_replaceable(self, name: str | Path) -> bool:
        """Return whether the file `name` was written by midge, is unchanged and is no input."""
        name, path = str(name), self.directory / name
        if path.is_symlink() or not path.is_file() or get_file_ids([path]) & self._input_ids:
            return False
        if name in self._manifest.entries:
            return self._manifest.is_unchanged(name)
        is_internal = any(map(_is_internal_name, Path(name).parts))
        return self._manifest.has_legacy_files and not is_internal and self._is_legacy(path)

    def _finish_publication(self, is_complete: bool) -> None:
        if not self._published:
            return
        if is_complete:
            shutil.rmtree(self.directory / BACKUP_NAME, ignore_errors=True)
        elif (self.directory / BACKUP_NAME).exists():
            log_warning(f"the previous result is kept in {self.directory / BACKUP_NAME}")
        entries = self._manifest.entries
        with suppress(OSError):  # On a full disk, the entries that were appended remain valid.
            for name in self._published:
                sha256 = entries[name].sha256 or compute_sha256(self.directory / name)
                entries[name] = Entry(sha256, entries[name].provisional and not is_complete)
            self._manifest.save()


def has_files(directory: Path) -> bool:
    """Return whether `directory` holds any file, at any depth, besides midge's bookkeeping."""
    return any(_walk_files(directory))


def _walk_files(directory: Path) -> Iterator[str]:
    """Yield the relative paths of the files below `directory`, except midge's bookkeeping."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = itertools.filterfalse(_is_internal_name, subdirectories)
        links = [name for name in subdirectories if Path(parent, name).is_symlink()]
        prefix = f"{Path(parent).relative_to(directory)}/".removeprefix("./")
        for name in itertools.filterfalse(_is_internal_name, names + links):
            yield prefix + name


def _is_internal_name(name: str) -> bool:
    return name in (MANIFEST_NAME, BACKUP_NAME, LEGACY_NAME) or bool(PARTIAL_NAME.fullmatch(name))
