import numpy as np
import pytest

from midge.core.errors import MidgeError
from midge.scene import obj_file
from midge.scene.mesh import PLAIN, Material
from midge.scene.raster import compute_vertex_normals

VERTICES = "v 0 0 0\nv 2 0 0\nv 2 1 0\nv 0 1 0\n"
RECTANGLE = VERTICES + "f 1 2 3 4\n"


@pytest.fixture
def reader(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "model.obj"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return obj_file.read_obj(path, Material(PLAIN, 0.5, 2), **options)

    return read_content


def compute_side_areas(mesh):
    """Return the area that faces +z and the area that faces -z."""
    a, b, c = mesh.vertices_m[mesh.faces.T]
    areas = np.cross(b - a, c - a)[:, 2] / 2
    return areas[areas > 0].sum(), -areas[areas < 0].sum()


@pytest.mark.parametrize(
    "content",
    [
        RECTANGLE,
        "\ufeff" + RECTANGLE.replace("\n", "\r\n"),
        RECTANGLE.replace(" ", "\t ").rstrip(),
        b"# W\xfcrfel in C:\\models\\\n" + RECTANGLE.encode(),
        VERTICES + "f -4 -3 -2 -1 # comment\n",
        VERTICES + "f 1 2 \\\n 3 4\n",
        "mtllib missing.mtl\no a\n" + VERTICES + "g a\nusemtl b\ns 1\nf 1 2 3\ng\nf 1 3 4\nl 1 2\n",
        VERTICES + "f 1 2 3\nf 4 3 1\nf 1 1 2\n",
        VERTICES + "vn 0 0 1\nf 1//1 2//1 3//1\nf 4//1 3//1 1//1\n",
        VERTICES + "vt 0 0 0\nvn -nan(ind) 0 0\nf 1/1/1 2/1/1 3/1/1 4/1/1\n",
        VERTICES + "f 1/1/1 2/2/2 3/3/3 4/4/4\n",
    ],
)
def test_read_obj_exporter_dialect_gives_two_sided_rectangle(reader, content):
    mesh = reader(content)
    assert compute_side_areas(mesh) == pytest.approx((2, 2))
    assert np.allclose(abs(compute_vertex_normals(mesh.vertices_m, mesh.faces)), (0, 0, 1))
    assert np.isfinite(mesh.uv).all() and (mesh.albedo == 0.5).all()


@pytest.mark.parametrize(
    ("outline", "expected_area"),
    [
        ("0 0,3 0,3 3,2 3,2 1,1 1,1 3,0 3", 7),
        ("0 0,1 0,2 0,2 1,1 1,1 2,0 2,0 1", 3),
        ("0 0,3 0,3 3,0 3,0 0,1 1,1 2,2 2,2 1,1 1", 8),  # A hole joined to the outline.
    ],
)
def test_read_obj_concave_polygon_keeps_its_area(reader, outline, expected_area):
    vertices = [f"v {point} 0\n" for point in outline.split(",")]
    indices = np.arange(len(vertices)) + 1
    for shift in indices:
        for order in (np.roll(indices, shift), np.roll(indices, shift)[::-1]):
            mesh = reader("".join(vertices) + "f " + " ".join(map(str, order)))
            assert compute_side_areas(mesh) == pytest.approx((expected_area,) * 2)


def test_read_obj_applies_scale_and_up_axis(reader):
    mesh = reader("v 0 0 0\nv 1000 0 0\nv 0 2000 3000\nf 1 2 3", scale=0.001, up="y")
    assert np.allclose(mesh.vertices_m[:3], [(0, 0, 0), (1, 0, 0), (0, -3, 2)])


def test_read_obj_uses_texture_coordinates_or_projects(reader):
    mesh = reader(VERTICES + "vt 0 1\nvt 0 0\nvt 1 0\nvt 1 1\nf 1/2 2/3 3/4 4/1")
    assert np.allclose(mesh.uv, mesh.vertices_m[:, :2] / (2, 1))
    mesh = reader(RECTANGLE)
    assert np.allclose(mesh.uv, mesh.vertices_m[:, :2] / 2)


@pytest.mark.parametrize("colour", ["0.2 0.2 0.2", "51 51 51"])
def test_read_obj_vertex_colours_scale_albedo(reader, colour):
    assert np.allclose(reader(VERTICES.replace("\n", f" {colour}\n") + "f 1 2 3").albedo, 0.1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (VERTICES, "no faces"),
        (RECTANGLE.encode("utf-16"), "UTF-16"),
        (VERTICES + "f 1 2 5", "line 5: index 5 is out of range"),
        (VERTICES + "f 0 1 2", "line 5: index 0 is out of range"),
        (VERTICES + "f 1 2", "line 5: a face needs 3"),
        (VERTICES + "f 1 2 x", "line 5: face vertex 'x'"),
        (VERTICES + "f 1 1 2", "zero area"),
        ("v 0 nan 0", "line 1: 'v' needs at least 3 finite numbers"),
        ("v 0,5 0 0", "line 1: .*0,5"),
    ],
)
def test_read_obj_invalid_file_names_path_and_cause(reader, content, message):
    with pytest.raises(MidgeError, match=f"model.obj.*{message}"):
        reader(content)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_TRIANGLE_COUNT"])
def test_read_obj_over_limit_is_rejected(reader, monkeypatch, limit):
    monkeypatch.setattr(obj_file, limit, 1)
    with pytest.raises(MidgeError, match="over the limit of 1 "):
        reader(RECTANGLE)


@pytest.mark.parametrize(("name", "value"), [("scale", 0), ("scale", np.nan), ("up", "x")])
def test_read_obj_invalid_option_is_named(reader, name, value):
    with pytest.raises(MidgeError, match=f"^{name} "):
        reader(RECTANGLE, **{name: value})
