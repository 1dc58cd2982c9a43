"""A flight's log files. A write error must not interrupt the pilot of a drone in the air."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from midge.camera.recording_index import INDEX_NAME
from midge.core.errors import MidgeError
from midge.core.outputs import Inputs, OutputDirectory, open_output_directory
from midge.flying.flight_recording import STATE_NAME
from midge.link import recording
from midge.pilot.config import PilotConfig
from midge.pilot.recording import FORMAT, RecordingPilot

RECORDING, HEALTH = "flight.jsonl", "health.csv"
_HEADER_STARTS = {RECORDING: f'{{"format":"{FORMAT}"'.encode(), HEALTH: b"time_ms,pm.vbat,"}


def open_log_directory(
    directory: Path, overwrite: bool, inputs: Inputs
) -> AbstractContextManager[OutputDirectory]:
    """Lock `directory` for a flight's logs and frames. The files `inputs` are never replaced."""
    if (directory / INDEX_NAME).exists() and not (directory / STATE_NAME).exists():
        raise MidgeError(
            f"{directory} holds a camera recording, not a flight: choose another --out"
        )
    patterns = [*_HEADER_STARTS, *recording.PATTERNS, STATE_NAME]
    return open_output_directory(directory, overwrite, patterns, inputs, _is_flight_log)


def _is_flight_log(path: Path) -> bool:
    """Return whether `path` starts with its header. A flight that ends early leaves it empty."""
    if (expected := _HEADER_STARTS.get(path.name)) is None:
        return False
    with path.open("rb") as file:
        return file.read(len(expected)) in (expected, b"")


class LoggedPilot(RecordingPilot):
    """A pilot that logs to `output`, and stores a write error in `failure` without raising it."""

    failure: OSError | None = None

    def __init__(self, config: PilotConfig, output: OutputDirectory) -> None:
        self._directory = output.directory
        recording_path, health_path = output.get_path(RECORDING), output.get_path(HEALTH)
        super().__init__(config, recording_path)
        self._health = health_path.open("w", encoding="utf-8", buffering=1)
        self._has_header = False
        output.publish(open_names=[RECORDING, HEALTH])

    def log_telemetry(self, now_ms: int, health: dict[str, float]) -> None:
        """Append the log variables `health`, at `now_ms` on the drone's clock, to the CSV file."""
        header = "" if self._has_header else ",".join(["time_ms", *health]) + "\n"
        self._has_header = True
        with self._store_write_error():
            values = (f"{value:g}" for value in health.values())
            print(f"{header}{now_ms}", *values, sep=",", file=self._health)

    def close(self) -> None:
        """Close both files, and ignore write errors."""
        for close in (super().close, self._health.close):
            with suppress(OSError):
                close()

    def _write_record(self, record: object) -> None:
        with self._store_write_error():
            super()._write_record(record)

    @contextmanager
    def _store_write_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = OSError(error.errno, error.strerror, str(self._directory))
