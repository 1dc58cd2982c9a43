"""A behaviour's parameters: one dataclass gives the C struct, the options and the firmware's."""

import dataclasses
import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_type_hints

from midge.core.errors import MidgeError, validate_choice

_STRUCT_CODES = {float: "f", int: "i", bool: "?"}
_WIDEST_LIMITS = {float: (-1e30, 1e30), int: (-(2**24), 2**24), bool: (0, 1)}
"""Integers stay within what a float holds exactly, as the STM32 app limits them as floats."""


def parameter(
    default: float | None,
    help: str = "",
    *,
    limits: tuple[float, float] | None = None,
    option: str | None = None,
    firmware_name: str | None = None,
    class_name: str | None = None,
) -> Any:
    """Declare a dataclass field with its `help` text and its inclusive `limits`.

    `option` (without dashes) and `firmware_name` replace the names that the field's own gives.
    `default` is valid even outside the limits, so it can stand for "unknown". With `class_name`,
    the value is the index of a detector's class, and is given by name. It defaults to the index of
    `class_name` if the model has that class.
    """
    details = {"help": help, "limits": limits, "option": option, "firmware_name": firmware_name}
    return dataclasses.field(default=default, metadata={"midge": details | {"class": class_name}})


@dataclass(frozen=True)
class Parameter:
    """One field of a dataclass of parameters."""

    name: str
    type: type
    default: Any
    help: str
    limits: tuple[float, float]
    option: str
    firmware_name: str
    class_name: str | None = None

    def validate_value(self, value: Any) -> Any:
        """Return `value` as this type. Raises MidgeError if it is outside the limits."""
        if isinstance(value, str) and (self.class_name or self.type is str):
            return value
        low, high = self.limits
        if value != self.default and not (low <= value <= high and self.type(value) == value):
            raise MidgeError(f"--{self.option} must be from {low:g} to {high:g}, not {value}")
        return value if value is None else self.type(value)


def list_parameters(dataclass_type: type, only_declared: bool = False) -> list[Parameter]:
    """Return the fields of `dataclass_type`; with `only_declared`, those made by `parameter`."""
    annotations, parameters = get_type_hints(dataclass_type), []
    for field in dataclasses.fields(dataclass_type):
        details = field.metadata.get("midge", {})
        if only_declared and not details:
            continue
        value_type = next(iter(get_args(annotations[field.name])), annotations[field.name])
        is_text_option = only_declared and value_type is str
        if (
            not (value_type in _STRUCT_CODES or is_text_option)
            or field.default is dataclasses.MISSING
        ):
            raise MidgeError(
                f"the parameter {field.name} must be a float, an int or a bool with a default"
            )
        parameters.append(
            Parameter(
                field.name,
                value_type,
                field.default,
                details.get("help", ""),
                details.get("limits") or _WIDEST_LIMITS.get(value_type, (0, 0)),
                details.get("option") or field.name.replace("_", "-"),
                details.get("firmware_name") or field.name,
                details.get("class"),
            )
        )
    return parameters


def validate_parameter_values(
    parameters: list[Parameter], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `values` without those that are None, each checked against `parameters`."""
    by_name = {entry.name: entry for entry in parameters}
    return {
        name: by_name[validate_choice(name, by_name, "the parameter")].validate_value(value)
        for name, value in values.items()
        if value is not None
    }


def validate_c_parameter(entry: Parameter) -> None:
    """Raise MidgeError unless `entry` can be a member of a C struct and a firmware parameter."""
    numbers = [entry.default, *entry.limits]
    if not all(isinstance(x, int | float) and math.isfinite(x) for x in numbers):
        raise MidgeError(f"the parameter {entry.name} needs a finite default and finite limits")
    # The firmware asserts at boot that a group's and a parameter's names fit one radio packet.
    if not re.fullmatch(r"[A-Za-z]\w{0,18}", entry.firmware_name, re.ASCII):
        raise MidgeError(
            f"the parameter {entry.name} needs a firmware_name of at most 19 letters, digits and "
            f"underscores, not {entry.firmware_name!r}"
        )


def pack_parameters(parameters: list[Parameter], values: Mapping[str, Any]) -> bytes:
    """Return the C struct of `parameters`, filled with `values`."""
    codes = "".join(_STRUCT_CODES[entry.type] for entry in parameters)
    return struct.pack(codes, *(values[entry.name] for entry in parameters))
