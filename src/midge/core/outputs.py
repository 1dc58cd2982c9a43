"""A command's output files and directories.

midge replaces or deletes only files that it wrote and that are unchanged, never an input, and only
once the replacement is complete. An output is locked while a command uses it, and the leftovers
of a killed command are removed by the next. Open an output before any slow work.

A directory that appears complete or not at all (worker processes may write to `output.path` too):

    with open_output_directory(out, overwrite, ["seed-*", "summary.json"], inputs) as output:
        write_files(output.path, files)

A recording or a log, which must survive a kill:

    with open_output_directory(out, overwrite, ["*.png", "log.csv"]) as output:
        log = output.get_path("log.csv").open("w")
        for name, pixels in frames:
            write_image(output.get_path(name), pixels)
            output.publish(open_names=["log.csv"])

Files that the user names one by one:

    with lock_output_files([plot, elf], overwrite, inputs):
        write_file(elf, image)

`lock_output_directory` only locks, for a directory that is updated in place.
`reserve_run_directory` gives a default output directory.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.core.files import check_regular_file
from midge.core.locks import (
    PARTIAL_PREFIX,
    create_partial_directory,
    lock_directory,
    remove_stale_partials,
)
from midge.core.output_paths import (
    check_not_input,
    check_writable,
    get_file_ids,
)
from midge.core.staging import (
    BACKUP_NAME,
    LEGACY_NAME,
    Inputs,
    LegacyPredicate,
    OutputDirectory,
    has_files,
)

__all__ = [
    "BACKUP_NAME",
    "LEGACY_NAME",
    "Inputs",
    "OutputDirectory",
    "has_files",
    "lock_output_directory",
    "lock_output_files",
    "open_output_directory",
    "reserve_run_directory",
]


@contextmanager
def open_output_directory(
    directory: Path,
    overwrite: bool,
    patterns: Iterable[str],
    inputs: Inputs = (),
    is_legacy: LegacyPredicate = lambda path: False,
) -> Iterator[OutputDirectory]:
    """Lock `directory`, and publish the staged files to it if the block ends normally.

    Raises MidgeError if `directory` is in use, holds files and `overwrite` is False, or holds an
    input or a file of the user's under the name of a new file.

    `patterns` are globs, relative to `directory`, for the previous result. Files that match them
    and that midge wrote are deleted; other results in `directory` stay. `inputs` are the files
    that the command reads. `is_legacy(path)` tells whether a file that predates the manifest
    was written by midge 0.1, from evidence such as its header or an index that lists it.
    """
    with lock_output_directory(directory), create_partial_directory(directory) as staging:
        output = OutputDirectory(directory, staging, patterns, is_legacy)
        if not overwrite and not output.was_empty:
            raise _create_exists_error(directory)
        output.protect_inputs(inputs)
        with output.publish_on_exit():
            yield output


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and remove the leftovers of killed commands from it."""
    check_writable(directory, directory)
    with lock_directory(directory):
        remove_stale_partials(directory)
        remove_stale_partials(directory.parent)
        yield


@contextmanager
def lock_output_files(
    paths: Iterable[Path | None], overwrite: bool, inputs: Inputs = ()
) -> Iterator[None]:
    """Reserve `paths` for the block, which writes them with `write_atomically` or `write_file`.

    Raises MidgeError if one is in use, is one of `inputs`, or exists and `overwrite` is False.
    """
    files = list(filter(None, paths))
    input_ids = get_file_ids(inputs) if any(path.exists() for path in files) else set()
    with ExitStack() as stack:
        for index, path in enumerate(files):
            if path.resolve() in (other.resolve() for other in files[:index]):
                raise MidgeError(f"{path} is given for two outputs: name a file for each")
            check_regular_file(path)
            check_writable(path.parent, path)
            check_not_input(path, input_ids)
            remove_stale_partials(path.parent)
            lock_path = path.with_name(f"{PARTIAL_PREFIX}{compute_digest(os.fsencode(path.name))}")
            stack.enter_context(lock_directory(lock_path, path))
            if path.exists() and not overwrite:
                raise _create_exists_error(path)
        yield


@contextmanager
def reserve_run_directory(stem: str) -> Iterator[Path]:
    """Create and yield the first free one of runs/STEM-1, runs/STEM-2 and so on.

    No other process gets the same directory. It is removed after the block if it is empty.
    """
    parent = Path("runs")
    check_writable(parent, parent)
    is_parent_new = not parent.exists()
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (directory := parent / f"{stem}-{number}").mkdir(parents=True)
            break
    try:
        yield directory
    finally:
        with suppress(OSError):
            directory.rmdir()
            if is_parent_new:
                parent.rmdir()


def _create_exists_error(path: Path) -> MidgeError:
    return MidgeError(f"{path} already holds results: choose another --out or add --overwrite")
