import pytest

from dspdh_ros import DspdhError
from dspdh_ros.cells.clock import Clock


def ticks(clock, *images):
    """Whether each image continues the timeline, or None if it is refused."""
    results = []
    for camera, stamp in images:
        try:
            results.append(clock.tick(camera, stamp)[1])
        except DspdhError:
            results.append(None)
    return results


@pytest.mark.parametrize("offset", [-60, 60])
def test_a_camera_on_another_clock_is_refused_only_while_the_other_sends(offset):
    clock, both = Clock(), [(camera, 100 + n / 4 + offset * camera) for n in range(5) for camera in (0, 1)]
    assert ticks(clock, *both) == [False, None] + [True, None] * 4
    assert ticks(clock, *((1, 100 + n / 4 + offset) for n in range(5, 9))) == [None, None, False, True]


def test_a_stamp_that_is_no_number_is_refused_and_changes_nothing():
    assert ticks(Clock(), (0, 1), (0, float("nan")), (0, 1.1)) == [False, None, True]


def test_a_pause_or_a_loop_restarts_it_and_a_late_image_does_not():
    clock = Clock()
    assert ticks(clock, (0, 10), (1, 9.9), (0, 10.1), (1, 10.0)) == [False, True, True, True]
    assert clock.now == pytest.approx(0.1)
    assert ticks(clock, (1, 20), (0, 20), (1, 20.1), (0, 10), (1, 10)) == [None, False, True, False, True]
