"""The emulator's cycles for one core against the RTL's."""

import numpy as np
import pytest

from gap8.programs import add_timing, build_program, run_on_emulator
from gap8.timing_rules import RULES
from rtl.simulator import run_on_rtl

pytestmark = pytest.mark.rtl

INTENTIONALLY_SLOWER = (
    "mul and use",  # GVSOC stalls here.
    *("div", "rem"),  # The emulator charges the longest division, whatever the divisor.
)


@pytest.fixture(scope="module")
def cycles():
    """By rule: the emulator's and the RTL's cycles, starting at each word of a cache line."""
    snippets = [
        add_timing(rule.snippet, rule.setup, word_index)
        for rule in RULES.values()
        for word_index in range(4)
    ]
    executable = build_program("".join(snippets))
    results = [run(executable).reshape(-1, 4).tolist() for run in (run_on_emulator, run_on_rtl)]
    return dict(zip(RULES, zip(*results, strict=True), strict=True))


@pytest.mark.parametrize("name", RULES)
def test_emulator_cycles_match_rtl(name, cycles):
    emulator, rtl = cycles[name]
    if name.startswith(INTENTIONALLY_SLOWER):
        assert min(emulator) >= max(rtl)
    else:
        assert emulator == rtl


def test_emulator_is_never_faster_than_rtl_on_random_sequences():
    templates = [
        *("add {}, {}, {}", "p.mac {}, {}, {}", "p.addn {}, {}, {}, 3", "p.clipu {}, {}, 8"),
        *("pv.dotusp.b {}, {}, {}", "pv.sdotusp.b {}, {}, {}", "pv.shuffle2.b {}, {}, {}"),
        *("p.extractu {}, {}, 8, 8", "p.max {}, {}, {}", "mulh {}, {}, {}", "lui {}, 1"),
        *("lw {}, 0(a0)", "lw {}, 1(a0)", "p.lw {}, 4, a0", "p.lbu {}, 1, a0"),
        *("sw {}, 0(a0)", "sw {}, 2(a0)", "p.sb {}, 1, a0", "addi a0, a0, 4"),
        *("beq {0}, {0}, . + 4", "bne {0}, {0}, . + 4", "jal {}, . + 4"),
    ]
    rng = np.random.default_rng(0)
    snippets = [
        "; ".join(
            template.format(*rng.choice(["t0", "t1", "t2"], 3))
            for template in rng.choice(templates, 8)
        )
        for _ in range(500)
    ]
    executable = build_program("".join(add_timing(snippet) for snippet in snippets))
    results = zip(snippets, run_on_emulator(executable), run_on_rtl(executable), strict=True)
    assert [(snippet, emulator, rtl) for snippet, emulator, rtl in results if emulator < rtl] == []
