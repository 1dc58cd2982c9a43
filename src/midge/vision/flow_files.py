"""The implementation of `midge flow`: read frames, and write flow files and drawings."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from midge.camera.flow_files import get_flow_suffix, write_flow
from midge.camera.images import read_image, write_image
from midge.camera.sources import Sources
from midge.camera.video import read_video
from midge.core.arrays import Gray
from midge.core.errors import MidgeError
from midge.core.outputs import OutputDirectory, lock_output_files
from midge.vision.flow import Flow, FlowEstimator
from midge.vision.flow_drawing import draw_flow_arrows
from midge.vision.frame_directories import open_frame_directory


def flow_files(
    estimator: FlowEstimator,
    sources: Sources,
    out: Path | None = None,
    draw: Path | None = None,
    overwrite: bool = False,
) -> Iterator[Flow]:
    """Yield each flow that `estimator` computes from `sources`, once it is saved.

    For two images, `out` is the flow file and `draw` the drawing. For one video, both are
    directories. `overwrite` allows previous results to be replaced.
    """
    if len(sources) == 1 and not Path(sources[0]).is_dir():
        flows = estimate_flow_sequence(estimator, read_video(sources[0]), out, draw, overwrite)
        if (first := next(flows, None)) is None:
            raise MidgeError(f"{sources[0]}: has only one frame; flow needs two images or a video")
        yield from (flow for _, flow in itertools.chain([first], flows))
        return
    if len(sources) != 2:
        actual = "a directory" if len(sources) == 1 else f"{len(sources)} paths"
        raise MidgeError(f"sources must be two images or one video, got {actual}")
    if out:
        get_flow_suffix(out)  # Reject an unsupported suffix before the estimate.
    if draw and (draw.suffix.lower() not in (".png", ".jpg") or draw == out):
        raise MidgeError(f"{draw}: the drawing must be a .png or .jpg, separate from the flow file")
    with lock_output_files((out, draw), overwrite, sources):
        earlier, later = (read_image(path, estimator.colour) for path in sources)
        flow = _estimate_and_save_flow(estimator, earlier, later, out, draw)
    yield flow


def estimate_flow_sequence(
    estimator: FlowEstimator,
    frames: Iterable[Gray],
    out: Path | None,
    draw: Path | None,
    overwrite: bool = False,
    is_live: bool = False,
) -> Iterator[tuple[Gray, Flow]]:
    """Yield each of `frames` with its flow to the next. `out` and `draw` are directories.

    With `overwrite`, a previous result is replaced after the last frame, or from the first if
    `is_live`.
    """
    with ExitStack() as stack:
        outputs: dict[Path, OutputDirectory] = {}
        for directory, suffix in ((out, ".flo"), (draw, ".jpg")):
            if directory:
                if (key := directory.resolve()) not in outputs:
                    outputs[key] = stack.enter_context(open_frame_directory(directory, overwrite))
                outputs[key].patterns.append(f"[0-9]*{suffix}")
        flow_output, drawing_output = (
            outputs[path.resolve()] if path else None for path in (out, draw)
        )
        for index, (first, second) in enumerate(itertools.pairwise(frames)):
            flow_path = flow_output.get_path(f"{index:06}.flo") if flow_output else None
            drawing_path = drawing_output.get_path(f"{index:06}.jpg") if drawing_output else None
            flow = _estimate_and_save_flow(estimator, first, second, flow_path, drawing_path)
            for output in outputs.values():
                (output.publish if is_live else output.publish_provisionally)()
            yield first, flow


def _estimate_and_save_flow(
    estimator: FlowEstimator, first: Gray, second: Gray, out: Path | None, draw: Path | None
) -> Flow:
    flow = estimator.estimate(first, second)
    if out:
        write_flow(out, flow.vectors_px)
    if draw:
        write_image(draw, draw_flow_arrows(first, flow.vectors_px))
    return flow
