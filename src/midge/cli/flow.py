from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from midge.cli import live, options
from midge.cli.output import print_json, track_frame_progress

if TYPE_CHECKING:
    from midge.vision.flow import Flow


def run_command(
    sources: Annotated[
        list[Path] | None, Argument(help="Two images, the earlier first, or one video.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="A .flo, .pfm or KITTI .png file; for a video or camera, a directory."),
    ] = None,
    draw: Annotated[
        Path | None,
        Option(help="An image of arrows and colours; for a video or camera, a directory."),
    ] = None,
    model: options.NamedModel = "flow",
    target: options.Target = "host",
    size: Annotated[
        str, Option(help="The network's input size, as WxH. Frames are resized to it.")
    ] = "160x112",
    stream: live.StreamAddress = None,
    webcam: live.Webcam = None,
    frames: live.FrameCount = None,
    bayer: live.Bayer = False,
    upside_down: live.UpsideDown = False,
    timeout: live.Timeout = live.TIMEOUT_S,
    view: live.View = True,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Estimate dense optical flow, at the sources' size and in their pixels.

    Example: midge flow a.png b.png --out ab.flo --draw ab.jpg
    """
    from midge.vision.flow import FlowEstimator
    from midge.vision.flow_drawing import draw_flow_arrows
    from midge.vision.flow_files import estimate_flow_sequence, flow_files

    camera = live.select_camera(sources, stream, webcam, frames, bayer, upside_down, timeout)
    estimator = FlowEstimator(model, target, options.parse_size(size))
    if not camera:
        results = flow_files(estimator, sources or [], out, draw, overwrite)
        for index, flow in enumerate(track_frame_progress(results, "Flow", sources or [])):
            _print_flow(index, flow, json)
        return
    with live.open_feed(camera, frames and frames + 1, view) as (live_frames, show_image):
        flows = estimate_flow_sequence(
            estimator,
            (live_frame.gray for live_frame in live_frames),
            out,
            draw,
            overwrite,
            is_live=True,
        )
        for index, (frame, flow) in enumerate(flows):
            _print_flow(index, flow, json)
            show_image(partial(draw_flow_arrows, frame, flow.vectors_px))


def _print_flow(index: int, flow: "Flow", json: bool) -> None:
    from midge.core.flow_fields import compute_magnitudes_px

    mean_px = round(float(compute_magnitudes_px(flow.vectors_px).mean()), 3)
    if json:
        cycles = {"cycles": flow.cycles} if flow.cycles else {}
        print_json({"frame": index, "mean_flow_px": mean_px} | cycles)
    else:
        cycles_label = f" ({flow.cycles:,} emulated cycles)" if flow.cycles else ""
        print(f"frame {index} to {index + 1}: mean flow {mean_px:.2f} px{cycles_label}")
