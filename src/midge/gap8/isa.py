"""RV32IM and the XpulpV2 instructions that midge emits: one table, to encode and to decode."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from midge.core.arrays import Ints


class Op(IntEnum):
    """An instruction's operation. Its immediate and post-increment forms share one value."""

    ILLEGAL = 0
    LW = auto()
    LHU = auto()
    LH = auto()
    LBU = auto()
    LB = auto()
    P_LBU_INDEXED = auto()
    SW = auto()
    SH = auto()
    SB = auto()
    SDOTUSP = auto()
    DOTUSP = auto()
    SDOTUP = auto()
    DOTUP = auto()
    SHUFFLE2 = auto()
    MAXU_B = auto()
    ADDN = auto()
    ADDNR = auto()
    CLIPU = auto()
    MAC = auto()
    MAX = auto()
    MIN = auto()
    EXTRACTU = auto()
    FL1 = auto()
    SHUFFLE = auto()
    PACK_H = auto()
    PACKHI_B = auto()
    PACKLO_B = auto()
    SUB_H = auto()
    SRL_H = auto()
    DOTUP_H = auto()
    SDOTUP_H = auto()
    DOTSP_H = auto()
    SDOTSP_H = auto()
    ADD = auto()
    SUB = auto()
    SLL = auto()
    SLT = auto()
    SLTU = auto()
    XOR = auto()
    SRL = auto()
    SRA = auto()
    OR = auto()
    AND = auto()
    MUL = auto()
    MULH = auto()
    MULHSU = auto()
    MULHU = auto()
    DIV = auto()
    DIVU = auto()
    REM = auto()
    REMU = auto()
    LUI = auto()
    AUIPC = auto()
    JAL = auto()
    JALR = auto()
    BEQ = auto()
    BNE = auto()
    BLT = auto()
    BGE = auto()
    BLTU = auto()
    BGEU = auto()
    LP_SETUP = auto()
    ELW = auto()
    CSRR = auto()
    CSRW = auto()
    WFI = auto()


@dataclass(frozen=True)
class Encoding:
    """The mnemonic, operand form and fixed bit fields of one instruction."""

    name: str
    op: Op
    form: str
    """r: registers; a: the same, and rd is read too; o: one source register; i: immediate;
    h: shift amount; l, s: load and store; L, S: the same with post-increment; b, u, j: as in
    RISC-V; n: funct7 is a shift; c: rs2 is a bit count; x: a bit field; p: hardware loop;
    w: one fixed word apart from rd; v: the same, apart from rs1."""
    opcode: int
    funct3: int = 0
    funct7: int = 0

    @property
    def mask(self) -> int:
        masks_by_form = {"u": 0x7F, "j": 0x7F, "n": 0xC000_707F, "x": 0xC000_707F, "w": 0xFFFF_F07F}
        masks_by_form |= {"o": 0xFFF0_707F, "v": 0xFFF0_7FFF}
        return masks_by_form.get(self.form, 0xFE00_707F if self.form in "rahc" else 0x707F)

    @property
    def match(self) -> int:
        """The bits that `mask` selects. In forms w and v, funct7 is the 12-bit immediate."""
        return self.opcode | self.funct3 << 12 | self.funct7 << (20 if self.form in "wv" else 25)


def _create_family(
    names: str, form: str, opcode: int, funct7: int = 0, name_format: str = "{}"
) -> list[Encoding]:
    """Return the encodings of `names`, listed in order of funct3; a dash is an unused value."""
    return [
        Encoding(name_format.format(name), Op[name.upper()], form, opcode, funct3, funct7)
        for funct3, name in enumerate(names.split())
        if name != "-"
    ]


RV32IM = [
    *_create_family("add sll slt sltu xor srl or and", "r", 0x33),
    *_create_family("sub - - - - sra", "r", 0x33, 0x20),
    *_create_family("mul mulh mulhsu mulhu div divu rem remu", "r", 0x33, 0x01),
    *_create_family("add - slt - xor - or and", "i", 0x13, name_format="{}i"),
    Encoding("sltiu", Op.SLTU, "i", 0x13, 3),
    *_create_family("- sll - - - srl", "h", 0x13, name_format="{}i"),
    Encoding("srai", Op.SRA, "h", 0x13, 5, 0x20),
    *_create_family("lb lh lw - lbu lhu", "l", 0x03),
    *_create_family("sb sh sw", "s", 0x23),
    *_create_family("beq bne - - blt bge bltu bgeu", "b", 0x63),
    *_create_family("lui", "u", 0x37),
    *_create_family("auipc", "u", 0x17),
    *_create_family("jal", "j", 0x6F),
    *_create_family("jalr", "i", 0x67),
    Encoding("csrr mhartid", Op.CSRR, "w", 0x73, 2, 0xF14),
    Encoding("csrw mtvec", Op.CSRW, "v", 0x73, 1, 0x305),
    Encoding("wfi", Op.WFI, "w", 0x73, 0, 0x105),
]
XPULP = [
    *_create_family("- - lw - lbu lhu", "L", 0x0B, name_format="p.{}"),
    *_create_family("sb sh sw", "S", 0x2B, name_format="p.{}"),
    Encoding("p.lbu.indexed", Op.P_LBU_INDEXED, "r", 0x03, 7, 0x20),
    Encoding("p.elw", Op.ELW, "l", 0x03, 6),
    Encoding("p.mac", Op.MAC, "a", 0x33, 0, 0x21),
    Encoding("p.min", Op.MIN, "r", 0x33, 4, 0x02),
    Encoding("p.max", Op.MAX, "r", 0x33, 6, 0x02),
    Encoding("p.clipu", Op.CLIPU, "c", 0x33, 2, 0x0A),
    Encoding("p.extractu", Op.EXTRACTU, "x", 0x33, 1, 0x60),
    Encoding("p.addn", Op.ADDN, "n", 0x5B, 2),
    Encoding("p.addnr", Op.ADDNR, "a", 0x5B, 2, 0x20),
    Encoding("pv.dotup.b", Op.DOTUP, "r", 0x57, 1, 0x40),
    Encoding("pv.dotusp.b", Op.DOTUSP, "r", 0x57, 1, 0x44),
    Encoding("pv.sdotup.b", Op.SDOTUP, "a", 0x57, 1, 0x50),
    Encoding("pv.sdotusp.b", Op.SDOTUSP, "a", 0x57, 1, 0x54),
    Encoding("pv.shuffle2.b", Op.SHUFFLE2, "a", 0x57, 1, 0x64),
    Encoding("pv.maxu.b", Op.MAXU_B, "r", 0x57, 1, 0x1C),
    Encoding("p.fl1", Op.FL1, "o", 0x33, 1, 0x08),
    Encoding("pv.shuffle.b", Op.SHUFFLE, "r", 0x57, 1, 0x60),
    Encoding("pv.pack.h", Op.PACK_H, "r", 0x57, 0, 0x68),
    Encoding("pv.packhi.b", Op.PACKHI_B, "a", 0x57, 1, 0x6C),
    Encoding("pv.packlo.b", Op.PACKLO_B, "a", 0x57, 1, 0x70),
    Encoding("pv.sub.h", Op.SUB_H, "r", 0x57, 0, 0x04),
    Encoding("pv.srl.sc.h", Op.SRL_H, "r", 0x57, 4, 0x20),
    Encoding("pv.dotup.h", Op.DOTUP_H, "r", 0x57, 0, 0x40),
    Encoding("pv.sdotup.h", Op.SDOTUP_H, "a", 0x57, 0, 0x50),
    Encoding("pv.dotsp.h", Op.DOTSP_H, "r", 0x57, 0, 0x4C),
    Encoding("pv.sdotsp.h", Op.SDOTSP_H, "a", 0x57, 0, 0x5C),
    Encoding("lp.setup", Op.LP_SETUP, "p", 0x7B, 4),
]

_MACROS = {
    "r": ("rd, a, b", r".insn r {opcode}, {funct3}, {funct7}, \rd, \a, \b"),
    "o": ("rd, a", r".insn r {opcode}, {funct3}, {funct7}, \rd, \a, x0"),
    "l": ("rd, offset, base", r".insn i {opcode}, {funct3}, \rd, \offset(\base)"),
    "S": ("value, step, base", r".insn s {opcode}, {funct3}, \value, \step(\base)"),
    "n": ("rd, a, b, shift", r".insn r {opcode}, {funct3}, \shift, \rd, \a, \b"),
    # The immediate of `.insn i` is signed, and stands for funct7 and rs2 together.
    "c": ("rd, a, bits", r".insn i {opcode}, {funct3}, \rd, \a, ({funct7} << 5) + \bits + 1"),
    "x": ("rd, a, bits, at", r".insn i {opcode}, {funct3}, \rd, \a, ((\bits - 33) << 5) + \at"),
    "p": ("loop, count, length", r".insn i {opcode}, {funct3}, x\loop, \count, 2 * \length"),
}
_MACROS |= {"a": _MACROS["r"], "L": _MACROS["l"]}


def generate_assembler_macros() -> list[str]:
    """Return the lines that define the XPULP mnemonics as macros for clang's assembler.

    All operands are separated by commas. `p.clipu` takes the result's width in bits, and
    `lp.setup` the number of instructions in the body.
    """
    lines = []
    for encoding in XPULP:
        operands, body = _MACROS[encoding.form]
        lines += [f".macro {encoding.name} {operands}", body.format(**vars(encoding)), ".endm"]
    return lines


OP, RD, RS1, RS2, IMMEDIATE, STEP, READS, FIELDS = range(8)
"""Columns of a decoded instruction. The second operand is register RS2 plus IMMEDIATE, of which
one is zero; STEP is added to RS1 afterwards; READS has a bit for each register that the
instruction waits for: those it reads, and rd unless it is a load."""
SINK = 32
"""The register that receives writes to x0."""


def decode_instructions(words: Ints) -> Ints:
    """Return a row of columns OP to READS for each of the 32-bit `words`; ILLEGAL if unknown."""
    words = words.astype(np.int64)
    table = np.zeros((len(words), 8), np.int64)
    for encoding in RV32IM + XPULP:
        indices = np.flatnonzero(words & encoding.mask == encoding.match)
        word, form = words[indices], encoding.form
        rd = _extract_bits(word, 7, 5) * (form not in "sSb")
        rs1 = _extract_bits(word, 15, 5) * (form not in "ujw")
        rs2 = _extract_bits(word, 20, 5) * (form in "ransSb")
        reads = (1 << rs1 | 1 << rs2 | (1 << rd) * (form not in "lLp")) & ~1
        rd = rd & 1 if form == "p" else np.where(rd == 0, SINK, rd)
        immediate = _decode_immediate(word, form)
        is_post_increment = form in "LS"
        columns = (
            encoding.op,
            rd,
            rs1,
            rs2,
            immediate * (not is_post_increment),
            immediate * is_post_increment,
            reads,
        )
        table[indices, :FIELDS] = np.stack(np.broadcast_arrays(*columns), axis=1)
    return table.astype(np.int32)


def _extract_bits(word: Ints, low_bit: int, bit_count: int) -> Ints:
    return word >> low_bit & (1 << bit_count) - 1


def _decode_immediate(word: Ints, form: str) -> Ints:
    sign = -(word >> 31)
    if form in "ilL":
        return sign << 12 | _extract_bits(word, 20, 12)
    if form in "sS":
        return sign << 12 | _extract_bits(word, 25, 7) << 5 | _extract_bits(word, 7, 5)
    if form == "b":
        low = _extract_bits(word, 25, 6) << 5 | _extract_bits(word, 8, 4) << 1
        return sign << 12 | _extract_bits(word, 7, 1) << 11 | low
    if form == "j":
        low = _extract_bits(word, 20, 1) << 11 | _extract_bits(word, 21, 10) << 1
        return sign << 20 | _extract_bits(word, 12, 8) << 12 | low
    low_bit, bit_count = {
        "h": (20, 5),
        "c": (20, 5),
        "n": (25, 5),
        "x": (20, 10),
        "p": (20, 12),
        "u": (12, 20),
    }.get(form, (0, 0))
    return _extract_bits(word, low_bit, bit_count) << (12 if form == "u" else 0)
