"""Exclusive directory locks that the kernel releases when their process dies, and the temporary
directories that such a lock marks as in use."""

import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from midge.core.errors import MidgeError

PARTIAL_PREFIX = ".partial-"
PARTIAL_NAME = re.compile(r"\.partial-([a-z0-9_]{8}|[0-9a-f]{32})")
_ATTEMPT_COUNT, _RETRY_INTERVAL_S = 10, 0.01
"""Retries outlast the lock that `remove_stale_partials` takes in another process."""
_descriptors: set[int] = set()


@contextmanager
def lock_directory(directory: Path, output_path: Path | None = None) -> Iterator[None]:
    """Create `directory` if necessary, and hold its lock during the block.

    Raises MidgeError, naming `output_path` or else `directory`, if it is already locked.
    Directories that this call created are removed afterwards if they are empty.
    """
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    with ExitStack() as stack:
        for _ in range(_ATTEMPT_COUNT):
            with suppress(FileNotFoundError):  # The previous lock holder removed the directory.
                directory.mkdir(parents=True, exist_ok=True)
                if _try_lock(directory, stack):
                    break
            time.sleep(_RETRY_INTERVAL_S)
        else:
            raise MidgeError(
                f"{output_path or directory} is in use by another midge command: "
                "wait until it ends, or choose another output"
            )
        try:
            yield
        finally:
            with suppress(OSError):
                for path in created:
                    path.rmdir()


@contextmanager
def create_partial_directory(parent: Path) -> Iterator[Path]:
    """Yield a new, locked, hidden directory in `parent`, and delete it after the block."""
    directory = parent / f"{PARTIAL_PREFIX}{secrets.token_hex(16)}"
    with lock_directory(directory):
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_stale_partials(parent: Path) -> None:
    """Delete the temporary directories in `parent` that no running process has locked."""
    for path in parent.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError), ExitStack() as stack:
            if PARTIAL_NAME.fullmatch(path.name) and _try_lock(path, stack):
                shutil.rmtree(path)


def _try_lock(directory: Path, stack: ExitStack) -> bool:
    """Lock `directory` until `stack` closes. Return False if it is locked, or was replaced."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    _descriptors.add(descriptor)
    stack.callback(_close_descriptor, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.path.samestat(os.fstat(descriptor), directory.stat())


def _close_descriptor(descriptor: int) -> None:
    if descriptor in _descriptors:
        _descriptors.remove(descriptor)
        os.close(descriptor)


def _close_inherited_descriptors() -> None:
    """A forked worker that outlives a killed command must not keep the command's locks."""
    for descriptor in list(_descriptors):
        _close_descriptor(descriptor)


os.register_at_fork(after_in_child=_close_inherited_descriptors)
