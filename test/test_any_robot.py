"""Robots that have no model of their own, through the API and the command line."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support import all_errors, csv_points, dspdh, read_csv, readings, track, write_arm

from dspdh_ros import Calibrator, DspdhError, Estimator
from dspdh_ros.cell import Cell
from dspdh_ros.pipeline import Pipeline
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.robot_file import read_robot_file
from dspdh_ros.robot_check import POOR_FIT
from dspdh_ros.sensing.frames import Frame, Origin
from dspdh_ros.simulation.simulator import Simulator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def general():
    return {name: Estimator(name, device="cpu") for name in ("panda", "ur5")}


@pytest.fixture(scope="module")
def no_arm(tmp_path_factory):
    """A description with too few axes for the general network, and frames of it."""
    path = write_arm(tmp_path_factory.mktemp("robot"))
    simulator = Simulator(load_robot(path), seed=1, fps=10)
    return path, simulator, list(simulator.film("moving", 30))


@pytest.mark.parametrize("name", ["panda", "ur5"])
def test_an_arm_is_found_and_tracked_from_its_description_alone(general, name):
    estimator, simulator = general[name].fork(), Simulator(load_robot(name), seed=3)
    moments = list(simulator.film("moving", 30))
    poses = track(estimator, simulator, moments)
    errors = all_errors(poses, simulator, moments)
    assert poses[0].names == simulator.robot.names
    assert np.isfinite(errors).mean() > 0.8 and np.nanmean(errors) < 0.005 and np.nanmax(errors) < 0.03
    assert not any(pose.poor_fit for pose in poses)


def test_an_empty_room_or_another_arm_gives_no_pose(general, xarm7):
    simulator = Simulator(xarm7, seed=4)
    moments = [*simulator.film("empty", 1), *simulator.film("stills", 3)]
    assert {general["ur5"].fork().estimate(m.depth, simulator.camera).status for m in moments} == {"no_robot"}


def test_a_near_relative_is_said_to_fit_poorly(general):
    robot = load_robot("ur5")
    joints = list(robot.kinematics.joints)
    index = next(n for n, joint in enumerate(joints) if joint.name == "elbow_joint")
    longer = np.array(joints[index].parent_from_child)
    longer[:3, 3] *= 1.08
    joints[index] = replace(joints[index], parent_from_child=longer.tolist())
    simulator, pipeline = (
        Simulator(replace(robot, kinematics=Kinematics(joints)), seed=3),
        Pipeline(Cell.of(general["ur5"].fork())),
    )
    for moment in simulator.film("moving", 20):
        outcome = pipeline.step(Frame(Origin(round(moment.seconds * 1e9)), moment.depth, simulator.camera))
    assert outcome.poses[0].poor_fit and "own URDF" in outcome.warnings[0][POOR_FIT]


def test_a_robot_that_is_no_serial_arm_is_told_what_to_supply(no_arm):
    path, simulator, moments = no_arm
    with pytest.raises(DspdhError, match=r"no serial arm.*joint states.*dspdh train"):
        Estimator(path, device="cpu").estimate(moments[0].depth, simulator.camera)


def test_with_joint_states_any_robot_is_found_and_calibrated(no_arm):
    path, simulator, moments = no_arm
    estimator = Estimator(path, device="cpu", encoders=True)
    poses = [estimator.estimate(m.depth, simulator.camera, m.seconds, readings(simulator, m)) for m in moments]
    errors = all_errors(poses, simulator, moments)
    assert np.isfinite(errors).mean() > 0.8 and np.nanmax(errors) < 0.01
    calibrator = Calibrator(estimator)
    for moment in moments[::3]:
        calibrator.add(moment.depth, simulator.camera, readings(simulator, moment))
    np.testing.assert_allclose(
        np.linalg.inv(calibrator.result().base_from_camera), moments[0].scene.camera_from_base, atol=0.01
    )


def test_the_commands_take_a_description(no_arm, tmp_path, capsys):
    path, simulator, moments = no_arm
    bag, model = tmp_path / "bag", ("--model", path)
    assert dspdh("simulate", path, "--seed", 1, "--fps", 10, "--frames", 30, "--out", bag) == 0
    assert dspdh("run", bag, *model, "--csv", tmp_path / "a.csv") == 2 and "no serial arm" in capsys.readouterr().err
    assert dspdh("run", bag, *model, "--encoders", "--csv", tmp_path / "a.csv") == 0
    truth = simulator.world.keypoints(moments[-1].scene)[: len(simulator.robot.names)]
    np.testing.assert_allclose(csv_points(read_csv(tmp_path / "a.csv"), simulator.robot.names)[-1], truth, atol=0.01)
    assert dspdh("calibrate", bag, *model, "--frames", 10, "--json", tmp_path / "camera.json") == 0
    found = np.array(json.loads((tmp_path / "camera.json").read_text())["base_from_camera"])
    np.testing.assert_allclose(np.linalg.inv(found), moments[0].scene.camera_from_base, atol=0.01)


@pytest.mark.parametrize("roll", [np.pi / 2, -np.pi / 2], ids=["standing", "hanging"])
def test_an_arm_whose_base_frame_has_y_up_is_simulated_as_mounted_and_found(roll):
    urdf = read_robot_file("ur5").urdf.text.replace('"world"', '"cad"')
    urdf = re.sub(r'(?s)(<joint name="world_joint".*?)<origin[^>]*>', rf'\1<origin rpy="{-np.pi / 2} 0 0"/>', urdf)
    mount = f'<joint name="m" type="fixed"><parent link="world"/><child link="cad"/><origin rpy="{roll} 0 0"/></joint>'
    estimator = Estimator(urdf.replace("</robot>", f'<link name="world"/>{mount}</robot>'), device="cpu")
    simulator = Simulator(estimator.robot, seed=3)
    moments = list(simulator.film("moving", 15))
    assert estimator.robot.kinematics.links[0] == "cad"
    assert moments[0].scene.camera_from_base[1, 1] * np.sign(roll) < -0.7  # the world's up is up in the image
    np.testing.assert_allclose(estimator.robot.network_up, (0, 1, 0), atol=1e-6)
    errors = all_errors(track(estimator, simulator, moments), simulator, moments)
    assert np.isfinite(errors).mean() > 0.6 and np.nanmax(errors) < 0.03
