"""The `midge eval` command."""

import re
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from midge.cli import options
from midge.cli.output import print_json, print_table
from midge.core.errors import MidgeError

if TYPE_CHECKING:
    from midge.evaluation.detection import DetectionMetrics
    from midge.evaluation.end_point import FlowMetrics

_COLUMNS = {
    "precision": "precision",
    "recall": "recall",
    "map50": "mAP50",
    "map50_95": "mAP50-95",
    "fitness": "fitness",
    "hit_rate": "hit rate",
    "false_alarms": "false alarms",
    "unwanted_rate": "negatives hit",
}


def run_command(
    data: Annotated[
        Path, Argument(help="A YOLO dataset or one image directory; or a directory of flow pairs.")
    ],
    model: Annotated[
        str | None, Option(help="An ONNX file, a run directory or a name. Default: hand or flow.")
    ] = None,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        Option(help="Default: test if there is one, else val."),
    ] = None,
    target: options.Target = "host",
    threshold: options.Threshold = None,
    classes: Annotated[
        str | None, Option(help="all, or names such as palm,fist. Default: those of the dataset.")
    ] = None,
    include_float: Annotated[
        bool, Option("--float", help="Also score the model before quantisation.")
    ] = False,
    size: Annotated[str | None, Option(help="For flow: the WxH that frames are scaled to.")] = None,
    out: Annotated[
        Path | None, Option(help="A directory for plots, or for images of the worst flow pairs.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Score a detector on labelled images, or a flow network on pairs with ground truth.

    Example: midge eval hands/data.yaml --model runs/mine
    """
    from midge.core.outputs import open_output_directory
    from midge.datasets.flow_sets import find_pairs
    from midge.evaluation.flow import evaluate_flow, read_declared_sizes
    from midge.evaluation.hands import evaluate_hands
    from midge.evaluation.plots import PLOT_FILE, write_detection_plots

    if not (pairs := find_pairs(data) if data.is_dir() else []):
        if size:
            raise MidgeError(f"--size is for flow, and {data} holds no flow pairs")
        evaluate = partial(evaluate_hands, data, model or "hand", split, target, threshold)
        with ExitStack() as stack:
            plots = out and stack.enter_context(open_output_directory(out, overwrite, [PLOT_FILE]))
            scored = {
                arithmetic: evaluate(arithmetic == "float", options.parse_classes(classes))
                for arithmetic in ["int8", "float"][: 1 + include_float]
            }
            if plots:
                write_detection_plots(scored["int8"][0], plots.get_path(PLOT_FILE))
        _print_detection_metrics(scored, json)
        return
    if split or classes or threshold is not None:
        raise MidgeError(
            f"--split, --classes and --threshold are for a detector, and {data} holds flow pairs"
        )
    sizes = (
        {p.flow.parent: options.parse_size(size) for p in pairs}
        if size
        else read_declared_sizes(data)
    )
    with ExitStack() as stack:
        if out:
            inputs = (path for pair in pairs for path in (pair.first, pair.second, pair.flow))
            output = open_output_directory(out, overwrite, ["*px.jpg"], inputs, _is_worst_pair)
            out = stack.enter_context(output).path
        results = evaluate_flow(pairs, model or "flow", target, sizes, include_float, out)
    _print_flow_metrics(results, json)


def _is_worst_pair(path: Path) -> bool:
    """Return whether `path` is named as `evaluate_flow` names its images."""
    return bool(re.fullmatch(r"[1-5]-.*-\d+\.\dpx\.jpg", path.name))


def _print_flow_metrics(results: "list[FlowMetrics]", json: bool) -> None:
    if json:
        for result in results:
            print_json(asdict(result))
        return
    header = ["", "pairs", "error", "geometric", "outliers"]
    header += [f"speed {bin_name}" for bin_name in results[0].by_speed_px]
    header += [f"boundary {bin_name}" for bin_name in results[0].by_boundary_distance_px]
    rows = []
    for metrics in results:
        bins = (*metrics.by_speed_px.values(), *metrics.by_boundary_distance_px.values())
        means = [
            f"{metrics.epe_px:.2f}",
            f"{metrics.geometric_epe_px:.2f}",
            f"{metrics.outliers:.1%}",
        ]
        bin_cells = ["-" if error_px is None else f"{error_px:.2f}" for error_px in bins]
        rows.append([metrics.method, str(metrics.pairs), *means, *bin_cells])
    print_table(header, rows)
    print("\nEnd-point errors, speeds and distances are in pixels of the source frames.")


def _print_detection_metrics(
    scored: "dict[str, tuple[dict[str, DetectionMetrics], float]]", json: bool
) -> None:
    """Print `scored`, which has the results of `evaluate_hands` for each arithmetic."""
    rows: list[dict[str, Any]] = [
        {"set": name, "arithmetic": arithmetic, "threshold": threshold} | asdict(metrics)
        for arithmetic, (results, threshold) in scored.items()
        for name, metrics in results.items()
    ]
    if json:
        for row in rows:
            print_json(row)
        return
    cells = []
    for row in rows:
        cells.append([row["set"], row["arithmetic"], str(row["frames"]), *_format_fractions(row)])
        if len(row["classes"]) > 1:
            cells += [
                [f"  {name}", "", str(metrics["palm_frames"]), *_format_fractions(metrics)]
                for name, metrics in row["classes"].items()
            ]
    print_table(["set", "", "frames", *_COLUMNS.values()], cells, text_column_count=2)
    for row in (row for row in rows if len(row["classes"]) > 1 and row["arithmetic"] == "int8"):
        names = [*row["classes"], "none"]
        print()
        print_table(
            [f"{row['set']}: true \\ detected", *names],
            ([n, *map(str, counts)] for n, counts in zip(names, row["confusion"], strict=True)),
        )
    print(
        f"\nThreshold {rows[0]['threshold']}. mAP is COCO's; fitness is 0.1 mAP50 + 0.9 mAP50-95."
    )


def _format_fractions(metrics: dict[str, Any]) -> list[str]:
    return ["-" if metrics[key] is None else f"{metrics[key]:.1%}" for key in _COLUMNS]
