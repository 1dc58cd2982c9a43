import re

import pytest

from compiler.models import ModelBuilder
from midge.compiler.cluster.code import format_header
from midge.compiler.passes.pipeline import build_quantized_graph
from midge.compiler.samples import ArraySamples


@pytest.mark.parametrize(("shape", "channel_axis"), [((1, 3, 8, 10), 1), ((1, 8, 10, 3), 3)])
def test_format_header_defines_memory_sizes_and_port_layouts(shape, channel_axis):
    m = ModelBuilder()
    model = m.build_model(m.Tanh(m.add_input(*shape)))
    graph = build_quantized_graph(model, ArraySamples(m.generate_samples()))
    header = format_header(graph, "eye", l1_bytes=100, l2_bytes=200, l3_bytes=300)
    macros = {name: int(x) for name, x in re.findall(r"#define EYE_(\w+) (\d+)\s", header)}
    assert [macros[f"L{level}_BYTES"] for level in (1, 2, 3)] == [100, 200, 300]
    names = ("CHANNEL_AXIS", "CHANNELS", "PIXELS", "PIXEL_BYTES", "BYTES", "ZERO")
    assert [macros[f"INPUT0_{name}"] for name in names] == [channel_axis, 3, 80, 3, 240, 102]
    assert [macros[f"OUTPUT0_{name}"] for name in names[:5]] == [channel_axis, 3, 80, 4, 320]
