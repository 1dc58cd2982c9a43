"""Read and write NumPy's .npy and .npz files, of any length."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tokenize import TokenError

import numpy as np

from midge.core.arrays import Array
from midge.core.errors import MidgeError
from midge.core.files import validate_readable_file, write_atomically

MAX_NPZ_BYTES = 2**30
"""The decompressed size. An .npy file has no limit, because it is memory-mapped."""
_PARSE_ERRORS = (ValueError, TypeError, OverflowError, EOFError, SyntaxError, TokenError)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, RuntimeError, OSError)


def read_arrays(path: Path) -> dict[str, Array]:
    """Return the arrays of the .npz at `path` in order, or that of an .npy under its stem."""
    try:
        loaded = np.load(validate_readable_file(path), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {path.stem: loaded}
        else:
            with loaded:
                if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_NPZ_BYTES:
                    raise MidgeError(
                        f"{path}: over the limit of {MAX_NPZ_BYTES >> 30} GiB for an .npz; "
                        "save each array as an .npy"
                    )
                arrays = dict(loaded)
    except (*_PARSE_ERRORS, *_ZIP_ERRORS):
        raise MidgeError(f"{path}: not a valid .npy or .npz file of numbers") from None
    usable = (
        isinstance(a, np.ndarray) and a.dtype.kind in "fiub" and a.size for a in arrays.values()
    )
    if not (arrays and all(usable)):
        raise MidgeError(f"{path}: must hold real numbers, and at least one")
    return arrays


def get_stack_paths(out: Path, count: int) -> list[Path]:
    """Return the files for `count` stacks: `out` if it is an .npz, or else `out`, NAME.1.npy..."""
    later = [out.with_suffix(f".{index}.npy") for index in range(1, count)]
    return [out] if out.suffix == ".npz" else [out, *later]


def write_stacks(
    out: Path,
    formats: Mapping[str, tuple[str, tuple[int, ...]]],
    samples: Iterable[Sequence[Array]],
) -> None:
    """Write `samples` to `out`, as one stack for each name, dtype and shape in `formats`.

    A sample holds one array per stack. Samples are streamed, so memory use is constant.
    """
    if out.suffix == ".npz":
        with (
            write_atomically(out) as temporary_path,
            tempfile.TemporaryDirectory(dir=temporary_path.parent) as directory,
        ):
            write_stacks(first := Path(directory, "stack.npy"), formats, samples)
            with zipfile.ZipFile(temporary_path, "w") as archive:
                for name, path in zip(formats, get_stack_paths(first, len(formats)), strict=True):
                    archive.write(path, f"{name}.npy")
        return
    with ExitStack() as exit_stack:
        paths = [
            exit_stack.enter_context(write_atomically(path))
            for path in get_stack_paths(out, len(formats))
        ]
        files = [exit_stack.enter_context(path.open("wb")) for path in paths]
        for file, (dtype, shape) in zip(files, formats.values(), strict=True):
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        for sample in samples:
            for file, (dtype, _), array in zip(files, formats.values(), sample, strict=True):
                file.write(np.asarray(array, dtype).tobytes())
