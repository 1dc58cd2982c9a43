import itertools

import numpy as np
import pytest

from gap8.instructions import ENCODINGS, get_immediates, get_template
from gap8.programs import link_source
from midge.gap8 import isa


@pytest.fixture(scope="module")
def assembled():
    """By encoding: operands with every register in every position, and the assembled words."""
    rng = np.random.default_rng(0)
    cases, lines = {}, []
    for encoding in ENCODINGS:
        count = max(32, len(get_immediates(encoding)))
        registers = [np.resize(rng.permutation(32), count) for _ in range(3)]
        operands = np.stack([*registers, np.resize(get_immediates(encoding), count)], axis=1)
        cases[encoding] = operands, slice(len(lines), len(lines) + count)
        lines += [
            get_template(encoding).format(
                rd=f"x{d}", rs1=f"x{a}", rs2=f"x{b}", loop=d & 1, value=value
            )
            for d, a, b, value in operands
        ]
    words = np.frombuffer(link_source("\n".join(["_start:", *lines])).segments[0].data, np.uint32)
    return {encoding: (operands, words[rows]) for encoding, (operands, rows) in cases.items()}


@pytest.mark.parametrize("encoding", ENCODINGS, ids=lambda encoding: encoding.name)
def test_decode_instructions_recovers_assembled_operands(encoding, assembled):
    operands, words = assembled[encoding]
    rd, rs1, rs2, value = (
        column * (f"{{{name}}}" in get_template(encoding))
        for name, column in zip(("rd", "rs1", "rs2", "value"), operands.T, strict=True)
    )
    is_post_increment = encoding.form in "LS"
    expected = {
        isa.OP: encoding.op,
        isa.RD: operands[:, 0] & 1 if encoding.form == "p" else np.where(rd, rd, isa.SINK),
        isa.RS1: rs1,
        isa.RS2: rs2,
        isa.IMMEDIATE: (value * (not is_post_increment)).astype(np.int32),
        isa.STEP: value * is_post_increment,
    }
    decoded = isa.decode_instructions(words)
    for column, values in expected.items():
        np.testing.assert_array_equal(decoded[:, column], values, f"column {column}")
    sources = (1 << rs1 | 1 << rs2 | (1 << rd) * (encoding.form == "a")) & ~1
    np.testing.assert_array_equal(decoded[:, isa.READS] & sources, sources)


def test_encodings_do_not_overlap():
    for first, second in itertools.combinations(ENCODINGS, 2):
        assert (first.match ^ second.match) & first.mask & second.mask, (first.name, second.name)


def test_encodings_cover_every_operation():
    assert {encoding.op for encoding in ENCODINGS} == set(isa.Op) - {isa.Op.ILLEGAL}


def test_decode_instructions_marks_unknown_words_illegal():
    ecall, two_compressed_nops, csrr_mstatus = 0x73, 0x10001, 0x30002573
    words = np.array([0, 0xFFFF_FFFF, ecall, two_compressed_nops, csrr_mstatus])
    assert (isa.decode_instructions(words)[:, isa.OP] == isa.Op.ILLEGAL).all()
