"""A YOLO dataset's class names, from its YAML file or from the list that its exporter wrote."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from midge.core.errors import MidgeError
from midge.core.files import read_text
from midge.datasets.label_files import CLASS_LIST_NAMES, find_image_root, get_label_directories
from midge.datasets.samples import PALM, Label, TargetClasses, select_targets
from midge.datasets.yolo_paths import normalize_separators
from midge.datasets.yolo_settings import list_yaml_files, read_settings

_ANCESTOR_COUNT = 3
"""The number of ancestors of a directory, or of its `images` directory, searched for names."""


@dataclass(frozen=True)
class Classes:
    """The class indices of a dataset, and which of them a detector learns."""

    count: int | None = None
    keypoint_field_count: int = 0
    targets: TargetClasses = field(default_factory=lambda: TargetClasses({}, frozenset()))
    names: dict[int, str] = field(default_factory=dict)
    """Empty if the dataset has none."""

    @property
    def target_names(self) -> list[str]:
        """The detector's classes: `palm` first, then in the dataset's order."""
        names = dict.fromkeys(self.targets.names.values() if self.names else [PALM])
        return sorted(names, key=lambda name: name != PALM)

    def create_label(self, box: tuple[float, float, float, float], index: int, pose: str) -> Label:
        """Return the label of `box`, which has the class `index` and `pose`."""
        if not self.names:
            return Label(box, index == 0, pose)
        return self.targets.create_label(box, self.names[index], pose)

    def __contains__(self, index: int) -> bool:
        return index in self.names if self.names else 0 <= index < (self.count or math.inf)


def create_classes(settings: dict[str, Any], file: Path) -> Classes:
    """Return the classes of `settings`, which were read from `file`."""
    try:
        names = _parse_names(settings.get("names") or [], file)
        count = int(settings.get("nc") or len(names))
        keypoint_field_count = math.prod(map(int, settings.get("kpt_shape") or [0]))
        selected_names = settings.get("palms") or []
        selected_names = [
            _format_name(name)
            for name in (selected_names if isinstance(selected_names, list) else [selected_names])
        ]
    except (TypeError, ValueError, OverflowError):
        raise MidgeError(
            f"{file}: names must be a list or a map from indices, and nc and kpt_shape integers"
        ) from None
    if names and count != len(names):
        raise MidgeError(f"{file}: nc is {count}, but there are {len(names)} names")
    if not names and selected_names:
        raise MidgeError(f"{file}: palms lists class names, so the file needs names too")
    if not names:
        return Classes(count or None, keypoint_field_count=keypoint_field_count)
    targets = select_targets((names[index] for index in sorted(names)), selected_names, file)
    return Classes(max(names) + 1, keypoint_field_count, targets, names)


def find_directory_classes(directory: Path, image_directories: Iterable[Path]) -> Classes:
    """Return the classes for `directory`, which has no YAML file that names splits.

    They come from class lists in it, or else from the nearest list or YAML file above it.
    """
    class_list = find_class_list(directory, image_directories)
    for level in _list_levels(directory):
        class_list = class_list or _merge_class_lists(_list_class_files(level))
        for file in list_yaml_files(level):
            settings = {}
            if file.name == "data.yaml":
                settings = read_settings(file)
            else:
                with suppress(MidgeError):  # It may have nothing to do with the dataset.
                    settings = read_settings(file)
            if settings.keys() & {"names", "nc", "kpt_shape"}:
                return _combine_sources(settings, file, class_list, level)
    return create_classes({"names": class_list[1]}, class_list[0]) if class_list else Classes()


def find_class_list(root: Path, image_directories: Iterable[Path]) -> tuple[Path, list[str]] | None:
    """Return the file and names of the class list in `root`, or with its images or labels."""
    root, directories = root.absolute(), set()
    for image_directory in image_directories:
        for path in get_label_directories(image_directory):
            directories |= {
                path,
                *(parent for parent in path.parents if parent.is_relative_to(root)),
            }
    files = (file for path in sorted({root, *directories}) for file in _list_class_files(path))
    return _merge_class_lists(files)


def _combine_sources(
    settings: dict[str, Any], file: Path, class_list: tuple[Path, list[str]] | None, level: Path
) -> Classes:
    """Return the classes of the YAML `file` in `level`, or of `class_list` if that is nearer."""
    if class_list and not settings.get("names"):
        return create_classes(settings | {"names": class_list[1]}, class_list[0])
    classes = create_classes(settings, file)
    is_nearer = class_list and class_list[0].parent.resolve() != level
    if class_list and is_nearer and dict(enumerate(class_list[1])) != classes.names:
        return create_classes({"names": class_list[1]}, class_list[0])
    return classes


def _list_levels(directory: Path) -> list[Path]:
    directory = directory.resolve()
    root = find_image_root(directory) or directory
    below_root = [path for path in (directory, *directory.parents) if path.is_relative_to(root)]
    return below_root + list(root.parents[:_ANCESTOR_COUNT])


def _list_class_files(directory: Path) -> Iterator[Path]:
    with suppress(OSError):
        for path in sorted(directory.iterdir()):
            name = path.name.lower()
            is_list = name in CLASS_LIST_NAMES or name.endswith((".names", "_darknet.labels"))
            if is_list and not name.startswith(".") and path.is_file():
                yield path


def _merge_class_lists(files: Iterable[Path]) -> tuple[Path, list[str]] | None:
    """Return the longest list. labelImg appends classes, so the others must be its prefixes."""
    lists = sorted(((file, _read_class_list(file)) for file in files), key=lambda x: len(x[1]))
    for (first_file, first), (second_file, second) in itertools.pairwise(lists):
        if second[: len(first)] != first:
            raise MidgeError(
                f"{first_file} and {second_file} number the classes differently: remove one, or "
                "give their directories to midge data merge as separate sets"
            )
    return lists[-1] if lists else None


def _read_class_list(file: Path) -> list[str]:
    if not (names := [line.strip() for line in read_text(file).strip().splitlines()]):
        raise MidgeError(f"{file}: the class list is empty; expected one class name per line")
    if "" in names:
        raise MidgeError(f"{file}: class {names.index('')} is an empty line; name or remove it")
    if len(names) == 1 and set(names[0]) & set(",;\t"):
        raise MidgeError(f"{file}: {names[0]!r:.60} is one line; expected one class name per line")
    return names


def _parse_names(value: Any, file: Path) -> dict[int, str]:
    if isinstance(value, str):
        if (path := file.parent / normalize_separators(value)).suffix in (".names", ".txt"):
            return dict(enumerate(_read_class_list(path)))
        if "," in value:
            raise MidgeError(f"{file}: names is one string; write it as [{value:.60}]")
        value = [value]
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {int(index): _format_name(name) for index, name in pairs}


def _format_name(value: object) -> str:
    """Return `value` as a class name. A list is rejected: YAML aliases can make it huge."""
    if isinstance(value, list | dict):
        raise TypeError
    return str(value).strip()
