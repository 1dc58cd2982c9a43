from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from midge.cli import flight_options, options
from midge.cli.output import print_json


def run_command(
    sources: Annotated[
        list[Path], Argument(help="The drone's frames: images, directories or videos.")
    ],
    distance: Annotated[float, Option(help="From the lens to the palm, in metres.")] = 0.5,
    lens: flight_options.LensFile = None,
    model: options.NamedModel = "hand",
    json: options.Json = False,
) -> None:
    """Measure your open palm, from which the drone estimates its distance.

    Example: midge hand-size scenes/my-palm --distance 0.5
    """
    from midge.behaviours.follow.hand_size import measure_hand
    from midge.camera.lens import HIMAX
    from midge.camera.lens_file import read_lens
    from midge.camera.sources import iter_frames
    from midge.vision.hands import HandDetector

    frames = (frame.pixels for frame in iter_frames(sources))
    diagonal_m = measure_hand(
        frames, HandDetector(model), read_lens(lens) if lens else HIMAX, distance
    )
    if json:
        print_json({"hand_diagonal_m": round(diagonal_m, 4)})
    else:
        print(f"Hand size: {diagonal_m:.3f} m, as the diagonal of its box")
