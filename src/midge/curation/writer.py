"""Atomic writing of a YOLO dataset."""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import yaml
from joblib import Parallel, delayed

from midge.camera.listing import IMAGE_SUFFIXES, scan_directory
from midge.core.errors import MidgeError
from midge.core.files import write_file
from midge.core.manifest import MANIFEST_NAME
from midge.core.outputs import OutputDirectory, open_output_directory
from midge.core.progress import track_progress
from midge.curation.report import Report
from midge.curation.scenes import Splits, find_leaks
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.samples import PALM, SPLITS, Sample, list_target_names
from midge.datasets.yolo_index import INDEX_NAME, IndexRow, read_index, write_index
from midge.datasets.yolo_labels import format_label_rows
from midge.datasets.yolo_settings import FORMAT_KEY, FORMAT_VERSION, read_settings

_SETTINGS_NAME = "data.yaml"
Result = TypeVar("Result")
ImageWriter = Callable[[Path, Path], Path]
"""Writes a source image to a destination without a suffix, and returns the complete path."""


def copy_image(image_path: Path, stem: Path) -> Path:
    """Copy `image_path` to `stem` plus its lower-case suffix, and return that path."""
    return shutil.copyfile(image_path, stem.with_name(stem.name + image_path.suffix.lower()))


@contextmanager
def open_dataset_output(directory: Path, overwrite: bool) -> Iterator[OutputDirectory]:
    """Lock `directory` for `write_splits`. Only a dataset that midge wrote is ever replaced."""
    patterns = [f"{split}/**/*" for split in SPLITS]
    list_legacy_files = cache(partial(_list_legacy_files, directory))
    with open_output_directory(
        directory, overwrite, patterns, is_legacy=lambda path: path in list_legacy_files()
    ) as output:
        output.get_path(_SETTINGS_NAME)
        is_foreign = not any(
            (directory / name).exists() for name in (_SETTINGS_NAME, MANIFEST_NAME)
        )
        if (
            is_foreign
            and not output.was_empty
            and any((directory / split).exists() for split in SPLITS)
        ):
            raise MidgeError(
                f"{directory} holds files that midge did not write: choose another --out"
            )
        yield output


def write_splits(
    splits: Splits,
    output: OutputDirectory,
    diagnostics: Diagnostics,
    write_image: ImageWriter = copy_image,
) -> Report:
    """Stage `splits` in `output`, writing each image with `write_image`, and return the report.

    An unreadable image is skipped, with an error in `diagnostics`.
    """
    if not output.was_empty:
        images = (sample.path for samples in splits.values() for sample in samples)
        _check_inputs_outside(output.directory, [*diagnostics.input_paths, *images])
    all_samples = [sample for samples in splits.values() for sample in samples]
    names, written = list_target_names(all_samples), {}
    if len(names) < 2 and not any(x.is_palm for sample in all_samples for x in sample.labels):
        names.insert(0, PALM)  # An only class would be read back as the palm's substitute.
    for split in (split for split in SPLITS if splits.get(split)):
        if samples := _write_split(
            splits[split], names, output.path / split, write_image, diagnostics
        ):
            written[split] = samples
        else:
            shutil.rmtree(output.path / split)
    if not written:
        causes = "; ".join(diagnostics.errors[:3] or diagnostics.notes)
        raise MidgeError(f"no images to write: {causes}")
    settings: dict[str, object] = {split: f"{split}/images" for split in written}
    if len(names) > 1:
        has_others = any(not x.target_name for sample in all_samples for x in sample.labels)
        settings["names"] = names + ["not_target"] * has_others
    elif names != [PALM]:
        settings |= {"names": [*names, f"not_{names[0]}"], "palms": [names[0]]}
    else:
        settings["names"] = [PALM, "other_hand"]
    text = yaml.safe_dump(settings | {FORMAT_KEY: FORMAT_VERSION}, sort_keys=False)
    write_file(output.path / _SETTINGS_NAME, text)
    for split in () if output.was_empty else written:
        for image in scan_directory(output.directory / split, IMAGE_SUFFIXES).files:
            if not output.is_replaceable(image.relative_to(output.directory)):
                diagnostics.add_note(
                    "images that midge did not write, which stay in the dataset", image
                )
    for scene in find_leaks({split: (s.group for s in part) for split, part in written.items()}):
        diagnostics.add_note("scenes in several splits (fix them with midge data split)", scene)
    return Report.from_splits(written, diagnostics)


def _check_inputs_outside(directory: Path, input_paths: Iterable[Path]) -> None:
    replaced = {(directory / name).resolve() for name in (*SPLITS, _SETTINGS_NAME)}
    for path in input_paths:
        if not replaced.isdisjoint((real_path := path.resolve(), *real_path.parents)):
            raise MidgeError(
                f"--out {directory} would replace the input {path}: choose another --out"
            )


def _list_legacy_files(directory: Path) -> set[Path]:
    """Return the files of a dataset without a manifest, as its index files list them."""
    files = set()
    with suppress(MidgeError):
        if FORMAT_KEY in read_settings(directory / _SETTINGS_NAME):
            files.add(directory / _SETTINGS_NAME)
    for root in (directory / split for split in SPLITS if files):
        if (root / INDEX_NAME).exists():
            files.add(root / INDEX_NAME)
            for name in map(Path, read_index(root / INDEX_NAME)):
                files |= {root / "images" / name, root / "labels" / f"{name.stem}.txt"}
    return files


def map_images(
    function: Callable[..., Result],
    arguments: Iterable[tuple[object, ...]],
    label: str,
    image_count: int,
) -> Iterable[Result | MidgeError]:
    """Yield the result or MidgeError of `function` for each tuple of `arguments`, in order.

    The calls run on all cores, with only a few images in memory at a time. `label` and
    `image_count` configure the progress bar.
    """

    def try_call(*values: object) -> Result | MidgeError:
        try:
            return function(*values)
        except MidgeError as error:
            return error

    pool = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
    return track_progress(
        pool(delayed(try_call)(*values) for values in arguments), label, image_count
    )


def _write_split(
    samples: Sequence[Sample],
    class_names: Sequence[str],
    directory: Path,
    write_image: ImageWriter,
    diagnostics: Diagnostics,
) -> list[Sample]:
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    stems = (directory / "images" / stem for stem in _generate_unique_stems(samples))
    jobs = zip((sample.path for sample in samples), stems, strict=True)
    results = map_images(write_image, jobs, f"Writing {directory.name}", len(samples))
    written, rows = [], []
    for sample, result in zip(samples, results, strict=True):
        if isinstance(result, MidgeError):
            diagnostics.errors.append(str(result))
            continue
        (directory / "labels" / f"{result.stem}.txt").write_text(
            format_label_rows(sample.labels, class_names)
        )
        poses = tuple(_sanitize_name(label.pose) for label in sample.labels)
        rows.append((result.name, IndexRow(sample.group, poses)))
        written.append(sample)
    write_index(directory / INDEX_NAME, rows)
    return written


def _generate_unique_stems(samples: Sequence[Sample]) -> Iterator[str]:
    """Yield each sample's file stem, with its group and a counter if needed to make it unique.

    Stems are compared case-insensitively.
    """
    stem_counts = Counter(sample.path.stem.lower() for sample in samples)
    repeat_counts: Counter[str] = Counter()
    for sample in samples:
        stem = sample.path.stem
        stem = _sanitize_name(
            stem if stem_counts[stem.lower()] == 1 else f"{sample.group:.40}__{stem}"
        )
        repeat_counts[stem.lower()] += 1
        yield stem if repeat_counts[stem.lower()] == 1 else f"{stem}~{repeat_counts[stem.lower()]}"


def _sanitize_name(name: str) -> str:
    return re.sub(r"^\.|[^\w.-]", "_", name)[:200]
