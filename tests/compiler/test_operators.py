import numpy as np
import pytest

from compiler.models import ModelBuilder, assert_network_correct


def add_image(m, channels=6, height=9, width=11):
    return m.add_input(1, channels, height, width)


def add_transposed_conv(m, inputs, outputs, kernel, group=1, **attributes):
    weights = m.generate_weights(inputs, outputs // group, *kernel)
    x = m.add_input(1, inputs, *(5, 6)[-len(kernel) :])
    return m.ConvTranspose(x, weights, m.generate_weights(outputs), group=group, **attributes)


def build_excitation(m):
    x = m.Relu(m.add_conv(add_image(m), 6, 16))
    gate = m.add_conv(m.Relu(m.add_conv(m.GlobalAveragePool(x), 16, 4, (1, 1))), 4, 16, (1, 1))
    gated = m.Mul(x, m.Sigmoid(gate))
    return m.Add(x, gated)


def build_silu(m):
    x = m.add_conv(add_image(m), 6, 8)
    return m.Mul(x, m.Sigmoid(x))


def build_channel_shuffle(m):
    x = m.Transpose(m.Reshape(add_image(m), [1, 2, 3, 9, 11]), perm=[0, 2, 1, 3, 4])
    return m.add_conv(m.Reshape(x, [1, 6, 9, 11]), 6, 5)


def build_attention(m):
    x = m.add_input(1, 7, 12)
    query, key = (m.MatMul(x, m.generate_weights(12, 6)) for _ in range(2))
    return m.MatMul(m.Softmax(m.MatMul(query, m.Transpose(key, perm=[0, 2, 1]))), x)


def build_shape_arithmetic(m):
    x = m.add_conv(m.add_input("batch", 3, 8, 8), 3, 4)
    shape = m.Concat(m.Unsqueeze(m.Gather(m.Shape(x), np.array(0)), [0]), [-1], axis=0)
    return m.Gemm(m.Reshape(x, shape), m.generate_weights(5, 144), transB=1)


def build_shared_ports(m):
    x = add_image(m)
    y = m.add_conv(x, 6, 3, pads=[1] * 4)
    return [m.Identity(x), y, m.Identity(y), m.add_conv(y, 3, 2, pads=[1] * 4)]


def create_resize_case(mode, transform, scales=(), sizes=(), **more):
    inputs = ("", "", np.array(sizes)) if sizes else ("", np.array(scales, float))
    return lambda m: m.Resize(
        add_image(m), *inputs, mode=mode, coordinate_transformation_mode=transform, **more
    )


CASES = {
    "conv 1x1": lambda m: m.add_conv(add_image(m, 16), 16, 24, (1, 1)),
    "conv odd channels": lambda m: m.Relu(m.add_conv(add_image(m, 7), 7, 5, pads=[1] * 4)),
    "conv gray": lambda m: m.add_conv(
        add_image(m, 1, 21, 23), 1, 8, (5, 5), strides=[2, 2], pads=[2] * 4
    ),
    "conv colour 7x7": lambda m: m.add_conv(
        add_image(m, 3, 21, 23), 3, 9, (7, 7), strides=[2, 2], pads=[3] * 4
    ),
    "conv 11x11": lambda m: m.add_conv(add_image(m, 8, 14, 13), 8, 4, (11, 11), pads=[4] * 4),
    "conv uneven": lambda m: m.add_conv(
        add_image(m), 6, 4, (2, 4), strides=[3, 1], pads=[0, 2, 1, 0]
    ),
    "conv dilated": lambda m: m.add_conv(
        add_image(m, 2), 2, 4, dilations=[2, 3], pads=[2, 3, 2, 3]
    ),
    "conv same lower": lambda m: m.add_conv(
        add_image(m), 6, 4, (4, 4), strides=[2, 2], auto_pad="SAME_LOWER"
    ),
    "conv groups": lambda m: m.add_conv(add_image(m, 12), 12, 18, group=3),
    "conv many groups": lambda m: m.add_conv(add_image(m, 32), 32, 32, group=16),
    "conv 1-d": lambda m: m.add_conv(m.add_input(1, 5, 40), 5, 7, (5,), pads=[1, 2], dilations=[2]),
    "conv one pixel": lambda m: m.add_conv(add_image(m, 5, 3, 3), 5, 1),
    "depthwise": lambda m: m.add_conv(add_image(m, 20), 20, 20, group=20, pads=[1] * 4),
    "depthwise stride 2": lambda m: m.Relu(
        m.add_conv(add_image(m, 3), 3, 3, group=3, strides=[2, 2], pads=[0, 0, 1, 1])
    ),
    "depthwise 5x5": lambda m: m.HardSwish(
        m.add_conv(add_image(m), 6, 6, (5, 5), group=6, pads=[2] * 4)
    ),
    "depthwise 7x6 strided": lambda m: m.add_conv(
        add_image(m), 6, 6, (7, 6), group=6, strides=[2, 3], dilations=[1, 2], pads=[3, 5, 2, 4]
    ),
    "depthwise 13x13": lambda m: m.add_conv(add_image(m), 6, 6, (13, 13), group=6, pads=[6] * 4),
    "depthwise dilated": lambda m: m.add_conv(
        add_image(m), 6, 6, group=6, dilations=[2, 2], pads=[2] * 4
    ),
    "depthwise multiplier": lambda m: m.add_conv(add_image(m), 6, 18, group=6),
    "transposed": lambda m: m.Relu(
        add_transposed_conv(m, 6, 4, (4, 4), strides=[2, 2], pads=[1] * 4)
    ),
    "transposed odd": lambda m: add_transposed_conv(
        m, 5, 3, (3, 3), strides=[2, 3], pads=[1, 0, 1, 1], output_padding=[1, 2]
    ),
    "transposed groups": lambda m: add_transposed_conv(
        m, 6, 6, (2, 3), group=3, strides=[2, 2], dilations=[2, 1]
    ),
    "transposed depthwise": lambda m: add_transposed_conv(m, 4, 4, (4, 4), group=4, strides=[2, 2]),
    "transposed same": lambda m: add_transposed_conv(
        m, 4, 2, (3, 3), strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "transposed 1-d": lambda m: add_transposed_conv(m, 4, 2, (3,), strides=[2]),
    "flatten gemm": lambda m: m.Gemm(
        m.Flatten(add_image(m)), m.generate_weights(10, 594), m.generate_weights(10), transB=1
    ),
    "gemm scaled": lambda m: m.Gemm(
        m.add_input(7, 3),
        m.generate_weights(7, 5),
        m.generate_weights(3, 5),
        alpha=0.5,
        beta=2.0,
        transA=1,
    ),
    "matmul rows": lambda m: m.Add(
        m.MatMul(m.add_input(1, 26, 9), m.generate_weights(9, 13)), m.generate_weights(13)
    ),
    "matmul vector": lambda m: m.MatMul(m.add_input(1, 4, 9), m.generate_weights(9)),
    "matmul constant first": lambda m: m.MatMul(m.generate_weights(3, 4), m.add_input(2, 4, 5)),
    "attention": build_attention,
    "batch norm alone": lambda m: m.add_batch_norm(add_image(m), 6),
    "batch norm after gemm": lambda m: m.add_batch_norm(
        m.Gemm(m.add_input(1, 9), m.generate_weights(9, 7)), 7
    ),
    "pad": lambda m: m.Pad(add_image(m), [0, 1, 2, 0, 0, 1, -1, 3]),
    "pad reflect": lambda m: m.add_conv(
        m.Pad(add_image(m), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), 6, 4
    ),
    "pad value": lambda m: m.Pad(add_image(m), [0, 0, 1, 1, 0, 0, 1, 1], np.array(2.0)),
    "pad sigmoid": lambda m: m.Sigmoid(m.Pad(add_image(m), [0, 0, 1, 1, 0, 0, 1, 1])),
    "clip": lambda m: m.Clip(m.add_conv(add_image(m), 6, 4), np.array(0.2), np.array(1.5)),
    "leaky": lambda m: m.LeakyRelu(m.add_conv(add_image(m), 6, 4), alpha=0.1),
    "prelu": lambda m: m.PRelu(m.add_conv(add_image(m), 6, 5), m.generate_weights(5, 1, 1)),
    "prelu alone": lambda m: m.PRelu(m.add_input(1, 9), m.generate_weights(9)),
    "tanh alone": lambda m: m.Tanh(add_image(m, 3)),
    "silu": build_silu,
    "max pool": lambda m: m.MaxPool(
        add_image(m), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    "max pool ceil": lambda m: m.MaxPool(
        add_image(m), kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1
    ),
    "max pool 5x5": lambda m: m.MaxPool(
        add_image(m), kernel_shape=[5, 4], pads=[2] * 4, dilations=[1, 2]
    ),
    "average pool": lambda m: m.AveragePool(add_image(m), kernel_shape=[3, 3], pads=[1] * 4),
    "average pool counting": lambda m: m.AveragePool(
        add_image(m),
        kernel_shape=[3, 2],
        strides=[3, 3],
        pads=[1, 0, 1, 0],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "average pool 2x2": lambda m: m.AveragePool(add_image(m), kernel_shape=[2, 2], strides=[2, 2]),
    "global max": lambda m: m.GlobalMaxPool(add_image(m, 37)),
    "mean of pixels": lambda m: m.ReduceMean(add_image(m), [2, 3], keepdims=0),
    "mean of channels": lambda m: m.ReduceMean(add_image(m), [1]),
    "mean of all": lambda m: m.ReduceMean(add_image(m), keepdims=0),
    "sub two inputs": lambda m: m.Sub(add_image(m), add_image(m)),
    "sub upsampled": lambda m: m.Sub(
        m.Slice(m.Resize(add_image(m), "", np.array([1, 1, 2, 2.0])), [0], [17], [2]),
        add_image(m, 6, 17, 22),
    ),
    "mul by pixel": lambda m: m.Mul(m.add_input(1, 1, 9, 11), add_image(m)),
    "add both broadcast": lambda m: m.Add(m.add_input(1, 6, 1, 11), m.add_input(9, 1)),
    "add constant map": lambda m: m.Add(add_image(m), m.generate_weights(9, 11)),
    "sub from constant": lambda m: m.Sub(m.generate_weights(6, 1, 1), add_image(m)),
    "mul along width": lambda m: m.Mul(add_image(m), m.generate_weights(11)),
    "normalise": lambda m: m.add_conv(
        m.Div(m.Sub(add_image(m, 3), np.array(0.4)), np.array(0.2)), 3, 4, pads=[1] * 4
    ),
    "excitation": build_excitation,
    "concat odd": lambda m: m.Concat(
        add_image(m, 3), m.add_conv(add_image(m), 6, 5, pads=[1] * 4), add_image(m, 8), axis=1
    ),
    "concat rows": lambda m: m.Concat(
        add_image(m), m.generate_weights(1, 6, 2, 11), add_image(m, 6, 4), axis=2
    ),
    "concat upsampled": lambda m: m.Concat(add_image(m, 24, 18, 33), CASES["nearest"](m), axis=1),
    "concat many": lambda m: m.Concat(*(m.add_input(1, n) for n in range(1, 10)), axis=-1),
    "split": lambda m: [m.Relu(x) for x in m.Split(add_image(m), [1, 5], axis=1, outputs=2)],
    "slice steps": lambda m: m.Slice(add_image(m), [1, -1], [8, 0], [2, 3], [2, -3]),
    "transpose": lambda m: m.Transpose(add_image(m), perm=[0, 3, 1, 2]),
    "channels last input": lambda m: m.add_conv(
        m.Transpose(m.add_input(1, 10, 12, 3), perm=[0, 3, 1, 2]), 3, 4
    ),
    "channel shuffle": build_channel_shuffle,
    "depth to space": lambda m: m.DepthToSpace(add_image(m, 8), blocksize=2, mode="CRD"),
    "shape arithmetic": build_shape_arithmetic,
    "shared ports": build_shared_ports,
    "nearest": create_resize_case("nearest", "asymmetric", [1, 1, 2, 3], nearest_mode="floor"),
    "nearest down": create_resize_case("nearest", "half_pixel", sizes=[1, 6, 4, 7]),
    "bilinear": create_resize_case("linear", "half_pixel", [1, 1, 2, 2]),
    "bilinear corners": create_resize_case("linear", "align_corners", sizes=[1, 6, 14, 5]),
    "bilinear fraction": create_resize_case("linear", "pytorch_half_pixel", [1, 1, 1.7, 0.6]),
    "softmax": lambda m: m.Softmax(m.Mul(m.add_input(1, 10), np.array(3.0))),
    "softmax of channels": lambda m: m.Softmax(add_image(m), axis=1),
    "softmax of many": lambda m: m.Softmax(m.Mul(m.add_input(1, 83), np.array(3.0))),
    "softmax of rows": lambda m: m.Softmax(add_image(m), axis=2),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_operator_matches_onnx_runtime_on_all_targets(case):
    m = ModelBuilder()
    assert_network_correct(m.build_model(CASES[case](m)), m.generate_samples())


def test_softmax_before_opset_13_covers_all_later_axes():
    m = ModelBuilder(opset=11)
    assert_network_correct(
        m.build_model(m.Softmax(add_image(m, 2, 3, 4), axis=1)), m.generate_samples()
    )


@pytest.mark.parametrize("case", ["silu", "batch norm after gemm", "leaky", "flatten gemm"])
def test_fusion_leaves_one_convolution(case):
    m = ModelBuilder()
    layers = assert_network_correct(
        m.build_model(CASES[case](m)), m.generate_samples()
    ).graph.layers
    assert [layer.kind for layer in layers[1:]] == ["Conv"]  # The first pads the input's pixels.
