"""The flow networks: their error on public pairs, and on rendered drone flights."""

import csv
from statistics import fmean, geometric_mean

import cv2
import numpy as np
import page

from midge.compiler.profile import profile_network
from midge.datasets.flight_pairs import FlightPairs
from midge.evaluation.flow import evaluate_flow
from midge.nets.catalogue import ARCHITECTURES
from midge.vision.flow import DEFAULT_SIZE, FlowEstimator, create_camera_network

TRAINING_CORE_MINUTES = {"flow": 60, "nanoflownet": 244, "nanoflownet-s": 61}
"""The training times that the model cards give."""
PAIR_COUNT = 300
MAX_FLOW_PX = 3
MIN_CONTRAST = 5
"""The standard deviation of the gray levels around a cell above which it counts as textured."""


def models(data):
    """Yield the table of errors on the public pairs under `data`."""
    yield (
        "Method | Parameters | M cycles | Training, core-minutes | Error | Geometric mean "
        "| Relative | Speed under 10 px | 10 to 40 px | Over 40 px"
    )
    table = (data / "flow" / "pairs.tsv").read_text().splitlines()
    authors_px = [float(row["nanoflownet"]) for row in csv.DictReader(table, delimiter="\t")]

    def format_errors(mean_px, geometric_px, by_speed_px):
        metrics = (mean_px, geometric_px, geometric_px / geometric_mean(authors_px), *by_speed_px)
        return [*(f"{value:.2f}" for value in metrics), *[""] * (3 - len(by_speed_px))]

    def format_metrics(metrics):
        return format_errors(metrics.epe_px, metrics.geometric_epe_px, metrics.by_speed_px.values())

    for name, minutes in TRAINING_CORE_MINUTES.items():
        int8, floating, dis, zero = evaluate_flow(data / "flow", name, unquantised=True)
        parameter_count = sum(
            tensor.numel() for tensor in ARCHITECTURES[name].build_network().parameters()
        )
        cycles = profile_network(create_camera_network(name)).cycles
        yield (
            f"`{name}`, int8",
            f"{parameter_count:,}",
            f"{cycles / 1e6:.2f}",
            minutes,
            *format_metrics(int8),
        )
        yield f"`{name}`, float", "", "", "", *format_metrics(floating)
    authors = format_errors(fmean(authors_px), geometric_mean(authors_px), ())
    yield "NanoFlowNet, its authors' float weights", "", "", "", *authors
    yield "OpenCV's DIS", "", "", "", *format_metrics(dis)
    yield "Zero flow", "", "", "", *format_metrics(zero)


def compute_cell_means(image):
    """Return the mean of `image` over cells of 4x4 pixels."""
    return cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def flights():
    """Yield the table of errors on rendered flight pairs."""
    yield "Network, int8 | Error on textured cells, px"
    source, rng, pairs = FlightPairs(DEFAULT_SIZE, seed=1), np.random.default_rng(1), []
    while len(pairs) < PAIR_COUNT:
        pair, _ = source.sample_pair_with_occlusion(rng)
        if np.hypot(*pair.flow.T).max() < MAX_FLOW_PX:
            pairs.append(pair)
    for name in TRAINING_CORE_MINUTES:
        estimator, errors_px = FlowEstimator(name), []
        for pair in pairs:
            estimated_px = estimator.estimate(pair.first, pair.second).vectors_px
            levels = pair.first.astype(np.float32)
            variance = cv2.blur(levels**2, (7, 7)) - cv2.blur(levels, (7, 7)) ** 2
            error_px = compute_cell_means(np.linalg.norm(estimated_px - pair.flow, axis=2))
            errors_px.append(error_px[compute_cell_means(variance) > MIN_CONTRAST**2])
        yield f"`{name}`", f"{np.concatenate(errors_px).mean():.3f}"


if __name__ == "__main__":
    page.main(flights, on_data=[models])
