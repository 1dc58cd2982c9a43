"""Link a network into a program that boots by itself, and run that on the emulator."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midge.compiler.ir.ports import Port
from midge.compiler.ir.tensor import round_up
from midge.compiler.source import read_c_file
from midge.core import toolchain
from midge.core.arrays import Ints
from midge.gap8 import chip
from midge.gap8.elf import L3_LOAD_BASE, Executable

STACK_BYTES = 768
_MAILBOX_HEADER_BYTES = 12


@dataclass(frozen=True)
class EmulationResult:
    """The outputs and cycle counts of one emulated run."""

    outputs: list[Ints]
    cycles: int
    step_cycles: Ints
    layer_checksums: Ints
    console: str


@dataclass(frozen=True)
class Harness:
    """A bare-metal test program. Its mailbox and ports lie just below the working memory."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    layer_count: int
    l1_bytes: int
    arena_bytes: int

    def link_program(self, object_file: bytes, header: str | bytes, l3: bytes) -> bytes:
        """Return the ELF image of the network `object_file` with its `header` and `l3` weights."""
        mailbox_address, *port_addresses, end = self._addresses
        macros = {
            "MAILBOX_ADDRESS": mailbox_address,
            "MAILBOX_BYTES": f'"{end - mailbox_address}"',
            "STACK_BYTES": f'"{STACK_BYTES}"',
            "ARENA_ADDRESS": end,
            "PORT_ADDRESSES": ",".join(f"(uint8_t*){address}" for address in port_addresses),
            "PORT_SHAPES": ",".join(
                f"{{{p.byte_count},{p.pixel_bytes},{p.channels}}}"
                for p in (*self.inputs, *self.outputs)
            ),
        }
        script = f"""
            ENTRY(_start)
            PHDRS {{ code PT_LOAD; constants PT_LOAD; data PT_LOAD; mailbox PT_LOAD; l3 PT_LOAD; }}
            SECTIONS {{
                .text {chip.L2_BASE} : {{ KEEP(*(.vectors)) *(.text*) . = ALIGN(16); }} :code
                .rodata : {{ *(.rodata* .srodata*) . = ALIGN(4); }} :constants
                .data : {{ *(.data* .sdata* .bss* .sbss*) . = ALIGN(4); }} :data
                ASSERT(. <= {mailbox_address}, "the program does not fit L2")
                .mailbox {mailbox_address} : {{ KEEP(*(.mailbox)) }} :mailbox
                .l3 {L3_LOAD_BASE} : {{ KEEP(*(.l3)) }} :l3
            }}"""
        files: dict[str, str | bytes] = {
            "harness.c": read_c_file("harness.c"),
            "network.o": object_file,
            "network.h": header,
            "l3.bin": l3,
            "link.ld": script,
        }
        return toolchain.compile_sources(
            files, [*toolchain.GAP8, "-Wl,-T,link.ld", *(f"-D{k}={v}" for k, v in macros.items())]
        )

    def load_inputs(
        self, image: bytes, inputs: Sequence[Ints], with_checksums: bool = False
    ) -> Executable:
        """Return the ELF `image` with `inputs` in its ports, and the flag `with_checksums` set."""
        program = Executable(image).patch_bytes(self._addresses[0], bytes([with_checksums]))
        for address, array in zip(self._addresses[1:], inputs, strict=False):
            program = program.patch_bytes(address, array.tobytes())
        return program

    def run_program(self, program: Executable) -> EmulationResult:
        """Run `program` on the emulator, which rejects accesses outside the planned memory."""
        from midge.gap8.emulator import emulate  # Numba is slow to import.

        mailbox_address, *port_addresses, arena_address = self._addresses
        stacks_end = chip.L1_BASE + chip.L1_BYTES
        controller_end = chip.CONTROLLER_RAM_BASE + chip.CONTROLLER_RAM_BYTES
        planned = [
            range(chip.L1_BASE, chip.L1_BASE + self.l1_bytes),
            range(stacks_end - chip.CORES * STACK_BYTES, stacks_end),
            range(controller_end - STACK_BYTES, controller_end),
            range(arena_address, arena_address + self.arena_bytes),
        ]
        finished = emulate(program, planned)
        mailbox = np.frombuffer(
            finished.read(mailbox_address, port_addresses[0] - mailbox_address), np.uint32
        )
        outputs = [
            port.unpack_pixels(
                np.frombuffer(finished.read(address, port.byte_count), np.uint8)
            ).copy()
            for port, address in zip(self.outputs, port_addresses[len(self.inputs) :], strict=True)
        ]
        # The first barrier ends the set-up, which counts towards the first step.
        ends = np.r_[0, finished.barrier_cycles[1:-1], mailbox[2]]
        return EmulationResult(
            outputs, int(mailbox[2]), np.diff(ends), mailbox[3:], finished.console
        )

    @property
    def _addresses(self) -> list[int]:
        """The address of the mailbox and of each port, then that of the working memory."""
        sizes = [_MAILBOX_HEADER_BYTES + 4 * self.layer_count]
        sizes += [round_up(port.byte_count) for port in (*self.inputs, *self.outputs)]
        end = min(chip.L2_BASE + chip.L2_BYTES - self.arena_bytes, chip.BOOT_ROM_RAM_BASE)
        return list(itertools.accumulate(sizes, initial=end - sum(sizes)))
