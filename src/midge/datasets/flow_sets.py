"""Flow datasets in their published layouts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from midge.camera.flow_files import FLOW_SUFFIXES, is_kitti_png, read_flow
from midge.camera.images import read_image
from midge.camera.listing import IMAGE_SUFFIXES, scan_directory
from midge.core.arrays import Floats, Gray
from midge.core.errors import MidgeError
from midge.datasets.diagnostics import Diagnostics


@dataclass(frozen=True)
class _Layout:
    flow_pattern: str
    """Matches the end of a flow file's path."""
    first: str
    second: str
    """The frames' paths without a suffix. {next} is the pattern's number n plus 1."""
    variants: tuple[str, ...] = ("",)
    """The values of {variant}. The first that is complete gives the pair."""


_LAYOUTS = [
    # FlyingChairs, FlyingChairs2, ChairsSDHom.
    _Layout(r"(?P<n>\d+)_flow\.flo", "{n}_img1", "{n}_img2"),
    _Layout(r"(?P<n>\d+)-flow_01\.flo", "{n}-img_0", "{n}-img_1"),
    _Layout(r"flow/(?P<n>\d+)\.pfm", "t0/{n}", "t1/{n}"),
    # FlyingThings3D, Monkaa and Driving; then the subset of FlyingThings3D.
    _Layout(
        r"optical_flow/(?P<scene>.+)/into_future/left/OpticalFlowIntoFuture_(?P<n>\d+)_L\.pfm",
        "frames_{variant}/{scene}/left/{n}",
        "frames_{variant}/{scene}/left/{next}",
        ("cleanpass", "cleanpass_webp", "finalpass", "finalpass_webp"),
    ),
    _Layout(
        r"flow/left/into_future/(?P<n>\d+)\.flo", "image_clean/left/{n}", "image_clean/left/{next}"
    ),
    # Sintel's two passes.
    *(
        _Layout(
            r"flow/(?P<scene>[^/]+/frame_)(?P<n>\d+)\.flo",
            "{variant}/{scene}{n}",
            "{variant}/{scene}{next}",
            (name,),
        )
        for name in ("clean", "final")
    ),
    # KITTI 2015 and 2012.
    _Layout(
        r"flow_occ/(?P<n>\d+)_10\.png",
        "{variant}/{n}_10",
        "{variant}/{n}_11",
        ("image_2", "image_0", "colored_0"),
    ),
    # HD1K.
    _Layout(
        r"hd1k_flow_gt/flow_occ/(?P<scene>\d+)_(?P<n>\d+)\.png",
        "hd1k_input/image_2/{scene}_{n}",
        "hd1k_input/image_2/{scene}_{next}",
    ),
    # Middlebury.
    _Layout(
        r"other-gt-flow/(?P<scene>[^/]+)/flow10\.flo",
        "{variant}/{scene}/frame10",
        "{variant}/{scene}/frame11",
        ("other-data", "other-data-gray"),
    ),
    # A directory for each pair.
    _Layout(r"flow\.(?:flo|pfm|png)", "frame1", "frame2"),
]


@dataclass(frozen=True)
class FlowPair:
    """Two frames, and the flow between them in pixels."""

    first: Gray
    second: Gray
    flow: Floats
    """From the first frame to the second; NaN where unknown."""


@dataclass(frozen=True)
class PairFiles:
    """The paths of a pair's frames and of its flow."""

    first: Path
    second: Path
    flow: Path

    def read(self, colour: bool = False) -> FlowPair:
        """Return the decoded pair, with three-channel frames if `colour`."""
        first, second = (read_image(path, colour) for path in (self.first, self.second))
        pair = FlowPair(first, second, read_flow(self.flow))
        if not first.shape[:2] == second.shape[:2] == pair.flow.shape[:2]:
            raise MidgeError(
                f"{self.flow}: the flow and its frames must have one size, got (height, width) "
                f"{pair.flow.shape[:2]}, {first.shape[:2]} and {second.shape[:2]}"
            )
        return pair


def find_pairs(directory: Path) -> list[PairFiles]:
    """Return all pairs at any depth, and warn of the flow files that are part of none.

    Raises MidgeError if `directory` holds flow files but no pair.
    """
    listing = scan_directory(directory, frozenset([*FLOW_SUFFIXES, ".flo5"]))
    pairs: list[PairFiles] = []
    diagnostics, list_frames = Diagnostics(strict=True), cache(_list_frames)
    for flow in listing.files:
        previous_count, missing_frames = len(pairs), []
        for variants in _match_layouts(flow):
            for stems in variants:
                first, second = (list_frames(stem.parent).get(stem.name) for stem in stems)
                if first and second:
                    pairs.append(PairFiles(first, second, flow))
                    break
                missing_frames.append(stems[1] if first else stems[0])
        if len(pairs) == previous_count and _is_flow_file(flow, directory):
            if missing_frames:
                example = f"{flow} (no {missing_frames[0]}.*)"
                diagnostics.add_note("flow files skipped because a frame is missing", example)
            else:
                diagnostics.add_note("flow files skipped because they are in no known layout", flow)
    if not pairs and not diagnostics.notes:
        return []
    diagnostics.record_listing(listing)
    if not pairs:
        raise MidgeError(
            f"{directory} has no flow pair; {'; '.join(diagnostics.notes)}. For another layout, "
            "give each pair a directory with frame1.png, frame2.png and flow.flo"
        )
    diagnostics.log_notes()
    return pairs


def _match_layouts(flow: Path) -> Iterator[list[tuple[Path, Path]]]:
    """For each layout that `flow` matches, yield the frames' paths in each of its variants."""
    path = flow.absolute().as_posix()
    for layout in _LAYOUTS:
        if match := re.fullmatch(f"(?P<root>.*/){layout.flow_pattern}", path, re.IGNORECASE):
            number = match.groupdict().get("n", "0")
            fields = match.groupdict() | {"next": str(int(number) + 1).zfill(len(number))}
            yield [
                (
                    Path(match["root"], layout.first.format(variant=variant, **fields)),
                    Path(match["root"], layout.second.format(variant=variant, **fields)),
                )
                for variant in layout.variants
            ]


def _list_frames(directory: Path) -> dict[str, Path]:
    """Return the images in `directory` by lower-case stem. A lossless format takes precedence."""
    paths = sorted(directory.iterdir()) if directory.is_dir() else []
    images = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    images.sort(key=lambda path: path.suffix.lower() in (".png", ".ppm"))
    return {path.stem.lower(): path for path in images}


def _is_flow_file(path: Path, root: Path) -> bool:
    """A .pfm or .png file may be a depth map or a frame, so its path must mention flow."""
    if (suffix := path.suffix.lower()) in (".flo", ".flo5"):
        return True
    mentions_flow = "flow" in str(root.resolve().name / path.relative_to(root)).lower()
    return mentions_flow and (suffix == ".pfm" or is_kitti_png(path))
