"""Checks and moves on the paths of a command's outputs."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from midge.core.errors import MidgeError


def move_files(
    source: Path, target: Path, names: Collection[str], rollback: ExitStack | None = None
) -> None:
    """Move the files `names` between two directories, and remove the subdirectories this empties.

    `rollback` gets a callback that moves them back.
    """
    moved: list[str] = []
    if rollback:
        rollback.callback(move_files, target, source, moved)
    parents = get_parent_names(names)
    for parent in parents:
        (target / parent).mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.move(f"{source}/{name}", f"{target}/{name}")
        moved.append(name)
    for parent in parents:
        with suppress(OSError):
            for path in (Path(parent), *Path(parent).parents)[:-1]:
                (source / path).rmdir()


def get_parent_names(names: Iterable[str]) -> set[str]:
    """Return the directory part of each relative path in `names`; empty at the top level."""
    return {name.rpartition("/")[0] for name in names}


def get_file_ids(paths: Iterable[str | Path | None]) -> set[tuple[int, int]]:
    """Return the device and inode numbers of the `paths` that exist, following symlinks."""
    file_ids = set()
    for path in filter(None, paths):
        with suppress(OSError):
            status = Path(path).stat()
            file_ids.add((status.st_dev, status.st_ino))
    return file_ids


def check_not_input(path: Path, input_ids: set[tuple[int, int]]) -> None:
    """Raise MidgeError if `path` is one of the files in `input_ids`."""
    if get_file_ids([path]) & input_ids:
        raise MidgeError(f"{path}: the result would replace this input; choose another output")


def check_writable(directory: Path, output_path: Path) -> None:
    """Raise MidgeError, naming `output_path`, unless `directory` can be created or written."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        cause = "a file, not a directory" if existing.exists() else "a broken symlink"
        raise MidgeError(f"cannot write {output_path}: {existing} is {cause}")
    if not os.access(existing, os.W_OK):
        raise MidgeError(f"cannot write {output_path}: the directory {existing} is read-only")
