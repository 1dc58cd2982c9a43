"""Resizing. Nearest-neighbour is only a rearrangement; bilinear is this layer."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import Builder, as_image, register_importer
from midge.compiler.frontend.node import Node, Value, View
from midge.compiler.ir.layer import Kernel, Layer, Machine, estimate_per_pixel_cost
from midge.core.arrays import Array, Floats, Ints

_BODY = """
/* An entry is the offsets of the two neighbours, and the weight of the later in 256ths. */
const int32_t *by_row = (const int32_t *)table, *by_column = by_row + 3 * HEIGHT;
FOR_RUNS(y, first, count) {
    const uint8_t *upper = in0 + by_row[3 * y], *lower = in0 + by_row[3 * y + 1];
    int32_t down = by_row[3 * y + 2];
    for (unsigned x = first; x < first + count; x++) {
        const int32_t *entry = by_column + 3 * x, left = entry[0], right = entry[1];
        int32_t across = entry[2];
        const uint8_t *pixels[] = {upper + left, upper + right, lower + left, lower + right};
        int32_t both = ADD_SHIFT(down * across, 128, 8);
        int32_t factors[] = {256 - down - across + both, across - both, down - both, both};
        uint8_t *restrict to = AT(out, OUT, y, x);
        if (CORES == 1 || CHANNELS < 3 || IN0_PIXEL % 4 || OUT_PIXEL % 4)
            for (int c = 0; c < CHANNELS; c++) {
                uint32_t sum = 128;
                UNROLL for (int k = 0; k < 4; k++) sum += pixels[k][c] * factors[k];
                to[c] = (uint16_t)sum >> 8;
            }
#ifdef __riscv
        else /* Bytes 1 and 3 are halfwords. The whole words' sum less theirs leaves the others'. */
            _Pragma("clang loop unroll_count(4)") for (int c = 0; c < CHANNELS; c += 4) {
                uint32_t words[4];
                UNROLL for (int k = 0; k < 4; k++) words[k] = WORD_AT(pixels[k] + c);
                uint32_t whole = words[0] * factors[0], odd = ODD_BYTES(words[0]) * factors[0];
                UNROLL for (int k = 1; k < 4; k++) {
                    whole = MULTIPLY_ADD(whole, words[k], factors[k]);
                    odd = MULTIPLY_ADD(odd, ODD_BYTES(words[k]), factors[k]);
                }
                uint32_t even = MULTIPLY_ADD(whole, odd, -256);
                WORD_AT(to + c) = SHUFFLE2(even + 0x800080, odd + 0x800080, 0x07030501);
            }
#endif
    }
}
"""


@dataclass(eq=False)
class Resize(Layer):
    """Bilinear resizing."""

    source_rows: Floats
    source_columns: Floats
    """The input coordinate of each output row and column."""

    keeps_quantization = accepts_packed = produces_packed = True

    def evaluate_float(self, *inputs: Floats) -> Floats:
        image = inputs[0]
        for axis in range(2):
            earlier, later, fraction = self._get_neighbours(axis)
            fraction = np.expand_dims(fraction, (1 - axis, 2)).astype(np.float32)
            image = image.take(earlier, axis) * (1 - fraction) + image.take(later, axis) * fraction
        return image

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        (top, bottom, lower), (left, right, later) = (
            self._get_neighbours(0),
            self._get_neighbours(1),
        )
        down, across = _quantize_fraction(lower)[:, None, None], _quantize_fraction(later)[:, None]
        both = (down * across + 128) >> 8
        corners: list[tuple[Ints, Ints, Array]] = [
            (top, left, 256 - down - across + both),
            (top, right, across - both),
            (bottom, left, down - both),
            (bottom, right, both),
        ]
        total = sum(inputs[0][rows][:, columns] * weight for rows, columns, weight in corners)
        return np.asarray((total + 128) >> 8, np.uint8)

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        earlier, later, _ = self._get_neighbours(0)
        return range(earlier[row_tile.start], later[row_tile.stop - 1] + 1)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        source, table = self.inputs[0], b""
        for axis, step in enumerate((source.row_bytes, source.pixel_bytes)):
            earlier, later, fraction = self._get_neighbours(axis)
            entries = np.column_stack([earlier * step, later * step, _quantize_fraction(fraction)])
            table += entries.astype(np.int32).tobytes()
        return [
            Kernel(
                _BODY, estimate_per_pixel_cost(self.output, 12 + 6 * source.channels), table=table
            )
        ]

    def _get_neighbours(self, axis: int) -> tuple[Ints, Ints, Floats]:
        last = self.inputs[0].shape[axis] - 1
        coordinates = np.clip((self.source_rows, self.source_columns)[axis], 0, last)
        earlier = coordinates.astype(int)
        return earlier, np.minimum(earlier + 1, last), coordinates - earlier


def compute_source_coordinates(
    mode: str, input_size: int, output_size: int, scale: float
) -> Floats:
    """Return each output's input coordinate, for ONNX's coordinate_transformation_mode `mode`."""
    steps = np.arange(output_size, dtype=np.float64)
    half_pixel = (steps + 0.5) / scale - 0.5
    offset = input_size / 2 * (1 - output_size / (scale * input_size))
    return {
        "half_pixel": half_pixel,
        "pytorch_half_pixel": half_pixel * (output_size > 1),
        "half_pixel_symmetric": half_pixel + offset,
        "align_corners": steps * (input_size - 1) / max(output_size - 1, 1),
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
    }[mode]


def _quantize_fraction(fraction: Floats) -> Ints:
    return np.rint(fraction * 256).astype(np.int64)


_ROUNDINGS = {
    "floor": (np.floor, 1e-5),
    "ceil": (np.ceil, -1e-5),
    "round_prefer_floor": (np.ceil, -0.50001),
    "round_prefer_ceil": (np.floor, 0.50001),
}


@register_importer("Resize")
def _import_resize(builder: Builder, node: Node) -> Value:
    view, attributes = node.get_view(), node.attributes
    mode, transform = (
        attributes.get("mode", "nearest"),
        attributes.get("coordinate_transformation_mode", "half_pixel"),
    )
    if mode == "cubic" or attributes.get("antialias") or transform == "tf_crop_and_resize":
        node.raise_unsupported(
            "only plain nearest and bilinear resizing are supported; use one of those"
        )
    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        node.raise_unsupported(
            "keep_aspect_ratio_policy is not supported; give the sizes themselves"
        )
    axes, sizes, scales = (
        attributes.get("axes", slice(None)),
        np.array(view.shape),
        np.ones(view.ndim),
    )
    if len(requested_sizes := node.get_constant(3, [])):
        sizes[axes] = requested_sizes
        scales = sizes / view.shape
    else:
        scales[axes] = node.get_constant(2)
        sizes = (sizes.astype(np.float32) * scales.astype(np.float32)).astype(int)
    node.check_size(tuple(sizes))
    coordinates = [
        compute_source_coordinates(transform, *axis_sizes)
        for axis_sizes in zip(view.shape, sizes, scales, strict=True)
    ]
    if mode == "nearest":
        rounding, offset = _ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")]
        nearest = [
            np.clip(rounding(p + offset), 0, n - 1).astype(int)
            for p, n in zip(coordinates, view.shape, strict=True)
        ]
        return View(view.tensor, view.index[np.ix_(*nearest)])
    if tuple(sizes[:2]) != view.shape[:2]:
        node.raise_unsupported(
            "bilinear resizing may change only height and width; transpose to NCHW first"
        )
    source, rows = (
        builder.materialize_image(node, view),
        coordinates[2] if view.ndim == 4 else np.zeros(1),
    )
    shape = (len(rows), len(coordinates[-1]), source.channels)
    return as_image(builder.add_layer(Resize, [source], shape, rows, coordinates[-1]), view.ndim)
