"""Compile an elementwise expression to 32-bit fixed-point arithmetic, in C and in NumPy at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from midge.compiler.ir.layer import Function
from midge.compiler.ir.tensor import QuantizationParams
from midge.compiler.ops.expression import OPERATIONS, Expression, Term, select_values
from midge.core.arrays import Array, Floats, Ints

_LIMIT = 2**28
"""The largest magnitude to which a value is scaled."""
_LEVEL_TABLE_LIMIT = 2**22
"""The product of such an entry and an 8-bit operand fits 32 bits."""
_SEGMENT_COUNT, _SEGMENT_BITS = 256, 12
_C_TEMPLATES = {"Add": "{} + {}", "Sub": "{} - {}", "Max": "MAX({}, {})", "Min": "MIN({}, {})"}


@dataclass(frozen=True)
class _Variable:
    """The C variable v`index`. Its real value is `scale` times an integer of at most `peak`."""

    index: int
    scale: float
    peak: int

    @property
    def bound(self) -> float:
        return self.scale * self.peak


class Program:
    """Statements that compute `expression` from operands that are quantized by `params`.

    The operands are the C variables v0, v1 and so on. Variable number `result` has the result,
    in units of `target.scale` / 2**`shift`. Bounds follow from the operands, so nothing overflows.
    """

    def __init__(
        self,
        expression: Expression,
        params: Sequence[QuantizationParams],
        target: QuantizationParams,
    ) -> None:
        self.statements: list[str] = []
        self.table = b""
        self._params, self._step = params, target.scale
        self._steps: list[tuple[Callable[..., Array], list[int]]] = []
        self._variables: dict[Expression, _Variable] = {}
        value = self._compile_node(expression)
        shift = math.log2(self._step / self._fit_scale(value.bound))
        self.shift = int(np.clip(round(shift), 0, 29 - target.bits))
        self.result = self._rescale_value(value, self._step / 2**self.shift, 2**self.shift).index

    def evaluate_quantized(self, operands: Sequence[Ints]) -> Ints:
        """Return the result for the quantized `operands`."""
        values = [operand.astype(np.int64) for operand in operands]
        for function, indices in self._steps:
            values.append(np.asarray(function(*(values[index] for index in indices)), np.int64))
        return values[self.result]

    def _emit_statement(
        self,
        template: str,
        function: Callable[..., Array],
        arguments: Sequence[_Variable],
        scale: float,
        peak: float,
    ) -> _Variable:
        """Append a statement, given as a C `template` and as a `function` of `arguments`."""
        index, indices = len(self._params) + len(self._steps), [x.index for x in arguments]
        self.statements.append(
            f"int32_t v{index} = {template.format(*(f'v{i}' for i in indices))};"
        )
        self._steps.append((function, indices))
        return _Variable(index, scale, max(1, math.ceil(peak)))

    def _compile_node(self, node: Expression) -> _Variable:
        if node not in self._variables:
            self._variables[node] = (
                self._compile_term(node) if isinstance(node, Term) else self._load_operand(node)
            )
        return self._variables[node]

    def _load_operand(self, operand: int) -> _Variable:
        params = self._params[operand]
        zero_point, peak = params.zero_point, max(map(abs, params.range)) / params.scale
        source = _Variable(operand, params.scale, 0)
        return self._emit_statement(
            f"{{}} - {zero_point}", lambda x: x - zero_point, [source], params.scale, peak
        )

    def _compile_term(self, term: Term) -> _Variable:
        operator, first = term.operator, term.arguments[0]
        if not isinstance(operator, str):
            if isinstance(first, int) and self._params[first].bits == 8:
                return self._look_up_level(operator, first)
            return self._interpolate_function(operator, self._compile_node(first))
        *condition, a, b = map(self._compile_node, term.arguments)
        if operator == "Mul":
            return self._multiply_values(a, b)
        scale = self._fit_scale(a.bound + b.bound)
        # Equal values may have been rounded to different levels, each by half of its step.
        steps = 0.99 * (a.scale + b.scale) if operator == "Equal" else max(a.scale, b.scale)
        tolerance = int(steps / 2 / scale)
        a, b = self._rescale_value(a, scale), self._rescale_value(b, scale)
        if operator in _C_TEMPLATES:
            peak = a.peak + b.peak if operator in ("Add", "Sub") else max(a.peak, b.peak)
            return self._emit_statement(
                _C_TEMPLATES[operator], OPERATIONS[operator], [a, b], scale, peak
            )
        if operator == "Where":
            half = int(0.5 / condition[0].scale)
            return self._emit_statement(
                f"{{}} > {half} ? {{}} : {{}}",
                partial(select_values, half),
                [*condition, a, b],
                scale,
                max(a.peak, b.peak),
            )
        low, high = {
            "Greater": (tolerance + 1, 2 * _LIMIT),
            "GreaterOrEqual": (-tolerance, 2 * _LIMIT),
            "Equal": (-tolerance, tolerance),
        }[operator]
        return self._emit_statement(
            f"(uint32_t)({{}} - {{}} - ({low})) <= {high - low}u",
            lambda x, y: (low <= x - y) & (x - y <= high),
            [a, b],
            1.0,
            1,
        )

    def _fit_scale(self, bound: float) -> float:
        """Return the finest power of two times the target's step at which `bound` fits _LIMIT."""
        return self._step * 2.0 ** math.ceil(math.log2(bound / _LIMIT / self._step))

    def _multiply_values(self, a: _Variable, b: _Variable) -> _Variable:
        if a.peak * b.peak < 2**30:
            return self._emit_statement(
                "{} * {}", np.multiply, [a, b], a.scale * b.scale, a.peak * b.peak
            )
        a_gain, b_gain = (1 << 31 - x.peak.bit_length() for x in (a, b))
        gain = a_gain * b_gain / 2**32
        return self._emit_statement(
            f"(int64_t)({{}} * {a_gain}) * ({{}} * {b_gain}) >> 32",
            lambda x, y: x * a_gain * (y * b_gain) >> 32,
            [a, b],
            a.scale * b.scale / gain,
            a.peak * b.peak * gain + 1,
        )

    def _rescale_value(self, value: _Variable, scale: float, step: float = 0) -> _Variable:
        """Return `value` in units of `scale`, saturated near _LIMIT.

        The error is well under its own step, or under `step` of those units.
        """
        ratio = value.scale / scale
        if ratio == 1:
            return value
        if value.peak * ratio > 1.5 * _LIMIT:
            ratio = min(ratio, _LIMIT)
            value = self._clamp_value(value, -int(_LIMIT / ratio), int(_LIMIT / ratio))
        if abs(round(ratio) - ratio) * value.peak < max(ratio, step) / 32:
            factor = round(ratio)
            return self._emit_statement(
                f"{{}} * OPAQUE({factor})",
                lambda x: x * factor,
                [value],
                scale,
                value.peak * factor,
            )
        gain = 1 << 31 - value.peak.bit_length()
        factor = round(ratio * 2**32 / gain)
        return self._emit_statement(
            f"(int64_t)({{}} * {gain}) * {factor} >> 32",
            lambda x: x * gain * factor >> 32,
            [value],
            scale,
            value.peak * ratio + 2,
        )

    def _clamp_value(self, value: _Variable, low: int, high: int) -> _Variable:
        return self._emit_statement(
            f"CLAMP({{}}, {low}, {high})",
            lambda x: np.clip(x, low, high),
            [value],
            value.scale,
            max(-low, high),
        )

    def _add_table(self, values: Floats, limit: int, dtype: str) -> tuple[str, Ints, float]:
        """Store `values` as integers up to `limit`. Return their C array, them and their scale."""
        scale = float(np.abs(values).max() or 1) / limit
        entries = np.rint(values / scale).astype(dtype)
        array = f"((const {dtype}_t *)(table + EPILOGUE_BYTES + {len(self.table)}))"
        self.table += entries.tobytes() + bytes(-entries.nbytes % 4)
        return array, entries.astype(np.int64), scale

    @np.errstate(all="ignore")
    def _look_up_level(self, function: Function, operand: int) -> _Variable:
        params = self._params[operand]
        values = function(params.levels)
        # At a pole, the level zero stands for the small values that were rounded to it.
        near_zero = function(np.full(1, params.scale / 4))
        values = np.where(np.isfinite(values), values, np.nan_to_num(near_zero))
        array, entries, scale = self._add_table(values, _LEVEL_TABLE_LIMIT, "int32")
        source = _Variable(operand, params.scale, 0)
        return self._emit_statement(
            f"{array}[{{}}]", entries.take, [source], scale, _LEVEL_TABLE_LIMIT
        )

    def _interpolate_function(self, function: Function, value: _Variable) -> _Variable:
        """Return `function` of `value`, from a table that spans the inputs where it varies."""
        probe = np.linspace(-value.bound, value.bound, 2**14 + 1)
        values = function(probe)
        tolerance = np.abs(values).max() / 2**17
        is_varying = np.abs(values - np.where(probe < 0, values[0], values[-1])) > tolerance
        radius = np.abs(probe[is_varying]).max(initial=0) + value.bound / 2**13
        half = _SEGMENT_COUNT // 2 << _SEGMENT_BITS
        position = self._clamp_value(self._rescale_value(value, radius / half), -half, half - 1)
        array, entries, scale = self._add_table(
            function(np.linspace(-radius, radius, _SEGMENT_COUNT + 1)), 2**15 - 1, "int16"
        )

        def interpolate_entries(x: Ints) -> Ints:
            segment, fraction = np.divmod(x + half, 2**_SEGMENT_BITS)
            first = entries[segment]
            return (first << _SEGMENT_BITS) + (entries[segment + 1] - first) * fraction

        return self._emit_statement(
            f"interpolate_entries({array}, {{}} + {half})",
            interpolate_entries,
            [position],
            scale / 2**_SEGMENT_BITS,
            2**15 - 1 << _SEGMENT_BITS,
        )


HELPERS = f"""
INLINE int32_t interpolate_entries(const int16_t *entries, uint32_t position) {{
    const int16_t *pair = entries + (position >> {_SEGMENT_BITS});
    int32_t fraction = position % {2**_SEGMENT_BITS};
    return pair[0] * {2**_SEGMENT_BITS} + (pair[1] - pair[0]) * fraction;
}}
"""
