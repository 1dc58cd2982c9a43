"""The integer reference of CostVolume, which defines the features. Training calls it too, so it is
JIT-compiled.
"""

import numpy as np
from numba import njit

from midge.compiler.ops.cost_volume import EXTRA_FEATURE_COUNT, PATCH, SCORES
from midge.core.arrays import Ints
from midge.core.jit import jit_compile

_inlined = njit(inline="always", error_model="numpy")


@jit_compile(error_model="numpy")
def match_features(firsts: Ints, seconds: Ints, flows: Ints, radius: int, level: int) -> Ints:
    """Return the features of each cell, for shifts within `radius` at the pyramid `level`.

    `firsts` and `seconds` are samples by rows by columns. `flows` is by cells, in 1/256 px.
    """
    shift_count, span = (2 * radius + 1) ** 2, 2 * radius + PATCH
    stride, (row_count, column_count) = firsts.shape[1] // flows.shape[1], flows.shape[1:3]
    features = np.empty((*flows.shape[:3], shift_count + EXTRA_FEATURE_COUNT), np.uint8)
    patch, pixels = np.empty((PATCH + 2, PATCH + 2), np.int32), np.empty((16, 16), np.int32)
    window, costs = np.empty((16, 16), np.int32), np.empty(shift_count, np.int32)
    others = np.empty(EXTRA_FEATURE_COUNT, np.int32)
    for sample, y, x in np.ndindex(flows.shape[:3]):
        top, left = y * stride + (stride - PATCH) // 2, x * stride + (stride - PATCH) // 2
        u, v = flows[sample, y, x, 0], flows[sample, y, x, 1]
        near_u, near_v = u + (8 << level) >> 4 + level, v + (8 << level) >> 4 + level
        _copy_square(firsts, sample, top - 1, left - 1, PATCH + 2, patch)
        top, left = top - radius + (near_v >> 4), left - radius + (near_u >> 4)
        _copy_square(seconds, sample, top, left, span + 1, pixels)
        _sample_bilinear(pixels, near_u & 15, near_v & 15, span, window)

        min_cost, total = _compute_costs(patch, window, 2 * radius + 1, costs), 0
        min_cost_reciprocal = (1 << 25) // min_cost
        for index in range(shift_count):
            score = SCORES[np.uint32(min(costs[index], 64 * min_cost) * min_cost_reciprocal >> 21)]
            features[sample, y, x, index] = score
            total += score
        _compute_gradient_features(patch, window, radius, others)
        others[3] += 4 * near_u - (u >> 2 + level)
        others[4] += 4 * near_v - (v >> 2 + level)
        others[5], others[8] = _compute_log2(2 * min_cost), 2 * (255 - total // shift_count)
        for index, (row, column) in enumerate(((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1))):
            row, column = min(max(row, 0), row_count - 1), min(max(column, 0), column_count - 1)
            for axis in range(2):
                gap = flows[sample, row, column, axis] - flows[sample, y, x, axis]
                others[9 + 2 * index + axis] = 128 + (gap + (4 << level) >> 3 + level)
        for index in range(EXTRA_FEATURE_COUNT):
            features[sample, y, x, shift_count + index] = min(max(others[index], 0), 255)
    return features


@_inlined
def _copy_square(frames: Ints, sample: int, top: int, left: int, side: int, result: Ints) -> None:
    """Copy a square of `side` pixels into `result`, replicating the frame's edge."""
    for i in range(side):
        row = np.uint32(min(max(top + i, 0), frames.shape[1] - 1))
        for j in range(side):
            result[i, j] = frames[
                sample, row, np.uint32(min(max(left + j, 0), frames.shape[2] - 1))
            ]


@_inlined
def _sample_bilinear(pixels: Ints, across: int, down: int, side: int, result: Ints) -> None:
    """Sample at an offset of (`across`, `down`) sixteenths, with weights that sum to 128."""
    corner = across * down >> 1
    right, below = 8 * across - corner, 8 * down - corner
    center = 128 - right - below - corner
    for i in range(side):
        for j in range(side):
            upper = center * pixels[i, j] + right * pixels[i, j + 1]
            result[i, j] = (
                upper + below * pixels[i + 1, j] + corner * pixels[i + 1, j + 1] + 64 >> 7
            )


@_inlined
def _compute_costs(patch: Ints, window: Ints, side: int, costs: Ints) -> int:
    """Fill `costs` with the SSD of each shift, and return the minimum."""
    min_cost = 1 << 30
    for dy in range(side):
        for dx in range(side):
            squares = offset = 0
            for i in range(PATCH):
                for j in range(PATCH):
                    difference = patch[i + 1, j + 1] - window[i + dy, j + dx]
                    squares, offset = squares + difference * difference, offset + difference
            costs[dy * side + dx] = cost = 8 + _center_products(squares, offset, offset)
            min_cost = min(min_cost, cost)
    return min_cost


@_inlined
def _compute_gradient_features(patch: Ints, window: Ints, radius: int, values: Ints) -> None:
    xx = xy = yy = xt = yt = sx = sy = st = brightness = 0
    for i in range(1, PATCH + 1):
        for j in range(1, PATCH + 1):
            y, x = np.uint32(i + radius - 1), np.uint32(j + radius - 1)
            gx = patch[i, j + 1] - patch[i, j - 1] + window[y, x + 1] - window[y, x - 1]
            gy = patch[i + 1, j] - patch[i - 1, j] + window[y + 1, x] - window[y - 1, x]
            gt = patch[i, j] - window[y, x]
            xx, xy, yy, xt, yt = (
                xx + gx * gx,
                xy + gx * gy,
                yy + gy * gy,
                xt + gx * gt,
                yt + gy * gt,
            )
            sx, sy, st, brightness = sx + gx, sy + gy, st + gt, brightness + patch[i, j]
    xx, xy, yy = (
        _center_products(xx, sx, sx),
        _center_products(xy, sx, sy),
        _center_products(yy, sy, sy),
    )
    texture = xx + yy + 128
    gain = (1 << 29) // texture
    xx, xy, yy = xx * gain >> 17, xy * gain >> 17, yy * gain >> 17
    xt = min(max(_center_products(xt, sx, st), -texture), texture) * gain >> 17
    yt = min(max(_center_products(yt, sy, st), -texture), texture) * gain >> 17
    values[0], values[1], values[2] = xx >> 4, yy >> 4, 128 + (xy >> 4)
    damping = (32 * gain >> 17) + 64
    xx, yy = xx + damping, yy + damping
    unit = max((xx * yy - xy * xy) >> 8, 1)
    values[3] = 128 + int((yy * xt - xy * yt) / unit)
    values[4] = 128 + int((xx * yt - xy * xt) / unit)
    values[6], values[7] = _compute_log2(texture - 112), 2 * _compute_log2(brightness + 64)


@_inlined
def _center_products(products: int, first_sum: int, second_sum: int) -> int:
    """Return a sum of sixteen `products`, minus 15/16 of the contribution of their means."""
    return products - (15 * first_sum * second_sum >> 8)


@_inlined
def _compute_log2(value: int) -> int:
    octaves = 0
    for shift in (16, 8, 4, 2, 1):
        step = shift * (value >= 16 << shift)
        value, octaves = value >> step, octaves + step
    return 16 * octaves + value - 16
