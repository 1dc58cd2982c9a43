"""Build C for the STM32F405's Cortex-M4, run it in Unicorn, and count cycles and stack bytes.

The cycle model takes the maximum cycle count of each instruction in Arm's Cortex-M4 manual, and
never overlaps two. Each taken branch refills the pipeline. Each taken branch and each load of a
literal also waits for the flash, as if its cache always missed. Interrupts are not counted.
"""

import ctypes
import io
from pathlib import Path

import capstone
import numba
import numpy as np
import pythondata_software_picolibc
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import uclib

from midge.core import toolchain
from midge.core.cache import compute_digest, get_or_build

CLOCK_HZ = 168_000_000
PIPELINE_REFILL_CYCLES, FLASH_WAIT_CYCLES = 3, 5
_CYCLES_BY_PREFIX = {
    ("vdiv", "vsqrt"): 14,
    ("sdiv", "udiv"): 12,
    ("vfm", "vfnm", "vml", "vnml", "ldrd", "strd"): 3,
    ("ldr", "str", "vldr", "vstr", "mla", "mls", "tbb", "tbh"): 2,
}
_REGISTER_LIST_PREFIXES = ("push", "pop", "ldm", "stm", "vpush", "vpop", "vldm", "vstm")

_MEMORY_BYTES, _STACK_BYTES, _STACK_FILL = 1 << 20, 1 << 14, 0xA5
_RETURN_ADDRESS = 0x100
_LIBC = Path(pythondata_software_picolibc.data_location, "newlib")
_TARGET = [
    *("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp", "-nostdlib"),
    *("-fno-math-errno", "-ffunction-sections", "-fdata-sections"),
    *("-fomit-frame-pointer", "-fno-stack-protector", "-fno-unwind-tables"),
    *("-I.", f"-I{_LIBC}/libc/include"),
]
# The firmware's GCC makes single instructions of these. A freestanding clang would call them.
_INTRINSICS = [f"-D{name}=__builtin_{name}" for name in ("sqrtf", "fabsf")]
_LIBC_CONFIG = {"picolibc.h": "#define _IEEE_LIBM\n#define __OBSOLETE_MATH_FLOAT 1\n"}
_LIBC_SOURCES = (
    "libm/common/sf_*.c",
    "libm/math/[sk]f_*.c",  # Of two with one name, this is the single-precision one.
    "libm/common/math_errf_*.c",
    "libc/string/mem[cms][mpoe][pyvt]*.c",
)
# The run-time ABI's names for memcpy, memmove and memset, which clang calls.
_ABI_SOURCE = "#include <string.h>\n" + "".join(
    f"void __aeabi_{name}{alignment}({parameters}) {{ {call}; }}\n"
    for alignment in ("", "4", "8")
    for name, parameters, call in (
        ("memcpy", "void *to, const void *from, size_t size", "memcpy(to, from, size)"),
        ("memmove", "void *to, const void *from, size_t size", "memmove(to, from, size)"),
        ("memset", "void *to, size_t size, int value", "memset(to, value, size)"),
        ("memclr", "void *to, size_t size", "memset(to, 0, size)"),
    )
)


def build_executable(files, entry_points, options):
    """Return an ELF file of `files`, with picolibc's maths and byte-wise string functions."""
    sources = {path.name: path.read_bytes() for glob in _LIBC_SOURCES for path in _LIBC.glob(glob)}
    sources = dict(sorted(sources.items())) | _LIBC_CONFIG | {"abi.c": _ABI_SOURCE}
    includes = (f"-I{_LIBC}/{name}" for name in ("libm/common", "libc/string"))
    libc_options = [*_TARGET, *includes, "-Os", "-fno-builtin", "-w", "-r"]
    key = f"cortex-m4/{compute_digest(*sources.values(), *libc_options)}"
    libc = get_or_build(
        key, ".o", lambda: toolchain.compile_sources(sources, libc_options)
    ).read_bytes()
    roots = [f"-Wl,{'-u' if index else '-e'},{name}" for index, name in enumerate(entry_points)]
    return toolchain.compile_sources(
        files | _LIBC_CONFIG | {"libc.o": libc}, [*_TARGET, *_INTRINSICS, *options, *roots, "-g"]
    )


def get_instruction_cycles(instruction):
    """Return the cycles of a capstone `instruction`, without the penalty of a taken branch."""
    mnemonic, operands = instruction.mnemonic, instruction.op_str
    if mnemonic.startswith(_REGISTER_LIST_PREFIXES):
        registers = operands.partition("{")[2].split(", ")
        return 1 + sum(2 if register.startswith("d") else 1 for register in registers)
    cycles = next((n for names, n in _CYCLES_BY_PREFIX.items() if mnemonic.startswith(names)), 1)
    is_double_word = mnemonic.startswith(("vldr", "vstr")) and operands.startswith("d")
    is_register_pair = mnemonic.startswith("vmov") and operands.count(",") > 1
    return cycles + is_double_word + is_register_pair + FLASH_WAIT_CYCLES * ("[pc" in operands)


# One row for each halfword of memory. Row 0, where no code lies, holds the counter's state.
_CYCLES, _BYTE_COUNT = 0, 1
_TOTAL_CYCLES, _NEXT_ADDRESS = 0, 1


@numba.cfunc("void(voidptr, uint64, uint32, voidptr)")
def _count_block(engine, address, byte_count, table_pointer):
    table = numba.carray(table_pointer, (_MEMORY_BYTES // 2, 2), np.int64)
    counter, end = np.int64(address), np.int64(address + byte_count)
    if counter != table[0, _NEXT_ADDRESS]:
        table[0, _TOTAL_CYCLES] += PIPELINE_REFILL_CYCLES + FLASH_WAIT_CYCLES
    while counter < end:
        table[0, _TOTAL_CYCLES] += table[counter // 2, _CYCLES]
        counter += table[counter // 2, _BYTE_COUNT]
    table[0, _NEXT_ADDRESS] = end


class CortexM4:
    """An emulated core that has loaded the ELF file `executable`."""

    def __init__(self, executable):
        elf = ELFFile(io.BytesIO(executable))
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        self.addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
        self._engine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._engine.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        self._engine.mem_map(0, _MEMORY_BYTES)
        for segment in elf.iter_segments("PT_LOAD"):
            self._engine.mem_write(segment["p_vaddr"], segment.data())
        self._engine.mem_write(_MEMORY_BYTES - _STACK_BYTES, bytes([_STACK_FILL]) * _STACK_BYTES)
        self._table = _build_cycle_table(elf.get_section_by_name(".text"))
        # Unicorn's own `hook_add` calls Python for each block, which is a hundred times slower.
        status = uclib.uc_hook_add(
            self._engine._uch,
            ctypes.byref(ctypes.c_size_t()),
            unicorn.UC_HOOK_BLOCK,
            ctypes.c_void_p(_count_block.address),
            ctypes.c_void_p(self._table.ctypes.data),
            ctypes.c_uint64(1),
            ctypes.c_uint64(0),
        )
        if status != unicorn.UC_ERR_OK:
            raise unicorn.UcError(status)

    @property
    def max_stack_bytes(self):
        stack = self._engine.mem_read(_MEMORY_BYTES - _STACK_BYTES, _STACK_BYTES)
        return len(stack.lstrip(bytes([_STACK_FILL])))

    def write_variable(self, name, data):
        """Copy `data` to the start of the global variable `name`."""
        self._engine.mem_write(self.addresses[name], bytes(data))

    def read_variable(self, name, byte_count):
        """Return the first `byte_count` bytes of the global variable `name`."""
        return self._engine.mem_read(self.addresses[name], byte_count)

    def call_function(self, name, *arguments):
        """Call `name` with up to four integer `arguments`, and return the cycles that it took."""
        for index, value in enumerate(arguments):
            self._engine.reg_write(arm_const.UC_ARM_REG_R0 + index, value)
        self._engine.reg_write(arm_const.UC_ARM_REG_SP, _MEMORY_BYTES)
        self._engine.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | 1)
        self._table[0] = 0
        self._engine.emu_start(self.addresses[name], _RETURN_ADDRESS)
        return int(self._table[0, _TOTAL_CYCLES])


def _build_cycle_table(section):
    """Decode every halfword of `section` as an instruction, since literals lie in the code."""
    table, code = np.full((_MEMORY_BYTES // 2, 2), (1, 2), np.int64), section.data()
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB)
    for offset in range(0, len(code), 2):
        address = section["sh_addr"] + offset
        for instruction in decoder.disasm(code[offset : offset + 4], address, 1):
            table[address // 2] = get_instruction_cycles(instruction), instruction.size
    return table
