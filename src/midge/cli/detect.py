from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from midge.cli import live, options
from midge.cli.output import print_error, print_json, track_frame_progress
from midge.core.errors import escape_control_characters

if TYPE_CHECKING:
    from midge.camera.sources import Frame
    from midge.vision.hands import Hands

_VIEW_SIDE_PX = 700


def run_command(
    sources: Annotated[
        list[Path] | None, typer.Argument(help="Images, directories or videos.", readable=False)
    ] = None,
    model: options.NamedModel = "hand",
    target: options.Target = "host",
    threshold: options.Threshold = None,
    classes: options.Classes = None,
    out: Annotated[
        Path | None, typer.Option(help="A directory for copies with the boxes drawn.")
    ] = None,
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
    """Detect palms or other classes, in files or live from the drone's stream or a webcam.

    Example: midge detect photo.jpg --target gap8
    """
    from midge.camera.sources import Frame
    from midge.vision.detect_files import detect_files, detect_live_frames
    from midge.vision.drawing import draw_hands
    from midge.vision.frame_directories import LIVE_DIRECTORY_NAME
    from midge.vision.hands import PALM, HandDetector

    camera = live.select_camera(sources, stream, webcam, frames, bayer, upside_down, timeout)
    detector = HandDetector(model, target, threshold, classes=options.parse_classes(classes))
    names = list(detector.reported_classes.values())
    # `hands` is the result without --classes: the palms, or all boxes of a model that has none.
    hand_names = [PALM] if PALM in detector.class_names else names
    print_hands = partial(_print_hands, names=names, hand_names=hand_names, json=json)
    if not camera:
        failures = []

        def report_failure(error: Exception) -> None:
            print_error(str(error))
            failures.append(str(error))

        results = detect_files(detector, sources or [], out, overwrite, report_failure)
        for frame, hands in track_frame_progress(results, "Detecting", sources or []):
            print_hands(frame, hands)
        raise typer.Exit(2 if failures else 0)
    name = Path(stream or f"webcam {webcam}")
    with live.open_feed(camera, frames, view) as (live_frames, show_image):
        source_frames = (
            Frame(name, Path(LIVE_DIRECTORY_NAME), live_frame.number, live_frame.gray, live_frame)
            for live_frame in live_frames
        )
        for frame, hands in detect_live_frames(detector, source_frames, out, overwrite):
            print_hands(frame, hands)
            zoom = max(1, _VIEW_SIDE_PX // max(frame.pixels.shape))
            show_image(partial(draw_hands, frame.pixels, hands, zoom))


def _print_hands(
    frame: "Frame", hands: "Hands", names: list[str], hand_names: list[str], json: bool
) -> None:
    boxes, scores = hands.boxes.round(2).tolist(), hands.scores.round(4).tolist()
    detections = list(zip(boxes, scores, hands.classes, strict=True))
    if json:
        record = {
            "source": str(frame.path),
            "frame": frame.index,
            "age_ms": frame.live and round(1000 * frame.live.age_s()),
            "cycles": hands.cycles,
        }
        fields = {key: value for key, value in record.items() if value is not None}
        palms = [{"box": b, "score": s} for b, s, name in detections if name in hand_names]
        objects = [{"box": box, "score": score, "class": name} for box, score, name in detections]
        print_json(fields | {"hands": palms, "objects": objects})
    else:
        text = "; ".join(
            f"{name} {score:.2f} at {[round(x) for x in box]}" for box, score, name in detections
        )
        text = text or f"no {names[0] if len(names) == 1 else 'objects'}"
        frame_label = "" if frame.index is None else f", frame {frame.index}"
        cycles_label = f" ({hands.cycles:,} emulated cycles)" if hands.cycles else ""
        print(escape_control_characters(f"{frame.path}{frame_label}: {text}{cycles_label}"))
