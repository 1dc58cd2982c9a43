"""The metadata that midge stores in an ONNX model, as JSON under the key `midge`."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field

import onnx

from midge.compiler.ir.graph import Graph
from midge.compiler.ir.tensor import Range
from midge.core.versioned import parse_versioned_json

KEY = "midge"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Metadata:
    """The results of training that the compiler and the model's users need."""

    ranges: dict[str, Range] = field(default_factory=dict)
    """By ONNX value name, from calibration."""
    threshold: float | None = None
    """The default threshold for output scores, if the model has any."""
    architecture: str | None = None
    """The architecture's name, if midge trained the model."""
    classes: tuple[str, ...] = ()
    """The names of a detector's score channels, if it declares them."""

    @classmethod
    def from_model(cls, model: onnx.ModelProto) -> "Metadata":
        """Read the metadata of `model`. The result is empty if it has none."""
        text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
        if text is None:
            return cls()
        source = "the model's metadata"
        with parse_versioned_json(text, FORMAT_VERSION, source, "midge's metadata") as stored:
            ranges = {name: (float(a), float(b)) for name, (a, b) in stored["ranges"].items()}
            if not all(math.isfinite(a + b) for a, b in ranges.values()):
                raise ValueError("a range is not finite")
            threshold = None if stored["threshold"] is None else float(stored["threshold"])
            architecture = str(stored.get("architecture") or "") or None
            classes = stored.get("classes", [])
            if not isinstance(classes, list) or not all(isinstance(x, str) for x in classes):
                raise ValueError("classes is not a list of names")
            return cls(ranges, threshold, architecture, tuple(classes))

    def get_ranges(self, graph: Graph) -> dict[str, Range]:
        """Return the stored ranges by the names of the tensors of `graph`.

        A node's tensors are named x, x', x'' and so on. The first may only rearrange its inputs,
        and their number depends on the input size, so they are matched from the last.
        """
        stored, ranges = defaultdict[str, list[Range]](list), {}
        for name in sorted(self.ranges):
            stored[name.rstrip("'")].append(self.ranges[name])
        tensors = [x.tensor for x in graph.inputs] + [x.output for x in graph.layers]
        for tensor in reversed(tensors):
            if candidates := stored[tensor.name.rstrip("'")]:
                ranges[tensor.name] = candidates.pop()
        return ranges

    def write_to(self, model: onnx.ModelProto) -> None:
        """Store this metadata in `model`, replacing its metadata properties."""
        onnx.helper.set_metadata_props(
            model, {KEY: json.dumps({"format": FORMAT_VERSION, **asdict(self)})}
        )
