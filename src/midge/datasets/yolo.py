"""YOLO datasets: a YAML file that names the splits, images, and a label file per image."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from midge.camera.listing import IMAGE_SUFFIXES, scan_directory
from midge.core.errors import MidgeError, log_warning
from midge.core.progress import track_progress
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.label_files import LabelFileIndex, find_image_root
from midge.datasets.samples import SPLITS, Sample, parse_split_name
from midge.datasets.yolo_classes import (
    Classes,
    create_classes,
    find_class_list,
    find_directory_classes,
)
from midge.datasets.yolo_index import INDEX_NAME, IndexRow, read_index
from midge.datasets.yolo_labels import read_labels
from midge.datasets.yolo_paths import (
    normalize_separators,
    normalize_unicode,
    read_image_list,
    resolve_path,
)
from midge.datasets.yolo_settings import KNOWN_KEYS, find_dataset_yaml, read_settings

MISSING_LABELS = "images without a label file, taken as backgrounds"


@dataclass(frozen=True)
class Dataset:
    """The classes of a dataset, and the locations of its splits."""

    classes: Classes
    splits: dict[str, list[Path]] = field(default_factory=dict)
    """The entries of each split: image directories and image list files."""
    missing_splits: dict[str, str] = field(default_factory=dict)
    """The error message of each declared but missing split. Roboflow declares empty ones."""
    notes: list[tuple[str, object]] = field(default_factory=list)
    """The kind and an example of each ignored setting, for `Diagnostics`."""

    def read_samples(self, split: str) -> list[Sample]:
        """Read the samples of `split`. Raises MidgeError at the first invalid label row."""
        if split in self.missing_splits:
            raise MidgeError(self.missing_splits[split])
        return [sample for samples in _read_split_entries(self, split) for sample in samples]

    def report_assumptions(self, diagnostics: Diagnostics) -> None:
        """Add the ignored settings and the inferred target classes to `diagnostics`."""
        for description, example in self.notes:
            diagnostics.add_note(description, example)
        for name in self.classes.targets.list_inferred_names():
            diagnostics.add_note("classes taken as the detector's target", name)


def open_dataset(path: Path) -> Dataset:
    """Open the dataset at `path`: its YAML file, or the directory that contains it."""
    file = (find_dataset_yaml(path) or path / "data.yaml") if path.is_dir() else path
    settings = read_settings(file)
    declared_root = normalize_separators(settings.get("path") or ".")
    roots = (
        [file.parent / declared_root, declared_root, file.parent]
        if declared_root.parts
        else [file.parent]
    )
    splits, missing_splits = {}, {}
    for split in SPLITS:
        if entries := settings.get(split):
            entries = entries if isinstance(entries, list) else [entries]
            try:
                splits[split] = [resolve_path(entry, roots, str(file)) for entry in entries]
            except MidgeError as error:
                if split == "train" or len(entries) > 1:
                    raise
                missing_splits[split] = str(error)
    if not splits:
        raise MidgeError(
            next(iter(missing_splits.values()), f"{file}: expected the keys train and val")
        )
    notes: list[tuple[str, object]] = [
        (f"unused keys in {file}", key) for key in settings if key not in KNOWN_KEYS
    ]
    directories = [entry for entries in splits.values() for entry in entries if entry.is_dir()]
    if not settings.get("names"):
        names_file, settings["names"] = find_class_list(file.parent, directories) or (file, [])
        return Dataset(create_classes(settings, names_file), splits, missing_splits, notes)
    classes = create_classes(settings, file)
    conflict = f"class lists that differ from {file}, which takes precedence"
    try:
        if class_list := find_class_list(file.parent, directories):
            is_same = all(classes.names.get(i) == name for i, name in enumerate(class_list[1]))
            notes += [] if is_same else [(conflict, class_list[0])]
    except MidgeError as error:
        notes.append((conflict, error))
    return Dataset(classes, splits, missing_splits, notes)


def open_dataset_or_directory(path: Path, split: str) -> Dataset:
    """Open the dataset at `path`, which may be a directory of images without a YAML file.

    The images of such a directory form `split`, unless its subdirectories are named as splits.
    """
    if not path.is_dir() or find_dataset_yaml(path):
        return open_dataset(path)
    directories = {image.parent for image in scan_directory(path, IMAGE_SUFFIXES).files}
    splits = _find_split_directories(path, directories) or {split: [path]}
    return Dataset(find_directory_classes(path, directories), splits)


def read_evaluation_sets(path: Path, split: str | None = None) -> dict[str, list[Sample]]:
    """Return the samples of each entry of `split` in the dataset at `path`, by the entry's name.

    `split` defaults to test if the dataset has one, and otherwise to val.
    """
    dataset = open_dataset_or_directory(path, split or "test")
    if not split and "test" in dataset.missing_splits and "val" in dataset.splits:
        log_warning(f"the val split is scored, because {dataset.missing_splits['test']}")
    split = split or ("test" if "test" in dataset.splits else "val")
    if split not in dataset.splits:
        message = f"{path} has no {split} split; it has: {', '.join(dataset.splits)}"
        raise MidgeError(dataset.missing_splits.get(split, message))
    entries = dataset.splits[split]
    names = [
        (entry.parent if entry.name == "images" else entry).resolve().name for entry in entries
    ]
    if len(set(names)) < len(names):
        names = [str(entry) for entry in entries]
    return dict(zip(names, _read_split_entries(dataset, split), strict=True))


def read_split_entry(
    entry: Path, classes: Classes, diagnostics: Diagnostics | None = None
) -> list[Sample]:
    """Return the samples of `entry`: an image directory, or a text file that lists images.

    An invalid label row raises MidgeError. If `diagnostics` is given, the error is added to it
    instead, and the image is skipped.
    """
    diagnostics = diagnostics or Diagnostics(strict=True)
    images = _list_images(entry, diagnostics)
    diagnostics.input_paths += [entry, *images]
    label_files, valid_directories = LabelFileIndex(), set()
    for directory, directory_images in _group_by_directory(images).items():
        with diagnostics.collect_errors():
            label_files.check_directory(directory, directory_images, diagnostics)
            valid_directories.add(directory)
    images = [image for image in images if image.parent in valid_directories]
    index_rows, samples = _match_index_rows(images, diagnostics), []
    for image in track_progress(images, "Reading labels"):
        row = index_rows.get(image)
        with diagnostics.collect_errors():
            if label_file := label_files.find_label_file(image):
                diagnostics.input_paths.append(label_file)
            elif row is None or row.poses:  # A row without poses declares a background.
                diagnostics.add_note(MISSING_LABELS, image)
            row = row or IndexRow()
            labels = read_labels(label_file, classes, row.poses, diagnostics) if label_file else ()
            samples.append(Sample(image, labels, row.group))
    if not classes.names and any(sample.labels for sample in samples):
        diagnostics.add_note(
            "datasets without class names, whose class 0 is taken as the palm", entry
        )
    return samples


def _read_split_entries(dataset: Dataset, split: str) -> list[list[Sample]]:
    """Read each entry of `split`. Invalid rows raise; corrections such as clipping are logged."""
    diagnostics = Diagnostics(strict=True)
    dataset.report_assumptions(diagnostics)
    samples = [
        read_split_entry(entry, dataset.classes, diagnostics)
        for entry in dataset.splits.get(split, [])
    ]
    diagnostics.log_notes()
    return samples


def _list_images(entry: Path, diagnostics: Diagnostics) -> list[Path]:
    error_count = len(diagnostics.errors)
    if entry.is_dir():
        images = diagnostics.record_listing(scan_directory(entry, IMAGE_SUFFIXES))
    elif entry.suffix.lower() in IMAGE_SUFFIXES:
        raise MidgeError(f"{entry} is an image, but a split names directories or lists of images")
    else:
        images = list(read_image_list(entry, diagnostics))
    if not images:
        raise MidgeError(next(iter(diagnostics.errors[error_count:]), f"{entry}: no images"))
    return images


def _group_by_directory(images: Iterable[Path]) -> dict[Path, list[Path]]:
    groups = defaultdict(list)
    for image in images:
        groups[image.parent].append(image)
    return groups


def _match_index_rows(images: Iterable[Path], diagnostics: Diagnostics) -> dict[Path, IndexRow]:
    indexes: dict[Path, dict[str, IndexRow]] = {}
    rows = {}
    for directory, directory_images in _group_by_directory(images).items():
        directory = directory.absolute()
        roots = (directory, find_image_root(directory) or directory)
        if root := next((root for root in roots if (root.parent / INDEX_NAME).exists()), None):
            if (path := root.parent / INDEX_NAME) not in indexes:
                indexes[path] = read_index(path)
            for image in directory_images:
                name = normalize_unicode(str(directory.relative_to(root) / image.name))
                if row := indexes[path].get(name) or indexes[path].get(
                    normalize_unicode(image.name)
                ):
                    rows[image] = row
                else:
                    diagnostics.add_note("images that index.tsv does not list", image)
    return rows


def _find_split_directories(root: Path, image_directories: Iterable[Path]) -> dict[str, list[Path]]:
    """Return the directories of each split under `root`, such as train or images/val.

    CVAT's obj_test_data is recognised too. The result is empty unless all `image_directories` are
    in a split, and there are at least two splits.
    """
    splits: dict[str, set[Path]] = defaultdict(set)
    for directory in image_directories:
        names = directory.relative_to(root).parts
        names = names[: 2 if names and names[0].lower() == "images" else 1]
        if not names or not (split := parse_split_name(re.sub("^obj_|_data$", "", names[-1]))):
            return {}
        splits[split].add(root.joinpath(*names))
    return {split: sorted(splits[split]) for split in SPLITS if split in splits and len(splits) > 1}
