"""`midge data convert`: convert a published dataset to YOLO, with downscaled grayscale images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from midge.camera.images import read_image, write_image
from midge.camera.scaling import downscale_image
from midge.core.errors import MidgeError
from midge.core.progress import track_progress
from midge.curation.formats import coco, freihand, hagrid, sun, voc
from midge.curation.formats.source import Source
from midge.curation.report import Report
from midge.curation.scenes import Splits, assign_scene, get_split_fractions, split_by_scene
from midge.curation.writer import open_dataset_output, write_splits
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.image_cache import MAX_SIDE_PX
from midge.datasets.samples import Sample

READERS: dict[str, Callable[[Source], Iterable[tuple[str, Sample]]]] = {
    "freihand": freihand.read_samples,
    "sun2012": sun.read_samples,
    "hagrid": hagrid.read_samples,
    "coco": coco.read_samples,
    "voc": voc.read_samples,
}
"""The reader of each format. It yields each sample with the split that the source declares."""
VALIDATION_FRACTION = 0.1
JPEG_QUALITY = 95


def convert(
    kind: str, source: Source, out: Path, scene: str | None = None, overwrite: bool = False
) -> Report:
    """Convert `source`, whose format `kind` is a key of READERS, to a dataset in `out`.

    The source's splits are kept. If it has no val split, VALIDATION_FRACTION of its train split
    becomes one. `scene` and `overwrite` are as in `combine.merge`.
    """
    for path in (source.path, source.image_directory):
        if path and not path.exists():
            raise MidgeError(f"{path}: no such file or directory")
    with open_dataset_output(out, overwrite) as output:
        annotated = list(track_progress(READERS[kind](source), "Reading annotations"))
        splits: Splits = {}
        for split, sample in _remove_duplicates(annotated, source.diagnostics):
            splits.setdefault(split, []).append(
                assign_scene(sample, None, scene, source.diagnostics)
            )
        if "val" not in splits:
            splits |= split_by_scene(
                splits.get("train", []), get_split_fractions(VALIDATION_FRACTION, 0)
            )
        return write_splits(splits, output, source.diagnostics, _write_downscaled_image)


def _remove_duplicates(
    annotated: Iterable[tuple[str, Sample]], diagnostics: Diagnostics
) -> Iterator[tuple[str, Sample]]:
    """Yield each image once per split. An image with conflicting annotations is an error."""
    by_image: dict[Path, list[tuple[str, Sample]]] = defaultdict(list)
    for split, sample in annotated:
        by_image[sample.path].append((split, sample))
    for image, entries in by_image.items():
        if len({frozenset(sample.labels) for _, sample in entries}) > 1:
            diagnostics.errors.append(
                f"{image} has {len(entries)} different annotations: convert one annotation file "
                "at a time, or restore the image that the others describe"
            )
            continue
        if len(entries) > 1:
            diagnostics.add_note("images that are annotated more than once", image)
        yield from dict(entries).items()


def _write_downscaled_image(image_path: Path, stem: Path) -> Path:
    path = stem.with_name(f"{stem.name}.jpg")
    write_image(path, downscale_image(read_image(image_path), MAX_SIDE_PX), quality=JPEG_QUALITY)
    return path
