"""Build the core's RTL under Verilator, and run programs on it."""

import shutil
import subprocess
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from gap8.programs import parse_results
from midge.core.arrays import Ints
from midge.core.cache import compute_digest, get_or_build
from midge.gap8 import chip
from midge.gap8.elf import Executable

# Later releases give the XpulpV2 instructions other encodings than the GAP8's.
PACKAGE, VERSION = "pythondata-cpu-cv32e40p", "0.0.post152"
_BENCH = Path(__file__).with_name("bench.sv")
# Verilator finds the other modules by their names.
_SOURCES = (
    *("include/apu_core_package.sv", "fpnew/src/fpnew_pkg.sv", "include/riscv_defines.sv"),
    *("cv32e40p_sim_clock_gate.sv", "riscv_register_file.sv"),
)
_OPTIONS = (
    *("--binary", "--top-module", "bench", "--x-assign", "0", "--x-initial", "0"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "-Wno-BLKANDNBLK"),
    *("-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0"),
)


def run_on_rtl(program: Executable, core: int = 0) -> Ints:
    """Return the words that `program` emits on the RTL of cluster core `core`."""
    lines = []
    for segment in program.segments:
        lines.append(f"@{(chip.L1_BYTES + segment.address - chip.L2_BASE) // 4:x}")
        lines += [f"{word:x}" for word in np.frombuffer(segment.data, np.uint32).tolist()]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "memory").write_text("\n".join([*lines, ""]))
        _run_command(
            [_build_bench(), "+memory=memory", "+result=result", f"+core={core}"], directory
        )
        words = [int(word, 16) for word in Path(directory, "result").read_text().split()]
    return parse_results(np.array(words, np.uint32).tobytes())


@cache
def _build_bench() -> Path:
    rtl = _find_rtl_directory()
    if missing := [tool for tool in ("verilator", "g++", "make") if not shutil.which(tool)]:
        pytest.fail(f"the RTL tests need: apt-get install {' '.join(missing)}", pytrace=False)

    def run_verilator() -> bytes:
        sources = [f"-I{rtl / 'include'}", "-y", rtl, *(rtl / name for name in _SOURCES), _BENCH]
        with tempfile.TemporaryDirectory() as directory:
            _run_command(["verilator", *_OPTIONS, *sources], directory)
            return Path(directory, "obj_dir", "Vbench").read_bytes()

    key = compute_digest(
        _BENCH.read_bytes(), VERSION, _run_command(["verilator", "--version"]), *_OPTIONS
    )
    path = get_or_build(f"rtl/{key}", ".bench", run_verilator).absolute()
    path.chmod(0o755)
    return path


def _find_rtl_directory() -> Path:
    distribution = next(iter(metadata.distributions(name=PACKAGE)), None)
    if distribution is None or distribution.version != VERSION:
        pytest.fail(f"the RTL tests need: pip install {PACKAGE}=={VERSION}", pytrace=False)
    return Path(str(distribution.locate_file("pythondata_cpu_cv32e40p/system_verilog/rtl")))


def _run_command(command: list[str | Path], directory: str = ".") -> str:
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout
