"""Options of the commands that connect to a drone or export for one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from midge.firmware.apps import Apps

Behaviour = Annotated[str, Argument(help="follow, avoid or a behaviour's directory.")]
Uri = Annotated[str, Option(help="The drone, such as radio://0/80/2M/E7E7E7E7E7.")]
Model = Annotated[
    str | None,
    Option(help="An ONNX file, a training run's directory or a name. Default: the behaviour's."),
]
LensFile = Annotated[
    Path | None,
    Option(help="From midge calibrate, or OpenCV's or ROS's YAML. Default: a nominal Himax."),
]
MinSnrDb = Annotated[
    float | None,
    Option(
        help="Refuse an output with a lower signal-to-noise ratio. Default: 10, or as declared."
    ),
]


def load_apps(behaviour: str, model: str | None, lens: Path | None, **parameters: Any) -> "Apps":
    """Return the on-board apps of `behaviour`, with `model`, the file `lens` and `parameters`."""
    from midge.camera.lens import HIMAX
    from midge.camera.lens_file import read_lens
    from midge.firmware.apps import Apps

    return Apps.of(behaviour, model, read_lens(lens) if lens else HIMAX, **parameters)
