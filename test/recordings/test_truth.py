"""A robot's joint states and TF, as recordings really hold them."""

from dataclasses import replace

import numpy as np
import pytest
from support import BUILD

from dspdh_ros import Camera, DspdhError
from dspdh_ros.geometry import rigid
from dspdh_ros.outputs.bag_writer import BagWriter
from dspdh_ros.recordings.recording import ReadOptions
from dspdh_ros.recordings.sources import open_recording
from dspdh_ros.recordings.topics import node_topics
from dspdh_ros.recordings.truth import TruthReader

START, MS = 1_600_000_000 * 10**9, 10**6
IMAGES = range(205, 1000, 200)


def angles(ms, side=0):
    return np.array([0.9, 0.5, -0.4, 1.2, 0.3, 0.8, -0.6]) * (1 - 2 * side / 3) + ms / 5000


def base(side=0):
    return rigid((0, 0, 0.3), (side, 0, 2))


def record(path, robot, arms, stamp=lambda time: time, unit=1.0, image_stamp=lambda time: time, camera="optical"):
    """Each arm is (topic, prefix of its joints, prefix of its frames)."""
    kinematics = robot.kinematics
    with BagWriter(path) as bag:
        bag.write("/tf_static", START, BUILD.transforms(0, ["camera_link"], ["camera_link_base"], np.eye(4)[None]))
        for ms in range(0, 1200, 5):
            time = START + ms * MS
            for side, (topic, of_joints, of_frames) in enumerate(arms if ms % 20 == 0 else ()):
                names = [of_joints + name for name in kinematics.variables]
                bag.write(topic, time, BUILD.joint_state(stamp(time), names, angles(ms, side) * unit))
                if of_frames is not None:
                    links = [of_frames + link for link in kinematics.links]
                    poses = kinematics.forward(angles(ms, side), base(side))
                    bag.write("/tf", time, BUILD.transforms(stamp(time), ["optical"] * len(links), links, poses))
            if ms in IMAGES:
                header = BUILD.header(image_stamp(time), camera)
                bag.write("/gripper/joint_states", time, BUILD.joint_state(time, ["finger_joint1"], np.zeros(1)))
                bag.write("/camera_info", time, BUILD.camera_info(header, Camera(4, 4, 5, 5, 2, 2)))
                bag.write("/depth", time, BUILD.image(header, np.ones((4, 4), np.uint16)))
    return path


def read(path, robot, name="", others=(), joints_only=False, **options):
    with open_recording(path) as recording:
        reader = TruthReader(recording.bag, robot, ReadOptions(**options), name, others, joints_only)
        return [reader.at(frame.origin, recorded) for frame, recorded in recording.timed_frames()], reader.state


def assert_is(truths, robot, side=0):
    np.testing.assert_allclose([truth.positions for truth in truths], [angles(ms, side) for ms in IMAGES], atol=1e-5)
    for truth, ms in zip(truths, IMAGES, strict=True):
        points = robot.locate(robot.kinematics.forward(angles(ms, side), base(side)))
        np.testing.assert_allclose(truth.keypoints, points[: len(robot.names)], atol=1e-4)


def assert_is_none(truths):
    assert np.isnan([truth.positions for truth in truths]).all() and np.isnan(truths[-1].camera_from_base).all()


@pytest.mark.parametrize(
    "arm", [("/joint_states", "", "r2/"), ("/r2/state", "r2_", ""), ("/joint_states", "L_", "r2/")]
)
def test_the_topic_and_both_prefixes_are_found_from_the_robots_names(xarm7, tmp_path, arm):
    path = record(tmp_path / "bag", xarm7, [arm, ("/dspdh/joint_states", "", "dspdh/")])
    for options in ({}, {"prefix": "r2/"}, {"prefix": "/r2"}):
        truths, state = read(path, xarm7, **options)
        assert_is(truths, xarm7)
        assert state.base_frame == f"{arm[2]}link_base" and not state.remarks


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"stamp": lambda time: time + 3600 * 10**9}, "--time-offset 3600.000"),
        ({"image_stamp": lambda time: time - START + 50 * 10**9}, "on another clock"),
        ({"stamp": lambda time: 0}, "stamps of zero"),
        ({"image_stamp": lambda time: 0}, ""),
        ({"unit": 180 / np.pi}, "in degrees"),
    ],
)
def test_other_clocks_zero_stamps_and_degrees_work_and_are_named(xarm7, tmp_path, caplog, fault, words):
    truths, _ = read(record(tmp_path / "bag", xarm7, [("/joint_states", "", "")], **fault), xarm7)
    assert_is(truths, xarm7)
    assert words in caplog.text and bool(words) == bool(caplog.text)


def test_an_offset_that_may_be_a_delay_is_named_but_not_applied(xarm7, tmp_path):
    path = record(tmp_path / "bag", xarm7, [("/joint_states", "", "")], stamp=lambda time: time - 2 * 10**9)
    truths, state = read(path, xarm7)
    assert_is_none(truths)
    assert "--time-offset -2.000" in state.why_no_joints
    assert "--time-offset -2.000" in read(path, xarm7, time_offset=2)[1].why_no_joints
    assert_is(read(path, xarm7, time_offset=-2)[0], xarm7)


def test_encoder_counts_and_another_robots_joints_are_named(xarm7, baxter, tmp_path):
    path = record(tmp_path / "bag", xarm7, [("/joint_states", "", None)], unit=10_000)
    truths, state = read(path, xarm7)
    assert_is_none(truths)
    assert "must be in radians" in state.why_no_joints
    assert "/joint_states has joint1, joint2" in read(path, baxter)[1].why_no_joints


@pytest.mark.parametrize(
    "arms",
    [
        [("/left/joint_states", "", "left/"), ("/right/joint_states", "", "right/")],
        [("/joint_states", "left_", "left_"), ("/joint_states", "right_", "right_")],
    ],
)
def test_twins_are_told_apart_by_name_or_prefix_and_never_guessed(xarm7, tmp_path, arms):
    path = record(tmp_path / "bag", xarm7, arms)
    for side, name in enumerate(("left", "right")):
        assert_is(read(path, xarm7, name, [xarm7])[0], xarm7, side)
        assert_is(read(path, xarm7, prefix=arms[side][2])[0], xarm7, side)
    for truths, state in (read(path, xarm7), read(path, xarm7, "first", [xarm7])):
        assert_is_none(truths)
        assert all(word in state.why_no_joints for word in ("left", "right", "--prefix"))


def test_joints_only_gives_each_twins_positions_and_never_complains(xarm7, tmp_path, caplog):
    arms = [("/joint_states", "arm1_", "arm1_"), ("/joint_states", "arm2_", "arm2_")]
    path = record(tmp_path / "bag", xarm7, arms, unit=180 / np.pi)
    for side in (0, 1):
        truths, _ = read(path, xarm7, f"arm{side + 1}", [xarm7], joints_only=True)
        np.testing.assert_allclose([truth.positions for truth in truths], [angles(ms, side) for ms in IMAGES])
    assert_is_none(read(path, xarm7, joints_only=True, prefix="x", joint_states="/x", tf_pose=True)[0])
    assert not caplog.text
    assert_is(read(path, xarm7, base_frame="/arm2_link_base")[0], xarm7, 1)


def test_a_twin_does_not_take_the_only_joint_states(xarm7, tmp_path):
    path = record(tmp_path / "bag", xarm7, [("/left/joint_states", "", "left/")])
    assert_is_none(read(path, xarm7, "right", [xarm7])[0])
    assert_is(read(path, xarm7, "a", [xarm7], joint_states="/left/joint_states")[0], xarm7)


def test_a_prefix_or_a_camera_pose_that_matches_nothing_lists_the_frames(xarm7, tmp_path):
    path = record(tmp_path / "bag", xarm7, [("/joint_states", "", "r2/")], camera="elsewhere")
    with pytest.raises(DspdhError, match=r"--prefix r3/ matches no frame.*r2/link_base"):
        read(path, xarm7, prefix="r3/")
    with pytest.raises(DspdhError, match=r"does not join the image's frame elsewhere to r2/link_base.*optical"):
        read(path, xarm7, tf_pose=True)
    path = record(tmp_path / "other", xarm7, [("/joint_states", "", None)])
    with pytest.raises(DspdhError, match=r"link_base is not in TF; its frames are camera_link, camera_link_base"):
        read(path, xarm7, tf_pose=True)
    assert node_topics(path / "metadata.yaml", None, None) == {"depth_topic": "/depth", "info_topic": "/camera_info"}


def test_joint_states_may_be_partial_and_may_wrap(xarm7, tmp_path):
    _, state = read(record(tmp_path / "bag", xarm7, [("/joint_states", "", None)]), xarm7)
    with open_recording(tmp_path / "bag") as recording:
        origin = replace(next(recording.items()).frame.origin, nanoseconds=START + 5050 * MS)
    for ms, name, position in ((5000, "joint1", 3.1), (5010, "joint2", 1.0), (5100, "joint1", -3.1)):
        message = BUILD.joint_state(START + ms * MS, [name], np.array([position]))
        state.add_joints("/joint_states", message, (START + ms * MS) / 1e9)
    np.testing.assert_allclose(state.positions(origin, origin.seconds)[:2], [np.pi, np.nan])
