from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from midge.cli import compiler_options, options
from midge.cli.output import print_json, print_table

if TYPE_CHECKING:
    from midge.compiler.profile import Profile


def run_command(
    model: options.Model,
    calibrate: options.Calibrate = None,
    method: options.Method = "minmax",
    pixel_range: options.PixelRange = (0.0, 1.0),
    mean: compiler_options.Mean = None,
    std: compiler_options.Std = None,
    shape: options.Shape = None,
    frame: options.FrameSize = None,
    plot: Annotated[Path | None, Option(help="Plot the layers to this .png, .svg or .pdf.")] = None,
    elf: Annotated[Path | None, Option(help="Save the GAP8 program that was run.")] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Show the emulated cycles and the memory of each layer on the GAP8. With --calibrate, also
    each layer's signal-to-noise ratio.

    Example: midge profile hand --plot hand.png
    """
    from midge.compiler.file_api import profile_file
    from midge.training.architectures import resolve_model
    from midge.vision.frame_pipeline import FramePipeline

    samples = compiler_options.open_calibration(calibrate, pixel_range, mean, std)
    shapes, frame_size = options.parse_input_sizes(shape, frame)
    extension = FramePipeline(frame_size) if frame_size else None
    print_profile(
        profile_file(
            resolve_model(model), samples, method, shapes, extension, plot, elf, overwrite
        ),
        json,
    )


def print_profile(result: "Profile", json: bool) -> None:
    """Print `result` as a table of layers with totals, or as JSON if `json` is set."""
    if json:
        print_json(asdict(result))
        return
    max_cycles = max(layer.cycles for layer in result.layers)
    header = ["layer", "operator", "HxWxC", "cycles", "ms", "MAC/cycle"]
    header += ["L1", "weights", "output", "SNR dB", ""]
    rows = [
        [
            layer.label[-28:],
            layer.operator,
            "x".join(map(str, layer.shape)),
            f"{layer.cycles:,}",
            f"{layer.ms:.3f}",
            f"{layer.mac_per_cycle:.1f}" if layer.macs else "",
            *(f"{count:,}" for count in (layer.l1_bytes, layer.weight_bytes, layer.output_bytes)),
            "-" if layer.snr_db is None else f"{layer.snr_db:.1f}",
            ("#" * round(12 * layer.cycles / max_cycles)).ljust(12),
        ]
        for layer in result.layers
    ]
    print_table(header, rows, text_column_count=2)
    print(
        f"\n{result.macs:,} MACs in {result.cycles:,} emulated cycles: "
        f"{result.ms:.2f} ms at 175 MHz, {result.mac_per_cycle:.1f} MAC/cycle\n"
        f"Bytes: L1 {result.l1_bytes:,}, L2 {result.l2_bytes:,}, L3 {result.l3_bytes:,}\n"
        f"L2 budget: {', '.join(f'{label} {count:,}' for label, count in result.l2_budget.items())}"
    )
    for label, cycles in result.wide_tensor_cycles.items():
        print(f"16 bits after {label}: {cycles:,} cycles, {cycles / result.cycles:.1%}")
