"""Reading and writing video files."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import cv2

from midge.camera.containers import has_invalid_chunk, is_truncated
from midge.core.arrays import Gray
from midge.core.errors import MidgeError
from midge.core.files import validate_readable_file, write_atomically

MAX_FRAME_PIXELS = 40_000_000
_READ_RETRY_COUNT = 100
"""A successful read within this many after a failed one means damage, not the end of the file."""
_ENCODER_OPTIONS = (
    *("-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", "-colorspace", "smpte170m"),
    *("-c:v", "libx264", "-preset", "superfast", "-crf", "20", "-threads", "1"),
    *("-movflags", "+faststart"),
)


def read_video(path: str | Path, every: int = 1) -> Iterator[Gray]:
    """Yield one in `every` frames of the video `path`, upright and gray.

    Raises MidgeError for a truncated or damaged file, after yielding the readable frames.
    """
    path, frame_count = validate_readable_file(path), 0
    with _open_capture(path) as capture:
        while capture.grab():
            if frame_count % every == 0:
                yield cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2GRAY)
            frame_count += 1
        has_later_frames = any(capture.grab() for _ in range(_READ_RETRY_COUNT))
        is_below_declared_count = frame_count < capture.get(cv2.CAP_PROP_FRAME_COUNT)
    with path.open("rb") as file:
        if is_truncated(file):
            raise MidgeError(f"{path}: the video is cut off after {frame_count} frames")
        if has_later_frames:
            raise MidgeError(f"{path}: the video is damaged after {frame_count} frames")
        if frame_count and is_below_declared_count and has_invalid_chunk(file):
            raise MidgeError(
                f"{path}: the video is damaged; only {frame_count} frames could be read"
            )
    if frame_count == 0:
        raise MidgeError(f"{path}: not a video, or a damaged one, or in an unknown codec")


def read_declared_frame_count(path: Path) -> int:
    """Return the frame count that the container of `path` declares, which is an estimate."""
    with _open_capture(validate_readable_file(path)) as capture:
        return max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))


def disable_opencv_logging() -> None:
    """Turn off OpenCV's and FFmpeg's log output, because midge reports failures itself."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@contextmanager
def _open_capture(path: Path) -> Iterator[cv2.VideoCapture]:
    disable_opencv_logging()
    with path.open("rb") as file:  # OpenCV crashes on a name that is not UTF-8.
        capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG)
    try:
        if (
            capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            > MAX_FRAME_PIXELS
        ):
            limit = f"{MAX_FRAME_PIXELS // 10**6} megapixels"
            raise MidgeError(f"{path}: over the limit of {limit} for a video's frame")
        yield capture
    finally:
        capture.release()


class VideoWriter:
    """An H.264 MP4 file that browsers can play. It appears atomically, on `close`.

    The encoder is the FFmpeg program of the imageio-ffmpeg package, in a separate process, so no
    GPL code is linked. OpenCV's wheels have no H.264 encoder, and their VP9 is 20 times slower.
    """

    def __init__(self, path: Path, frames_per_s: float) -> None:
        self._path, self._frames_per_s = path, frames_per_s
        self._temporary_file = NamedTemporaryFile(suffix=".mp4")  # noqa: SIM115
        self._encoder: subprocess.Popen[bytes] | None = None
        self._frame_shape: tuple[int, ...] = ()

    def write(self, frame: Gray) -> None:
        """Append the 8-bit RGB `frame`. An odd width or height is padded with one black pixel."""
        if self._encoder is None:
            self._frame_shape = (*frame.shape[:2], 3)
            self._encoder = self._start_encoder(*frame.shape[1::-1])
        if frame.shape != self._frame_shape or frame.dtype != "uint8":
            raise ValueError(
                f"frame must be uint8 of shape {self._frame_shape}, "
                f"got {frame.dtype} of shape {frame.shape}"
            )
        assert self._encoder.stdin
        with suppress(BrokenPipeError):  # `close` reports why the encoder exited.
            self._encoder.stdin.write(frame.tobytes())

    def close(self) -> None:
        """Finish the file, unless it has no frames. Raises MidgeError if encoding failed."""
        encoder, self._encoder = self._encoder, None
        with self._temporary_file:
            if encoder is None:
                return
            encoded_path = Path(self._temporary_file.name)
            stderr = encoder.communicate()[1].decode(errors="replace").strip()
            if encoder.returncode:
                cause = stderr.partition("\n")[0] or f"exit status {encoder.returncode}"
                raise MidgeError(
                    f"{self._path}: FFmpeg could not encode it in {encoded_path.parent} ({cause})"
                )
            with write_atomically(self._path) as temporary_path:
                shutil.copyfile(encoded_path, temporary_path)

    def _start_encoder(self, width: int, height: int) -> subprocess.Popen[bytes]:
        from imageio_ffmpeg import get_ffmpeg_exe

        try:
            executable = get_ffmpeg_exe()
        except RuntimeError as error:
            raise MidgeError(f"{self._path}: {error}") from None
        return subprocess.Popen(
            [
                *(executable, "-v", "error", "-xerror", "-y"),
                *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}"),
                *("-framerate", str(self._frames_per_s), "-i", "pipe:"),
                *(*_ENCODER_OPTIONS, f"file:{self._temporary_file.name}"),
            ],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,  # Ctrl-C must not stop it before `close` has flushed the frames.
        )
