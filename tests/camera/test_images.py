import cv2
import numpy as np
import pytest
from PIL import Image

from midge.camera import images
from midge.camera.images import read_image
from midge.core.errors import MidgeError

GRAY = np.arange(240, dtype=np.uint8).reshape(12, 20)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("a.tif", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("a.pgm", Image.fromarray(GRAY.astype(np.uint16) * 257)),
        ("a.tif", Image.fromarray(GRAY / np.float32(255))),
        ("a.bmp", Image.fromarray(GRAY).convert("RGB")),
        ("a.png", Image.fromarray(GRAY).convert("RGBA")),
        ("a.gif", Image.fromarray(GRAY).convert("P")),
        ("a.tif", Image.fromarray(GRAY).convert("CMYK")),
    ],
)
def test_read_image_gives_same_gray_for_every_depth_and_mode(name, image, tmp_path):
    image.save(tmp_path / name)
    assert np.array_equal(read_image(tmp_path / name), GRAY)


@pytest.mark.parametrize(
    ("orientation", "stored"), [(3, GRAY[::-1, ::-1]), (5, GRAY.T), (8, np.rot90(GRAY, -1))]
)
def test_read_image_applies_exif_orientation(orientation, stored, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png"), GRAY)


def test_read_image_gives_same_gray_for_jpeg_and_png(tmp_path):
    Image.fromarray(np.dstack([GRAY, GRAY // 2, 255 - GRAY])).save(tmp_path / "a.jpg")
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    jpeg, png = (read_image(tmp_path / name) for name in ("a.jpg", "a.png"))
    assert jpeg == pytest.approx(png.astype(int), abs=2)


def test_read_image_rejects_floats_scaled_to_255(tmp_path):
    Image.fromarray(GRAY.astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(MidgeError, match="over 1, which is white"):
        read_image(tmp_path / "a.tif")


def test_read_image_rejects_undecodable_avif(tmp_path):
    Image.fromarray(GRAY).save(path := tmp_path / "a.avif")
    header, marker, pixels = path.read_bytes().partition(b"mdat")
    path.write_bytes(header + marker + bytes(len(pixels)))
    with pytest.raises(MidgeError, match="damaged"):
        read_image(path)


def test_read_image_rejects_image_over_pixel_limit(tmp_path, monkeypatch):
    Image.fromarray(GRAY).save(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(MidgeError, match="over the limit"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "colour.png", "colour.tif"])
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14])
def test_read_image_rejects_unscaled_samples_in_16_bits(name, bit_count, tmp_path):
    samples = GRAY.astype(np.uint16) << (bit_count - 8)
    cv2.imwrite(tmp_path / name, np.dstack([samples] * 3) if "colour" in name else samples)
    with pytest.raises(MidgeError, match=f"holds {bit_count}-bit data"):
        read_image(tmp_path / name)


def test_read_image_uses_declared_white_level(tmp_path):
    samples = np.rint(GRAY * (1023 / 255)).astype(np.uint16)
    Image.fromarray(samples).save(tmp_path / "a.tif", tiffinfo={281: 1023})
    (tmp_path / "a.pgm").write_bytes(b"P5 20 12 1023\n" + samples.astype(">u2").tobytes())
    for name in ("a.tif", "a.pgm"):
        assert np.array_equal(read_image(tmp_path / name), GRAY)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_read_image_keeps_dark_8_bit_data_scaled_to_16_bits(channel_count, tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.dstack([GRAY // 20 * np.uint16(257)] * channel_count))
    assert np.array_equal(read_image(tmp_path / "a.png"), GRAY // 20)


def test_read_image_rejects_signed_floats(tmp_path):
    Image.fromarray(GRAY / np.float32(120) - 1).save(tmp_path / "a.tif")
    with pytest.raises(MidgeError, match="below 0"):
        read_image(tmp_path / "a.tif")
