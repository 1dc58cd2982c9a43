import pytest

from compiler.models import ModelBuilder, assert_network_correct
from midge.compiler.host.build import build_library
from midge.compiler.network import Network
from midge.compiler.samples import NoiseSamples
from midge.core import toolchain


def build_separable_model(seed):
    """Return a builder and a model with odd sizes, whose layers use each host algorithm."""
    m = ModelBuilder(seed)
    x = m.LeakyRelu(m.add_conv(m.add_input(1, 3, 9, 15), 3, 21, pads=[1] * 4))
    x = m.add_conv(m.add_conv(x, 21, 21, group=21), 21, 64, pads=[1] * 4)
    x = m.add_conv(m.Tanh(m.add_conv(x, 64, 96, (1, 1))), 96, 20, pads=[1] * 4)
    return m, m.build_model(m.add_conv(x, 20, 40, (1, 1)))


def set_host_options(monkeypatch, *options, byte_dots=False):
    monkeypatch.setattr(toolchain, "HOST_LIBRARY", ["-shared", "-fPIC", *options])
    monkeypatch.setattr(toolchain, "has_host_byte_dot_product", lambda: byte_dots)


@pytest.mark.slow
@pytest.mark.parametrize(("processor", "seed"), [("baseline", 1), ("native", 3)])
def test_host_library_without_dot_products_matches_reference(processor, seed, monkeypatch):
    set_host_options(monkeypatch, f"-mcpu={processor}")
    m, model = build_separable_model(seed)
    assert_network_correct(model, m.generate_samples())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "processor", "code"),
    [
        ("aarch64", "baseline", 183),
        ("x86_64", "baseline", 62),
        ("x86_64", "haswell", 62),
        ("x86_64", "znver4", 62),
    ],
)
def test_build_library_targets_each_host_architecture(machine, processor, code, monkeypatch):
    options = ("-target", f"{machine}-linux-gnu", f"-mcpu={processor}")
    if processor != "znver4":  # Building libc is slow, and only the intrinsics' header needs it.
        options += ("-nostdlib",)
    set_host_options(monkeypatch, *options, byte_dots=processor == "znver4")
    assert build_library(Network(build_separable_model(2)[1], NoiseSamples()).graph)[18] == code
