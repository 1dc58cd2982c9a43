"""The C compiler: the clang inside the ziglang package, for the host and for the GAP8."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import ziglang

from midge.core.cache import compute_digest, get_cache_directory
from midge.core.errors import MidgeError
from midge.core.files import write_file

_COMMON_OPTIONS = ["-O2", "-g0", "-fno-sanitize=all", "-fno-strict-aliasing"]
HOST_LIBRARY = ["-shared", "-fPIC", "-mcpu=native", "-s"]
GAP8 = [
    *("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+zicsr"),
    *("-ffreestanding", "-nostdlib", "-mno-relax", "-fomit-frame-pointer", "-fno-stack-protector"),
    *("-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
]
_SOURCE_SUFFIXES = (".c", ".S", ".o")
_CPU_INFO_PATH = Path("/proc/cpuinfo")


def compile_sources(files: Mapping[str, str | bytes], options: Sequence[str]) -> bytes:
    """Compile and link `files`, which maps names to contents, and return the compiler's output.

    Files other than .c, .S and .o are only made available for inclusion. Raises RuntimeError,
    with the compiler's diagnostics, if compilation with `options` fails.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        build_directory = Path(temporary_directory)
        zig_cache = get_cache_directory().absolute() / "zig"
        for name, content in files.items():
            write_file(build_directory / name, content)
        arguments = [*options, *(name for name in files if name.endswith(_SOURCE_SUFFIXES))]
        try:
            return _run_compiler(arguments, build_directory, zig_cache)
        except RuntimeError as error:
            if re.search(r":\d+:\d+: (fatal )?error: ", str(error)):  # A source is at fault.
                raise
            # Zig does not verify its cached libraries. Success without them means they are damaged.
            output = _run_compiler(arguments, build_directory, build_directory / "zig")
            shutil.rmtree(zig_cache, ignore_errors=True)
            return output


def _run_compiler(arguments: Sequence[str], build_directory: Path, zig_cache: Path) -> bytes:
    zig = Path(ziglang.__file__).with_name("zig")
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(zig_cache), "ZIG_LOCAL_CACHE_DIR": str(build_directory)}
    result = subprocess.run(
        [zig, "cc", *_COMMON_OPTIONS, *arguments, "-o", "product.out"],
        cwd=build_directory,
        env=os.environ | caches,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not result.returncode:
        return (build_directory / "product.out").read_bytes()
    if re.search("No ?space ?left|Disk ?quota", result.stderr, re.IGNORECASE):
        raise MidgeError(
            f"no space left to compile, in {build_directory.parent} or {get_cache_directory()}"
        )
    raise RuntimeError(f"the C compiler failed:\n{result.stderr[:4000]}")


@cache
def get_host_identity() -> str:
    """Return a digest that differs between CPUs with incompatible `-mcpu=native` code."""
    return compute_digest(platform.system(), platform.machine(), *sorted(_read_cpu_features()))


def has_host_byte_dot_product() -> bool:
    """Return whether the host has AVX-512 VNNI: 16 unsigned-by-signed byte dot products at once."""
    return "avx512vnni" in _read_cpu_features()


@cache
def _read_cpu_features() -> frozenset[str]:
    """Return the host's instruction set extensions, in lower case and without underscores."""
    # Linux's list is preferred because loading LLVM would slow down the start of `midge detect`.
    with suppress(OSError), _CPU_INFO_PATH.open() as file:
        for line in file:
            key, _, value = line.partition(":")
            if key.strip() in ("flags", "Features"):  # x86-64 and arm64, respectively.
                return frozenset(value.replace("_", "").split())

    from llvmlite import binding

    with suppress(RuntimeError):  # LLVM cannot list the features on every platform.
        features = binding.get_host_cpu_features()
        return frozenset(name for name, is_present in features.items() if is_present)
    return frozenset([binding.get_host_cpu_name()])
