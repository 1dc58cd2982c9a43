"""The options of simulated flights, and how they become missions, metrics and reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from midge.core.errors import MidgeError, validate_choice
from midge.firmware.timing import Timing, compute_onboard_timing
from midge.pilot.behaviour import DEFAULT_PRESET, Behaviour
from midge.pilot.config import PilotConfig, create_config
from midge.pilot.limits import MAX_FLIGHT_S
from midge.pilot.loader import import_attribute, load_behaviour
from midge.pilot.parameters import list_parameters, validate_parameter_values
from midge.sim.default_report import create_default_report
from midge.sim.faults import validate_fault
from midge.sim.flight import Flight, Mission
from midge.sim.intervals import compute_bootstrap_interval, format_estimate
from midge.sim.report import Report
from midge.sim.scene import Scene
from midge.sim.wifi import STREAM_TIMINGS
from midge.sim.wind import MAX_WIND_MPS
from midge.sim.world import World
from midge.vision.perception import Perceiver

Metrics: TypeAlias = dict[str, Any]
_DEFAULT_SCENARIO = "room"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Flights of one behaviour in its declared scenarios, judged by its declared metrics.

    A subclass can replace any step. Its fields that `parameter` declares become options of `sim`.
    """

    behaviour: str
    """A name or a directory."""
    scenario: str = ""
    """By default, the first."""
    seconds: float = 20
    """Take-off and landing come on top."""
    seed: int = 0
    """The first flight's."""
    law: str = DEFAULT_PRESET
    model: str = ""
    """By default, the declared one."""
    rate: str = "onboard"
    fault: str | None = None
    wind_mps: float = 0
    """The mean speed."""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Replace the behaviour's defaults."""

    start_s: ClassVar[float] = 3.5
    """When `seconds` start to count."""
    end_margin_s: ClassVar[float] = 0
    """From their end to the landing."""
    published_timing: ClassVar[Timing | None] = None
    """The timing of the rate "paper"."""

    @classmethod
    def of(cls, preset: str, **options: Any) -> Self:
        """Return the plan of `preset`. `options` are fields or the behaviour's parameters.

        Options that are None are ignored.
        """
        options = {name: value for name, value in options.items() if value is not None}
        behaviour = load_behaviour(options.get("behaviour") or getattr(cls, "behaviour", ""))
        declared, field_names = behaviour.get_preset(preset), {x.name for x in fields(cls)}
        values: dict[str, Any] = {"law": preset, "rate": declared.rate}
        values["model"] = behaviour.resolve_model(declared.model)
        values["parameters"] = {k: v for k, v in options.items() if k not in field_names}
        values |= {name: value for name, value in options.items() if name in field_names}
        values["behaviour"] = behaviour.reference
        return cls(**values)

    def __post_init__(self) -> None:
        if not 0.1 <= self.seconds <= MAX_FLIGHT_S:
            raise MidgeError(f"--seconds must be from 0.1 to {MAX_FLIGHT_S}, not {self.seconds}")
        if not 0 <= self.wind_mps <= MAX_WIND_MPS:
            raise MidgeError(f"--wind must be from 0 to {MAX_WIND_MPS} m/s, not {self.wind_mps}")
        for option in list_parameters(type(self), only_declared=True):
            option.validate_value(getattr(self, option.name))
        validate_parameter_values(self.declaration.parameter_list, self.parameters)
        self.declaration.get_preset(self.law, "the law")
        rates = ["onboard", *STREAM_TIMINGS, *["paper"] * bool(self.published_timing)]
        validate_choice(self.rate, rates, "the rate")
        validate_fault(self.fault)
        scenarios = self.list_scenarios(self.declaration)
        scenario = validate_choice(self.scenario or scenarios[0], scenarios, "the scenario")
        object.__setattr__(self, "scenario", scenario)

    @cached_property
    def declaration(self) -> Behaviour:
        return load_behaviour(self.behaviour)

    @property
    def title(self) -> str:
        model_name = Path(self.model or self.declaration.model).name
        return f"Simulated flight: {self.scenario}, {self.law} law, {model_name}"

    @classmethod
    def list_scenarios(cls, behaviour: Behaviour) -> list[str]:
        """Return the names of `behaviour`'s scenarios, the default first."""
        return list(behaviour.scenarios) or [_DEFAULT_SCENARIO]

    @classmethod
    def create_report(cls, behaviour: Behaviour) -> Report:
        """Return the layout of the report of a flight of `behaviour`, simulated or replayed."""
        return create_default_report(behaviour)

    def to_json(self) -> dict[str, Any]:
        """Return the options as summary.json stores them, with every parameter's value."""
        values = {x.name: getattr(self, x.name) for x in fields(self) if x.name != "parameters"}
        return self.create_config().parameters | values | {"behaviour": self.declaration.name}

    def create_perceiver(self) -> Perceiver:
        """Return the compiled model, with the state of one flight."""
        return self.declaration.create_perceiver(self.model)

    def compute_timing(self) -> Timing:
        """Return the frame period and the delays of `rate`."""
        if self.rate == "onboard":
            payload_bytes = self.declaration.perception.payload_bytes
            return compute_onboard_timing(self.create_perceiver().network.cycles, payload_bytes)
        if self.published_timing and self.rate == "paper":
            return self.published_timing
        return STREAM_TIMINGS[self.rate]

    def create_config(self) -> PilotConfig:
        """Return the pilot's configuration: the defaults of a real flight, with `parameters`."""
        is_streamed = self.rate in STREAM_TIMINGS
        return create_config(
            self.declaration,
            self.law,
            parameters=self.parameters,
            is_streamed=is_streamed,
            model=self.model,
        )

    def create_world(self, rng: np.random.Generator) -> World:
        """Return the world of `scenario`, drawn with `rng`."""
        scene = Scene(rng, self.declaration.directory)
        if fill_scene := self.declaration.scenarios.get(self.scenario):
            fill_scene(scene, rng)
        else:
            scene.add_furnished_room()
        return scene.build_world()

    def create_served_world(self, rng: np.random.Generator, is_height_limited: bool) -> World:
        """Return the world for `sim serve`, where the drone may take off at any time or never.

        `is_height_limited` is whether it has stock firmware, with which it stays under 1 m.
        """
        return self.create_world(rng)

    def create_mission(self, rng: np.random.Generator) -> Mission:
        """Return one flight's world, pilot and timing, drawn with `rng`."""
        perceiver, config = self.create_perceiver(), self.create_config()
        config.settings.score_threshold = perceiver.threshold
        return Mission(
            self.create_world(rng),
            config,
            perceiver.perceive,
            self.compute_timing(),
            self.start_s + self.seconds + self.end_margin_s,
            self.fault,
            self.start_s + self.seconds / 2,
            self.wind_mps,
        )

    def compute_metrics(self, mission: Mission, flight: Flight) -> Metrics:
        """Return the metrics of `flight`, beyond its Outcome. One that is not finite is None."""
        values = {name: metric(flight.log) for name, metric in self.declaration.metrics.items()}
        return {name: _to_finite_float(name, value) for name, value in values.items()}

    def summarize_flights(self, flights: Sequence[Metrics]) -> Metrics:
        """Return each metric's mean over `flights`, and its confidence interval as NAME_ci."""
        summary: Metrics = {}
        for name in self.declaration.metrics:
            values = [flight[name] for flight in flights if flight[name] is not None]
            summary[name] = float(np.mean(values)) if values else None
            summary[f"{name}_ci"] = compute_bootstrap_interval(values)
        return summary

    def format_summary(self, summary: Metrics) -> list[str]:
        """Return the lines that `sim` prints for the behaviour's own metrics in `summary`."""
        return [
            f"{name}: {format_estimate(summary[name], summary[f'{name}_ci'], '{:.3g}')}"
            for name in self.declaration.metrics
        ]


def load_plan_type(behaviour: Behaviour) -> type[Plan]:
    """Return the subclass of Plan that `behaviour` declares, or else Plan."""
    return import_attribute(behaviour.directory, behaviour.plan) if behaviour.plan else Plan


def create_plan(behaviour: str | Path, preset: str = DEFAULT_PRESET, **options: Any) -> Plan:
    """Return a plan for `behaviour`, a name or a directory. `options` are those of `Plan.of`."""
    return load_plan_type(load_behaviour(behaviour)).of(preset, behaviour=behaviour, **options)


def _to_finite_float(name: str, value: Any) -> float | None:
    if value is not None and (np.ndim(value) or not np.isreal(value) or isinstance(value, str)):
        raise MidgeError(f"the metric {name} must return one number or None, not {value!r:.60}")
    return float(value) if value is not None and np.isfinite(value) else None
