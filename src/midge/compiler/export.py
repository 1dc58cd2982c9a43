"""The files that add a network to the user's own GAP8 app."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from string import Template

import numpy as np

from midge.arrays import Ints
from midge.compiler.cluster.harness import STACK_BYTES
from midge.compiler.cluster.program import build_program
from midge.compiler.names import validate_name
from midge.compiler.network import Network
from midge.compiler.source import c_text, comment
from midge.storage import write_files


def export(
    network: Network, test_inputs: Sequence[Ints], folder: Path, name: str = "network"
) -> None:
    """`name` starts every file and symbol, so that an app can hold several networks."""
    validate_name(name)
    program = network.program if name == "network" else build_program(network.graph, name)
    sums = zip(network.checksums(test_inputs, "reference"), network.graph.layers, strict=True)
    fields = {
        "name": name,
        "NAME": name.upper(),
        "stack_bytes": STACK_BYTES,
        "checksums": "\n".join(
            f"    {value:#010x}, {comment(layer.name)}" for value, layer in sums
        ),
        "port_bytes": ", ".join(str(port.byte_count) for port in network.inputs + network.outputs),
        "test_inputs": "".join(_array(f"input{i}", array) for i, array in enumerate(test_inputs)),
        "test_input_names": ", ".join(f"input{index}" for index in range(len(test_inputs))),
    }
    files = {
        f"{name}.o": program.object_file,
        f"{name}.h": program.files[f"{name}.h"],
        f"{name}.elf": network.executable(test_inputs).image,
        f"source/{name}.c": program.files[f"{name}.c"],
        "source/constants.bin": program.files["constants.bin"],
    }
    files |= {f"{name}_l3.bin": program.l3} if program.l3 else {}
    for template in ("pmsis.h", "pmsis.c", "self_test.c"):
        files[f"{name}_{template}"] = Template(c_text(template)).substitute(fields)
    write_files(folder, files)
    if not program.l3:  # An earlier network's would be flashed.
        (folder / f"{name}_l3.bin").unlink(missing_ok=True)


def _array(name: str, values: Ints) -> str:
    numbers = [
        ", ".join(map(str, row)) + ","
        for row in np.array_split(values.ravel(), -(-values.size // 18))
    ]
    body = textwrap.indent("\n".join(numbers), "    ")
    return f"static uint8_t {name}[] __attribute__((aligned(4))) = {{\n{body}\n}};\n"
