"""Small TensorFlow Lite models, whose outputs from LiteRT's interpreter are stored.

To store them again, install ai-edge-litert and run `python -m compiler.tflite_cases` in tests.
"""

from functools import partial
from pathlib import Path

import numpy as np

from compiler.tflite_models import TfliteBuilder

LITERT_OUTPUTS = Path(__file__).with_name("litert_outputs.npz")
SAME, VALID, RELU, RELU6, TANH = 0, 1, 1, 3, 4
UNIT_STRIDES = {"StrideH": 1, "StrideW": 1}


def add_image(m, **fields):
    return m.add_input(1, 5, 6, 4, **fields)


def build_classifier(m, dtype="int8"):
    """The int8 form has a scale for each channel. The older uint8 form has one for each tensor."""
    middle = 128 if dtype == "uint8" else 0

    def describe(shape, scale, zero_point=0):
        return {"shape": shape, "dtype": dtype, "scale": scale, "zero_point": middle + zero_point}

    def add_filters(shape, axis, input_scale):
        scale = 0.004 if middle else m.rng.uniform(0.002, 0.005, shape[axis])
        weights = m.add_weights(*shape, dtype=dtype, scale=scale, zero_point=middle, axis=axis)
        return weights, m.add_weights(shape[axis], dtype="int32", scale=scale * input_scale)

    x = m.add_input(1, 12, 12, 3, dtype=dtype, scale=1 / 128, zero_point=middle)
    x = m.CONV_2D(
        *(x, *add_filters((8, 3, 3, 3), 0, 1 / 128)),
        **{"options": "Conv2D", "StrideH": 2, "StrideW": 2, "FusedActivationFunction": RELU6},
        **describe((1, 6, 6, 8), 0.012, -128),
    )
    y = m.PAD(x, [[0, 0], [1, 1], [1, 1], [0, 0]], **describe((1, 8, 8, 8), 0.012, -128))
    y = m.DEPTHWISE_CONV_2D(
        *(y, *add_filters((1, 3, 3, 8), 3, 0.012)),
        **{"options": "DepthwiseConv2D", "Padding": VALID, "DepthMultiplier": 1, **UNIT_STRIDES},
        **describe((1, 6, 6, 8), 0.02, 9),
    )
    features = m.ADD(x, y, options="Add", **describe((1, 6, 6, 8), 0.03, -20))
    x = m.MEAN(features, [1, 2], options="Reducer", **describe((1, 8), 0.01, -50))
    x = m.FULLY_CONNECTED(
        x, *add_filters((4, 8), 0, 0.01), options="FullyConnected", **describe((1, 4), 0.02)
    )
    return [m.SOFTMAX(x, options="Softmax", Beta=1.0, **describe((1, 4), 1 / 256, -128)), features]


def build_convolution(m, weights=None, **options):
    weights = weights or m.add_weights(2, 3, 2, 4)
    options = {"options": "Conv2D", **UNIT_STRIDES, **options}
    return m.CONV_2D(add_image(m), weights, m.add_weights(2), **options)


def build_transposed(m, kernel, padding, size):
    inputs = [1, *size, 2], m.add_weights(2, *kernel, 3), m.add_input(1, 2, 3, 3), m.add_weights(2)
    return m.TRANSPOSE_CONV(*inputs, options="TransposeConv", Padding=padding, StrideH=2, StrideW=3)


def build_computed_shape(m):
    x, integers = add_image(m), {"dtype": "int32", "options": "StridedSlice", "ShrinkAxisMask": 1}
    shape = m.SHAPE(x, options="Shape", OutType=2, dtype="int32", shape=[4])
    height = m.MUL(m.STRIDED_SLICE(shape, [1], [2], [1], **integers), 2, dtype="int32")
    size = m.PACK(1, height, 6, 1, options="Pack", ValuesCount=4, dtype="int32", shape=[4])
    weights = m.add_weights(1, 4, 3, 4)
    return m.TRANSPOSE_CONV(size, weights, x, options="TransposeConv", StrideH=2, StrideW=1)


def build_sparse_weights(m):
    sparsity = m.write_sparsity([0, 1, 2], [1], [3, ([0, 1, 1, 3], [1, 0, 1]), 2])
    stored = m.add_tensor((3, 4), values=np.arange(1, 7, dtype=np.float32), Sparsity=sparsity)
    return m.FULLY_CONNECTED(
        m.add_input(1, 4), m.DENSIFY(stored, shape=(3, 4)), options="FullyConnected"
    )


def build_quantized_steps(m):
    """Requantisation, and operators whose constants or inner tensors have no range in the file."""
    shape = (1, 5, 6, 4)
    x = m.QUANTIZE(add_image(m), shape=shape, dtype="int8", scale=0.008)
    slopes = m.add_weights(1, 1, 4, dtype="int8", scale=0.004)
    x = m.PRELU(x, slopes, shape=shape, dtype="int8", scale=0.006, zero_point=-40)
    offsets = m.add_weights(*shape, dtype="int8", scale=0.005)
    x = m.SUB(x, offsets, options="Sub", shape=shape, dtype="int8", scale=0.012)
    x = m.QUANTIZE(x, shape=shape, dtype="uint8", scale=0.02, zero_point=100)
    return m.DEQUANTIZE(x)


def build_lstm(m, is_time_major=False):
    x = m.add_input(*(4, 1) if is_time_major else (1, 4), 3)
    weights = [m.add_weights(2, size) for size in (3, 2) for _ in range(4)]
    biases = [m.add_weights(2) for _ in range(4)]
    states = [m.add_tensor((1, 2), IsVariable=True) for _ in range(2)]
    return m.UNIDIRECTIONAL_SEQUENCE_LSTM(
        *(x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4),
        **{"options": "UnidirectionalSequenceLSTM", "FusedActivationFunction": TANH},
        **{"CellClip": 0.2, "TimeMajor": is_time_major},
    )


def build_resize(m, kind, **options):
    table = kind.title().replace("_", "")
    return getattr(m, kind)(m.add_input(1, 4, 6, 1), [7, 4], options=table, **options)


def build_strided_slice(m, *bounds, **masks):
    return m.STRIDED_SLICE(add_image(m), *bounds, options="StridedSlice", **masks)


POOL = {"options": "Pool2D", "FilterHeight": 2, "FilterWidth": 3, "StrideH": 2, "StrideW": 2}
PADS = [[0, 0], [2, 0], [1, 1], [0, 0]]
QUANTIZED_CASES = {
    "int8": build_classifier,
    "uint8": partial(build_classifier, dtype="uint8"),
    "quantized steps": build_quantized_steps,
}
FLOAT_CASES = {
    "strided": partial(build_convolution, StrideH=2, StrideW=3, FusedActivationFunction=RELU),
    "dilated": partial(build_convolution, DilationHFactor=2, Padding=VALID),
    "grouped": lambda m: build_convolution(m, m.add_weights(2, 3, 3, 2)),
    "float16": lambda m: build_convolution(
        m, m.DEQUANTIZE(m.add_weights(2, 1, 1, 4, dtype="float16"), shape=(2, 1, 1, 4))
    ),
    "hybrid": lambda m: build_convolution(m, m.add_weights(2, 3, 3, 4, dtype="int8", scale=[1, 2])),
    "hybrid uint8": lambda m: m.FULLY_CONNECTED(
        m.add_input(1, 9), m.add_weights(8, 9, dtype="uint8", scale=0.1), options="FullyConnected"
    ),
    "hybrid int4": lambda m: m.FULLY_CONNECTED(
        m.add_input(1, 6),
        m.add_tensor((3, 6), "int4", 0.1, values=m.rng.integers(0, 256, 9, np.uint8)),
        options="FullyConnected",
    ),
    "sparse": build_sparse_weights,
    "multiplier": lambda m: m.DEPTHWISE_CONV_2D(
        *(add_image(m), m.add_weights(1, 3, 3, 8), m.add_weights(8)),
        **{"options": "DepthwiseConv2D", "DepthMultiplier": 2, "StrideH": 2, "StrideW": 2},
    ),
    "transposed same": partial(build_transposed, kernel=(5, 4), padding=SAME, size=(4, 9)),
    "transposed odd": partial(build_transposed, kernel=(3, 2), padding=SAME, size=(3, 9)),
    "transposed valid": partial(build_transposed, kernel=(3, 3), padding=VALID, size=(6, 9)),
    "computed shape": build_computed_shape,
    "kept dimensions": lambda m: m.FULLY_CONNECTED(
        m.add_input(1, 3, 4), m.add_weights(2, 4), None, options="FullyConnected", KeepNumDims=True
    ),
    "batch product": lambda m: m.BATCH_MATMUL(
        m.add_input(2, 3, 4), m.add_input(2, 5, 3), options="BatchMatMul", AdjX=True, AdjY=True
    ),
    "average": lambda m: m.AVERAGE_POOL_2D(add_image(m), **POOL),
    "maximum": lambda m: m.MAX_POOL_2D(add_image(m), **POOL, Padding=VALID),
    **{
        f"{kind} {option}": partial(build_resize, kind=kind, **{option: True} if option else {})
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for option in ("", "AlignCorners", "HalfPixelCenters")
    },
    "depth to space": lambda m: m.DEPTH_TO_SPACE(
        m.add_input(1, 1, 2, 8), options="DepthToSpace", BlockSize=2
    ),
    "space to depth": lambda m: m.SPACE_TO_DEPTH(
        m.add_input(1, 2, 4, 2), options="SpaceToDepth", BlockSize=2
    ),
    "concatenation": lambda m: m.CONCATENATION(
        m.add_input(1, 2, 3), m.add_input(1, 2, 1), options="Concatenation", Axis=-1
    ),
    "reshape option": lambda m: m.RESHAPE(
        m.add_input(1, 2, 3), options="Reshape", NewShape=[3, -1]
    ),
    "squeeze": lambda m: m.SQUEEZE(m.add_input(1, 3, 1), options="Squeeze", SqueezeDims=[2]),
    "expand": lambda m: m.EXPAND_DIMS(m.add_input(1, 3), -1),
    "transpose": lambda m: m.TRANSPOSE(m.add_input(1, 2, 3, 4), [0, 2, 3, 1]),
    "tile": lambda m: m.TILE(m.add_input(1, 2, 3), [1, 2, 1]),
    "broadcast": lambda m: m.BROADCAST_TO(m.add_input(1, 1, 3), [1, 2, 3]),
    "fill": lambda m: m.ADD(m.add_input(1, 3), m.FILL([2, 3], 0.5, shape=(2, 3))),
    "gather": lambda m: m.GATHER(m.add_input(1, 4, 2), [3, 0], options="Gather", Axis=1),
    "reverse": lambda m: m.REVERSE_V2(m.add_input(1, 4, 2), [1]),
    "unpack": lambda m: m.UNPACK(
        m.add_input(1, 2, 3), options="Unpack", Num=2, Axis=1, output_count=2
    ),
    "split": lambda m: m.SPLIT(
        -1, m.add_input(1, 2, 4), options="Split", NumSplits=2, output_count=2
    ),
    "split sizes": lambda m: m.SPLIT_V(
        m.add_input(1, 5), [2, -1], 1, options="SplitV", NumSplits=2, output_count=2
    ),
    "slice": lambda m: m.SLICE(add_image(m), [0, 3, 1, 2], [1, -1, 2, 1]),
    "slice steps": lambda m: build_strided_slice(
        m, [0, 0, -2, -1], [1, 0, 0, 0], [1, -2, -3, 1], BeginMask=2, EndMask=2, ShrinkAxisMask=8
    ),
    "slice ellipsis": lambda m: build_strided_slice(
        m, [0, 0, 2, 1], [0, 0, 3, 3], [1] * 4, EllipsisMask=1, NewAxisMask=2, ShrinkAxisMask=4
    ),
    "pad value": lambda m: m.PADV2(m.add_input(1, 3, 3, 1), PADS, 0.5),
    "pad for pool": lambda m: m.MAX_POOL_2D(
        m.PADV2(add_image(m), [[0, 0], [1, 1], [2, 1], [0, 0]], -np.inf, shape=(1, 7, 9, 4)),
        **POOL,
        Padding=VALID,
    ),
    "reflect": lambda m: m.MIRROR_PAD(m.add_input(1, 3, 3, 1), PADS, options="MirrorPad", Mode=0),
    "symmetric": lambda m: m.MIRROR_PAD(m.add_input(1, 3, 3, 1), PADS, options="MirrorPad", Mode=1),
    "beta": lambda m: m.SOFTMAX(m.add_input(1, 2, 3), options="Softmax", Beta=2.5),
    "leaky": lambda m: m.LEAKY_RELU(m.add_input(1, 6), options="LeakyRelu", Alpha=0.3),
    "lstm": build_lstm,
    "lstm by time": partial(build_lstm, is_time_major=True),
    "norm": lambda m: m.L2_NORMALIZATION(m.add_input(1, 2, 3), options="L2Norm"),
    "index": lambda m: m.ARG_MAX(
        m.add_input(1, 4, 3), -1, options="ArgMax", OutputType=2, dtype="int32"
    ),
    "root": lambda m: m.RSQRT(m.EXP(m.add_input(1, 4), shape=(1, 4))),
    "select": lambda m: m.SELECT_V2(
        m.LESS_EQUAL(x := m.add_input(1, 8), 0.1, dtype="bool", shape=(1, 8)), x, m.add_input(1, 8)
    ),
    "cast": lambda m: m.CAST(m.add_input(1, 6, dtype="uint8", scale=0.5, zero_point=9)),
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(m.MUL(m.add_input(1, 8), 7.0, shape=(1, 8)))
        for kind in (
            *("ABS", "EXP", "HARD_SWISH", "LOGISTIC", "NEG", "SQUARE", "TANH"),
            *("CEIL", "COS", "ELU", "FLOOR", "GELU", "LOG_SOFTMAX", "ROUND", "SIGN", "SIN"),
            *("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
        )
    },
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(m.add_input(1, 2, 3), m.add_input(1, 2, 3))
        for kind in ("ADD_N", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
    },
    **{
        kind: lambda m, kind=kind: getattr(m, kind)(
            add_image(m), [-2, 1], options="Reducer", KeepDims=True
        )
        for kind in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")
    },
}


def build_case(name):
    """Return the file of the case `name`, and one array for each of its inputs."""
    m = TfliteBuilder()
    return m.build_file((FLOAT_CASES | QUANTIZED_CASES)[name](m)), m.sample


def store_litert_outputs():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    arrays = {}
    for name in FLOAT_CASES | QUANTIZED_CASES:
        data, sample = build_case(name)
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        for details, array in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        for index, details in enumerate(interpreter.get_output_details()):
            arrays[f"{name} {index}"] = interpreter.get_tensor(details["index"])
    np.savez_compressed(LITERT_OUTPUTS, **arrays)


if __name__ == "__main__":
    store_litert_outputs()
