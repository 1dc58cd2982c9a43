import pytest

from compiler.models import ModelBuilder
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.layer_labels import create_layer_labels
from midge.compiler.profile import LayerProfile, Profile
from midge.compiler.profile_plot import create_profile_figure


@pytest.mark.parametrize(
    ("node_name", "weight_name", "expected"),
    [
        ("node_conv2d_3", "stem.0.weight", "stem.0"),
        ("node_conv2d_3", "val_7", "Conv"),
        ("/stem/conv/Conv", "onnx::Conv_12", "stem.conv"),
        ("Conv_12", "head.weight", "head"),
        ("my head", "head.weight", "my head"),
    ],
)
def test_create_layer_labels_replaces_only_generated_names(node_name, weight_name, expected):
    m = ModelBuilder()
    x = m.add_conv(m.add_input(1, 1, 4, 4), 1, 4, name=node_name)
    m.initializers[0].name = m.nodes[0].input[1] = weight_name
    model = m.build_model(m.Tanh(m.Relu(x, name="node_relu")))
    labels = create_layer_labels(import_model(model).layers, model)
    assert labels == [expected, "Unary #1", "Unary #2"]


def test_profile_figure_colours_every_panel_by_operator_class():
    operators = {"stem": "Conv", "$^": "Add", "head": "Conv", "boxes": "Custom"}
    layers = [
        LayerProfile("node", label, operator, (1, 1, 1), 9, 9, 1.0, 1.0, None, 1, 9, 9, 9)
        for label, operator in operators.items()
    ]
    figure = create_profile_figure(Profile(36, 36, 4.0, 1.0, 9, 9, 0, {}, layers))
    figure.draw_without_rendering()
    (legend,) = figure.legends
    names = {x.get_facecolor(): x.get_label() for x in legend.legend_handles}
    assert [x.get_text() for x in figure.axes[0].get_yticklabels()] == list(operators)
    for axes in figure.axes:
        actual = [names[bar.get_facecolor()] for bar in axes.patches]
        assert actual == ["Convolution", "Elementwise", "Convolution", "Other"]
        assert axes.get_xlabel().endswith(")")
