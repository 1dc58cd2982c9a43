"""The client of the AI-deck's stream: Bitcraze's wifi-img-streamer, or NanoCockpit's."""

import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from midge.camera.live import LiveFrame
from midge.core.errors import MidgeError
from midge.link.address import parse_address
from midge.link.age import ExposureTimeEstimator, TimestampConverter
from midge.link.connection import Connection
from midge.link.console import ConsoleMonitor
from midge.link.decoding import decode_image, demosaic_image
from midge.link.defects import DefectDetector
from midge.link.nanocockpit import NanoCockpitParser
from midge.link.wire import ImageParser, WireImage

_POLL_PERIOD_S = 0.1
_NETWORK_CAUSES = (
    "Check that this computer is on the deck's WiFi network, and that no other viewer is "
    "connected. The rest applies unless the GAP8 runs NanoCockpit's streamer"
)
_GAP8_CAUSE = "check that the GAP8 runs Bitcraze's wifi-img-streamer"


@dataclass(frozen=True)
class Stream:
    """The settings of a stream client. `Feed(stream.sound_frames)` keeps its newest frame."""

    address: str
    """HOST:PORT, or HOST for the deck's default port."""
    bayer: bool = False
    """Demosaic the frames, for a deck with the colour sensor."""
    upside_down: bool = False
    """Rotate frames by 180 degrees."""
    timeout_s: float = 10.0
    """Raise MidgeError after this long without a frame."""
    idle_timeout_s: float = 2.5
    """Reconnect after this long without a byte. A healthy stream has gaps of 1.5 s."""
    warn: Callable[[str], None] = lambda message: None
    """Called with each recoverable failure, unless it repeats the previous one."""
    diagnose: Callable[[str], str] = lambda other_cause: ConsoleMonitor().diagnose_deck(other_cause)
    """Returns why a deck has sent nothing. A radio link's `diagnose_deck` is more specific."""

    def __post_init__(self) -> None:
        parse_address(self.address)
        if not self.timeout_s > 0:
            raise MidgeError(f"the timeout must be above 0 s, got {self.timeout_s}")

    def frames(self, stop: threading.Event | None = None) -> Generator[LiveFrame, None, None]:
        """Yield every complete frame in order, across reconnections, until `stop` is set."""
        return _StreamReader(self, stop or threading.Event(), includes_defects=True).iter_frames()

    def sound_frames(self, stop: threading.Event | None = None) -> Generator[LiveFrame, None, None]:
        """Yield the frames that have no defect, until `stop` is set."""
        return _StreamReader(self, stop or threading.Event(), includes_defects=False).iter_frames()


class _StreamReader:
    def __init__(self, stream: Stream, stop: threading.Event, includes_defects: bool) -> None:
        self._stream, self._stop, self._includes_defects = stream, stop, includes_defects
        self._frame_count, self._has_received = 0, False
        self._deadline_s = time.monotonic() + stream.timeout_s
        self._last_failure: str | None = None

    def iter_frames(self) -> Generator[LiveFrame, None, None]:
        stream = self._stream
        address = parse_address(stream.address)
        connect_timeout_s = min(stream.idle_timeout_s, stream.timeout_s)
        while self._should_continue():
            try:
                with closing(Connection(address, connect_timeout_s)) as connection:
                    yield from self._iter_connection_frames(connection)
            except socket.gaierror as error:
                raise MidgeError(f"{stream.address}: unknown host ({error.strerror})") from None
            except OSError as error:
                self._report_failure(str(error.strerror or error).lower())
                self._stop.wait(2 * _POLL_PERIOD_S)

    def _iter_connection_frames(self, connection: Connection) -> Iterator[LiveFrame]:
        estimator, converter = ExposureTimeEstimator(), TimestampConverter()
        defect_detector = DefectDetector()
        for image, now_s in self._iter_images(connection):
            if image.timestamp_us is None:
                exposed_s = estimator.estimate_exposure_s(image.start_s, now_s, len(image.data))
            else:
                exposed_s = converter.compute_exposure_s(image.timestamp_us, image.start_s)
            if frame := self._create_frame(image, now_s, exposed_s, defect_detector):
                is_pipelined = estimator.is_pipelined or image.timestamp_us is not None
                yield replace(frame, is_pipelined=is_pipelined)
                self._last_failure = None
                self._deadline_s = time.monotonic() + self._stream.timeout_s

    def _iter_images(self, connection: Connection) -> Iterator[tuple[WireImage, float]]:
        """Yield each image with its arrival time. The first complete one selects the protocol."""
        nanocockpit_parser = NanoCockpitParser(self._report_failure)
        tcp_parsers: list[ImageParser | NanoCockpitParser]
        tcp_parsers = [ImageParser(self._report_failure), nanocockpit_parser]
        for received, is_datagram, now_s in self._iter_chunks(connection):
            if is_datagram:
                images = nanocockpit_parser.feed_datagram(received, now_s)
            else:
                for parser in tcp_parsers:
                    if images := parser.feed_bytes(received, now_s):
                        tcp_parsers = [parser]
                        break
            yield from ((image, now_s) for image in images)

    def _iter_chunks(self, connection: Connection) -> Iterator[tuple[bytes, bool, float]]:
        """Yield the bytes of each read, whether they are a datagram, and their arrival time."""
        idle_timeout_s, last_receive_s = self._stream.idle_timeout_s, time.monotonic()
        while self._should_continue():
            received, is_datagram = connection.receive_chunk(_POLL_PERIOD_S)
            if received:
                self._has_received = True
                yield received, is_datagram, time.monotonic()
                last_receive_s = time.monotonic()
            elif time.monotonic() - last_receive_s > idle_timeout_s:
                raise TimeoutError(f"no data for {idle_timeout_s:g} s")

    def _create_frame(
        self, image: WireImage, arrived_s: float, exposed_s: float, defect_detector: DefectDetector
    ) -> LiveFrame | None:
        try:
            pixels = decode_image(image)
        except MidgeError as error:
            self._report_failure(str(error))
            return None
        defect = defect_detector.detect_defect(pixels if pixels.ndim == 2 else pixels[..., 1])
        self._frame_count += 1
        if defect and not self._includes_defects:
            if defect != "first":
                self._report_failure(f"a frame was corrupt ({defect})")
            return None
        pixels = demosaic_image(pixels) if self._stream.bayer else pixels
        if self._stream.upside_down:
            pixels = np.ascontiguousarray(pixels[::-1, ::-1])
        return LiveFrame(pixels, self._frame_count - 1, arrived_s, exposed_s, defect)

    def _should_continue(self) -> bool:
        """Return False once stopped. Raise MidgeError if the frame deadline has passed."""
        if self._stop.is_set():
            return False
        if time.monotonic() > self._deadline_s:
            cause = self._last_failure or "the server sends no data, or is not an AI-deck"
            stream = self._stream
            if not self._has_received:
                cause += f". {_NETWORK_CAUSES}. {stream.diagnose(_GAP8_CAUSE)}"
            raise MidgeError(f"{stream.address}: no frame for {stream.timeout_s:g} s: {cause}")
        return True

    def _report_failure(self, failure: str) -> None:
        if failure != self._last_failure:
            self._stream.warn(f"{self._stream.address}: {failure}")
        self._last_failure = failure
