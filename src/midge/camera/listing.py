"""Recursive directory listings that report each image, video or subdirectory they cannot use."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from midge.core.errors import describe_examples

IMAGE_SUFFIXES = frozenset(
    [
        *(".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff"),
        *(".avif", ".bmp", ".gif", ".pbm", ".pgm", ".pnm", ".ppm", ".webp"),
    ]
)
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    [
        *(".heic", ".heif", ".hif", ".j2k", ".jp2", ".jxl", ".jxr"),
        *(".dcm", ".dds", ".exr", ".hdr", ".pam", ".pcx", ".psd", ".qoi", ".tga"),
        *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    ]
)
VIDEO_SUFFIXES = frozenset(
    [
        *(".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"),
        *(".3gp", ".flv", ".h264", ".m2ts", ".mjpeg", ".mjpg", ".mpeg", ".mpg", ".mts", ".ogv"),
        ".wmv",
    ]
)
_SYSTEM_DIRECTORIES = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


@dataclass
class Listing:
    """The result of `scan_directory`."""

    files: list[Path] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """A message for each subdirectory or image that cannot be read."""
    skipped: dict[str, list[Path]] = field(default_factory=dict)
    """The paths that were left out on purpose, by reason."""

    def record_skipped(self, reason: str, path: Path) -> None:
        """Record that `path` was left out for `reason`."""
        self.skipped.setdefault(reason, []).append(path)

    def get_warnings(self) -> list[str]:
        """Return one message for each reason in `skipped`."""
        return [
            describe_examples(reason, paths[0], len(paths))
            for reason, paths in self.skipped.items()
        ]


def scan_directory(directory: Path, suffixes: frozenset[str]) -> Listing:
    """List the files at any depth whose lower-case suffix is in `suffixes`, in sorted order.

    Symlinks are followed, and each directory is read once. Hidden files, such as ._a.jpg, are
    left out. If `suffixes` includes IMAGE_SUFFIXES, other images and videos are reported.
    """
    listing, unsupported = Listing(), []
    lists_images = suffixes >= IMAGE_SUFFIXES
    for path in sorted(_walk_files(directory, listing), key=lambda path: path.parts):
        if (suffix := path.suffix.lower()) in suffixes:
            listing.files.append(path)
        elif lists_images and suffix in UNSUPPORTED_IMAGE_SUFFIXES:
            unsupported.append(path)
        elif lists_images and suffix in VIDEO_SUFFIXES:
            listing.record_skipped("videos left out, because only images are read here", path)
    images = (path for path in listing.files if path.suffix.lower() in IMAGE_SUFFIXES)
    image_stems = {path.with_suffix("") for path in images} if unsupported else set()
    for path in unsupported:
        if path.with_suffix("") in image_stems:
            listing.record_skipped(
                "images in unsupported formats left out for a copy of the same name", path
            )
        else:
            listing.errors.append(describe_unsupported_image(path))
    return listing


def describe_unsupported_image(path: Path) -> str:
    """Return the error message for `path`, an image in a format that midge cannot read."""
    return f"{path}: midge cannot read {path.suffix[1:].upper()} images; convert it to JPEG or PNG"


def _walk_files(root: Path, listing: Listing) -> Iterator[Path]:
    """Read real directories before symlinked ones, so that a file keeps its real path."""
    directories, links = [root] if root.is_dir() else [], list[Path]()
    visited = set(root.resolve().parents)
    while directories or links:
        directory = (directories or links).pop()
        if (real_path := directory.resolve()) in visited:
            listing.record_skipped("symlinks left out, because they repeat a directory", directory)
            continue
        visited.add(real_path)
        try:
            with os.scandir(directory) as entries:
                visible = [entry for entry in entries if not entry.name.startswith(".")]
            for entry in sorted(visible, key=lambda entry: entry.name, reverse=True):
                path = directory / entry.name
                if entry.is_symlink() and not path.suffix and not path.exists():
                    listing.errors.append(f"{path}: broken symlink to {path.readlink()}")
                elif not (path.is_dir() if entry.is_symlink() else entry.is_dir()):
                    yield path
                elif entry.name not in _SYSTEM_DIRECTORIES:
                    (links if entry.is_symlink() else directories).append(path)
        except OSError as error:
            listing.errors.append(f"{error.filename}: cannot list the directory: {error.strerror}")
