"""The ways from a camera frame to a percept that a behaviour can declare."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.network import Network
from midge.core.arrays import Array, Gray
from midge.core.cache import get_file_stamps
from midge.core.errors import MidgeError
from midge.vision.drawing import draw_hands, draw_label
from midge.vision.flow import FlowPerceiver, create_camera_network
from midge.vision.flow_drawing import draw_flow_percept
from midge.vision.hands import DEFAULT_THRESHOLD, PALM, HandDetector, decode_hands
from midge.vision.output_network import CHECKSUM_BYTES, MAX_OUTPUT_COUNT, create_output_network
from midge.vision.percepts import BOX, FLOW, MAX_BOXES
from midge.vision.preprocessing import Preprocessing

_DRAWN_OUTPUT_COUNT = 8


class PerceptKind(IntEnum):
    """The payload's type, numbered as in the firmware's message.h."""

    BOXES = 1
    FLOW = 2
    OUTPUTS = 4


@dataclass(frozen=True)
class Perceiver:
    """A compiled network with the state of one flight."""

    network: Network
    perceive: Callable[[Gray, int], Array | None]
    """From a frame and its exposure time in ms to a percept's payload, if there is one yet."""
    threshold: float = DEFAULT_THRESHOLD
    """A detector's."""


class Perception(ABC):
    """How a frame reaches the network, and how the network's outputs become a percept."""

    kind: ClassVar[PerceptKind]
    min_snr_db: float = DEFAULT_MIN_SNR_DB

    @property
    @abstractmethod
    def payload_bytes(self) -> int: ...

    @abstractmethod
    def create_perceiver(self, model: Path, directory: Path) -> Perceiver:
        """Compile `model`, or take it from the cache. `directory` is the behaviour's."""

    @abstractmethod
    def decode_payload(self, data: bytes) -> Array:
        """Return the percept at the start of `data` as an array."""

    @abstractmethod
    def draw_percept(self, frame: Gray, payload: Array | None, threshold: float, zoom: int) -> Gray:
        """Return `frame` in RGB, enlarged by `zoom`, with the percept `payload` on it."""

    def get_content(self, data: bytes) -> bytes:
        """Return the part of the payload `data` that changes only when the frame does."""
        return data


@dataclass(frozen=True)
class Boxes(Perception):
    """A detector's four best boxes, as `pilot_box`. docs/formats.md gives the model's layout."""

    kind = PerceptKind.BOXES

    @property
    def payload_bytes(self) -> int:
        return MAX_BOXES * BOX.itemsize

    def create_perceiver(self, model: Path, directory: Path) -> Perceiver:
        detector = _load_detector(model, *get_file_stamps([model]))
        return Perceiver(
            detector.network,
            lambda frame, _: detector.compute_percept(frame)[0],
            detector.threshold,
        )

    def decode_payload(self, data: bytes) -> Array:
        return np.frombuffer(data, BOX, MAX_BOXES)

    def draw_percept(self, frame: Gray, payload: Array | None, threshold: float, zoom: int) -> Gray:
        boxes = np.zeros(0, BOX) if payload is None else payload
        names = {index: f"#{index}" if index else PALM for index in boxes["class_index"].tolist()}
        return draw_hands(frame, decode_hands(boxes, threshold, names), zoom)


@dataclass(frozen=True)
class FlowVectors(Perception):
    """A flow network's 80 most confident vectors, as `pilot_flow`."""

    kind = PerceptKind.FLOW

    @property
    def payload_bytes(self) -> int:
        return FLOW.itemsize

    def create_perceiver(self, model: Path, directory: Path) -> Perceiver:
        network = _load_flow_network(model, *get_file_stamps([model]))
        return Perceiver(network, FlowPerceiver(network).compute_percept)

    def decode_payload(self, data: bytes) -> Array:
        return np.frombuffer(data, FLOW, 1)

    def draw_percept(self, frame: Gray, payload: Array | None, threshold: float, zoom: int) -> Gray:
        return draw_flow_percept(frame, payload, zoom)

    def get_content(self, data: bytes) -> bytes:
        return data[FLOW["gap_ms"].itemsize :]


@dataclass(frozen=True)
class NetworkOutputs(Perception):
    """Any network's own outputs, as floats: all of them in order, each flattened.

    The 162x122 gray frame is cropped, resized to the model's input, scaled to `pixel_range`, and
    normalised by `mean` and `std`. A model with three channels gets the gray in each.
    """

    output_count: int
    crop: tuple[int, int, int, int] | None = None
    """Left, top, width and height in the frame's pixels. By default, the whole frame."""
    pixel_range: tuple[float, float] = (0.0, 1.0)
    """The values of black and of white."""
    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    """One value, or one for each channel."""
    calibration: str | None = None
    """A directory of camera frames, from the behaviour's. A quantized model needs none."""
    min_snr_db: float = DEFAULT_MIN_SNR_DB
    """The lowest accepted signal-to-noise ratio of an output against the float network."""

    kind = PerceptKind.OUTPUTS

    def __post_init__(self) -> None:
        if not (isinstance(self.output_count, int) and 1 <= self.output_count <= MAX_OUTPUT_COUNT):
            raise MidgeError(
                f"output_count must be from 1 to {MAX_OUTPUT_COUNT}, not {self.output_count}; "
                "reduce a larger output inside the network, for example by pooling"
            )
        self._create_preprocessing()

    @property
    def payload_bytes(self) -> int:
        return 4 * self.output_count + CHECKSUM_BYTES

    def create_perceiver(self, model: Path, directory: Path) -> Perceiver:
        frame_directory = directory / self.calibration if self.calibration else None
        network = create_output_network(
            model, self._create_preprocessing(), self.output_count, frame_directory, self.min_snr_db
        )
        return Perceiver(network, lambda frame, _: network.run_quantized([frame]).outputs[0])

    def decode_payload(self, data: bytes) -> Array:
        return np.frombuffer(data, "<f4", self.output_count).astype(float)

    def draw_percept(self, frame: Gray, payload: Array | None, threshold: float, zoom: int) -> Gray:
        canvas = np.dstack([frame.repeat(zoom, axis=0).repeat(zoom, axis=1)] * 3)
        values = np.zeros(0) if payload is None else self.decode_payload(payload.tobytes())
        text = " ".join(f"{value:.2f}" for value in values[:_DRAWN_OUTPUT_COUNT])
        draw_label(canvas, text, (8, len(canvas) - 10), (255, 255, 255))
        return canvas

    def _create_preprocessing(self) -> Preprocessing:
        return Preprocessing.create(self.crop, self.pixel_range, self.mean, self.std)


@lru_cache(maxsize=2)
def _load_detector(model: Path, stamp: str) -> HandDetector:
    return HandDetector(model)


@lru_cache(maxsize=2)
def _load_flow_network(model: Path, stamp: str) -> Network:
    return create_camera_network(model)
