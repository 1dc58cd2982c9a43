"""Compare with LiteRT's interpreter: `python benchmarks/litert.py MODEL INPUTS [CALIBRATION]`.

MODEL is a .tflite file with one input and one output, and the others are .npy stacks in the input's
own type. It needs `pip install ai-edge-litert`, and prints one row of docs/benchmarks.md.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from midge.compiler.accuracy.meter import compute_snr_db
from midge.compiler.network import Network
from midge.compiler.samples import open_samples


def run_litert(model: str, stack: np.ndarray, resolver: OpResolverType) -> np.ndarray:
    """Return the outputs of `model` for `stack`, from the kernels that `resolver` selects."""
    interpreter = Interpreter(model, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    outputs = []
    for sample in stack:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.vstack(outputs)


def format_agreement(expected: np.ndarray, actual: np.ndarray) -> str:
    """Return the SNR of `actual`, and how often it has the class of `expected`."""
    snr_db = compute_snr_db(np.square(expected).sum(), np.square(expected - actual).sum())
    return f"{snr_db:.1f} dB, {np.mean(expected.argmax(1) == actual.argmax(1)):.1%}"


def main(model: str, inputs: str, calibration: str | None = None) -> None:
    network = Network(model, open_samples([Path(calibration)]) if calibration else None)
    stack = np.load(inputs).reshape(-1, *network.inputs[0].shape)
    sample = network.quantize_sample([stack[0]])
    checksums = [network.compute_checksums(sample, x) for x in ("reference", "host", "gap8")]
    assert checksums[0] == checksums[1] == checksums[2], "the targets differ"
    outputs = [
        run_litert(model, stack, OpResolverType.AUTO),
        network.run([stack]).outputs[0],
        run_litert(model, stack, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
    ]
    encoding = network.outputs[0].encoding
    expected, *others = map(encoding.decode_integers, outputs) if encoding else outputs
    cells = [Path(model).stem, f"{network.graph.macs / 1e6:.1f}", f"{network.cycles:,}"]
    cells += [format_agreement(expected, actual) for actual in others]
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
