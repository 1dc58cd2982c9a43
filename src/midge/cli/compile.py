from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from midge.cli import compiler_options, options
from midge.cli.output import print_json
from midge.cli.profile import print_profile
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB


def run_command(
    model: options.Model,
    out: Annotated[Path, Option(help="The output directory.")],
    calibrate: options.Calibrate = None,
    method: options.Method = "minmax",
    pixel_range: options.PixelRange = (0.0, 1.0),
    mean: compiler_options.Mean = None,
    std: compiler_options.Std = None,
    min_snr_db: compiler_options.MinSnrDb = DEFAULT_MIN_SNR_DB,
    shape: options.Shape = None,
    frame: options.FrameSize = None,
    name: Annotated[str, Option(help="The prefix of every file and C symbol.")] = "network",
    nanocockpit: Annotated[
        bool, Option("--nanocockpit", help="Add NanoCockpit's interface, to replace DORY's.")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write an object, a header, PMSIS glue and a self-test, to add to your own GAP8 app.

    Example: midge compile net.onnx --calibrate frames --out build/net
    """
    from midge.compiler.accuracy.verification import AccuracyReport
    from midge.compiler.file_api import compile_file
    from midge.training.architectures import resolve_model
    from midge.vision.frame_pipeline import FramePipeline

    samples = compiler_options.open_calibration(calibrate, pixel_range, mean, std)
    shapes, frame_size = options.parse_input_sizes(shape, frame)
    extension = FramePipeline(frame_size) if frame_size else None
    path, reports = resolve_model(model), list[AccuracyReport]()
    result = compile_file(
        path,
        out,
        samples,
        method,
        shapes,
        extension,
        name,
        overwrite,
        min_snr_db,
        reports.append,
        nanocockpit,
    )
    if json:
        print_json(asdict(result) | compiler_options.format_accuracy_json(reports[0]))
    else:
        print_profile(result, json)
        compiler_options.print_accuracy(reports[0])
