"""The GAP8 kernels of the flow solver. Each runs a hardware loop along a row's cells."""

from midge.compiler.cluster.routine import format_routine
from midge.compiler.ir.layer import Layer
from midge.compiler.ops.flow_tensors import FLOW_ZERO, MAX_FLOW

_COEFFICIENTS_BODY = """
FOR_RUNS(y, x, count) {
    const uint8_t *controls = AT(in0, IN0, y, x), *features = AT(in1, IN1, y, x) + FIRST_FEATURE;
    const uint8_t *flow = @FLOW@, *to = AT(out, OUT, y, x);
@ROUTINE@
}
"""
_ITERATION = """
FOR_RUNS(y, x, count) {
    const uint8_t *terms = AT(in0, IN0, y, x) + 13, *flow = AT(source, OUT, y, x);
    const uint8_t *above = flow - (y > 0) * OUT_ROW, *below = flow + (y < HEIGHT - 1) * OUT_ROW;
    const uint8_t *last = AT(source, OUT, y, WIDTH - 1), *to = AT(target, OUT, y, x);
    uint32_t left = WORD_AT(flow - (x > 0) * OUT_PIXEL);
@ROUTINE@
}
"""


def format_coefficients_body(layer: Layer, level: int) -> str:
    """Return the body for the SolverCoefficients `layer` at the pyramid `level`."""
    controls, features, *flow = layer.inputs
    lines = ["loop count; p.lhu u, 2, flow; p.lhu v, 2, flow"]
    lines = lines if flow else [f"li u, {FLOW_ZERO}; mv v, u; loop count"]
    for source, offset, shift in (("controls", 0, 3 + level), ("features", 3, 2 + level)):
        for axis, name in enumerate("uv"):
            step = f"{source}_{name}"
            lines += [
                f"lbu {step}, {offset + axis}({source}); addi {step}, {step}, -128",
                f"slli {step}, {step}, {shift}; add {step}, {step}, {name}",
                _emit_flow_store(step),
            ]
    # Softmax, over the neighbours and the cell itself.
    lines += [f"lbu odds{i}, {2 + i}(controls)" for i in range(5)]
    lines += [f"p.max maximum, {'maximum' if i > 1 else 'odds0'}, odds{i}" for i in range(1, 5)]
    lines += ["slli maximum, maximum, 1; add maximum, maximum, table"]
    for stage in ("slli {0}, {0}, 1; sub {0}, maximum, {0}", "lhu {0}, 0({0})"):
        lines += [stage.format(f"odds{i}") for i in range(5)]
    lines += [f"add odds4, odds4, odds{i}" for i in range(4)]
    lines += [f"divu normalizer, ={255 << 20}, odds4"]
    lines += [f"mul odds{i}, odds{i}, normalizer" for i in range(4)]
    lines += [f"srli odds{i}, odds{i}, 20; p.sb odds{i}, 1, to" for i in range(4)]
    lines += [
        f"""lbu confidence, 7(controls); slli confidence, confidence, 1
        add confidence, confidence, table; lhu confidence, 512(confidence)
        addi controls, controls, {controls.pixel_bytes}
        lbu xy, 2(features); lbu yy, 1(features); p.lbu xx, {features.pixel_bytes}, features
        addi xy, xy, -128; mul xx, xx, confidence; mul yy, yy, confidence; mul xy, xy, confidence
        p.addn xx, xx, =0x4000, 7; p.addn yy, yy, =0x4000, 7; srai xy, xy, 7
        mul unit, xx, yy; mul square, xy, xy; p.max larger, xx, yy; sub unit, unit, square
        slli floor, larger, 7; p.max unit, unit, floor; srai unit, unit, 4
        div gain, =0x40000000, unit; p.min xy, xy, larger; neg larger, larger; p.max xy, xy, larger
        mul yy, yy, gain; mul xx, xx, gain; mul xy, xy, gain
        srai yy, yy, 19; srai xx, xx, 19; srai xy, xy, 19; sub xy, =128, xy
        lw weights, -4(to)""",
        *(f"p.clipu {name}, {name}, 8; p.sb {name}, 1, to" for name in ("yy", "xx", "xy")),
        "p.sb zero, 1, to; pv.dotusp.b weights, weights, =-1; addi weights, weights, 256",
    ]
    for name in "uv":
        lines += [
            f"slli offset, features_{name}, 8; sub offset, =128, offset",
            f"p.mac offset, controls_{name}, weights; p.sw offset, 4, to",
        ]
    lines += ["end"]
    code = format_routine(
        "\n".join(lines), ("controls", "features", "flow", "to", "table", "count")
    )
    body = _COEFFICIENTS_BODY.replace("@FLOW@", "AT(in2, IN2, y, x)" if flow else "0")
    return body.replace("@ROUTINE@", code)


def format_iteration() -> str:
    """Return the C for one iteration, from the flow `source` to the flow `target`.

    `terms` points at the byte that is loaded last, so that the load also advances it.
    """
    text = f"""lw center, 0(flow); loop count
        addi flow, flow, 4; p.min flow, flow, last; lw right, 0(flow)
        p.lw up, 4, above; p.lw down, 4, below
        lw weights, -5(terms); lw u, 3(terms); lw v, 7(terms)
        and pair, weights, =0x00FF00FF; pv.pack.h both, left, up
        pv.shuffle2.b up, left, =0x07060302; pv.sdotup.h u, both, pair; pv.sdotup.h v, up, pair
        pv.srl.sc.h pair, weights, =8; pv.pack.h both, right, down
        pv.shuffle2.b down, right, =0x07060302; pv.sdotup.h u, both, pair; pv.sdotup.h v, down, pair
        mv left, center; mv center, right; lhu measured_u, -9(terms); lhu measured_v, -7(terms)
        lbu xy, 1(terms); lbu new_u, -1(terms); p.lbu new_v, 24, terms
        srai u, u, 8; srai v, v, 8
        addi xy, xy, -128; mul new_u, new_u, u; mul new_v, new_v, v
        p.mac new_u, xy, v; p.mac new_v, xy, u; p.addn u, new_u, =128, 8; p.addn v, new_v, =128, 8
        add u, u, measured_u; {_emit_flow_store("u")}; add v, v, measured_v; {_emit_flow_store("v")}
        end"""
    arguments = ("terms", "flow", "above", "below", "last", "to", "left", "count")
    return _ITERATION.replace("@ROUTINE@", format_routine(text, arguments))


def _emit_flow_store(name: str) -> str:
    """Clamp the flow component `name`, and store it through the pointer `to`."""
    low, high = FLOW_ZERO - MAX_FLOW, FLOW_ZERO + MAX_FLOW
    return f"p.max {name}, {name}, ={low}; p.min {name}, {name}, ={high}; p.sh {name}, 2, to"
