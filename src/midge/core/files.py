"""Atomic writes and checked reads. Commands' outputs are in `outputs`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from midge.core.errors import MidgeError
from midge.core.locks import PARTIAL_PREFIX, create_partial_directory

MAX_TEXT_BYTES = 2 * 10**9


def check_regular_file(path: Path) -> None:
    """Raise MidgeError if `path` is a directory or a device, which a file must not replace."""
    if path.exists() and not path.is_file():
        raise MidgeError(f"{path} is a {'directory' if path.is_dir() else 'device'}; name a file")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has finished.

    A failure to write, such as a full disk, names `path` and leaves it as it was.
    """
    check_regular_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with create_partial_directory(path.parent) as directory:
            temporary_path = directory / path.name
            yield temporary_path
            temporary_path.replace(path)
    except OSError as error:
        if error.filename and PARTIAL_PREFIX not in f"{error.filename} {error.filename2}":
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_file(path: Path, data: bytes | str) -> None:
    """Write `data` to `path` atomically. Text is encoded as UTF-8."""
    write_files(path.parent, {path.name: data})


def write_files(directory: Path, files: Mapping[str, bytes | str]) -> None:
    """Write `files`, which maps relative paths to contents, below `directory`.

    No file is replaced until all are written, so a full disk cannot leave mixed versions.
    """
    with ExitStack() as stack:
        for name, data in files.items():
            temporary_path = stack.enter_context(write_atomically(directory / name))
            temporary_path.write_bytes(data.encode() if isinstance(data, str) else data)


def validate_readable_file(path: str | Path) -> Path:
    """Return `path` if it is a readable, non-empty file, and raise MidgeError otherwise."""
    path = Path(path)
    if not path.is_file():
        raise MidgeError(f"{path}: {'not a file' if path.exists() else _describe_missing(path)}")
    if not os.access(path, os.R_OK):
        raise MidgeError(f"{path}: no permission to read it")
    if not path.stat().st_size:
        raise MidgeError(f"{path}: the file is empty")
    return path


def _describe_missing(path: Path) -> str:
    return f"broken symlink to {path.readlink()}" if path.is_symlink() else "no such file"


def read_text(path: Path) -> str:
    """Read the text file `path` as UTF-8, with or without a byte-order mark."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise MidgeError(f"{path}: over the limit of {MAX_TEXT_BYTES // 10**9} GB for text")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise MidgeError(f"{path}: {_describe_missing(path)}") from None
    except UnicodeDecodeError:
        raise MidgeError(f"{path}: not UTF-8 text; save it as UTF-8") from None
