"""Lookup of the image that an annotation refers to, in any directory layout."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import itemgetter
from pathlib import Path, PureWindowsPath

from midge.camera.listing import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, scan_directory
from midge.core.errors import MidgeError
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.yolo_paths import normalize_unicode

Parts = tuple[str, ...]
_SORT_KEYS: list[Callable[[Parts], Parts]] = [
    lambda parts: parts[::-1],
    lambda parts: parts,
    lambda parts: parts[-2::-1],
]
"""The tie-breakers for images with the same stem, in order: the longest common suffix with the
declared path, common prefix with the annotation's path, and common suffix with its directory."""


class ImageLookup:
    """The images below a directory, by file stem."""

    def __init__(self, directory: Path, diagnostics: Diagnostics) -> None:
        self.directory, self._diagnostics = directory, diagnostics
        listing = scan_directory(directory, IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES)
        files = diagnostics.record_listing(listing)
        supported = {
            path.with_suffix("") for path in files if path.suffix.lower() in IMAGE_SUFFIXES
        }
        by_stem = defaultdict(list)
        for path in files:
            is_mask = any(
                part.startswith("Segmentation") for part in path.relative_to(directory).parent.parts
            )
            has_copy = (
                path.suffix.lower() not in IMAGE_SUFFIXES and path.with_suffix("") in supported
            )
            if not is_mask and not has_copy:  # VOC's masks share their images' names.
                by_stem[normalize_unicode(path.stem)].append(path)
        self._by_stem = dict(by_stem)
        self._used: set[Path] = set()
        self._indexes: dict[str, _FilenameIndex] = {}

    def __contains__(self, stem: str) -> bool:
        return normalize_unicode(stem) in self._by_stem

    def find_image(self, declared_path: str, annotation_path: Path) -> Path:
        """Return the image that the file `annotation_path` refers to as `declared_path`.

        Raises MidgeError if no image matches, or if several match equally well.
        """
        declared = PureWindowsPath(normalize_unicode(declared_path.strip()))
        matches = self._by_stem.get(declared.stem)
        if not matches:
            raise MidgeError(f"{annotation_path}: no image {declared.name} under {self.directory}")
        if len(matches) > 1:
            if declared.stem not in self._indexes:
                self._indexes[declared.stem] = _FilenameIndex(matches)
            reference_paths = (declared.parts, *[_split_path(annotation_path)] * 2)
            matches = self._indexes[declared.stem].find_best_matches(reference_paths)
        if len(matches) > 1:  # COCO keeps instances_val2017.json's images in val2017.
            matches = [
                path for path in matches if annotation_path.stem.endswith(path.parent.name)
            ] or matches
        if len(matches) > 1:
            raise MidgeError(
                f"{annotation_path}: {declared.name} may be {matches[0]} or {matches[1]}; "
                "specify the image directory with --pictures"
            )
        self._used.add(matches[0])
        self._diagnostics.input_paths.append(matches[0])
        return matches[0]

    def report_unused(self) -> None:
        """Note each image that `find_image` has not returned."""
        for paths in self._by_stem.values():
            for path in paths:
                if path not in self._used:
                    self._diagnostics.add_note(
                        "images left out because nothing annotates them", path
                    )


class _FilenameIndex:
    """Paths with the same stem, sorted for binary search.

    A linear search would be quadratic overall: a thousand videos may each have a frame of one name.
    """

    def __init__(self, paths: list[Path], level: int = 0) -> None:
        self._level = level
        entries = sorted(((_SORT_KEYS[level](_split_path(p)), p) for p in paths), key=itemgetter(0))
        self._keys, self._paths = [key for key, _ in entries], [path for _, path in entries]
        self._subindexes: dict[Parts, _FilenameIndex] = {}

    def find_best_matches(self, reference_paths: Sequence[Parts]) -> list[Path]:
        """Return the paths that best match each of `reference_paths` in turn, by `_SORT_KEYS`."""
        reference, keys = _SORT_KEYS[self._level](reference_paths[self._level]), self._keys
        index = bisect_left(keys, reference)
        neighbours = keys[max(index - 1, 0) : index + 1]
        prefix = reference[: max(_count_common_prefix(key, reference) for key in neighbours)]
        first, stop = (
            bisect(keys, prefix, key=lambda key: key[: len(prefix)])
            for bisect in (bisect_left, bisect_right)
        )
        if stop - first == 1 or self._level + 1 == len(_SORT_KEYS):
            return self._paths[first:stop]
        if prefix not in self._subindexes:
            self._subindexes[prefix] = _FilenameIndex(self._paths[first:stop], self._level + 1)
        return self._subindexes[prefix].find_best_matches(reference_paths)


def _split_path(path: Path) -> Parts:
    return tuple(map(normalize_unicode, path.absolute().parts))


def _count_common_prefix(first: Parts, second: Parts) -> int:
    return sum(takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))
