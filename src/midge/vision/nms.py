"""Non-maximum suppression as a compiler layer: from a detector's maps to a percept of boxes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.layer import Function, Kernel, Layer, Machine
from midge.compiler.ir.tensor import Range
from midge.core.arrays import Floats, Ints
from midge.core.boxes import compute_areas, compute_intersections
from midge.vision.percepts import BOX, MAX_BOXES, SUBPIXELS

MAX_CANDIDATES = 20
MIN_SCORE = 13
"""Of 255. Cells with a lower score are not candidates."""
_MAX_COORDINATE = 8000
"""In subpixels. It keeps areas, and sums of them, within 32 bits."""

_HELPERS = f"""
enum {{ MAX_CANDIDATES = {MAX_CANDIDATES}, MAX_BOXES = {MAX_BOXES} }};
enum {{ MAX_COORD = {_MAX_COORDINATE} }};
typedef struct {{ int32_t score, class_index, box[4], area; }} candidate;

/* Inserts a cell into the sorted list `best`. `table` holds scores, x and y offsets and centres. */
static __attribute__((noinline)) int insert_candidate(
        candidate *best, int count, const uint8_t *table, unsigned level, const uint8_t *levels,
        const uint8_t *sides, int x, int y) {{
    const int16_t *side_offsets = (const int16_t *)(table + 256), *centres = side_offsets + 512;
    int index = count, score = table[level];
    if (count == MAX_CANDIDATES && best[count - 1].score >= score) return count;
    for (; index && best[index - 1].score < score; index--)
        for (int i = 0; i < 7; i++) ((word *)&best[index])[i] = ((word *)&best[index - 1])[i];
    int32_t *box = best[index].box;
    for (int side = 0; side < 4; side++) {{
        int32_t offset = side_offsets[side % 2 * 256 + sides[side]] * (side < 2 ? -1 : 1);
        box[side] = CLAMP(centres[side % 2 ? y : x] + offset, -MAX_COORD, MAX_COORD);
    }}
    best[index].score = score;
    for (best[index].class_index = 0; *levels != level; levels++) best[index].class_index++;
    best[index].area = MAX(box[2] - box[0], 0) * MAX(box[3] - box[1], 0);
    return MIN(count + 1, MAX_CANDIDATES);
}}
"""
_BODY = """
if (core) return;
candidate *best = (candidate *)scratch;
int count = 0;
@SCANS@
int16_t *result = (int16_t *)out;
for (int slot = 0, kept = 0; slot < MAX_BOXES; slot++, result += 5) {
    while (kept < count && !best[kept].score) kept++;
    int32_t sums[4] = {0}, total = 0, score = kept < count ? best[kept].score : 0;
    for (int other = kept; other < count; other++) {
        const int32_t *a = best[kept].box, *b = best[other].box;
        int32_t width = MIN(a[2], b[2]) - MAX(a[0], b[0]);
        int32_t height = MIN(a[3], b[3]) - MAX(a[1], b[1]);
        int32_t overlap = MAX(width, 0) * MAX(height, 0), weight = best[other].score;
        int32_t area_sum = best[kept].area + best[other].area;
        int is_suppressed = best[other].class_index == best[kept].class_index
            ? 2 * overlap > MIN(best[kept].area, best[other].area) : 4 * overlap > area_sum;
        if (other > kept && !is_suppressed) continue;
        best[other].score = 0;
        if (other > kept && 3 * overlap <= area_sum) continue;
        weight = weight * weight >> 4;
        total += weight;
        for (int side = 0; side < 4; side++) sums[side] += weight * (b[side] + MAX_COORD);
    }
    for (int side = 0; side < 4; side++)
        result[side] = total ? (sums[side] + total / 2) / total - MAX_COORD : 0;
    result[4] = score ? score | best[kept].class_index << 8 : 0;
}
"""
_LEVEL = """
for (int y = 0; y < IN{s}_HEIGHT; y++)
    _Pragma("clang loop unroll_count(4)") for (int x = 0; x < IN{s}_WIDTH; x++) {{
        const uint8_t *levels = AT(in{s}, IN{s}, y, x);
        unsigned level = levels[0];
        for (int c = 1; c < {class_count}; c++) level = MAX(level, levels[c]);
        if (__builtin_expect(level >= {floor}, 0))
            count = insert_candidate(best, count, table + {at}, level, levels,
                                     AT(in{d}, IN{d}, y, x), x, IN{s}_WIDTH + y);
    }}
"""


@dataclass(eq=False)
class NonMaxSuppression(Layer):
    """The best MAX_BOXES boxes, from pairs of maps: scores, and distances to each box's sides.

    A cell's class is the one with its highest score. The best candidate suppresses every box of its
    class that overlaps half of the smaller of the two, and every other box with an IoU over 1/3.
    Those with an IoU over 0.5 are averaged into it.
    """

    functions: list[Function]
    """For each input, from its values to scores or to the network's pixels."""
    network_size: tuple[int, int]
    frame_size: tuple[int, int]

    accepts_packed = True

    @property
    def class_count(self) -> int:
        return self.inputs[0].channels

    @property
    def row_count(self) -> int:
        return 1

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        return range(self.inputs[input_index].height)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        """The percept is bytes that no later layer reads, so it has no range to calibrate."""
        return np.zeros(self.output.shape, np.float32)

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:
        self._levels = []
        for input_index in range(0, len(self.inputs), 2):
            scores, distances = (
                self.functions[i](self.inputs[i].quantization.levels)
                for i in (input_index, input_index + 1)
            )
            subpixels = SUBPIXELS * np.divide(self.frame_size, self.network_size)
            side_offsets = np.clip(
                np.rint(np.outer(subpixels, distances)), -_MAX_COORDINATE, _MAX_COORDINATE
            )
            height, width, _ = self.inputs[input_index].shape
            centres = [
                (np.arange(n) + 0.5) / n * side
                for n, side in zip((width, height), self.frame_size, strict=True)
            ]
            self._levels.append(
                (
                    np.maximum.accumulate(np.clip(np.rint(255 * scores), 0, 255)).astype(np.uint8),
                    side_offsets.astype(np.int16),
                    np.rint(SUBPIXELS * np.concatenate(centres)).astype(np.int16),
                )
            )

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        all_scores, all_classes, all_boxes = [], [], []
        for (scores, side_offsets, centres), levels, sides in zip(
            self._levels, inputs[::2], inputs[1::2], strict=True
        ):
            y, x = np.indices(levels.shape[:2]).reshape(2, -1)
            cell_centres = centres[np.column_stack([x, levels.shape[1] + y] * 2)].astype(np.int64)
            offsets = side_offsets[[0, 1, 0, 1], sides.reshape(-1, 4)] * np.array([-1, -1, 1, 1])
            all_boxes.append(np.clip(cell_centres + offsets, -_MAX_COORDINATE, _MAX_COORDINATE))
            all_scores.append(scores[levels.max(axis=2).ravel()].astype(np.int64))
            all_classes.append(levels.argmax(axis=2).ravel())
        scores, classes, boxes = map(np.concatenate, (all_scores, all_classes, all_boxes))
        order = np.argsort(-scores, kind="stable")[:MAX_CANDIDATES]
        order = order[scores[order] >= MIN_SCORE]
        percept = np.zeros(MAX_BOXES, BOX)
        for slot in range(MAX_BOXES):
            if not len(order):
                break
            overlaps, areas = (
                compute_intersections(boxes[order[:1]], boxes[order])[0],
                compute_areas(boxes[order]),
            )
            suppressed = np.where(
                classes[order] == classes[order[0]],
                2 * overlaps > np.minimum(areas[0], areas),
                4 * overlaps > areas[0] + areas,
            )
            averaged = suppressed & (3 * overlaps > areas[0] + areas)
            suppressed[0] = averaged[0] = True
            weights = (scores[order] ** 2 >> 4) * averaged
            percept[slot] = (
                (weights @ boxes[order] + weights.sum() // 2) // weights.sum(),
                scores[order[0]],
                classes[order[0]],
            )
            order = order[~suppressed]
        return percept.view(np.uint8).reshape(self.output.shape)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        scans, table = "", b""
        for level, (scores, side_offsets, centres) in enumerate(self._levels):
            floor = int((scores < MIN_SCORE).sum())
            scans += _LEVEL.format(
                s=2 * level,
                d=2 * level + 1,
                floor=floor,
                at=len(table),
                class_count=self.class_count,
            )
            table += scores.tobytes() + side_offsets.tobytes() + centres.tobytes()
        return [
            Kernel(
                _BODY.replace("@SCANS@", scans),
                lambda *_: 4000,
                table=table,
                scratch_bytes=28 * (MAX_CANDIDATES + 1),
                helpers=(_HELPERS,),
            )
        ]
