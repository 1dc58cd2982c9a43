"""The architectures by name. Importing this does not import PyTorch."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

PAPER_SHRINK = 510 / 112
"""The NanoFlowNet paper's downscale factor. Its flow stays in the pixels of the source frames."""


@dataclass(frozen=True)
class Architecture:
    """A network class in `midge.nets`, with its constructor arguments and input channel count."""

    module: str
    class_name: str
    arguments: tuple[object, ...] = ()
    channels: int = 1
    is_detector: bool = False

    def build_network(self, **options: int) -> "nn.Module":
        """Return a new network, which has the attributes `frame_size` and `output_names`.

        `options` are further constructor arguments, such as a detector's `class_count`.
        """
        network_class = getattr(import_module(f"midge.nets.{self.module}"), self.class_name)
        return network_class(*self.arguments, **options)


ARCHITECTURES = {
    "hand": Architecture("hand", "HandNet", is_detector=True),
    "annotator": Architecture("annotator", "Annotator", is_detector=True),
    "se-yolo": Architecture("yolo", "Yolo", ("dense", "dense"), is_detector=True),
    "yolf": Architecture("yolo", "Yolo", ("dense", "light"), is_detector=True),
    "dwsconv": Architecture("yolo", "Yolo", ("separable", "separable"), is_detector=True),
    "lightconv": Architecture("yolo", "Yolo", ("light", "light"), is_detector=True),
    "flow": Architecture("flow", "FlowNet", channels=2),
    "nanoflownet": Architecture("nanoflownet", "NanoFlowNet", (16,), channels=2),
    "nanoflownet-s": Architecture("nanoflownet", "NanoFlowNet", (8,), channels=2),
    "nanoflownet-colour": Architecture("nanoflownet", "NanoFlowNet", (16, 6), channels=6),
    "nanoflownet-stdc": Architecture("nanoflownet", "NanoFlowNet", (16, 2, True), channels=2),
    "flownet2-xs": Architecture("flownet2_xs", "FlowNet2XS", channels=2),
    "mobilenet-0.25": Architecture("mobilenet", "MobileNet", (0.25,), channels=3),
    "mobilenet-0.5": Architecture("mobilenet", "MobileNet", (0.5,), channels=3),
}
