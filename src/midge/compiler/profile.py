"""The cycles and memory of a network on the GAP8, by layer."""

import itertools
from dataclasses import asdict, dataclass, field

import numpy as np

from midge.compiler.frontend.layer_labels import create_layer_labels
from midge.compiler.network import Network
from midge.compiler.passes.quantization import measure_layer_snr_db
from midge.compiler.passes.widening import compute_wide_costs
from midge.compiler.samples import Calibration, NoiseSamples
from midge.gap8 import chip

_SNR_SAMPLE_COUNT = 16


@dataclass(frozen=True)
class LayerProfile:
    """The emulated cycles and the memory of one layer."""

    name: str
    """The name of the ONNX node."""
    label: str
    """A readable name, unique in the network."""
    operator: str
    shape: tuple[int, int, int]
    """Of the output: height, width, channels."""
    macs: int
    cycles: int
    ms: float
    mac_per_cycle: float
    snr_db: float | None
    """Of the integer output against the float one, if there were samples to measure it on."""
    tiles: int
    l1_bytes: int
    weight_bytes: int
    output_bytes: int


@dataclass(frozen=True)
class Profile:
    """The emulated cycles and the memory of a network. Milliseconds are at 175 MHz."""

    macs: int
    cycles: int
    ms: float
    mac_per_cycle: float
    l1_bytes: int
    l2_bytes: int
    """The network's code, constants, working memory, inputs and outputs."""
    l3_bytes: int
    l2_budget: dict[str, int]
    """All that is counted against the 512 KiB, with what is set aside for the app."""
    layers: list[LayerProfile]
    wide_tensor_cycles: dict[str, int] = field(default_factory=dict)
    """By the label of the layer that writes it: the cycles that each 16-bit tensor adds."""


def profile_network(network: Network, samples: Calibration | None = None) -> Profile:
    """Emulate `network` on the first of `samples`, or on noise, and return its profile.

    With `samples`, each layer also gets its signal-to-noise ratio. The result is cached.
    """
    fields = network.get_cached_json(
        f"profile-{samples and samples.key}", lambda: asdict(_measure_profile(network, samples))
    )
    layers = [LayerProfile(**x | {"shape": tuple(x["shape"])}) for x in fields["layers"]]
    return Profile(**fields | {"layers": layers})


def _measure_profile(network: Network, samples: Calibration | None) -> Profile:
    graph, program = network.graph, network.program
    chosen = list(
        itertools.islice(
            (samples or NoiseSamples())([p.shape for p in network.inputs]), _SNR_SAMPLE_COUNT
        )
    )
    run = network.run_emulator(network.quantize_sample(chosen[0]))
    ratios = measure_layer_snr_db(graph, chosen) if samples else {}
    layer_cycles = np.bincount(program.step_layers, run.step_cycles).astype(int).tolist()
    layers = [
        LayerProfile(
            layer.name,
            label,
            layer.kind,
            layer.output.shape,
            *_compute_speed(layer.macs, cycles),
            ratios.get(layer.output),
            **memory,
        )
        for layer, label, cycles, memory in zip(
            graph.layers,
            create_layer_labels(graph.layers, network.model),
            layer_cycles,
            program.layer_memory,
            strict=True,
        )
    ]
    return Profile(
        *_compute_speed(graph.macs, run.cycles),
        program.l1_bytes,
        program.l2_bytes,
        len(program.l3) + program.spill_bytes,
        program.l2_budget,
        layers,
        {layers[index].label: x for index, x in compute_wide_costs(graph, layer_cycles).items()},
    )


def _compute_speed(macs: int, cycles: int) -> tuple[int, int, float, float]:
    return macs, cycles, round(1000 * cycles / chip.CLUSTER_HZ, 4), round(macs / cycles, 2)
