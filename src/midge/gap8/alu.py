"""The arithmetic and branch instructions. Values are 32-bit, stored sign-extended in 64."""

from midge.gap8.isa import Op
from midge.gap8.memory import jit_inline

WORD_MASK = 0xFFFF_FFFF


@jit_inline
def compute_result(op: int, a: int, b: int, immediate: int, old_rd: int) -> int:
    """Return the result of `op`, before wrapping to 32 bits. `a` is rs1, and `b` is rs2."""
    operand = b + immediate
    if op == Op.SDOTUSP.value:
        result = old_rd + _compute_dot_product(a, b, 0x80)
    elif op == Op.DOTUSP.value:
        result = _compute_dot_product(a, b, 0x80)
    elif op == Op.SDOTUP.value:
        result = old_rd + _compute_dot_product(a, b, 0)
    elif op == Op.DOTUP.value:
        result = _compute_dot_product(a, b, 0)
    elif op == Op.SHUFFLE2.value:
        source_bytes, result = (a << 32) | (old_rd & WORD_MASK), 0
        for shift in range(0, 32, 8):
            result |= (source_bytes >> 8 * (b >> shift & 7) & 0xFF) << shift
    elif op == Op.MAXU_B.value:
        result = 0
        for shift in range(0, 32, 8):
            result |= max(a >> shift & 0xFF, b >> shift & 0xFF) << shift
    elif op == Op.ADDN.value:
        result = _wrap_to_int32(a + b) >> immediate
    elif op == Op.ADDNR.value:
        result = _wrap_to_int32(old_rd + a) >> (b & 31)
    elif op == Op.CLIPU.value:
        result = min(max(a, 0), (1 << max(immediate - 1, 0)) - 1)
    elif op == Op.MAC.value:
        result = old_rd + a * b
    elif op == Op.MAX.value:
        result = max(a, b)
    elif op == Op.MIN.value:
        result = min(a, b)
    elif op == Op.EXTRACTU.value:
        result = (a & WORD_MASK) >> (immediate & 31) & (2 << (immediate >> 5)) - 1
    elif op == Op.FL1.value:
        result = 32
        for bit in range(32):
            result = bit if a >> bit & 1 else result
    elif op == Op.SHUFFLE.value:
        result = 0
        for shift in range(0, 32, 8):
            result |= (a >> 8 * (b >> shift & 3) & 0xFF) << shift
    elif op == Op.PACK_H.value:
        result = a << 16 | b & 0xFFFF
    elif op == Op.PACKHI_B.value:
        result = a << 24 | (b & 0xFF) << 16 | old_rd & 0xFFFF
    elif op == Op.PACKLO_B.value:
        result = old_rd & ~0xFFFF | (a & 0xFF) << 8 | b & 0xFF
    elif op == Op.SUB_H.value:
        result = (a >> 16) - (b >> 16) << 16 | a - b & 0xFFFF
    elif op == Op.SRL_H.value:
        result = (a >> 16 & 0xFFFF) >> (b & 15) << 16 | (a & 0xFFFF) >> (b & 15)
    elif op == Op.DOTUP_H.value:
        result = _compute_halfword_dot_product(a, b, 0)
    elif op == Op.SDOTUP_H.value:
        result = old_rd + _compute_halfword_dot_product(a, b, 0)
    elif op == Op.DOTSP_H.value:
        result = _compute_halfword_dot_product(a, b, 0x8000)
    elif op == Op.SDOTSP_H.value:
        result = old_rd + _compute_halfword_dot_product(a, b, 0x8000)
    elif op == Op.ADD.value:
        result = a + operand
    elif op == Op.SUB.value:
        result = a - b
    elif op == Op.SLL.value:
        result = a << (operand & 31)
    elif op == Op.SLT.value:
        result = int(a < operand)
    elif op == Op.SLTU.value:
        result = int(a & WORD_MASK < operand & WORD_MASK)
    elif op == Op.XOR.value:
        result = a ^ operand
    elif op == Op.SRL.value:
        result = (a & WORD_MASK) >> (operand & 31)
    elif op == Op.SRA.value:
        result = a >> (operand & 31)
    elif op == Op.OR.value:
        result = a | operand
    elif op == Op.AND.value:
        result = a & operand
    elif op == Op.MUL.value:
        result = a * b
    elif op == Op.MULH.value:
        result = a * b >> 32
    elif op == Op.MULHSU.value:
        result = a * (b & WORD_MASK) >> 32
    elif op == Op.MULHU.value:
        result = (a & WORD_MASK) * (b & WORD_MASK) >> 32
    else:
        result = _divide(op, a, b)
    return result


@jit_inline
def is_branch_taken(op: int, a: int, b: int) -> bool:
    """Return whether the branch `op` is taken when rs1 is `a` and rs2 is `b`."""
    if op >= Op.BLTU.value:
        a, b = a & WORD_MASK, b & WORD_MASK
    condition = a == b if op <= Op.BNE.value else a < b
    return condition != (op == Op.BNE.value or op == Op.BGE.value or op == Op.BGEU.value)


@jit_inline
def _wrap_to_int32(value: int) -> int:
    return (value + 0x8000_0000 & WORD_MASK) - 0x8000_0000


@jit_inline
def _compute_dot_product(unsigned: int, other: int, sign_bit: int) -> int:
    total = 0
    for shift in range(0, 32, 8):
        total += (unsigned >> shift & 0xFF) * (((other >> shift & 0xFF) ^ sign_bit) - sign_bit)
    return total


@jit_inline
def _compute_halfword_dot_product(a: int, b: int, sign_bit: int) -> int:
    total = 0
    for shift in range(0, 32, 16):
        first, second = (a >> shift & 0xFFFF) ^ sign_bit, (b >> shift & 0xFFFF) ^ sign_bit
        total += (first - sign_bit) * (second - sign_bit)
    return total


@jit_inline
def _divide(op: int, a: int, b: int) -> int:
    if op == Op.DIVU.value or op == Op.REMU.value:
        a, b = a & WORD_MASK, b & WORD_MASK
    quotient = -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return quotient if op <= Op.DIVU.value else a - quotient * b
