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


def test_a_stamp_that_goes_back_by_a_millisecond_does_not_restart_it():
    clock = Clock()
    assert ticks(clock, (0, 10), (1, 10), (0, 10.1), (1, 10.1), (1, 10.099), (0, 10.099)) == [False] + [True] * 5
    assert clock.now == pytest.approx(0.1)


@pytest.mark.parametrize("copies", [2, 3])
def test_repeated_stamps_do_not_make_it_run_fast(copies):
    clock = Clock()
    assert all(ticks(clock, *((camera, 5 + n // copies * copies / 30) for n in range(90) for camera in (0, 1)))[1:])
    assert clock.now == pytest.approx(89 / 30)


def test_cameras_that_give_every_image_one_stamp_keep_the_pace_of_the_fastest():
    clock, turns = Clock(), [0, 1, 0, 1, 2] * 30
    times = [clock.tick(camera, 0.0)[0] for camera in turns]
    assert times[-3:] == pytest.approx([59 / 30] * 3)


def test_stamps_that_stick_for_long_and_then_go_on_restart_the_clock():
    clock = Clock()
    for _ in range(100):
        clock.tick(0, 5.0)
    assert clock.tick(0, 5.03) == (0.0, False) and clock.now == 0
