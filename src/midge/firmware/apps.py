"""The sources of both on-board apps: midge's C, a behaviour, and generated headers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from midge.camera.lens import HIMAX, HIMAX_FIRST_ROW, Lens
from midge.camera.sensor import get_crop_margin_px
from midge.compiler.ir.tensor import round_up
from midge.compiler.network import Network
from midge.core.cache import compute_digest
from midge.core.errors import MidgeError
from midge.firmware import self_test
from midge.firmware.messages import MAX_CLASS_PARAMETERS, DeckOptics
from midge.firmware.sources import list_included_headers, read_c_files
from midge.firmware.timing import OnboardTiming, compute_onboard_timing
from midge.gap8.chip import CLUSTER_HZ
from midge.pilot.behaviour import Behaviour
from midge.pilot.config import PilotConfig, create_config
from midge.pilot.loader import list_builtin_names, load_behaviour
from midge.pilot.sources import Files, add_behaviour_sources, build_library, read_pilot_sources
from midge.vision.percepts import MIN_GAP_MS, RING_FRAMES

SETTINGS_COMMENT = "/* Written by midge export. Both chips' apps must come from one export. */"
_SETTINGS_HEADER = "midge_settings.h"
_PARAMETER_TYPES = {
    float: "float, PARAM_FLOAT",
    int: "int32_t, PARAM_INT32",
    bool: "uint8_t, PARAM_UINT8",
}


@dataclass(frozen=True)
class Apps:
    """The GAP8's and the STM32's apps for one behaviour."""

    network: Network
    config: PilotConfig

    @classmethod
    def of(
        cls,
        behaviour: str | Path,
        model: str | Path | None = None,
        lens: Lens = HIMAX,
        **parameters: Any,
    ) -> "Apps":
        """Return the apps of `behaviour`, a name or a directory, for a camera with `lens`.

        `model` and `parameters` replace the declared ones, unless they are None.
        """
        declaration = load_behaviour(behaviour)
        validate_exportable(declaration)
        config = create_config(
            declaration, lens=move_to_middle_window(lens), parameters=parameters, model=model
        )
        perceiver = declaration.create_perceiver(model)
        config.settings.score_threshold = perceiver.threshold
        return cls(perceiver.network, config)

    @property
    def timing(self) -> OnboardTiming:
        payload_bytes = self.config.behaviour.perception.payload_bytes
        return compute_onboard_timing(self.network.cycles, payload_bytes)

    def generate_gap8_files(self, back_end: str = "pmsis") -> Files:
        """Return the GAP8 app's own sources with `back_end`, "pmsis" or "bare"."""
        logic = read_c_files(".") | read_c_files("gap8")
        return logic | read_c_files(f"gap8/{back_end}") | self._generate_settings()

    def generate_stm32_files(self) -> Files:
        """Return the STM32 app's sources. The GAP8 sends it all that depends on the model."""
        behaviours = _list_app_behaviours(self.config.behaviour)
        table = _generate_behaviour_table(behaviours, self.config.parameters)
        nominal = get_optics(create_config(behaviours[0]))
        values = {
            "BEHAVIOUR_ID": f"{compute_behaviour_id(self.config.behaviour):#010x}u",
            "FRAME_SIZE": f"{HIMAX.width}, {HIMAX.height}",
            "NOMINAL_OPTICS": f"{{{_format_floats(*nominal)}}}",
        }
        return _collect_stm32_sources(behaviours, table, _format_settings(values))

    def _generate_settings(self) -> Files:
        behaviour, network = self.config.behaviour, self.network
        port_bytes = (str(port.byte_count) for port in network.inputs + network.outputs)
        indices = [self.config.parameters[name] for name in list_class_parameters(behaviour)]
        values = {
            "CLASS_INDICES": f"{{{', '.join(map(str, indices or [0]))}}}",
            "BEHAVIOUR_ID": f"{compute_behaviour_id(behaviour):#010x}u",
            "KIND": f"MESSAGE_{behaviour.perception.kind.name}",
            "PERCEPT_BYTES": behaviour.perception.payload_bytes,
            "CAMERA_HZ": self.timing.camera_hz,
            "CLUSTER_HZ": CLUSTER_HZ,
            "EMULATED_CYCLES": network.cycles,
            "SELF_TEST_MULTIPLIER": f"{self_test.MULTIPLIER}u",
            "SELF_TEST_CHECKSUMS": self_test.format_checksums(network),
            "INPUT_COUNT": len(network.inputs),
            "PORT_BYTES": f"{{{', '.join(port_bytes)}}}",
            "PORT_HEAP_BYTES": _count_port_heap_bytes(network),
            "RING_FRAMES": RING_FRAMES,
            "MIN_GAP_MS": MIN_GAP_MS,
            "OPTICS": f"{{{_format_floats(*get_optics(self.config))}}}",
        }
        return _format_settings(values)


def get_optics(config: PilotConfig) -> DeckOptics:
    """Return the lens and the score threshold of `config`."""
    camera, threshold = config.settings.camera, config.settings.score_threshold
    return DeckOptics(
        camera.focal_px, camera.centre_x_px, camera.centre_y_px, camera.k1, camera.k2, threshold
    )


def list_class_parameters(behaviour: Behaviour) -> list[str]:
    """Return the names of the class parameters of `behaviour`, in the status message's order."""
    return [entry.name for entry in behaviour.parameter_list if entry.class_name]


def _count_port_heap_bytes(network: Network) -> int:
    """Return what perceive.c allocates: each output, and a flow network's levels for a ring."""
    sizes = [round_up(port.byte_count) for port in network.outputs]
    first_level = len(sizes) - (len(network.inputs) - 1)
    return sum(sizes[:first_level]) + RING_FRAMES * sum(sizes[first_level:])


def validate_exportable(behaviour: Behaviour) -> None:
    """Raise MidgeError unless the controller of `behaviour` is C that builds."""
    if not isinstance(behaviour.controller, str):
        raise MidgeError(
            f"the controller of {behaviour.name} is a Python class, which cannot run on the drone: "
            "port it to C, or fly it by --stream with stock firmware"
        )
    if len(list_class_parameters(behaviour)) > MAX_CLASS_PARAMETERS:
        raise MidgeError(
            f"{behaviour.name} has over {MAX_CLASS_PARAMETERS} parameters with a class_name, which "
            "the GAP8's status cannot carry"
        )
    build_library(behaviour)


def compute_behaviour_id(behaviour: Behaviour) -> int:
    """Return 32 bits of a digest of all that the STM32's app runs for `behaviour`.

    It covers the sources and the declaration, but not the model, the lens or exported values.
    """
    behaviours = _list_app_behaviours(behaviour)
    files = _collect_stm32_sources(behaviours, _generate_behaviour_table(behaviours, {}), {})
    return int(compute_digest(*files, *files.values())[:8], 16)


def _list_app_behaviours(behaviour: Behaviour) -> list[Behaviour]:
    """Return the behaviours in the STM32 app of `behaviour`: one app flies all of midge's own."""
    if not behaviour.is_builtin:
        return [behaviour]
    return [load_behaviour(name) for name in sorted(list_builtin_names())]


def _format_settings(values: Mapping[str, object]) -> Files:
    lines = [SETTINGS_COMMENT, *(f"#define MIDGE_{key} {value}" for key, value in values.items())]
    return {_SETTINGS_HEADER: "\n".join([*lines, ""]).encode()}


def _collect_stm32_sources(behaviours: list[Behaviour], table: str, settings: Files) -> Files:
    files = read_c_files(".") | read_c_files("stm32") | read_pilot_sources() | settings
    files["midge_behaviours.h"] = table.encode()
    firmware_headers = set(list_included_headers("stm32")) - {*files, _SETTINGS_HEADER}
    for behaviour in behaviours:
        files = add_behaviour_sources(files, behaviour)
        if shadowed := sorted(files.keys() & firmware_headers):
            raise MidgeError(
                f"{behaviour.directory / shadowed[0]} would shadow the Crazyflie firmware's header "
                "of that name: rename it"
            )
    return files


def _generate_behaviour_table(behaviours: list[Behaviour], initial_values: dict[str, Any]) -> str:
    """Return the header from which midge.c declares the behaviours and their parameters."""
    entries = [
        f"{{MESSAGE_{x.perception.kind.name}, {x.perception.payload_bytes}, &{x.controller}, "
        f"{_format_floats(x.hover_height_m, x.range_m)}, {x.faces_person:d}}},"
        for x in behaviours
    ]
    parameter_rows = list(_format_parameter_rows(behaviours, initial_values))
    lines = [
        SETTINGS_COMMENT,
        *(f'#include "{behaviour.name}_behaviour.h"' for behaviour in behaviours),
        " \\\n    ".join(["#define MIDGE_BEHAVIOURS", *entries]),
        "/* Behaviour, struct, member, name, types, initial value, default, limits, class slot. */",
        " \\\n    ".join(["#define MIDGE_PARAMETERS(X)", *parameter_rows]),
    ]
    return "".join(f"{line}\n" for line in lines)


def _format_parameter_rows(
    behaviours: list[Behaviour], initial_values: dict[str, Any]
) -> Iterator[str]:
    for index, behaviour in enumerate(behaviours):
        for entry in behaviour.parameter_list:
            slot = list_class_parameters(behaviour).index(entry.name) if entry.class_name else -1
            initial = initial_values.get(entry.name, entry.default) if slot < 0 else entry.default
            numbers = _format_floats(initial, entry.default, *entry.limits)
            yield (
                f"X({index}, {behaviour.name}_parameters, {entry.name}, {entry.firmware_name}, "
                f"{_PARAMETER_TYPES[entry.type]}, {numbers}, {slot})"
            )


def move_to_middle_window(lens: Lens) -> Lens:
    """Return `lens` for the sensor's middle rows.

    For a 4:3 lens without `is_centred`, the window whose nominal centre is nearer is assumed.
    """
    whole = lens.restore_margin(get_crop_margin_px(lens.width, lens.height))
    scaled = whole.resized(HIMAX.width, round(whole.height * HIMAX.width / whole.width))
    if not HIMAX.height <= scaled.height <= HIMAX.width:
        raise MidgeError(
            f"a lens calibrated at {lens.width}x{lens.height} is not the AI-deck's: "
            "its aspect ratio must be from 4:3 to square"
        )
    x_px, y_px = scaled.centre_px
    if scaled.height > HIMAX.height:  # The sensor has no window of this height.
        y_px -= HIMAX_FIRST_ROW
    elif not lens.is_centred:
        y_px = min(y_px, y_px - HIMAX_FIRST_ROW, key=lambda row: abs(row - HIMAX.height / 2))
    return replace(scaled, height=HIMAX.height, centre_px=(x_px, y_px), is_centred=True)


def _format_floats(*values: float) -> str:
    """Return `values` as C literals, with enough digits to give the nearest float exactly."""
    return ", ".join(f"{float(np.float32(value)):#.9g}f" for value in values)
