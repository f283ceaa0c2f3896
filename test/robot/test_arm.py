from dataclasses import replace

import numpy as np
import pytest

from dspdh_ros.geometry import apply, rigid
from dspdh_ros.robot.arm import NotAnArmError, find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.kinematics import Joint, Kinematics
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.simulation.invented import invent_arm

X, Y, Z = np.eye(3)
INDUSTRIAL = [
    (Z, (0, 0, 0.2)),
    (Y, (0.1, 0, 0.4)),
    (Y, (0.1, 0, 0.9)),
    (X, (0.3, 0, 1)),
    (Y, (0.6, 0, 1)),
    (X, (0.7, 0, 1)),
]
SEVEN = [(axis, (0, 0, z)) for axis, z in zip((Z, Y) * 4, (0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.2), strict=False)]
FIVE = [(Z, (0, 0, 0.1)), (Y, (0, 0, 0.2)), (Y, (0, 0, 0.5)), (Y, (0, 0, 0.8)), (Z, (0, 0, 0.9))]


def chain(axes, kind="continuous"):
    """Joints from each axis's direction and a point on it, at the zero pose."""
    origins = np.diff([(0, 0, 0), *(origin for _, origin in axes)], axis=0)
    return [
        Joint(f"j{n}", kind, f"l{n}", f"l{n + 1}", rigid(translation=origins[n]).tolist(), list(axis), None)
        for n, (axis, _) in enumerate(axes)
    ]


def arm_points(joints):
    """With a box that stands on the base's origin, and no other geometry."""
    kinematics = Kinematics(joints)
    (corners, faces) = SHAPES[BOX]
    surface = Mesh.of([((corners + Z) * 0.05, faces), *[(np.empty(0), np.empty(0))] * len(joints)])
    poses = kinematics.forward(np.zeros(len(kinematics.variables)))
    keypoints = find_arm(kinematics, surface).keypoints
    return np.array([apply(poses[kinematics.link(k.link)], np.array(k.offset)) for k in keypoints])


@pytest.mark.parametrize(("axes", "joints"), [(INDUSTRIAL, (1, 2, 4, 5)), (SEVEN, (1, 3, 5, 6)), (FIVE, (1, 2, 3, 4))])
def test_the_points_do_not_depend_on_where_the_origins_lie_along_the_axes(axes, joints):
    wanted = [(0, 0, 0), *(axes[joint][1] for joint in joints)]
    rng = np.random.default_rng(0)
    slid = [(axis * rng.choice((-1, 1)), origin + axis * rng.uniform(-0.08, 0.08)) for axis, origin in axes[:-1]]
    np.testing.assert_allclose(arm_points(chain(slid + axes[-1:])), wanted, atol=1e-4)


def test_a_gripper_and_a_rail_are_no_part_of_the_arm():
    def finger(name, **more):
        return Joint(name, "revolute", "l6", name, rigid(translation=0.1 * X).tolist(), list(Y), [0, 1], **more)

    bare = arm_points(chain(INDUSTRIAL))
    for fingers in ([finger("a"), finger("b")], [finger("a"), finger("b", mimics="a")], [finger("jaw")]):
        np.testing.assert_allclose(arm_points(chain(INDUSTRIAL) + fingers), bare)
    rail = Joint("rail", "prismatic", "floor", "l0", np.eye(4).tolist(), list(Y), [0, 2])
    np.testing.assert_allclose(arm_points([rail, *chain(INDUSTRIAL)]), bare)


@pytest.mark.parametrize(
    ("name", "bones"),
    [
        ("panda", (0.333, 0.327, 0.393, 0.138)),
        ("ur5", (0.092, 0.425, 0.407, 0.125)),
        ("xarm7", (0.267, 0.298, 0.351, 0.123)),
    ],
)
def test_real_arms_have_the_bones_of_their_data_sheets_in_every_pose(name, bones, xarm7):
    robot = xarm7 if name == "xarm7" else load_robot(name)
    arm = find_arm(robot.kinematics, robot.surface)
    lengths = np.linalg.norm(np.diff(replace(robot, keypoints=arm.keypoints).keypoint_samples, axis=1), axis=2)
    assert abs(lengths - bones).max() < 0.002 and arm.length == pytest.approx(sum(bones), abs=0.003)
    assert name != "xarm7" or arm.scale == pytest.approx(1, abs=0.002)


def test_other_robots_are_refused_with_the_reason(baxter):
    with pytest.raises(NotAnArmError, match="several limbs"):
        find_arm(baxter.kinematics, baxter.surface)
    with pytest.raises(NotAnArmError, match="0 revolute joints"):
        arm_points(chain([(X, Z), (Y, Z), (Z, Z)], "prismatic"))
    with pytest.raises(NotAnArmError, match="first two axes are parallel"):
        arm_points(chain([(Z, Z), (Z, X + Z), *FIVE[1:]]))


@pytest.mark.parametrize(("kind", "name"), [("prismatic", "slide"), ("revolute", "finger"), ("revolute", "tong")])
def test_a_short_arm_with_a_gripper_is_told_its_number_of_joints(kind, name):
    fingers = [Joint(f"{name}{n}", kind, "l4", f"tip{n}", np.eye(4).tolist(), list(Y), [0, 0.04]) for n in (1, 2)]
    with pytest.raises(NotAnArmError, match="a chain of 4 revolute joints"):
        arm_points([*chain(FIVE[:4]), *fingers])


def test_invented_arms_vary_and_are_found_to_be_arms():
    rng = np.random.default_rng(0)
    robots = [invent_arm(rng) for _ in range(40)]
    lengths = [find_arm(robot.kinematics, robot.surface).length for robot in robots]
    assert {len(robot.kinematics.variables) for robot in robots} == {5, 6, 7}
    assert min(lengths) < 0.9 and max(lengths) > 2
    for robot in robots:
        assert robot.keypoints[2].link == ("link4" if len(robot.kinematics.variables) == 7 else "link3")
