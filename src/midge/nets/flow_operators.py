"""PyTorch versions of the flow operators that `compiler/ops` defines in integer arithmetic.

During export they emit ONNX nodes, and a flow is four byte channels. Otherwise it is u and v.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad
from torch.onnx import is_in_onnx_export

from midge.compiler.ops.cost_volume import EXTRA_FEATURE_COUNT, FEATURE_QUANTIZATION
from midge.compiler.ops.cost_volume_reference import match_features
from midge.compiler.ops.flow_tensors import FLOW_BITS, FRAME_QUANTIZATION
from midge.compiler.ops.solve import CONTROL_QUANTIZATION, CORRECTION_PX, MAX_CONFIDENCE_WEIGHT


def downsample_2x(frames: Tensor) -> Tensor:
    """Return `frames` at half size, rounded as the integer operator rounds them."""
    if is_in_onnx_export():
        return _emit_onnx_node("Halve", [frames], 1, [side // 2 for side in frames.shape[2:]])
    return (
        avg_pool2d(frames, 2) / FRAME_QUANTIZATION.scale + 0.5
    ).floor() * FRAME_QUANTIZATION.scale


def upsample_flow_2x(flow: Tensor) -> Tensor:
    """Return `flow` on a grid of twice the resolution, with its values unscaled."""
    if is_in_onnx_export():
        return _emit_onnx_node("Double", [flow], 4, [2 * side for side in flow.shape[2:]])
    return interpolate(flow, scale_factor=2.0, mode="bilinear")


def compute_cost_volume(
    first: Tensor, second: Tensor, flow: Tensor | None, radius: int, level: int, stride: int
) -> Tensor:
    """Return the matching features of frames `first` and `second`, without a gradient.

    Each cell of `stride` pixels is searched within `radius` pixels of `flow`, at pyramid `level`.
    """
    grid_shape = [side // stride for side in first.shape[2:]]
    if is_in_onnx_export():
        channels, inputs = (2 * radius + 1) ** 2 + EXTRA_FEATURE_COUNT, [first, second, flow]
        return _emit_onnx_node(
            "Match", inputs, channels, grid_shape, radius=radius, level=level, stride=stride
        )
    first_frames, second_frames = (
        (frame[:, 0] / FRAME_QUANTIZATION.scale + FRAME_QUANTIZATION.zero_point)
        .byte()
        .contiguous()
        .cpu()
        .numpy()
        for frame in (first, second)
    )
    fixed_point_flow = np.zeros((len(first), *grid_shape, 2), np.int32)
    if flow is not None:
        fixed_point_flow[:] = (
            (flow.detach() * 2**FLOW_BITS).round().permute(0, 2, 3, 1).cpu().numpy()
        )
    quantized = torch.from_numpy(
        match_features(first_frames, second_frames, fixed_point_flow, radius, level)
    )
    return (
        quantized.to(first.device).permute(0, 3, 1, 2) - float(FEATURE_QUANTIZATION.zero_point)
    ) * FEATURE_QUANTIZATION.scale


def solve_flow(
    controls: Tensor, features: Tensor, flow: Tensor | None, level: int, rounds: int
) -> Tensor:
    """Return `flow` refined by `rounds` solver iterations at pyramid `level`.

    `controls` holds the predicted corrections and weights, and `features` the cost volume.
    """
    if is_in_onnx_export():
        inputs = [controls, features, flow]
        return _emit_onnx_node(
            "Solve", inputs, 4, list(controls.shape[2:]), level=level, rounds=rounds
        )
    controls = controls.float().contiguous().clamp(*CONTROL_QUANTIZATION.range)
    corrections, logits, log_data_weight = controls.split([2, 5, 1], 1)
    diagonal, xy, step = features[:, -EXTRA_FEATURE_COUNT:][:, :5].contiguous().split([2, 1, 2], 1)
    initial_flow = 0 if flow is None else flow
    measured, flow = (
        initial_flow + step * 2**level,
        initial_flow + corrections * (CORRECTION_PX * 2**level),
    )
    data_weight = log_data_weight.exp().clamp(max=MAX_CONFIDENCE_WEIGHT) / 4
    diagonal, xy = 1 + data_weight * (diagonal + 2), data_weight * xy
    determinant = diagonal[:, :1] * diagonal[:, 1:] - xy * xy
    determinant = torch.maximum(determinant, diagonal.amax(1, keepdim=True))
    inverse_diagonal, inverse_off_diagonal = diagonal.flip(1) / determinant, -xy / determinant
    above, below, left, right, centre = logits.softmax(1)[:, :, None].unbind(1)
    constant_term = centre * flow - measured
    for _ in range(rounds):
        padded = pad(flow, (1, 1, 1, 1), "replicate")
        residual = constant_term.addcmul(above, padded[..., :-2, 1:-1]).addcmul(
            below, padded[..., 2:, 1:-1]
        )
        residual = residual.addcmul(left, padded[..., 1:-1, :-2]).addcmul(
            right, padded[..., 1:-1, 2:]
        )
        flow = measured.addcmul(inverse_diagonal, residual).addcmul(
            inverse_off_diagonal, residual.flip(1)
        )
    return flow


def _emit_onnx_node(
    name: str, inputs: list[Any], channels: int, spatial_shape: list[int], **attributes: Any
) -> Tensor:
    return torch.onnx.ops.symbolic(
        f"midge::{name}",
        [tensor for tensor in inputs if tensor is not None],
        attributes,
        dtype=torch.float32,
        shape=(1, channels, *spatial_shape),
        version=1,
    )
