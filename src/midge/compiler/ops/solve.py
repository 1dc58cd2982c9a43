"""The custom operator midge.Solve: from a level's cost volume to flow, by a few Jacobi iterations
of a variational solver whose weights a network predicts for each cell.

The network's eight controls are a correction, u and v; five logits, for the flow of the cells
above, below, left and right and for the cell's own corrected flow; and the logarithm of its
confidence in the Lucas-Kanade step. Each iteration sets a cell to

    measured + (I + confidence * gradients)^-1 * (the weighted mean of those five - measured),

so that it follows its own measurement across an edge and its neighbours along it.
"""

from dataclasses import dataclass

import numpy as np

from midge.compiler.frontend.builder import (
    Builder,
    as_image,
    register_importer,
)
from midge.compiler.frontend.node import Node, Value
from midge.compiler.ir.layer import Kernel, Machine, estimate_per_pixel_cost
from midge.compiler.ir.tensor import QuantizationParams
from midge.compiler.ops.cost_volume import (
    EXTRA_FEATURE_COUNT,
    FEATURE_QUANTIZATION,
    MAX_LEVEL,
    CostVolume,
)
from midge.compiler.ops.flow_tensors import (
    FLOW_HELPERS,
    FLOW_QUANTIZATION,
    IntegerLayer,
    add_integer_layer,
    fix_quantization,
    get_fixed_input,
    get_neighbours,
    pack_flow,
    unpack_flow,
)
from midge.compiler.ops.solve_cluster import format_coefficients_body, format_iteration
from midge.core.arrays import Ints

CONTROL_COUNT = 8
CONTROL_QUANTIZATION = QuantizationParams(1 / 16, 128)
CORRECTION_PX = 0.5
"""The correction for a control of 1, in the level's pixels."""
MAX_CONFIDENCE_WEIGHT = 100.0
MAX_ROUNDS = 16
_ODDS = np.rint(4096 * np.exp(-CONTROL_QUANTIZATION.scale * np.arange(256))).astype(np.int32)
"""The unnormalised softmax weight, by a logit's distance below the maximum."""
_CONFIDENCE_WEIGHTS = np.rint(
    64 * np.minimum(np.exp(CONTROL_QUANTIZATION.levels), MAX_CONFIDENCE_WEIGHT)
).astype(np.int32)

_COEFFICIENTS_BODY = """
const uint16_t *odds = (const uint16_t *)table, *confidences = odds + 256;
FOR_PIXELS(y, x) {
    const uint8_t *restrict controls = AT(in0, IN0, y, x);
    const uint8_t *restrict features = AT(in1, IN1, y, x) + FIRST_FEATURE;
    uint8_t *restrict to = AT(out, OUT, y, x);
    for (int axis = 0; axis < 2; axis++) {
        int flow = @FLOW@;
        ((flow_half *)to)[axis] = CLAMP_FLOW(flow + (controls[axis] - 128) * (8 << LEVEL));
        ((flow_half *)to)[2 + axis] = CLAMP_FLOW(flow + (features[3 + axis] - 128) * (4 << LEVEL));
    }
    int maximum = controls[2], total = 0, weights[5], remainder = 256;
    for (int index = 1; index < 5; index++) maximum = MAX_INT(maximum, controls[2 + index]);
    for (int index = 0; index < 5; index++)
        total += weights[index] = odds[maximum - controls[2 + index]];
    unsigned normalizer = (255u << 20) / total;
    for (int index = 0; index < 4; index++) {
        unsigned weight = weights[index] * normalizer >> 20;
        to[8 + index] = weight, remainder -= weight;
    }

    int confidence = confidences[controls[7]], xy = confidence * (features[2] - 128) >> 7;
    int xx = 128 + (confidence * features[0] >> 7), yy = 128 + (confidence * features[1] >> 7);
    int larger = MAX_INT(xx, yy), unit = MAX_INT(xx * yy - xy * xy, 128 * larger);
    int gain = (1 << 30) / (unit >> 4);
    to[12] = CLIP_BITS(yy * gain >> 19, 8), to[13] = CLIP_BITS(xx * gain >> 19, 8);
    to[14] = CLIP_BITS(128 - (CLAMP(xy, -larger, larger) * gain >> 19), 8), to[15] = 0;
    for (int axis = 0; axis < 2; axis++)
        WORD_AT(to + 16 + 4 * axis) =
            ((flow_half *)to)[axis] * remainder - 256 * ((flow_half *)to)[2 + axis] + 128;
}
"""
_ITERATIONS_BODY = """
/* The flow alternates between the output and the scratch, and ends in the output. */
uint8_t *source = ROUNDS % 2 ? scratch : out, *target = ROUNDS % 2 ? out : scratch;
FOR_RUNS(y, x, count) GATHER_WORDS(AT(source, OUT, y, x), AT(in0, IN0, y, x), count, IN0_PIXEL);
NO_UNROLL for (int round = 0; round < ROUNDS; round++) {
    wait_at_barrier();
@ITERATION@
    uint8_t *written = target;
    target = source, source = written;
}
"""
_ITERATION = """
FOR_PIXELS(y, x) {
    const uint8_t *terms = AT(in0, IN0, y, x);
    const flow_half *center = (const flow_half *)terms, *neighbours[] = {
        FLOW_AT(source, OUT, y - (y > 0), x), FLOW_AT(source, OUT, y + (y < HEIGHT - 1), x),
        FLOW_AT(source, OUT, y, x - (x > 0)), FLOW_AT(source, OUT, y, x + (x < WIDTH - 1))};
    int u = WORD_AT(terms + 16), v = WORD_AT(terms + 20), xy = terms[14] - 128;
    for (int index = 0; index < 4; index++) {
        u = MULTIPLY_ADD(u, terms[8 + index], neighbours[index][0]);
        v = MULTIPLY_ADD(v, terms[8 + index], neighbours[index][1]);
    }
    u >>= 8, v >>= 8;
    int new_u = center[2] + ADD_SHIFT(terms[12] * u + xy * v, 128, 8);
    int new_v = center[3] + ADD_SHIFT(terms[13] * v + xy * u, 128, 8);
    FLOW_AT(target, OUT, y, x)[0] = CLAMP_FLOW(new_u);
    FLOW_AT(target, OUT, y, x)[1] = CLAMP_FLOW(new_v);
}
"""


@dataclass(eq=False)
class SolverCoefficients(IntegerLayer):
    """The solver's 24 bytes per cell, from controls, features and flow.

    They are the corrected and the measured flow; the neighbours' weights and the inverse matrix,
    both in 256ths; and a word for u and for v, with the constant part of the residual.
    """

    level: int
    first_feature: int
    """The channel of the second input at which the features after the scores start."""

    @property
    def kind(self) -> str:
        return "Weigh"

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        controls = inputs[0].astype(np.int64)
        features = inputs[1][..., self.first_feature :].astype(np.int64)
        flow = unpack_flow(inputs[2]) if inputs[2:] else 0
        corrected = flow + (controls[..., :2] - 128) * (8 << self.level)
        measured = flow + (features[..., 3:5] - 128) * (4 << self.level)
        odds = _ODDS[controls[..., 2:7].max(2, keepdims=True) - controls[..., 2:7]]
        weights = odds[..., :4] * ((255 << 20) // odds.sum(2, keepdims=True)) >> 20
        weighted = _CONFIDENCE_WEIGHTS[controls[..., 7:]] * (features[..., :3] - (0, 0, 128)) >> 7
        xx, yy, xy = np.moveaxis(weighted + np.array([128, 128, 0]), 2, 0)
        larger = np.maximum(xx, yy)
        gain = (1 << 30) // (np.maximum(xx * yy - xy * xy, 128 * larger) >> 4)
        across = 128 - (np.clip(xy, -larger, larger) * gain >> 19)
        rest = np.dstack([weights, yy * gain >> 19, xx * gain >> 19, across, 0 * gain])
        flows = np.dstack([pack_flow(corrected), pack_flow(measured)])
        own, target = np.split(flows.view("<u2").astype(np.int64), 2, 2)
        offsets = own * (256 - weights.sum(2, keepdims=True)) - 256 * target + 128
        words = offsets.astype("<i4", order="C").view(np.uint8)
        return np.dstack([flows, rest.clip(0, 255).astype(np.uint8), words])

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        flow = "FLOW_AT(in2, IN2, y, x)[axis]" if self.inputs[2:] else "FLOW_ZERO"
        table = np.r_[_ODDS, _CONFIDENCE_WEIGHTS].astype("<u2").tobytes()
        body = (
            _COEFFICIENTS_BODY.replace("@FLOW@", flow)
            if machine == "host"
            else format_coefficients_body(self, self.level)
        )
        cycles = estimate_per_pixel_cost(self.output, 185)
        constants = {"LEVEL": self.level, "FIRST_FEATURE": self.first_feature}
        return [Kernel(body, cycles, constants, table, helpers=(FLOW_HELPERS,))]


@dataclass(eq=False)
class JacobiIterations(IntegerLayer):
    """The solver's iterations, from its coefficients. All the rows are one tile."""

    iteration_count: int

    @property
    def kind(self) -> str:
        return "Relax"

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        corrected, measured = np.split(unpack_flow(inputs[0][..., :8]), 2, 2)
        terms, packed = inputs[0].astype(np.int32), inputs[0][..., :4]
        for _ in range(self.iteration_count):
            neighbours = get_neighbours(unpack_flow(packed))
            neighbour_sum = sum(
                terms[..., [8 + i]] * (flow - corrected) for i, flow in enumerate(neighbours)
            )
            residual = (neighbour_sum + 128 >> 8) + corrected - measured
            update = terms[..., 12:14] * residual + (terms[..., [14]] - 128) * residual[..., ::-1]
            packed = pack_flow(measured + (update + 128 >> 8))
        return packed

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        output, iteration = self.output, _ITERATION if machine == "host" else format_iteration()
        return [
            Kernel(
                _ITERATIONS_BODY.replace("@ITERATION@", iteration),
                estimate_per_pixel_cost(output, 45 * self.iteration_count),
                {"ROUNDS": self.iteration_count},
                scratch_bytes=output.height * output.row_bytes,
                row_unit=output.height,
                helpers=(FLOW_HELPERS,),
                barrier_count=self.iteration_count,
            )
        ]


@register_importer("midge.Solve")
def _import_solve(builder: Builder, node: Node) -> Value:
    controls = get_fixed_input(builder, node, 0, CONTROL_QUANTIZATION, CONTROL_COUNT)
    inputs = [
        controls,
        fix_quantization(
            builder, builder.materialize_image(node, node.get_view(1)), FEATURE_QUANTIZATION
        ),
    ]
    inputs += [get_fixed_input(builder, node, 2, FLOW_QUANTIZATION, 4)] if node.inputs[2:] else []
    level, iteration_count, cells = (
        node.attributes["level"],
        node.attributes["rounds"],
        controls.shape[:2],
    )
    has_cost_volume = isinstance(builder.producers.get(inputs[1]), CostVolume)
    if not has_cost_volume or {tensor.shape[:2] for tensor in inputs} != {cells}:
        node.raise_unsupported(
            "needs controls, Match's features and a flow, all for the same cells"
        )
    if not (0 <= level <= MAX_LEVEL and 1 <= iteration_count <= MAX_ROUNDS):
        node.raise_unsupported(f"needs a level from 0 to {MAX_LEVEL}, and 1 to {MAX_ROUNDS} rounds")
    first_feature = inputs[1].channels - EXTRA_FEATURE_COUNT
    terms = add_integer_layer(
        builder, SolverCoefficients, inputs, (*cells, 24), FLOW_QUANTIZATION, level, first_feature
    )
    return as_image(
        add_integer_layer(
            builder, JacobiIterations, [terms], (*cells, 4), FLOW_QUANTIZATION, iteration_count
        )
    )
