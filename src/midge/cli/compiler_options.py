"""Options and output that the compiler's commands share."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from midge.core.errors import MidgeError, escape_control_characters

if TYPE_CHECKING:
    from midge.compiler.accuracy.verification import AccuracyReport
    from midge.compiler.samples import Calibration

Mean = Annotated[
    str | None,
    Option(help="The per-channel mean of images: 0.485,0.456,0.406."),
]
Std = Annotated[
    str | None,
    Option(help="The per-channel standard deviation of images: 0.229,0.224,0.225."),
]
MinSnrDb = Annotated[
    float,
    Option(help="The minimum signal-to-noise ratio of an output, channel or sample, in dB."),
]


def open_calibration(
    paths: list[Path] | None, pixel_range: tuple[float, float], mean: str | None, std: str | None
) -> "Calibration | None":
    """Return the samples of the options --calibrate, --pixel-range, --mean and --std."""
    from midge.compiler.samples import open_samples

    if paths:
        return open_samples(paths, pixel_range, parse_numbers(mean), parse_numbers(std))
    if mean or std:
        raise MidgeError("--mean and --std apply to the images of --calibrate, which is missing")
    return None


def format_accuracy_json(report: "AccuracyReport") -> dict[str, object]:
    """Return the keys that `--json` adds for `report`."""
    return {"snr_db": [output.snr_db for output in report.outputs], "accuracy": asdict(report)}


def print_accuracy(report: "AccuracyReport") -> None:
    """Print the normalisation and each output's signal-to-noise ratios in `report`."""
    if report.normalization:
        print(f"Normalisation of the images: {report.normalization}")
    samples = f"{'synthetic ' * report.is_synthetic}sample{'s' * (report.sample_count > 1)}"
    print(f"Signal-to-noise ratio against the float network, on {report.sample_count:,} {samples}:")
    for output in report.outputs:
        print(
            f"  {escape_control_characters(output.name)}: {output.snr_db:.1f} dB "
            f"(overall {output.overall_db:.1f}; "
            f"worst channel, {output.channel}: {output.channel_db:.1f}; "
            f"worst sample, {output.sample}: {output.sample_db:.1f})"
        )


def parse_numbers(text: str | None) -> list[float]:
    """Return the numbers of `text`, such as 0.485,0.456,0.406."""
    try:
        return [float(number) for number in text.split(",")] if text else []
    except ValueError:
        raise MidgeError(f"{text!r} is not a list of numbers such as 0.485,0.456,0.406") from None
