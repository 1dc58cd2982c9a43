"""A behaviour that keeps a lamp straight ahead. See also midge's docs/behaviours.md.

Try it: midge sim DIRECTORY --out runs/template
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import midge


# Each parameter is a member of template_parameters in C, an option of sim, fly and export, and a
# parameter of the drone's firmware.
@dataclass(frozen=True)
class Parameters:
    gain: float = midge.parameter(2.0, "Sideways m/s for each unit of offset.", limits=(0, 5))
    max_speed_mps: float = midge.parameter(0.6, "The highest speed.", limits=(0.1, 2))


def add_moving_lamp(scene: "midge.Scene", rng: np.random.Generator) -> None:
    """Fill `scene`. Draw what should differ between flights from `rng`, which the seed sets."""
    amplitude_m = rng.uniform(0.5, 0.8)
    scene.add_room(albedo=0.2)
    # A position may be a function of the time. A name adds it to the log, here as lamp_m.
    scene.add_sphere(
        0.15, lambda time_s: (1.5, amplitude_m * np.sin(time_s / 2), 1.0), albedo=4, name="lamp"
    )


def compute_error_m(log: dict[str, NDArray[np.float64]]) -> float | None:
    """Return the mean sideways distance from the lamp. `log` has the true state, every 20 ms."""
    errors_m = np.abs(log["drone_m"] - log["lamp_m"])[log["phase"] == midge.Phase.FOLLOWING, 1]
    return float(errors_m.mean()) if len(errors_m) else None


BEHAVIOUR = midge.Behaviour(
    name="template",
    description="Take off, keep a lamp straight ahead, and land.",
    # This model gives the mean brightness of nine vertical strips. To use your own, replace the
    # file and say how it was trained: its number of outputs, the crop of the 162x122 frame,
    # pixel_range, mean and std. A float model also needs calibration="frames", a directory of
    # camera frames beside this file.
    model="model.onnx",
    perception=midge.NetworkOutputs(output_count=9, crop=(0, 41, 162, 40)),
    # The pilot_controller in controller.c. To prototype, give a subclass of midge.Controller.
    controller="template_controller",
    parameters=Parameters,
    # What the controller reports, for the log and the report.
    log_columns={"offset": 1},
    hover_height_m=1.0,
    scenarios={"lamp": add_moving_lamp},
    metrics={"error_m": compute_error_m},
)
