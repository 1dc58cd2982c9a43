"""The translation of TensorFlow Lite's LSTM, in the form that Keras converts to."""

import tflite

from midge.compiler.frontend.tflite.translator import Translator, register_translation

_GATE_ORDER = (0, 3, 1, 2)
"""ONNX's input, output, forget and cell gates, among the file's input, forget, cell and output."""
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES = 1, 5, 12
_VARIANT_INPUTS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
"""Peepholes, a projection and layer normalisation."""


@register_translation("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _translate_lstm(translator: Translator) -> str:
    """Translate one sequence. Its state starts at zero, as after the runtime's reset."""
    is_plain = translator.has_input(_INPUT_WEIGHTS) and not (
        any(map(translator.has_input, _VARIANT_INPUTS))
        or translator.get_option("DiagonalRecurrentTensors")
        or translator.get_option("FusedActivationFunction") != tflite.ActivationFunctionType.TANH
    )
    if not is_plain:
        translator.raise_unsupported("only four gates with tanh are supported, as Keras has them")
    is_time_major = translator.get_option("TimeMajor")
    if translator.get_tensor().shape[0 if is_time_major else 1] == 1:
        translator.raise_unsupported(
            "has one step, so it keeps its state between runs; make the state an input and output"
        )

    def join_gates(first_index: int) -> str:
        gates = [translator.get_input(first_index + gate) for gate in _GATE_ORDER]
        return translator.add_node("Unsqueeze", translator.add_node("Concat", *gates, axis=0), [0])

    bias = join_gates(_BIASES)
    states = translator.add_node(
        "LSTM",
        *(translator.get_input(), join_gates(_INPUT_WEIGHTS), join_gates(_STATE_WEIGHTS)),
        translator.add_node("Concat", bias, translator.add_node("Sub", bias, bias), axis=1),
        layout=int(not is_time_major),
        cell_clip=translator.get_option("CellClip", 0.0),
    )
    return translator.add_node("Squeeze", states, [1 if is_time_major else 2])
