import pytest

from compiler.models import ModelBuilder, compute_float_outputs, compute_snr_db
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import replace_input_shape
from midge.compiler.network import Network
from midge.compiler.passes.calibration import calibrate_ranges
from midge.compiler.samples import NoiseSamples


@pytest.mark.parametrize(("calibrated", "used"), [(8, 2), (2, 8)])
def test_stored_ranges_at_another_input_size_are_accurate(calibrated, used):
    """At the small size, the Relu's input is rearranged first, and the Concat's is not."""
    m = ModelBuilder()
    x = m.add_input(1, 4, calibrated, calibrated)
    up = [
        m.ConvTranspose(x, k * m.generate_weights(4, 4, 4, 4), strides=[2, 2], pads=[1] * 4)
        for k in (9, 1)
    ]
    model = m.build_model(m.add_conv(m.Concat(m.Relu(up[0]), up[1], axis=1), 8, 4))
    samples = [[m.rng.random(m.shapes[0])] for _ in range(50)]
    Metadata(calibrate_ranges(import_model(model), lambda _: samples)).write_to(model)
    model = replace_input_shape(model, (1, 4, used, used))
    sample = next(NoiseSamples()([(1, 4, used, used)]))
    assert (
        compute_snr_db(
            compute_float_outputs(model, sample)[0], Network(model).run(sample).outputs[0]
        )
        > 20
    )
