"""Matching a YOLO dataset's images to their label files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from midge.camera.listing import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from midge.core.errors import MidgeError
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.yolo_paths import normalize_unicode

IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
CLASS_LIST_NAMES = ("classes.txt", "_classes.txt", "predefined_classes.txt", "labels.txt")
_LABEL_LIKE_NAME = re.compile("label|ann|txt|yolo|xml|^gt$", re.IGNORECASE)
_OTHER_FORMATS = {".xml": "voc", ".json": "coco"}


class _DirectoryIndex:
    """The visible files of one directory, by lower-case suffix and case-folded stem."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for name in sorted(os.listdir(path)) if path.is_dir() else []:  # noqa: PTH208
            if not name.startswith("."):
                stem, dot, suffix = name.rpartition(".")
                self.names[dot + suffix.lower()].setdefault(_fold_name(stem), []).append(name)
        self.images: dict[str, list[str]] = defaultdict(list)
        for suffix in self.names.keys() & (IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES):
            for stem, names in self.names[suffix].items():
                self.images[stem] += names


class LabelFileIndex:
    """A label file lookup that ignores case and Unicode form, as Windows and macOS do."""

    def __init__(self) -> None:
        self._read_directory = cache(_DirectoryIndex)
        self._get_label_directories = cache(get_label_directories)
        self._list_label_like_directories = cache(_list_label_like_directories)

    def find_label_file(self, image: Path) -> Path | None:
        """Return the label file of `image`, or None if it has none."""
        directories = self._get_label_directories(image.parent)
        for directory in directories:
            for stem in (image.stem, image.name):
                names = self._read_directory(directory).names[".txt"].get(_fold_name(stem), [])
                exact = [
                    name
                    for name in names
                    if normalize_unicode(name[:-4]) == normalize_unicode(stem)
                ]
                if names := exact or [
                    n for n in names if not self._is_matched_by_other_image(n, image)
                ]:
                    paths = [directory / name for name in names]
                    if len(paths) > 1 and len({path.read_bytes() for path in paths}) > 1:
                        raise MidgeError(f"{image}: ambiguous label file: {paths[0]} or {paths[1]}")
                    return paths[0]
        self._check_other_format(image, directories, ".xml")
        return None

    def check_directory(
        self, directory: Path, images: Sequence[Path], diagnostics: Diagnostics
    ) -> None:
        """Report the labels for `directory` that none of its images uses.

        `images` are the files in `directory` that the dataset lists. Raises MidgeError if none
        has a label file, but annotations exist in another directory or format.
        """
        directories = self._get_label_directories(directory)
        directory_images = self._read_directory(directory.absolute()).images
        label_count = 0
        for label_directory in directories:
            for stem, names in self._read_directory(label_directory).names[".txt"].items():
                if stem in directory_images or stem.rpartition(".")[0] in directory_images:
                    label_count += 1
                elif names[0].lower() not in CLASS_LIST_NAMES:
                    diagnostics.add_note("label files without an image", label_directory / names[0])
        if label_count:
            return
        for other in (*directories, *self._list_alternatives(directory.absolute())):
            with suppress(OSError):  # An unrelated neighbour may be unreadable.
                listing = self._read_directory(other)
                for image in images:
                    if other not in directories and _fold_name(image.stem) in listing.images:
                        continue
                    if names := listing.names[".txt"].get(_fold_name(image.stem), []):
                        raise MidgeError(
                            f"{directory}: no label files, but there is {other / names[0]}; "
                            f"move it to {directories[0] / names[0]}"
                        )
                    for suffix in _OTHER_FORMATS:
                        self._check_other_format(image, [other], suffix)

    def _list_alternatives(self, image_directory: Path) -> Iterator[Path]:
        """Yield likely locations of misplaced labels, such as `annotations` beside `images`."""
        yield from self._list_label_like_directories(image_directory)
        for root in (image_directory, find_image_root(image_directory) or image_directory.parent):
            for sibling in self._list_label_like_directories(root.parent):
                if sibling != root:
                    yield from (sibling / image_directory.relative_to(root), sibling)

    def _is_matched_by_other_image(self, label_name: str, image: Path) -> bool:
        """Return whether another image beside `image` matches `label_name` exactly."""
        names = self._read_directory(image.parent.absolute()).images.get(_fold_name(image.stem), [])
        return label_name[:-4] in (name.rpartition(".")[0] for name in names)

    def _check_other_format(self, image: Path, directories: Sequence[Path], suffix: str) -> None:
        for directory in directories:
            for name in (
                self._read_directory(directory).names[suffix].get(_fold_name(image.stem), [])
            ):
                raise MidgeError(
                    f"{image} has no YOLO label file, but {directory / name} annotates it: export "
                    f"it as YOLO, or see midge data convert {_OTHER_FORMATS[suffix]}"
                )


def get_label_directories(image_directory: Path) -> list[Path]:
    """Return the candidate label directories of `image_directory`, in order of precedence.

    These are the path with its last `images` replaced by `labels`, then `image_directory` itself.
    If the path contains a symlink, the same two follow for the resolved path.
    """
    directories = []
    for path in (image_directory.absolute(), image_directory.resolve()):
        if root := find_image_root(path):
            siblings = [p for p in _list_subdirectories(root.parent) if p.name.lower() == "labels"]
            label_roots = siblings or [root.with_name("labels")]
            directories += [label_root / path.relative_to(root) for label_root in label_roots]
        directories.append(path)
    return list({path.resolve(): path for path in reversed(directories)}.values())[::-1]


def find_image_root(directory: Path) -> Path | None:
    """Return the innermost `images` directory that is or contains `directory`."""
    paths = (directory, *directory.parents)
    return next((path for path in paths if path.name.lower() in IMAGE_DIRECTORY_NAMES), None)


def _list_label_like_directories(parent: Path) -> list[Path]:
    return [path for path in _list_subdirectories(parent) if _LABEL_LIKE_NAME.search(path.name)]


def _list_subdirectories(directory: Path) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(directory / entry.name for entry in entries if entry.is_dir())
    return []


def _fold_name(name: str) -> str:
    return normalize_unicode(name).casefold()
