"""The GAP8 app's self-test: a generated input, and each layer's checksum by the reference."""

import numpy as np

from midge.compiler.network import Network
from midge.core.cache import get_or_build

MULTIPLIER = 2_654_435_761
"""Of the multiplicative hash that generates the input, here and in c/gap8/perceive.c."""


def format_checksums(network: Network) -> str:
    """Return a C initializer with each layer's checksum when `network` runs the self-test."""

    def run_reference() -> bytes:
        inputs = []
        for port_index, port in enumerate(network.inputs):
            indices = np.arange(port.byte_count, dtype=np.uint32)
            hashes = (indices + port_index) * indices * np.uint32(MULTIPLIER)
            inputs.append(port.unpack_pixels((hashes >> 24).astype(np.uint8)))
        checksums = network.compute_checksums(inputs, "reference")
        return f"{{{', '.join(f'{checksum:#x}' for checksum in checksums)}}}".encode()

    return get_or_build(network.cache_key, f".self-test-{MULTIPLIER}", run_reference).read_text()
