"""The assembly syntax of each instruction, and the immediates to test it with."""

from collections.abc import Sequence

from midge.gap8 import isa

ENCODINGS = isa.RV32IM + isa.XPULP

_OPERANDS = {
    "r": "{rd}, {rs1}, {rs2}",
    "a": "{rd}, {rs1}, {rs2}",
    "o": "{rd}, {rs1}",
    "i": "{rd}, {rs1}, {value}",
    "h": "{rd}, {rs1}, {value}",
    "l": "{rd}, {value}({rs1})",
    "s": "{rs2}, {value}({rs1})",
    "L": "{rd}, {value}, {rs1}",
    "S": "{rs2}, {value}, {rs1}",
    "b": "{rs1}, {rs2}, . + {value}",
    "u": "{rd}, {value} >> 12",
    "j": "{rd}, . + {value}",
    "n": "{rd}, {rs1}, {rs2}, {value}",
    "c": "{rd}, {rs1}, {value} - 1",
    "x": "{rd}, {rs1}, ({value} >> 5) + 1, {value} & 31",
    "p": "{loop}, {rs1}, {value} / 2",
}
_SPECIAL_TEMPLATES = {
    "p.elw": "p.elw {rd}, {value}, {rs1}",
    "csrr mhartid": "csrr {rd}, mhartid",
    "csrw mtvec": "csrw mtvec, {rs1}",
    "wfi": "wfi",
}


def get_template(encoding: isa.Encoding) -> str:
    """Return a format string for `encoding`, with register fields and an immediate `value`."""
    return _SPECIAL_TEMPLATES.get(encoding.name) or f"{encoding.name} {_OPERANDS[encoding.form]}"


def get_immediates(encoding: isa.Encoding) -> Sequence[int]:
    """Return all values of a short immediate field, or single bits and extremes of a long one."""

    def get_signed_values(low: int, sign: int) -> list[int]:
        bits = [1 << bit for bit in range(low, sign)]
        return [0, *bits, sum(bits), -(1 << low), -(1 << sign)]

    values_by_forms = {
        "raowv": [0],
        "ilsLS": [*get_signed_values(0, 11), 3, -2, -3],
        "hn": range(32),
        "c": range(1, 32),
        "x": range(1024),
        "b": get_signed_values(1, 12),
        "j": get_signed_values(1, 20),
        "u": [value & 0xFFFF_FFFF for value in get_signed_values(12, 31)],
        "p": [*(1 << bit for bit in range(1, 11)), 2046],
    }
    return next(values for forms, values in values_by_forms.items() if encoding.form in forms)
