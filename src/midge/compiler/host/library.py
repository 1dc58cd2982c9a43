"""Call a network's host library. This module has no slow imports, so a cached one starts fast."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from midge.compiler.ir.ports import Port
from midge.core.arrays import Ints

_MAX_PLANAR_CHANNELS = 8
"""NumPy interleaves so few planes several times faster one by one than all at once."""


class HostLibrary:
    """A loaded network library. It has one set of buffers, so it is not thread-safe."""

    def __init__(self, path: Path, ports: Sequence[Port], input_count: int) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.run.argtypes = [ctypes.c_void_p] * 3
        self._arena = _allocate_aligned(ctypes.c_uint64.in_dll(self._library, "arena_bytes").value)
        buffers = [_allocate_aligned(port.byte_count) for port in ports]
        self._pointers = (ctypes.c_void_p * len(ports))(*(b.ctypes.data for b in buffers))
        self._arena_address = self._arena.ctypes.data
        views = [port.unpack_pixels(buffer) for port, buffer in zip(ports, buffers, strict=True)]
        self._inputs, self._outputs = views[:input_count], views[input_count:]

    def run_inference(self, inputs: Sequence[Ints], checksums: Ints | None = None) -> list[Ints]:
        """Return the outputs for the quantized `inputs`. Fill `checksums`, by layer, if given."""
        for buffer, array in zip(self._inputs, inputs, strict=True):
            pixels = array.reshape(buffer.shape)
            if buffer.shape[1] <= _MAX_PLANAR_CHANNELS and pixels.flags.f_contiguous:
                for channel, plane in enumerate(pixels.T):
                    buffer[:, channel] = plane
            else:
                buffer[...] = pixels
        sums_address = None if checksums is None else checksums.ctypes.data
        self._library.run(self._arena_address, self._pointers, sums_address)
        return [buffer.copy() for buffer in self._outputs]


def _allocate_aligned(byte_count: int) -> Ints:
    """Return `byte_count` bytes, aligned to a cache line and followed by 64 readable ones."""
    block = np.zeros(byte_count + 128, np.uint8)
    start = -block.ctypes.data % 64
    return block[start : start + byte_count]
