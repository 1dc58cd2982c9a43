"""The part of a network's C header that describes one input or output."""

import textwrap

from midge.compiler.ir.ports import Port
from midge.compiler.ir.tensor import ElementParams
from midge.compiler.source import format_comment

_VALUE = """
static inline float {function}_value(const uint8_t *port, int pixel, int channel) {{
    return ({element} - {zero_point}) * {scale};
}}"""
_ELEMENTS = {
    8: "port[pixel * {macro}_PIXEL_BYTES + channel]",
    16: "((const uint16_t *)(port + pixel * {macro}_PIXEL_BYTES))[channel]",
}
_ELEMENT_PARAMS = """
static inline int {function}_unit(int pixel, int channel) {{
    static const {index_type}_t units[] = {{
{indices}
    }};
    return units[pixel * {pixel_stride} + channel * {channel_stride}];
}}
static inline int {function}_zero(int pixel, int channel) {{
    static const uint8_t zero_points[] = {{{zero_points}}};
    return zero_points[{function}_unit(pixel, channel)];
}}
static inline float {function}_scale(int pixel, int channel) {{
    static const float scales[] = {{{scales}}};
    return scales[{function}_unit(pixel, channel)];
}}"""


def format_port(port: Port, network_name: str, role: str, index: int) -> str:
    """Return the macros and functions of `port`. `role` is "input" or "output"."""
    function = f"{network_name}_{role}{index}"
    macro, params = function.upper(), port.element_params
    values: dict[str, object] = {
        "BYTES": port.byte_count,
        "BITS": port.bits,
        "CHANNEL_AXIS": port.channel_axis,
        "CHANNELS": port.channels,
        "PIXELS": port.byte_count // port.pixel_bytes,
        "PIXEL_BYTES": port.pixel_bytes,
    }
    if params:
        zero_point, scale = (f"{function}_{word}(pixel, channel)" for word in ("zero", "scale"))
    else:
        values |= {"SCALE": f"{port.scale:.9e}f", "ZERO": port.zero_point}
        zero_point, scale = f"{macro}_ZERO", f"{macro}_SCALE"
    text = format_comment(f"{port.name}, of shape {'x'.join(map(str, port.shape))}")
    text += "".join(f"\n#define {macro}_{name} {value}" for name, value in values.items())
    if params:
        text += _format_element_params(params, function)
    if role == "output":
        element = _ELEMENTS[port.bits].format(macro=macro)
        text += _VALUE.format(
            function=function, element=element, zero_point=zero_point, scale=scale
        )
    return text


def _format_element_params(params: ElementParams, function: str) -> str:
    table = params.index_table
    pixel_count, channel_count = table.shape
    indices = textwrap.fill(", ".join(map(str, table.ravel())), 92)
    return _ELEMENT_PARAMS.format(
        function=function,
        index_type=table.dtype.name,
        indices=textwrap.indent(indices, " " * 8),
        pixel_stride=channel_count if pixel_count > 1 else 0,
        channel_stride=int(channel_count > 1),
        zero_points=", ".join(map(str, params.zero_points)),
        scales=", ".join(f"{scale:.9e}f" for scale in params.scales),
    )
