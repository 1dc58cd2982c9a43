"""The configuration of one flight's pilot."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midge.camera.lens import HIMAX, Lens
from midge.core.errors import validate_choice
from midge.pilot.behaviour import DEFAULT_PRESET, Behaviour
from midge.pilot.native import CData, create_struct, ffi
from midge.pilot.parameters import validate_parameter_values
from midge.pilot.sources import load_pilot_library
from midge.vision.hands import read_class_names
from midge.vision.pretrained import model_path


@dataclass(frozen=True)
class PilotConfig:
    """What a `Pilot` starts from. `settings` and `parameters` may be changed until then."""

    behaviour: Behaviour
    law: str
    """The name of the preset whose controller flies."""
    settings: CData
    """A `pilot_config` of signals.h: the camera and the limits."""
    parameters: dict[str, Any]
    """A value for each of the behaviour's parameters."""


def create_camera(lens: Lens) -> CData:
    """Return `lens` as a `pilot_camera`."""
    optics = (sum(lens.focal_px) / 2, *lens.centre_px, *lens.distortion[:2])
    return create_struct("pilot_camera", [lens.width, lens.height, *optics])


def create_config(
    behaviour: Behaviour,
    law: str = DEFAULT_PRESET,
    lens: Lens = HIMAX,
    parameters: Mapping[str, Any] | None = None,
    is_streamed: bool = False,
    model: str | Path | None = None,
) -> PilotConfig:
    """Return the defaults of `behaviour` under the preset `law`, with `parameters` in their place.

    `is_streamed` selects the defaults for frames that come over WiFi. Class parameters refer to
    the classes of `model`, by default the declared one.
    """
    preset = behaviour.get_preset(law, "the law")
    library = load_pilot_library(behaviour)
    settings = library.pilot_defaults(ffi.NULL, create_camera(lens))
    settings.hover_height_m, settings.range_m = preset.hover_height_m, behaviour.range_m
    settings.faces_person = behaviour.faces_person
    values = {entry.name: entry.default for entry in behaviour.parameter_list}
    stream_values = behaviour.stream_parameters if is_streamed else {}
    class_entries = [entry for entry in behaviour.parameter_list if entry.class_name]
    path = model or behaviour.resolve_model(behaviour.model)
    names = read_class_names(model_path(path)) if class_entries else ()
    values |= {x.name: x.class_name for x in class_entries if x.class_name in names}
    for overrides in (stream_values, preset.parameters, parameters or {}):
        values |= validate_parameter_values(behaviour.parameter_list, overrides)
    for entry in class_entries:
        if isinstance(name := values[entry.name], str):
            values[entry.name] = names.index(validate_choice(name, names, f"--{entry.option}"))
    return PilotConfig(behaviour, law, settings, values)
