"""Link the GAP8 app with its bare-metal back end into a flash image, with no vendor tools."""

import struct
from dataclasses import dataclass

from midge.compiler.cluster.harness import STACK_BYTES
from midge.core import toolchain
from midge.core.cache import compute_digest, get_or_build
from midge.core.errors import MidgeError
from midge.firmware.apps import Apps
from midge.gap8 import chip
from midge.gap8.elf import Executable
from midge.gap8.flash_image import APP_FLASH_ADDRESS, BOOTLOADER_RAM_BASE, encode_flash_image

_WEIGHTS_POINTER_OFFSET = 0x94
"""Of the word that holds the weights' flash address: right after the vector table."""
_LINKER_SCRIPT = f"""
    ENTRY(_start)
    PHDRS {{ code PT_LOAD; data PT_LOAD; }}
    SECTIONS {{
        .text {chip.L2_BASE} : {{ KEEP(*(.vectors)) *(.text*) . = ALIGN(16); }} :code
        .rodata : {{ *(.rodata* .srodata*) . = ALIGN(16); }} :code
        .data : {{ *(.data* .sdata*) . = ALIGN(4); }} :data
        .bss (NOLOAD) : {{
            bss_start = .; *(.bss* .sbss*) . = ALIGN(4); bss_end = .; *(.noinit)
        }} :data
    }}"""
_OPTIONS = [
    *toolchain.GAP8,
    *("-I.", "-Wall", "-Wextra", "-Wl,-T,link.ld"),
    f'-DWEIGHTS_POINTER_OFFSET="{_WEIGHTS_POINTER_OFFSET}"',
    f'-DCLUSTER_STACK_BYTES="{STACK_BYTES}"',
]


@dataclass(frozen=True)
class Gap8Image:
    """The linked GAP8 app, and the weights that it copies from flash to HyperRAM."""

    program: Executable
    streamed_weights: bytes

    @property
    def l2_bytes(self) -> int:
        """All the L2 that the app uses: code, constants, buffers and working memory."""
        last_segment = self.program.segments[-1]
        return last_segment.address + last_segment.size - chip.L2_BASE

    def encode_bytes(self, flash_address: int = APP_FLASH_ADDRESS) -> bytes:
        """Return the image to store at `flash_address`: the bootloader's by default, 0 for JTAG."""
        program_bytes = len(encode_flash_image(self.program.entry, self.program.segments))
        pointer = struct.pack("<I", flash_address + program_bytes)
        program = self.program.patch_bytes(chip.L2_BASE + _WEIGHTS_POINTER_OFFSET, pointer)
        padding = bytes(-len(self.streamed_weights) % 4)
        return encode_flash_image(program.entry, program.segments) + self.streamed_weights + padding


def build_gap8_image(apps: Apps) -> Gap8Image:
    """Return the GAP8 app of `apps`. Raises MidgeError if it does not fit L2."""
    network, sources = apps.network, apps.generate_gap8_files("bare")

    def link_program() -> bytes:
        files: dict[str, str | bytes] = {
            **sources,
            "network.h": network.program.files["network.h"],
            "network.o": network.program.object_file,
            "link.ld": _LINKER_SCRIPT,
        }
        return toolchain.compile_sources(files, _OPTIONS)

    digest = compute_digest(*sources, *sources.values(), _LINKER_SCRIPT, *_OPTIONS)
    elf_path = get_or_build(f"{network.cache_key}/{digest}", ".elf", link_program)
    weights_path = get_or_build(network.cache_key, ".l3", lambda: network.program.l3)
    image = Gap8Image(Executable(elf_path.read_bytes()), weights_path.read_bytes())
    last_segment = image.program.segments[-1]
    loaded_bytes = last_segment.address + len(last_segment.data) - chip.L2_BASE
    max_loaded_bytes = BOOTLOADER_RAM_BASE - chip.L2_BASE
    if loaded_bytes > max_loaded_bytes or image.l2_bytes > chip.L2_BYTES:
        raise MidgeError(
            f"the app does not fit L2: it loads {loaded_bytes:,} bytes of at most "
            f"{max_loaded_bytes:,}, and uses {image.l2_bytes:,} of {chip.L2_BYTES:,}; "
            "use a smaller model"
        )
    return image
