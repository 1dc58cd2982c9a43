import re

import pytest

from midge.compiler.cluster.routine import format_routine


def get_instructions(text, arguments):
    lines = re.findall(r'"(.*)\\n"', format_routine(text, arguments))
    return [line.replace(",", "").split() for line in lines]


def test_format_routine_fills_load_delay_but_keeps_store_before_load():
    text = "lw a, 0(base); addi a, a, 1; addi b, base, 2; sw a, 0(b); lw c, 4(base); sw c, 8(base)"
    mnemonics = [line[0] for line in get_instructions(text, ["base"])]
    assert mnemonics == ["lw", "addi", "addi", "sw", "lw", "sw"]
    assert get_instructions(text, ["base"])[1][-1] == "2"


def test_format_routine_keeps_registers_that_loop_carries():
    text = "loop count; add total, total, =7; addi a, total, 1; addi b, a, 1; sw b, 0(base); end"
    constant, setup, add, *rest = get_instructions(text, ["count", "total", "base"])
    assert (constant[0], setup[0]) == ("li", "lp.setup")
    assert add == ["add", "a1", "a1", constant[1]]
    assert not {line[1] for line in rest} & {"a1", "a2", constant[1]}


def test_format_routine_rejects_too_many_live_values():
    lines = [f"li v{i}, {i}" for i in range(40)] + [f"sw v{i}, 0(base)" for i in range(40)]
    with pytest.raises(AssertionError, match="live values"):
        format_routine("\n".join(lines), ["base"])
