"""Estimate dense optical flow between two frames, and flow percepts from a stream."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midge.camera.flow_files import MAX_PIXELS
from midge.camera.lens import HIMAX
from midge.camera.scaling import resize_by_area
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.model_file import read_model
from midge.compiler.frontend.onnx_file import replace_input_shape
from midge.compiler.ir.tensor import round_up
from midge.compiler.network import Network, Target
from midge.compiler.ops.flow_tensors import FLOW_BITS
from midge.core.arrays import Array, Floats, Gray, Ints
from midge.core.errors import MidgeError
from midge.core.flow_fields import resize_flow
from midge.vision.flow_graph import is_flow_network
from midge.vision.frame_pipeline import FramePipeline
from midge.vision.percepts import FLOW, FLOW_FRAME_SIZE, MIN_GAP_MS
from midge.vision.pretrained import model_path

DEFAULT_SIZE = FLOW_FRAME_SIZE
SIDE_UNIT_PX = 16
MAX_INPUT_SIDE_PX = 1024


@dataclass(frozen=True)
class Flow:
    """The dense optical flow from one frame to another."""

    vectors_px: Floats
    """Height by width by (u right, v down), at the frames' size and in their pixels."""
    confidence: Floats | None
    """In [0, 1] for each cell of the network's grid, if the model has a confidence output."""
    cycles: int | None = None
    """The emulated cycles for one new frame of a running stream."""


def create_network_input(first: Gray, second: Gray) -> Floats:
    """Return the channels of `first`, then of `second`, as CxHxW floats in [-1, 1)."""
    return np.moveaxis(np.dstack([first, second]), 2, 0).astype(np.float32) / 128 - 1


def get_side_unit_px(architecture: str | None) -> int:
    """Return the number that must divide the input's sides, which `architecture` downsamples."""
    return 32 if architecture == "flownet2-xs" else SIDE_UNIT_PX


def create_stream_network(
    model: str | Path, size: tuple[int, int], frame_size: tuple[int, int] | None = None
) -> Network:
    """Return `model` as one step of a stream, with `size` rounded up to a supported size.

    The network takes the centre crop of frames of `frame_size`, which defaults to its own size.
    Both sizes are a width and a height in pixels.
    """
    if any(side % SIDE_UNIT_PX or not 0 < side <= MAX_INPUT_SIDE_PX for side in size):
        limits = f"multiples of {SIDE_UNIT_PX}, up to {MAX_INPUT_SIDE_PX}"
        raise MidgeError(f"the width and height must be {limits}, got {size[0]}x{size[1]}")
    onnx_model = read_model(model_path(model))
    dimensions = onnx_model.graph.input[0].type.tensor_type.shape.dim
    shape = (1, *(dimension.dim_value for dimension in dimensions[1:]))
    if not is_flow_network(shape):
        raise MidgeError(f"{model} is not a flow network: its input must be 1x2xHxW, got {shape}")
    unit_px = get_side_unit_px(Metadata.from_model(onnx_model).architecture)
    width, height = (round_up(side, unit_px) for side in size)
    resized = replace_input_shape(onnx_model, (*shape[:2], height, width))
    try:
        return Network(resized, extension=FramePipeline(frame_size or (width, height)))
    except MidgeError as error:
        raise MidgeError(f"{model} at {width}x{height}: {error}") from None


class FlowEstimator:
    """A flow network `model` that runs on `target`.

    Frames of any aspect ratio are resized to `size`, a width and a height in pixels.
    """

    def __init__(
        self,
        model: str | Path = "flow",
        target: Target = "host",
        size: tuple[int, int] = DEFAULT_SIZE,
    ) -> None:
        self.network, self.target = create_stream_network(model, size), target
        _, channels, height, width = self.network.inputs[0].shape
        self.size, self.colour = (width, height), channels == 3
        self._cached_frame: tuple[Gray, list[Ints]] | None = None

    def estimate(self, first: Gray, second: Gray) -> Flow:
        """Return the flow from `first` to `second`, which are uint8 frames of the same size.

        If `first` equals the previous call's `second`, its cached features are reused.
        """
        self._validate_frame(first)
        self._validate_frame(second)
        if first.shape != second.shape:
            sizes = " and ".join(f"{frame.shape[1]}x{frame.shape[0]}" for frame in (first, second))
            raise MidgeError(f"the two frames must have the same size, got {sizes}")
        outputs, cycles = self._run_network(self._resize_frame(first), self._resize_frame(second))
        vectors, *confidence = (
            np.ascontiguousarray(output[0].transpose(1, 2, 0)) for output in outputs
        )
        if vectors.shape[2] == 4:
            vectors = vectors[..., 1::2] + vectors[..., ::2] / 2**FLOW_BITS
        return Flow(
            resize_flow(vectors, (first.shape[1], first.shape[0]), self.size),
            confidence[0][..., 0] if confidence else None,
            cycles,
        )

    def _validate_frame(self, frame: Gray) -> None:
        has_channels = frame.ndim == 2 or (self.colour and frame.shape[2:] == (3,))
        if frame.dtype != np.uint8 or not has_channels or not frame.size:
            raise MidgeError(
                f"a frame must be gray uint8, got {frame.dtype} of shape {frame.shape}"
            )
        if frame.shape[0] * frame.shape[1] > MAX_PIXELS:
            raise MidgeError(
                f"a frame for flow must have at most {MAX_PIXELS // 10**6} megapixels, got "
                f"{frame.shape[1]}x{frame.shape[0]}"
            )

    def _resize_frame(self, frame: Gray) -> Gray:
        resized = resize_by_area(frame, self.size)
        return np.dstack([resized] * 3) if self.colour and resized.ndim == 2 else resized

    def _run_network(self, first: Gray, second: Gray) -> tuple[list[Floats], int | None]:
        network, state_count = self.network, len(self.network.inputs) - 1
        if not (self._cached_frame and np.array_equal(self._cached_frame[0], first)):
            result = network.run_quantized([first, *_create_zero_state(network)])
            self._cached_frame = first, result.outputs[-state_count:]
        result = network.run_quantized([second, *self._cached_frame[1]], self.target)
        self._cached_frame = second, result.outputs[-state_count:]
        port_outputs = zip(network.outputs[:-state_count], result.outputs, strict=False)
        maps = [port.dequantize(output) for port, output in port_outputs if port.name != "percept"]
        return maps, result.cycles


class FlowPerceiver:
    """The drone's flow perception, which runs `network` on a stream of frames.

    Each frame is matched with the newest one that is at least `min_gap_ms` older, because
    consecutive frames have too little motion.
    """

    def __init__(self, network: Network, min_gap_ms: int = MIN_GAP_MS) -> None:
        self._network, self._min_gap_ms = network, min_gap_ms
        self._history: deque[tuple[int, list[Ints]]] = deque()

    def compute_percept(self, frame: Gray, exposure_ms: int) -> Array | None:
        """Return the FLOW record for `frame` at `exposure_ms`, or None without an older frame."""
        history = self._history
        while len(history) > 1 and exposure_ms - history[1][0] >= self._min_gap_ms:
            history.popleft()
        earlier_ms, state = (
            history[0] if history else (exposure_ms, _create_zero_state(self._network))
        )
        outputs = self._network.run_quantized([frame, *state]).outputs
        history.append((exposure_ms, outputs[-len(state) :]))
        percept = outputs[0].reshape(-1).view(FLOW)
        percept["gap_ms"] = np.clip(exposure_ms - earlier_ms, 0, 0xFFFF)
        return percept if exposure_ms - earlier_ms >= self._min_gap_ms else None


def create_camera_network(model: str | Path = "flow") -> Network:
    """Return `model` as a network from the Himax camera's frame to a flow percept."""
    network = create_stream_network(model, FLOW_FRAME_SIZE, (HIMAX.width, HIMAX.height))
    if network.outputs[0].name != "percept" or network.inputs[0].channels != 1:
        raise MidgeError(
            f"{model} cannot fly: a flow percept needs gray input and cells of 4x4 pixels"
        )
    return network


def _create_zero_state(network: Network) -> list[Ints]:
    return [np.zeros(port.byte_count, np.uint8) for port in network.inputs[1:]]
