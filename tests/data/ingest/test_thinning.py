import cv2
import numpy as np
import pytest

from orchard_data.ingest import ingest

WIDTH = 320


@pytest.fixture
def thin(record, tmp_path):
    def kept(images):
        rng = np.random.default_rng(0)
        grain = rng.normal(0, 1.5, (300, WIDTH, 3)).astype(np.int16)
        noisy = (cv2.add(image, grain[rng.integers(60) :][:240], dtype=cv2.CV_8U) for image in images)
        rows = ingest([record(noisy)], tmp_path / "out")
        assert [row.frame for row in rows] == list(range(len(images)))
        assert all(bool(row.image) == (row.status == "kept") for row in rows)
        return [row.frame for row in rows if row.image]

    return kept


def pan(row, pixels_a_frame, count):
    return [row[:, i * pixels_a_frame :][:, :WIDTH].copy() for i in range(count)]


def smear(image):
    return cv2.blur(image, (13, 1))


@pytest.mark.parametrize(("pixels_a_frame", "count"), [(2, 200), (16, 60)])
def test_kept_frames_are_spaced_by_distance_whatever_the_speed(thin, row, pixels_a_frame, count):
    places = np.array([*thin(pan(row, pixels_a_frame, count))]) * pixels_a_frame / WIDTH
    assert np.diff(places).min() >= 0.19
    assert np.diff([0, *places, (count - 1) * pixels_a_frame / WIDTH]).max() <= 0.46


def test_the_sharpest_frames_survive(thin, row):
    kept = thin([image if i % 4 == 1 else smear(image) for i, image in enumerate(pan(row, 8, 80))])
    assert len(kept) >= 5
    assert all(number % 4 == 1 for number in kept)


def test_a_stretch_that_is_all_blurred_is_dropped(thin, row):
    kept = thin([smear(image) if 15 <= i < 45 else image for i, image in enumerate(pan(row, 16, 60))])
    assert min(kept) < 15 and max(kept) >= 45
    assert not [number for number in kept if 15 <= number < 45]


def test_a_soft_lens_does_not_thin_to_nothing(thin, row):
    assert len(thin(pan(cv2.GaussianBlur(row, (0, 0), 2), 16, 60))) >= 6


@pytest.mark.parametrize("brightness", [1, 0])
def test_a_parked_camera_gives_one_frame(thin, row, brightness):
    assert len(thin(pan(row * brightness, 0, 20))) == 1


def test_a_gripper_in_view_does_not_hide_the_motion(thin, row):
    images = pan(row, 16, 40)
    for image in images:
        image[150:] = row[150:, -WIDTH:][::-1]
    assert 5 <= len(thin(images)) <= 11


def test_unrelated_views_are_all_kept(thin, row):
    assert thin(pan(row, WIDTH, 4)) == [0, 1, 2, 3]
