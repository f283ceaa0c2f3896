import numpy as np
import pytest

from dspdh_ros.sensing.freeze import FreezeCheck

FLOOR = 1 / np.add.outer(np.linspace(0.2, 0.9, 120), np.linspace(0, 0.2, 160))
"""A slanted plane, in metres."""


def millimetres(image):
    return (image * 1000).round().astype(np.uint16)


def noisy(count):
    return [millimetres(FLOOR + noise) for noise in np.random.default_rng(0).normal(0, 0.003, (count, *FLOOR.shape))]


def verdicts(images, stamps=None):
    check = FreezeCheck()
    return [
        check.update(image, stamp) for image, stamp in zip(images, stamps or np.arange(len(images)) / 30, strict=True)
    ]


@pytest.mark.parametrize("live", [0, 10])
@pytest.mark.parametrize("stamps", [None, [5.0] * 30, [None] * 30])
def test_a_repeated_image_is_frozen_within_a_quarter_of_a_second_until_a_new_one_comes(live, stamps):
    images = noisy(live + 2)
    found = verdicts([*images[:live], *[images[-2]] * (29 - live), images[-1]], stamps)
    assert not any(found[: live + 3]) and all(found[live + 7 : -1]) and not found[-1]


def test_a_camera_that_smooths_its_noise_is_known_by_its_flicker():
    images = [(FLOOR * (1 + 0.002 * (-1.1) ** frame)).astype(np.float32) for frame in range(5)]
    assert verdicts(images + images[-1:] * 8)[-1]


def test_two_images_that_are_sent_in_turn_are_frozen():
    images = noisy(6)
    found = verdicts(images + images[-2:] * 6)
    assert not any(found[:9]) and all(found[12:])


def test_a_slow_sensor_whose_images_are_sent_twice_is_live():
    assert not any(verdicts([image for image in noisy(15) for _ in range(2)]))


@pytest.mark.parametrize("encode", [millimetres, np.float32])
def test_a_noise_free_camera_may_come_to_rest_but_its_stamps_must_advance(encode):
    images = [encode(FLOOR * (1 + 0.01 * min(frame, 5))) for frame in range(30)]
    assert not any(verdicts(images))
    assert verdicts(images, [min(frame, 20) / 30 for frame in range(30)])[-1]


def test_a_buffer_that_is_filled_again_is_no_repeat():
    check, buffer = FreezeCheck(), noisy(1)[0]
    for frame in range(20):
        buffer[0, 0] += 1
        assert not check.update(buffer, frame / 30)
