"""The accuracy check of a network that is about to be deployed."""

from dataclasses import dataclass

import numpy as np

from midge.compiler.accuracy.input_evidence import validate_extension_range
from midge.compiler.accuracy.meter import OutputAccuracy
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.frontend.normalization import Normalization
from midge.compiler.ir.epilogue import Activated
from midge.compiler.ir.graph import Graph
from midge.compiler.network import Network
from midge.compiler.ops.unary import Unary
from midge.compiler.passes.output_units import find_output_sources
from midge.compiler.samples import Calibration, ImageSamples
from midge.core.errors import log_warning


@dataclass(frozen=True)
class AccuracyReport:
    """The accuracy of each output, and the samples on which it was measured."""

    outputs: list[OutputAccuracy]
    sample_count: int
    is_synthetic: bool
    """The samples were generated, because the user gave none."""
    normalization: Normalization | None
    """The normalisation of the calibration images, if there are any."""


def verify_network(network: Network, min_snr_db: float = DEFAULT_MIN_SNR_DB) -> AccuracyReport:
    """Measure the outputs of `network`'s model on its calibration, or else on synthetic inputs.

    Raises AccuracyError if one is under `min_snr_db`. An extension is not measured.
    """
    plain, calibration = network.remove_extension(), network.calibration
    if network.extension and calibration:
        validate_extension_range(plain.graph, network.extension)
    outputs = plain.measure_accuracy(min_snr_db)
    if calibration:
        _warn_if_scores_are_capped(plain.graph)
    sample_count = len(plain.measurement_stacks[0])
    return AccuracyReport(outputs, sample_count, not calibration, get_normalization(calibration))


def get_normalization(calibration: Calibration | None) -> Normalization | None:
    """Return the normalisation of `calibration` if it consists of images, or else None."""
    return calibration.normalization if isinstance(calibration, ImageSamples) else None


def _warn_if_scores_are_capped(graph: Graph) -> None:
    """Warn of a sigmoid output that cannot reach 0.5. Without stored ranges, that may be right."""
    producers, logits = graph.get_producers(), np.array([-50.0, 0.0, 50.0])
    for graph_value in graph.outputs:
        for tensor in find_output_sources(graph, graph_value.tensor):
            layer, max_score = producers.get(tensor), tensor.quantization.range[1]
            function = layer.activation if isinstance(layer, Activated) else None
            function = layer.function if isinstance(layer, Unary) else function
            if function and np.allclose(function(logits), [0, 0.5, 1]) and max_score < 0.5:
                log_warning(
                    f"the scores in output {graph_value.name!r} stayed under {max_score:.2g} "
                    "during calibration, and the network can never report more; add samples that "
                    "give high scores"
                )
