"""The C source that the host and the GAP8 share: kernels, and the script that calls them."""

import re
import struct
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from midge.compiler.ir.layer import Kernel, Layer
from midge.compiler.ir.tensor import Tensor

L1, ARENA, CONSTANTS, FIRST_PORT = range(4)
"""The regions of c/runtime.h."""
STEP_HEADER = struct.Struct("<6H4B4I")
OPERANDS = ("out", "table", "weights", "scratch")


@dataclass(frozen=True)
class Call:
    """A call of the function `kernel`, for `rows` and channel `groups` of the layer `layer`."""

    kernel: str
    layer: int
    rows: range
    groups: range
    is_last: bool = False
    """Whether it completes these rows of the channels that L1 holds."""
    repeated_row_count: int = 0
    """How many of the first `rows` an earlier call has computed too."""


def encode_reference(region: int, offset: int) -> int:
    """Return the script's encoding of the byte `offset` in the memory `region`."""
    return offset * 32 + region


def read_c_file(name: str) -> str:
    """Return the text of the file `name` in the package's c directory."""
    return (files("midge.compiler") / "c" / name).read_text()


def format_comment(text: str) -> str:
    """Return `text` as a sanitized C comment. Names from a model reach C only through this."""
    return f"/* {re.sub(r'[^A-Za-z0-9_./, -]', '_', text)[:80]} */"


class KernelRegistry:
    """The kernel functions of a network. Layers with identical code share one."""

    def __init__(self, predefined: Iterable[str] = ()) -> None:
        self.names = list(predefined)
        self._names: dict[str, str] = {}
        self._definitions: list[str] = []

    def register_kernel(self, layer: Layer, kernel: Kernel) -> str:
        """Add the function for `kernel` of `layer` if it is new, and return its name."""
        body = textwrap.indent(_format_body(layer, kernel), "    ")
        if body not in self._names:
            name = self._names[body] = f"{layer.kind.lower()}_{len(self._names)}"
            self.names.append(name)
            self._definitions += [
                helper for helper in kernel.helpers if helper not in self._definitions
            ]
            # With `cold`, clang optimizes for size, and makes no copies of a body's assembly.
            attribute = "__attribute__((cold)) " * ("register uintptr_t" in kernel.body)
            parameters = "const step *s, uint8_t *const *regions, unsigned core, unsigned third"
            signature = f"static {attribute}void {name}({parameters})"
            self._definitions.append(f"{format_comment(layer.name)}\n{signature} {{\n{body}\n}}\n")
        return self._names[body]

    @property
    def text(self) -> str:
        return "\n".join(self._definitions)


def encode_step_header(
    kernels: KernelRegistry,
    call: Call,
    reference_count: int,
    *,
    is_last: bool,
    transfer_count: int = 0,
    is_split: bool = False,
    delay_cycles: int = 0,
    copy_count: int = 0,
    strides: int = 0,
) -> bytes:
    """Return the fields before `items` of `struct step` in c/runtime.h, for `call`."""
    kernel_number = kernels.names.index(call.kernel)
    return STEP_HEADER.pack(
        *(call.rows.start, len(call.rows), call.groups.start, len(call.groups)),
        *(kernel_number, delay_cycles, transfer_count, reference_count, call.repeated_row_count),
        is_last | call.is_last << 1 | is_split << 2,
        *(call.layer, -(-(2**31) // len(call.groups)), copy_count, strides),
    )


def format_tables(
    kernels: KernelRegistry, layer_kernels: Iterable[tuple[Layer, Kernel, int]]
) -> str:
    """Return the runtime's tables for `kernels`. Constants are in constants.bin.

    `layer_kernels` are each layer, its kernel, and its channels in a slice or 0.
    """
    shapes = []
    for layer, kernel, slice_channels in layer_kernels:
        output = layer.output
        byte_count = output.channels * output.quantization.bits // 8
        sizes = [
            layer.row_count,
            *output.shape[:2],
            byte_count,
            slice_channels or byte_count,
        ]
        sizes += [output.row_bytes, output.pixel_bytes, output.channel_bytes]
        sizes += [output.ring_rows, output.margins.top]
        sizes += [kernel.group_channels or byte_count, kernel.group_overlap]
        shapes.append(f"    {{{', '.join(map(str, sizes))}}},")
    rows = "\n".join(shapes)
    return f"""
extern const uint8_t constants[] __asm__("midge_constants") __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata\\n.balign 64\\nmidge_constants:\\n"
        ".incbin \\"constants.bin\\"\\n.balign 4\\n.popsection");

static const layer_shape layers[] = {{
{rows}
}};

static kernel_function *const kernels[] = {{{", ".join(kernels.names)}}};
"""


def _format_body(layer: Layer, kernel: Kernel) -> str:
    output = layer.output
    constants = dict(kernel.constants) | _get_geometry_constants("OUT_", "", output)
    for input_index, tensor in enumerate(layer.inputs):
        constants |= _get_geometry_constants(f"IN{input_index}_", f"IN{input_index}_", tensor)
    values = ", ".join(
        f"{name}={(int(x) + 2**31) % 2**32 - 2**31}" for name, x in constants.items()
    )
    lines = [
        *textwrap.wrap(f"enum {{ {values} }};", 96, subsequent_indent="       "),
        "unsigned row = s->row, row_count = s->row_count;",
        "unsigned first_group = s->first_group, group_count = s->group_count;",
    ]
    for item, name in enumerate([*OPERANDS, *(f"in{i}" for i in range(len(layer.inputs)))]):
        lines.append(f"uint8_t *{name} = resolve_operand(regions, s->items[{item}]);")
    if any(output.margins) and not output.ring_rows:
        sizes = (
            output.left_bytes,
            output.margins.top,
            output.margins.bottom,
            hex(output.quantization.zero_point * 0x01010101),
        )
        row_tile = "row, row_count" if layer.row_count == output.height else "0, 1"
        first_channel = (
            f"MAX((int)first_group * {kernel.group_channels} - {kernel.group_overlap}, 0)"
        )
        start = f"out + {first_channel}" if output.slice_channels else "out"
        condition = "" if output.slice_channels else "if (!first_group) "
        lines.append(
            f"{condition}fill_margins({start}, {row_tile}, core, HEIGHT, OUT_ROW, "
            f"WIDTH * OUT_PIXEL, {', '.join(map(str, sizes))});"
        )
    return "\n".join([*lines, textwrap.dedent(kernel.body).strip()])


def _get_geometry_constants(
    strides_prefix: str, sizes_prefix: str, tensor: Tensor
) -> dict[str, int]:
    sizes = zip(("HEIGHT", "WIDTH", "CHANNELS"), tensor.shape, strict=True)
    strides = {
        f"{strides_prefix}ROW": tensor.row_bytes,
        f"{strides_prefix}PIXEL": tensor.pixel_bytes,
        f"{strides_prefix}CHANNEL": tensor.channel_bytes,
        f"{strides_prefix}RING": tensor.ring_rows,
        f"{strides_prefix}TOP": tensor.margins.top,
    }
    return strides | {sizes_prefix + name: size for name, size in sizes}
