import numpy as np
from support import BUILD

from dspdh_ros.geometry import rigid
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Series, Timeline

MS = 10**6


def timeline():
    line = Timeline(keep=10, hold=0.002)
    line.add_transforms(BUILD.transforms(0, ["/base"], ["camera"], rigid((0, 0, 0), (0, 0, -2))[None]), 0, static=True)
    for ms, angle, x in ((100, 0.0, 0.0), (200, 0.4, 1.0), (5000, 0.0, 0.0)):
        line.add_transforms(
            BUILD.transforms(ms * MS, ["base"], ["arm"], rigid((0, 0, angle), (x, 0, 0))[None]), 0, False
        )
    return line


def test_transforms_are_interpolated_to_the_stamp():
    (pose,) = timeline().camera_from(["arm"], Origin(125 * MS, "camera"))
    np.testing.assert_allclose(pose, rigid((0, 0, 0.1), (0.25, 0, 2)), atol=1e-3)


def test_nothing_is_made_up_across_a_gap_beyond_the_ends_or_between_trees():
    for frame, ms in (("arm", 50), ("arm", 1000), ("arm", 6000), ("stranger", 100)):
        assert np.isnan(timeline().camera_from([frame], Origin(ms * MS, "camera"))).all()


def test_an_x_forward_frame_gives_optical_coordinates():
    (pose,) = timeline().camera_from(["arm"], Origin(200 * MS, "camera", x_forward=True))
    np.testing.assert_allclose(pose[:3, 3], (0, -2, 1), atol=1e-9)


def test_the_latest_pass_of_a_looping_stream_is_used_and_then_the_one_before():
    series = Series()
    for arrival, (ms, value) in enumerate([(10, "a"), (20, "b"), (30, "c"), (15, "d"), (25, "e"), (35, "f")]):
        series.add(ms * MS, value, arrival, keep=10)
    found = [series.around(ms * MS, hold=MS) for ms in (20, 25, 30, 36, 12, 50)]
    assert found == [("d", "e", 0.5), ("e", "e", 0), ("e", "f", 0.5), ("f", "f", 0), ("a", "b", 0.2), None]
