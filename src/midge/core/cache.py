"""The user's cache directory, and the digests that key it."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from midge.core.files import write_file

AREA_BYTES = 256 * 2**20
"""The size limit of each top-level directory of the cache."""
_DIGEST_PATTERN = re.compile("[0-9a-f]{32}")


def get_cache_directory() -> Path:
    """Return $MIDGE_CACHE, or else the platform's per-user cache directory for midge."""
    return Path(os.environ.get("MIDGE_CACHE") or platformdirs.user_cache_path("midge"))


def compute_digest(*parts: bytes | memoryview | str) -> str:
    """Return a hash of `parts` and their boundaries, as 32 hexadecimal digits."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        hasher.update(hashlib.sha256(data).digest())
    return hasher.hexdigest()[:32]


def get_file_stamps(paths: Iterable[Path]) -> list[str]:
    """Return the absolute path, size and mtime of each of `paths`, as text for a cache key."""
    return [
        f"{os.fsencode(path.absolute())!r} {path.stat().st_size} {path.stat().st_mtime_ns}"
        for path in paths
    ]


def compute_source_digest(*packages: str) -> str:
    """Return a digest of the Python and C sources of `packages`, such as "gap8"."""
    root = Path(__file__).parents[1]
    files = sorted(file for name in packages for file in (root / name).rglob("*.*"))
    return compute_digest(
        *(file.read_bytes() for file in files if file.suffix in (".py", ".c", ".h"))
    )


def get_or_build(key: str, suffix: str, build: Callable[[], bytes]) -> Path:
    """Return the cached file for `key` and `suffix`, calling `build` if it is missing or damaged.

    A file is named after its content's digest, so damage is detectable and writers cannot
    conflict. The first path component of `key` is the area that is limited to `AREA_BYTES`.
    """
    if path := find_cached(key, suffix):
        return path
    data = build()
    evict_area_once(get_cache_directory() / Path(key).parts[0])
    path = get_cache_directory() / key / f"{compute_digest(data)}{suffix}"
    write_file(path, data)
    return path


def find_cached(key: str, suffix: str) -> Path | None:
    """Return the cached file for `key` and `suffix`, or None if it is missing or damaged."""
    for path in (get_cache_directory() / key).glob(f"*{suffix}"):
        with suppress(FileNotFoundError):  # Another process has just evicted it.
            if path.stem == compute_digest(path.read_bytes()):
                mark_used(path)
                return path
    return None


def mark_used(*paths: Path) -> None:
    """Update the mtime of `paths`, so that `evict_cache_files` deletes them last."""
    for path in paths:
        with suppress(OSError):  # A read-only cache is still usable.
            os.utime(path)


def evict_cache_files(directory: Path, max_bytes: int, min_age_s: float = 3600) -> None:
    """Delete least recently used files until `directory` holds at most `max_bytes`.

    Files with an mtime in the last `min_age_s` seconds are kept: another process may be using them.
    Only a file whose name or subdirectory starts with a digest is counted or deleted, because
    $MIDGE_CACHE may point to a directory that holds other files.
    """
    entries = []
    for parent, _, names in os.walk(directory):
        is_keyed = any(map(_DIGEST_PATTERN.match, Path(parent).relative_to(directory).parts))
        for name in names if is_keyed else filter(_DIGEST_PATTERN.match, names):
            with suppress(FileNotFoundError):
                status = (path := Path(parent, name)).stat()
                entries.append((status.st_mtime, status.st_blocks * 512, path))
    excess_bytes = sum(size_bytes for _, size_bytes, _ in entries) - max_bytes
    for mtime_s, size_bytes, path in sorted(entries):
        if excess_bytes <= 0 or mtime_s > time.time() - min_age_s:
            break
        excess_bytes -= size_bytes
        with suppress(OSError):
            path.unlink()
            for subdirectory in path.relative_to(directory).parents[:-1]:
                (directory / subdirectory).rmdir()  # Raises at the first that is not empty.


@cache
def evict_area_once(area: Path) -> None:
    """Limit the cache subdirectory `area` to `AREA_BYTES`, at most once per process."""
    evict_cache_files(area, AREA_BYTES)
