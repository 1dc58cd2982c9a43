"""The declaration of a behaviour: its perception, controller, parameters and scenarios."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from midge.core.errors import MidgeError, validate_choice
from midge.pilot.native import constants
from midge.pilot.parameters import Parameter, list_parameters, validate_c_parameter
from midge.pilot.python_controller import Controller
from midge.vision.perception import Perceiver, Perception
from midge.vision.pretrained import list_pretrained_names, model_path

DEFAULT_PRESET = "midge"
BUILTIN_DIRECTORY = Path(__file__).parents[1] / "behaviours"
_MAX_PRESET_COUNT = 8
RESERVED_NAMES = frozenset(
    """bayer behaviour check echo fault fly height height_m help json law lens mediapipe min_snr_db
    model out overwrite parameters preset rate record runs scenario seconds seed stays_grounded
    stream tethered upside_down uri version video view wind wind_mps""".split()  # noqa: SIM905
)
"""The options, keywords and firmware parameters that every behaviour has."""
_PILOT_COLUMNS = (
    *("time_s", "phase", "own_estimate_m", "setpoint_m", "setpoint_mps", "delay_ms"),
    *("drone_m", "angles_rad"),
)


@dataclass(frozen=True)
class NoParameters:
    """The parameters of a behaviour that declares none."""


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Another system for the same task, to compare with in the simulator."""

    controller: str | type[Controller]
    model: str
    hover_height_m: float
    rate: str = "onboard"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Replace the defaults while this preset's controller flies."""


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """What `behaviour.py` assigns to `BEHAVIOUR`. docs/behaviours.md describes each field."""

    name: str
    """Starts the generated C names, and identifies the behaviour in recordings."""
    perception: Perception
    controller: str | type[Controller]
    """The name of a `pilot_controller` in `sources`, or a subclass of `Controller`."""
    description: str = ""
    model: str = "model.onnx"
    """A path from the behaviour's directory, or a shipped model's name."""
    sources: Sequence[str] = ("*.c", "*.h")
    """Glob patterns of the controller's files."""
    parameters: type = NoParameters
    stream_parameters: Mapping[str, Any] = field(default_factory=dict)
    """Replace the defaults when frames come over WiFi."""
    log_columns: Mapping[str, int] = field(default_factory=dict)
    """The name of each value that the controller reports, and its length: 1 or 3."""
    hover_height_m: float = 1.0
    range_m: float = 3.0
    """The geofence's radius around the start."""
    faces_person: bool = True
    """Whether a landing backs away from what the camera faces."""
    scenarios: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    """Each function takes a `Scene` and a NumPy generator, and fills the scene."""
    metrics: Mapping[str, Callable[..., float | None]] = field(default_factory=dict)
    """Each function takes a simulated flight's log."""
    plan: str | None = None
    """As "module:Class", a subclass of `Plan` in this directory. Only the simulator imports it."""
    presets: Mapping[str, Preset] = field(default_factory=dict)
    directory: Path = Path()
    """Set by `load_behaviour`."""

    def __post_init__(self) -> None:
        if not isinstance(self.perception, Perception):
            raise MidgeError("perception must be NetworkOutputs(...), Boxes() or FlowVectors()")
        if not 0.3 <= self.hover_height_m <= 2 or not 0 < self.range_m < 100:
            raise MidgeError(
                "hover_height_m must be from 0.3 to 2, and range_m above 0 and under 100; got "
                f"{self.hover_height_m} and {self.range_m}"
            )
        if len(self.all_presets) > _MAX_PRESET_COUNT:
            raise MidgeError(f"a behaviour may have at most {_MAX_PRESET_COUNT - 1} presets")
        self._validate_parameters()
        self._validate_c_names()
        self._validate_log_columns()

    def __reduce__(self) -> tuple[Callable[[str], "Behaviour"], tuple[str]]:
        """Let another process load the behaviour from its directory."""
        from midge.pilot.loader import load_behaviour

        return load_behaviour, (self.reference,)

    @property
    def is_builtin(self) -> bool:
        return self.directory.parent == BUILTIN_DIRECTORY and self.directory.name == self.name

    @property
    def reference(self) -> str:
        """The argument with which `load_behaviour` returns this behaviour."""
        return self.name if self.is_builtin else str(self.directory)

    @property
    def all_presets(self) -> dict[str, Preset]:
        """The behaviour's own system as DEFAULT_PRESET, followed by `presets`."""
        default = Preset(
            controller=self.controller, model=self.model, hover_height_m=self.hover_height_m
        )
        return {DEFAULT_PRESET: default, **self.presets}

    @cached_property
    def parameter_list(self) -> list[Parameter]:
        return list_parameters(self.parameters)

    @cached_property
    def log_slices(self) -> dict[str, slice]:
        """For each of `log_columns`, its indices among a controller's status values."""
        bounds = pairwise(accumulate(self.log_columns.values(), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.log_columns, bounds, strict=True)}

    def get_preset(self, name: str, description: str = "the preset") -> Preset:
        """Return the preset `name`. `description` names the choice in the error."""
        return self.all_presets[validate_choice(name, self.all_presets, description)]

    def resolve_model(self, name: str) -> str:
        """Return the declared model `name` as a shipped name, or else as an absolute path."""
        path = self.directory / name
        return name if name in list_pretrained_names() and not path.exists() else str(path)

    def create_perceiver(self, model: str | Path | None = None) -> Perceiver:
        """Compile `model`, by default the declared one, and return a perceiver for one flight."""
        path = model_path(model or self.resolve_model(self.model))
        return self.perception.create_perceiver(path, self.directory)

    def _validate_c_names(self) -> None:
        controllers = [preset.controller for preset in self.all_presets.values()]
        classes = [x for x in controllers if isinstance(x, type) and issubclass(x, Controller)]
        fields = [entry.name for entry in self.parameter_list]
        names = [self.name, *self.log_columns, *fields]
        for name in names + [x for x in controllers if x not in classes]:
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                raise MidgeError(
                    f"{name!r} must be a C identifier that starts with a letter"
                    + " or a subclass of midge.Controller" * (name in controllers)
                )

    def _validate_parameters(self) -> None:
        if not (isinstance(self.parameters, type) and is_dataclass(self.parameters)):
            raise MidgeError(f"parameters must be a dataclass, not {self.parameters!r}")
        if len(self.parameter_list) > constants.PILOT_MAX_PARAMETERS:
            raise MidgeError(f"at most {constants.PILOT_MAX_PARAMETERS} parameters are allowed")
        counts = Counter(RESERVED_NAMES)
        for entry in self.parameter_list:
            validate_c_parameter(entry)
            counts.update({entry.name, entry.option.replace("-", "_"), entry.firmware_name})
        name, count = counts.most_common(1)[0]
        if count > 1:
            raise MidgeError(f"the parameter name {name} is taken by midge or by another parameter")

    def _validate_log_columns(self) -> None:
        lengths = list(self.log_columns.values())
        if not set(lengths) <= {1, 3} or sum(lengths) > constants.PILOT_MAX_LOG_VALUES:
            raise MidgeError(
                "each of log_columns must have length 1 or 3, with at most "
                f"{constants.PILOT_MAX_LOG_VALUES} values in all; got {lengths}"
            )
        if taken := [name for name in self.log_columns if name in _PILOT_COLUMNS]:
            raise MidgeError(f"the log column {taken[0]} is taken by midge")
