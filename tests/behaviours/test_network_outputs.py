"""The compiled crop, resize and normalisation, against OpenCV and ONNX Runtime."""

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

import midge as api

MODEL = """<ir_version: 8, opset_import: ["": {opset}]>
net (float[N, {shape}] x) => (float[N, 3, 2, 2] map, float[N, 3] large) <float gain = {{500}}> {{
    first = Transpose<perm = [{order}]>(x)
    map = Conv<strides = [{height}, {width}]>(first, weights)
    pooled = GlobalAveragePool(map)
    flat = Flatten(pooled)
    large = Mul(flat, gain)
}}"""


def create_frame(rng):
    coarse = rng.uniform(0, 255, (4, 5))
    return cv2.resize(coarse, (162, 122), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype("u1")


def write_behaviour_files(directory, rng, shape, opset=18):
    """Write a model of the input `shape`, and calibration frames. Return the frames."""
    is_channels_last = shape[2] <= 3
    channel_count, height, width = np.roll(shape, is_channels_last).tolist()
    order = "0, 3, 1, 2" if is_channels_last else "0, 1, 2, 3"
    sizes = {"height": height // 2, "width": width // 2}
    text = MODEL.format(shape=str(shape)[1:-1], order=order, opset=opset, **sizes)
    model = onnx.parser.parse_model(text)
    weights = rng.uniform(0, 4 / height / width, (3, channel_count, *sizes.values()))
    weights *= rng.uniform(0.5, 1, (3, channel_count, 1, 1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), "weights"))
    onnx.save(model, directory / "model.onnx")
    frames = [create_frame(rng) for _ in range(12)]
    for index, frame in enumerate(frames):
        api.write_image(directory / f"frames/{index}.png", frame)
    return frames


@pytest.mark.parametrize(
    ("shape", "options", "opset"),
    [
        ((1, 8, 12), {"pixel_range": (-1, 1)}, 11),
        ((1, 16, 20), {"crop": (100, 7, 10, 8), "pixel_range": (0, 255)}, 13),
        ((3, 12, 12), {"crop": (0, 60, 12, 12), "mean": (0.2, 0.5, 0.7), "std": (0.2, 0.3, 1)}, 18),
        ((10, 14, 3), {"crop": (20, 30, 100, 60), "mean": [0.5], "std": [0.5]}, 18),
    ],
)
@pytest.mark.slow
def test_percept_matches_float_pipeline_on_every_target(tmp_path, shape, options, opset):
    frames = write_behaviour_files(tmp_path, np.random.default_rng(0), shape, opset)
    perception = api.NetworkOutputs(15, calibration="frames", **options)
    perceiver = perception.create_perceiver(tmp_path / "model.onnx", tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    left, top, width, height = options.get("crop", (0, 0, 162, 122))
    black, white = options.get("pixel_range", (0, 1))
    is_channels_last, expected, actual = shape[2] <= 3, [], []
    channel_count, *size = np.roll(shape, is_channels_last).tolist()
    for frame in frames:
        crop = np.float32(frame[top : top + height, left : left + width] / 255)
        image = black + (white - black) * np.dstack([cv2.resize(crop, size[::-1])] * channel_count)
        image = np.float32((image - options.get("mean", 0)) / options.get("std", 1))[None]
        outputs = session.run(
            None, {"x": image if is_channels_last else image.transpose(0, 3, 1, 2)}
        )
        expected.append(np.concatenate([output.ravel() for output in outputs]))
        actual.append(perception.decode_payload(perceiver.perceive(frame, 0).tobytes()))
    assert (np.abs(np.subtract(actual, expected)) < 0.1 * np.ptp(expected, axis=0)).all()

    targets = ("host", "gap8", "reference")
    payloads = [
        perceiver.network.run_quantized(frames[:1], x).outputs[0].tobytes() for x in targets
    ]
    assert len(set(payloads)) == 1 and len(payloads[0]) == perception.payload_bytes


def test_float_model_without_frames_names_the_cure(tmp_path):
    write_behaviour_files(tmp_path, np.random.default_rng(0), (1, 8, 8))
    with pytest.raises(api.MidgeError, match='calibration="frames"'):
        api.NetworkOutputs(15).create_perceiver(tmp_path / "model.onnx", tmp_path)


def test_inaccurate_network_is_refused(tmp_path):
    write_behaviour_files(tmp_path, np.random.default_rng(0), (1, 8, 8))
    perception = api.NetworkOutputs(15, calibration="frames", min_snr_db=80)
    with pytest.raises(api.MidgeError, match="dB"):
        perception.create_perceiver(tmp_path / "model.onnx", tmp_path)
