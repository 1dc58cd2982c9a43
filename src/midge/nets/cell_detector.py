"""The base class of the detectors that have one output scale."""

from abc import abstractmethod
from functools import partial

from torch import Tensor, nn

from midge.nets.blocks import create_conv_block
from midge.nets.detection_loss import compute_detection_losses, decode_distances_px


class CellDetector(nn.Module):
    """A network from a 162x122 frame in [0, 1] to class scores and a box in each of 20x15 cells."""

    frame_size = (162, 122)
    output_names = ("score", "distances")
    compute_losses = staticmethod(partial(compute_detection_losses, frame_size=frame_size))

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.head = create_conv_block(channels, channels)
        self.score = nn.Conv2d(channels, class_count, 1)
        self.distances = nn.Conv2d(channels, 4, 1)
        for layer, initial_bias in ((self.score, -4.5), (self.distances, 1.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.get_parameter("bias"), initial_bias)

    @abstractmethod
    def extract_features(self, frames: Tensor) -> Tensor:
        """Return the stride-8 feature map of `frames`."""

    def forward_raw(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score logits and the encoded distances for `frames`."""
        features = self.head(self.extract_features(frames))
        return self.score(features), self.distances(features)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, and each cell's left, top, right and bottom distances in pixels."""
        logits, distances = self.forward_raw(frames)
        return logits.sigmoid(), decode_distances_px(distances)
