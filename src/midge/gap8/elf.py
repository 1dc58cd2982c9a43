"""A linked GAP8 program."""

import io
from dataclasses import dataclass
from typing import Any

from elftools.elf.elffile import ELFFile

L3_LOAD_BASE = 0x8000_0000
"""A segment at this address is the HyperRAM's content at boot."""
_EXECUTABLE, _WRITABLE, _ALLOCATED = 1, 2, 2


@dataclass(frozen=True)
class Segment:
    """A loadable ELF segment."""

    address: int
    data: bytes
    size: int
    """The bytes in memory. Those beyond `data` are uninitialised."""
    writable: bool
    executable: bool
    file_offset: int


class Executable:
    """An ELF `image`, with its entry point and loadable segments."""

    def __init__(self, image: bytes) -> None:
        self.image = image
        elf = ELFFile(io.BytesIO(image))
        self.entry: int = elf["e_entry"]
        self.segments = [
            Segment(
                segment["p_paddr"],
                segment.data(),
                segment["p_memsz"],
                bool(segment["p_flags"] & _WRITABLE),
                bool(segment["p_flags"] & _EXECUTABLE),
                segment["p_offset"],
            )
            for segment in elf.iter_segments("PT_LOAD")
        ]

    def find_symbol(self, name: str) -> int:
        """Return the address of the symbol `name`."""
        symbols: Any = ELFFile(io.BytesIO(self.image)).get_section_by_name(".symtab")
        return int(symbols.get_symbol_by_name(name)[0]["st_value"])

    def patch_bytes(self, address: int, data: bytes) -> "Executable":
        """Return a copy of the program with `data` as the initial content at `address`."""
        segment = next(s for s in self.segments if 0 <= address - s.address < len(s.data))
        start = segment.file_offset + address - segment.address
        return Executable(self.image[:start] + data + self.image[start + len(data) :])


def count_memory_bytes(object_file: bytes) -> int:
    """Return the bytes that the code and data of `object_file` occupy once linked."""
    sections = ELFFile(io.BytesIO(object_file)).iter_sections()
    return sum(section["sh_size"] for section in sections if section["sh_flags"] & _ALLOCATED)
