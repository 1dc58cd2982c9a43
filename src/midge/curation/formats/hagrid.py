"""HaGRID: one JSON file per gesture and split, which maps image names to annotated hands."""

from collections.abc import Iterator

from midge.core.errors import MidgeError
from midge.curation.formats.image_lookup import ImageLookup
from midge.curation.formats.source import Source, read_json, translate_field_errors
from midge.curation.scenes import find_split_name
from midge.datasets.samples import Label, Sample, select_targets
from midge.datasets.yolo_labels import clip_box

PALM_GESTURES = ("palm", "stop")
_UNUSED_KEYS = ("landmarks", "hand_landmarks", "meta")


def read_samples(source: Source) -> Iterator[tuple[str, Sample]]:
    """Yield the split and the sample of each annotated HaGRID image in `source`.

    The images of each gesture are a separate download, so a missing image is not an error.
    """
    image_lookup, matched_count = ImageLookup(source.image_root, source.diagnostics), 0
    palms, poses = source.selected_names or PALM_GESTURES, set()
    for file in source.list_annotation_files(".json"):
        with translate_field_errors(file, "HaGRID's annotations"):
            entries = read_json(file, _UNUSED_KEYS).items()
        for name, entry in entries:
            location = f"{file}, {name}"
            if name not in image_lookup:
                source.diagnostics.add_note(
                    "annotations left out because their image is missing", location
                )
                continue
            matched_count += 1
            with (
                source.diagnostics.collect_errors(),
                translate_field_errors(location, "a HaGRID annotation"),
            ):
                labels = []
                for box, pose in zip(entry["bboxes"], entry["labels"], strict=True):
                    x, y, width, height = map(float, box)
                    corners = clip_box((x, y, x + width, y + height), location, source.diagnostics)
                    labels.append(Label(corners, pose.strip() in palms, pose.strip()))
                    poses.add(pose.strip())
                image_path = image_lookup.find_image(f"{file.stem}/{name}.jpg", file)
                sample = Sample(image_path, tuple(labels), str(entry.get("user_id") or ""))
                yield find_split_name(file.absolute().parent.name) or "train", sample
    if not matched_count:
        raise MidgeError(
            f"none of the annotated images is under {image_lookup.directory}; "
            "specify their directory with --pictures"
        )
    if source.selected_names:
        # Raises MidgeError if a selected name is not a gesture of the source.
        select_targets(sorted(poses), source.selected_names, source.path)
    image_lookup.report_unused()
