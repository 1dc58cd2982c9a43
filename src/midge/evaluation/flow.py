"""Evaluate a flow network at the source resolution, against OpenCV's DIS and zero flow."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np

from midge.camera.images import write_image
from midge.camera.scaling import resize_by_area
from midge.compiler.frontend.importer import import_model
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.ports import to_channels_last
from midge.compiler.network import Target
from midge.core.arrays import Array, Floats, Gray
from midge.core.errors import MidgeError
from midge.core.flow_fields import resize_flow
from midge.core.progress import track_progress
from midge.core.tables import read_table
from midge.datasets.diagnostics import Diagnostics
from midge.datasets.flow_sets import FlowPair, PairFiles, find_pairs
from midge.evaluation.end_point import ErrorAccumulator, FlowMetrics, GroundTruth
from midge.vision.flow import DEFAULT_SIZE, FlowEstimator, create_network_input
from midge.vision.flow_drawing import compute_saturation_px, draw_flow_colours

WORST_PAIR_COUNT = 5


class FloatEstimator(FlowEstimator):
    """An estimator that runs the network without quantisation."""

    @cached_property
    def _graph(self) -> Graph:
        return import_model(self.network.model)

    def _run_network(self, first: Gray, second: Gray) -> tuple[list[Floats], None]:
        values = dict(
            self._graph.trace_float([to_channels_last(create_network_input(first, second)[None])])
        )
        return [values[t.tensor].transpose(2, 0, 1)[None] for t in self._graph.outputs], None


def evaluate_flow(
    pairs: str | Path | Sequence[PairFiles],
    model: str | Path = "flow",
    target: Target = "host",
    sizes: dict[Path, tuple[int, int]] | None = None,
    unquantised: bool = False,
    worst_directory: Path | None = None,
) -> list[FlowMetrics]:
    """Return the metrics of `model` on `target`, then those of DIS and of zero flow.

    `pairs` is a dataset directory or a list of pairs. `sizes` maps a pair's directory to the
    network's input width and height; the default comes from pairs.tsv. With `unquantised`, the
    float model's metrics come second. Images of the worst pairs are written to `worst_directory`.
    """
    if isinstance(pairs, str | Path):
        directory = Path(pairs)
        pairs, sizes = find_pairs(directory), sizes or read_declared_sizes(directory)
    estimator_types = {"int8": FlowEstimator} | ({"float": FloatEstimator} if unquantised else {})
    get_estimator = cache(lambda arithmetic, size: estimator_types[arithmetic](model, target, size))

    def estimate_flow(arithmetic: str, files: PairFiles, pair: FlowPair) -> Floats:
        estimator = get_estimator(arithmetic, get_input_size(files))
        inputs = files.read(colour=True) if estimator.colour else pair
        return estimator.estimate(inputs.first, inputs.second).vectors_px

    def get_input_size(files: PairFiles) -> tuple[int, int]:
        return (sizes or {}).get(files.flow.parent, DEFAULT_SIZE)

    accumulators, scored, diagnostics = (
        defaultdict[str, ErrorAccumulator](ErrorAccumulator),
        [],
        Diagnostics(),
    )
    for files in track_progress(pairs, "Flow"):
        if not np.isfinite((pair := files.read()).flow).any():
            diagnostics.add_note("pairs skipped because they have no valid flow", files.flow)
            continue
        if sizes and files.flow.parent not in sizes:
            diagnostics.add_note(
                "pairs with no declared size, scored at the default", files.flow.parent
            )
        ground_truth = GroundTruth(pair.flow)
        for arithmetic in estimator_types:
            accumulators[arithmetic].add_pair(estimate_flow(arithmetic, files, pair), ground_truth)
        accumulators["DIS"].add_pair(_compute_dis_flow(pair, get_input_size(files)), ground_truth)
        accumulators["zero"].add_pair(np.zeros_like(pair.flow), ground_truth)
        scored.append((accumulators["int8"].means_px[-1], files))
    diagnostics.log_notes()
    if not scored:
        raise MidgeError(f"none of the {len(pairs)} pairs has any valid ground-truth flow")
    if worst_directory:
        worst_pairs = heapq.nlargest(WORST_PAIR_COUNT, scored, key=lambda entry: entry[0])
        for rank, (error_px, files) in enumerate(worst_pairs, 1):
            pair, name = files.read(), f"{files.flow.parent.name}-{files.flow.stem}"
            image = _draw_comparison(pair, estimate_flow("int8", files, pair))
            write_image(worst_directory / f"{rank}-{name}-{error_px:.1f}px.jpg", image)
    return [accumulator.compute_metrics(method) for method, accumulator in accumulators.items()]


def read_declared_sizes(directory: Path) -> dict[Path, tuple[int, int]]:
    """Return the input width and height by pair directory, from `directory`/pairs.tsv if it exists.

    The table has the columns `pair` (a relative directory) and `input_hxw`.
    """
    if not (table := directory / "pairs.tsv").exists():
        return {}
    sizes: dict[Path, tuple[int, int]] = {}
    for line_number, cells in read_table(table, ("pair", "input_hxw")):
        match = re.fullmatch(r"(\d+) ?[xX\N{MULTIPLICATION SIGN}] ?(\d+)", cells["input_hxw"])
        if not (match and cells["pair"]):
            raise MidgeError(
                f"{table}, line {line_number}: expected a pair and an input_hxw such as 96x224, "
                f"got {cells['pair']!r} and {cells['input_hxw']!r}"
            )
        size = (int(match[2]), int(match[1]))
        if sizes.setdefault(directory / cells["pair"].replace("\\", "/"), size) != size:
            raise MidgeError(f"{table}, line {line_number}: {cells['pair']} already has a size")
    return sizes


def _compute_dis_flow(pair: FlowPair, size: tuple[int, int]) -> Floats:
    """Return DIS flow on `pair` scaled to `size`, with its best setting: medium, full scale."""
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setFinestScale(0)
    first, second = resize_by_area(pair.first, size), resize_by_area(pair.second, size)
    flow: Array = dis.calc(first, second, None)  # type: ignore[call-overload]
    return resize_flow(flow, (pair.first.shape[1], pair.first.shape[0]), size)


def _draw_comparison(pair: FlowPair, flow: Floats) -> Array:
    """Return the first frame, the true flow and the estimated `flow`, stacked vertically."""
    full_px = compute_saturation_px(pair.flow)
    return np.vstack(
        [
            np.dstack([pair.first] * 3),
            draw_flow_colours(pair.flow, full_px),
            draw_flow_colours(flow, full_px),
        ]
    )
