"""Numba's `njit`, with its machine code stored in midge's cache.

By itself, `cache=True` writes beside the source, fails permanently on a damaged file, can confuse
two signatures that are saved concurrently, and misses a change to a function that is inlined from
another file. So each package gets a directory in midge's cache that is keyed by the package's
source, checksummed, and locked while Numba writes to it. Numba's documented event API signals
when it is about to read or write there.
"""

import fcntl
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from midge.core.cache import (
    compute_digest,
    compute_source_digest,
    evict_area_once,
    get_cache_directory,
    mark_used,
)

_AREA = "numba"
_CHECKSUM_NAME = "checksum"

_get_source_digest = cache(compute_source_digest)
_dispatchers: list[Any] = []
_cache_directories: dict[Any, Path] = {}
"""By dispatcher. It is filled when Numba is first used, so that an import touches no file."""
_cache_directories_lock = threading.Lock()


def jit_compile(**options: object) -> Any:
    """Return a decorator like `numba.njit(**options)` that caches the machine code.

    Any change to the source of the function's package invalidates the cached code.
    """

    def decorate_function(function: Callable[..., object]) -> Any:
        dispatcher = numba.njit(**options)(function)
        if dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself.
            _dispatchers.append(dispatcher)
        return dispatcher

    return decorate_function


class _CacheListener(event.Listener, threading.local):  # type: ignore[misc]
    """Numba takes its re-entrant compiler lock, tries the cache, compiles, saves, and unlocks."""

    def __init__(self) -> None:
        self._lock_depth = 0
        self._save_depth = 0
        self._save_stack = ExitStack()

    def on_start(self, numba_event: Any) -> None:
        if numba_event.kind == "numba:compiler_lock":
            if not self._lock_depth:
                _assign_cache_directories()
            self._lock_depth += 1

    def on_end(self, numba_event: Any) -> None:
        if numba_event.kind == "numba:compiler_lock":
            if self._lock_depth == self._save_depth:
                self._save_stack.close()
            self._lock_depth -= 1
        elif directory := _cache_directories.get(numba_event.data["dispatcher"]):
            evict_area_once(directory.parent)
            self._save_depth = self._lock_depth
            self._save_stack.enter_context(_lock_for_writing(directory))


def _assign_cache_directories() -> None:
    """Enable caching for each dispatcher that is new, or all of them if $MIDGE_CACHE changed."""
    area, directories = get_cache_directory().absolute() / _AREA, {}
    with _cache_directories_lock:
        for dispatcher in _dispatchers:
            if dispatcher in _cache_directories and _cache_directories[dispatcher].parent == area:
                continue
            package = dispatcher.py_func.__module__.removeprefix("midge.").partition(".")[0]
            if package not in directories:
                directories[package] = _prepare_directory(area, package)
            if directory := directories[package]:
                _enable_cache(dispatcher, directory)


def _prepare_directory(area: Path, package: str) -> Path | None:
    """Return the verified directory of `package` in `area`, or None if it cannot be written."""
    # Numba's file names depend on the source's path, so installations cannot share a directory.
    directory = area / compute_digest(
        _get_source_digest(package), os.fsencode(__file__), sys.version, numba.__version__
    )
    try:
        with _lock_and_verify(directory):
            mark_used(*_list_files(directory), directory / _CHECKSUM_NAME)
    except OSError:
        return None
    # Given a read-only directory, Numba would write beside the source instead.
    return directory if os.access(directory, os.W_OK) else None


def _enable_cache(dispatcher: Any, directory: Path) -> None:
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = previous_directory
    _cache_directories[dispatcher] = directory


@contextmanager
def _lock_for_writing(directory: Path) -> Iterator[None]:
    """Lock `directory` for the block, and then store the checksum of its new content."""
    with _lock_and_verify(directory):
        yield
        with suppress(OSError):  # Without a valid checksum, the next process compiles again.
            (directory / _CHECKSUM_NAME).write_bytes(_compute_checksum(directory))


@contextmanager
def _lock_and_verify(directory: Path) -> Iterator[None]:
    """Wait for the lock of `directory`, and delete its files unless they match its checksum."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not _has_valid_checksum(directory):
            for path in _list_files(directory):
                path.unlink(missing_ok=True)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
        os.close(descriptor)


def _has_valid_checksum(directory: Path) -> bool:
    try:
        return (directory / _CHECKSUM_NAME).read_bytes() == _compute_checksum(directory)
    except FileNotFoundError:
        return False


def _compute_checksum(directory: Path) -> bytes:
    paths = _list_files(directory)
    names = (os.fsencode(path.name) for path in paths)
    return compute_digest(*names, *(path.read_bytes() for path in paths)).encode()


def _list_files(directory: Path) -> list[Path]:
    """Return Numba's index (.nbi) and code (.nbc) files below `directory`."""
    return sorted(directory.glob("*/*.nb[ic]"))


_listener = _CacheListener()
event.register("numba:compiler_lock", _listener)
event.register("numba:compile", _listener)
