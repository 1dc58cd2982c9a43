"""SUN2012, in its LabelMe or its Pascal release: the images without people, as backgrounds."""

import re
from collections.abc import Iterator

from midge.core.errors import MidgeError
from midge.curation.formats.image_lookup import ImageLookup
from midge.curation.formats.source import Source, get_child_text, read_annotation_xml
from midge.datasets.samples import Sample

# Names are free text, such as "person sitting occluded" or "personwalking".
PERSON_PATTERN = re.compile(
    r"person(?!al)|people|^(hand|driver|pilot)s?( (crop|occluded|sitting))*$|^players?\b"
    r"|\b(child(ren)?|(wo)?m[ae]n|lad(y|ies)|bab(y|ies)|crowd|audience|(acrobat|boy|diver|girl"
    r"|human|kid|pedestrian|referee|skier|spectator|worker)s?)\b"
)


def read_samples(source: Source) -> Iterator[tuple[str, Sample]]:
    """Yield each image of `source` that shows no person, as a training sample without labels."""
    image_lookup = ImageLookup(source.image_root, source.diagnostics)
    for file in source.list_annotation_files(".xml"):
        try:
            objects = read_annotation_xml(file).findall("object")
        except MidgeError:  # LabelMe's writer does not escape what annotators typed.
            source.diagnostics.add_note("images left out because their XML cannot be read", file)
            continue
        names = [get_child_text(element, "name").lower().replace("_", " ") for element in objects]
        if any(PERSON_PATTERN.search(name) for name in names):
            source.diagnostics.add_note("images left out because they show people", file)
            continue
        with source.diagnostics.collect_errors():
            yield "train", Sample(image_lookup.find_image(f"{file.stem}.jpg", file), (), file.stem)
