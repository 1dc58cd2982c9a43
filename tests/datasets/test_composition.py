import pickle

import joblib
import numpy as np
import pytest
from PIL import Image

from midge.core.cache import compute_digest, get_cache_directory
from midge.datasets.crops import load_crops
from midge.datasets.hands import rendered_people
from midge.datasets.hands.cut_outs import paste_cut_out
from midge.datasets.hands.lamps import add_lamps
from midge.datasets.image_cache import ImageCache
from midge.datasets.labelled_frame import POSITIVE
from midge.datasets.rendered_rooms import render_rooms


def test_paste_cut_out_omits_transparent_background(tmp_path):
    crop, alpha = np.zeros((2, 60, 40), np.uint8)
    crop[10:50, 10:30], alpha[10:50, 10:30] = 200, 255
    Image.fromarray(np.dstack([crop, alpha])).save(tmp_path / "cut.png")
    Image.fromarray(crop).save(tmp_path / "plain.jpg")
    palms = load_crops(dict.fromkeys([tmp_path / "cut.png", tmp_path / "plain.jpg"], POSITIVE))
    assert (
        np.array_equal(palms.get_planes(0), [crop, alpha]) and palms.get_planes(1)[1].min() == 255
    )
    for seed in range(10):
        frame, rng = np.full((122, 162), 3, np.uint8), np.random.default_rng(seed)
        (box,) = paste_cut_out(frame, *palms.get_planes(0), (80, 60), 60, rng, True, False)
        rows, columns = np.nonzero(frame > 3)
        assert 0 < len(rows) < 1300
        assert box[0] < columns.min() and columns.max() < box[2]
        assert box[1] < rows.min() and rows.max() < box[3]


@pytest.mark.parametrize("suffix", [".bytes", ".npz"])
@pytest.mark.parametrize("corrupt", [lambda data: data[:-9], lambda data: data[::-1]])
def test_image_cache_rebuilds_corrupt_file(tmp_path, suffix, corrupt):
    key, builds = compute_digest(str(tmp_path)), []
    image = np.arange(60, dtype=np.uint8).reshape(6, 10)

    def build_entries():
        builds.append(1)
        yield image, [7]

    ImageCache(key, build_entries), ImageCache(key, build_entries)
    path = get_cache_directory() / "pictures" / f"{key}{suffix}"
    path.write_bytes(corrupt(path.read_bytes()))
    cache = ImageCache(key, build_entries)
    assert np.array_equal(cache[0], image) and cache.get_metadata(0) == [7] and len(builds) == 2


def test_image_cache_pickle_omits_mapped_images():
    image = np.random.default_rng(0).integers(256, size=(400, 400), dtype=np.uint8)
    cache = ImageCache(compute_digest("pickled"), lambda: [(image, [7])])
    assert np.array_equal(cache[0], image)
    pickled = pickle.dumps(cache)
    assert len(pickled) < image.nbytes / 10 and np.array_equal(pickle.loads(pickled)[0], image)


@pytest.mark.slow
def test_rendered_people_are_distinct_and_independent_of_core_count(monkeypatch):
    def render_with_cores(core_count):
        monkeypatch.setattr(joblib, "cpu_count", lambda: core_count)
        monkeypatch.setattr(rendered_people, "VERSION", f"on {core_count} cores")
        return [image.tobytes() for image in rendered_people.render_people(5)]

    monkeypatch.setattr(rendered_people, "PEOPLE_PER_JOB", 2)
    people = render_with_cores(1)
    assert len(set(people)) == 5 and people == render_with_cores(2)


@pytest.mark.slow
def test_rendered_rooms_are_distinct_frames_with_contrast():
    rooms = [render_rooms(3)[index] for index in range(3)]
    assert {room.shape for room in rooms} == {(122, 162)}
    assert len({room.tobytes() for room in rooms}) == 3 and min(room.std() for room in rooms) > 20


def test_low_contrast_palm_has_mean_gray_of_its_background():
    crop, alpha = np.full((2, 60, 40), 255, np.uint8)
    for seed in range(10):
        frame, rng = np.full((122, 162), 80, np.uint8), np.random.default_rng(seed)
        paste_cut_out(frame, crop, alpha, (80, 60), 60, rng, True, low_contrast=True)
        assert frame[50:70, 75:85].mean() == pytest.approx(80, rel=0.25)


def test_lamps_saturate_but_never_inside_hand_box():
    frame, box = np.full((122, 162), 60, np.uint8), np.array([[50.0, 10, 110, 70]])
    lit = np.array([add_lamps(frame, box, np.random.default_rng(seed)) for seed in range(60)])
    assert (lit.max(axis=(1, 2)) == 255).mean() > 0.5
    assert lit[:, 14:66, 54:106].max() < 255
