"""Compile a network for the GAP8 into build/network, and print its slowest layers.

python compile_network.py net.onnx frames/
"""

import sys
from pathlib import Path

import midge

model, frames = sys.argv[1:]
calibration = midge.open_samples([Path(frames)])
profile = midge.compile_file(midge.model_path(model), Path("build/network"), calibration)
print(f"{profile.cycles:,} emulated cycles, {profile.l2_bytes:,} bytes of L2")
for layer in sorted(profile.layers, key=lambda layer: -layer.cycles)[:3]:
    print(f"{layer.name}: {layer.cycles / profile.cycles:.0%}")
