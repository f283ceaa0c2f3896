"""Cameras and robots that are not quite what their files say."""

from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, dspdh

from dspdh_ros.geometry import apply
from dspdh_ros.robot.arm import find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.simulation import augment
from dspdh_ros.simulation.dressing import random_hose
from dspdh_ros.simulation.invented import invent_desk_arm
from dspdh_ros.simulation.matching import match, random_matcher
from dspdh_ros.simulation.simulator import Simulator


def first(robot, **options):
    simulator = Simulator(robot, "kinect1_qvga", 2, **options)
    return simulator, next(simulator.film("moving", 1))


def test_the_matcher_fattens_a_box_and_loses_what_the_right_imager_cannot_see():
    rng = np.random.default_rng(0)
    clean = np.full((120, 200), 2, np.float32)
    clean[40:80, 80:120] = 0.8
    matcher = random_matcher(rng, harsh=False)._replace(baseline=0.05, gloss=0, texture=0)
    depth = match(clean, np.zeros(clean.shape, np.int16), 320, matcher, rng)
    assert np.median(depth[45:75, 85:115]) == pytest.approx(0.8, abs=0.005)
    assert np.median(depth[:30]) == pytest.approx(2, abs=0.02)
    assert (abs(depth - 0.8) < 0.05).sum() > 1.05 * 40 * 40
    assert (depth[45:75, 70:76] == 0).mean() > 0.5 and (depth[45:75, 128:134] == 0).mean() < 0.1


def test_the_matcher_reads_nothing_where_there_is_nothing():
    rng = np.random.default_rng(0)
    nothing = np.zeros((60, 80), np.float32)
    depth = match(nothing, np.full(nothing.shape, -1, np.int16), 320, random_matcher(rng, harsh=True), rng)
    assert (depth > 0).mean() < 0.05


def test_a_matched_camera_repeats_its_errors(xarm7):
    simulator = Simulator(xarm7, "realsense_matched", 1)
    scene, sensor = next(simulator.at_work()), simulator.sensor()
    a, b = (simulator.shoot(0, scene, sensor) for _ in range(2))
    robot = (a.clean.instance >= 0) & (a.clean.instance < len(scene.links))
    read = robot & (a.depth > 0) & (b.depth > 0)
    error = np.median(abs(a.depth / 1000 - a.clean.depth)[read])
    assert read.sum() > 0.7 * robot.sum() and np.median(abs(a.depth / 1000 - b.depth / 1000)[read]) < error < 0.015


def test_a_wrong_focal_length_changes_only_what_is_stated(xarm7):
    (exact, moment), (wrong, same) = first(xarm7), first(xarm7, focal_error=-0.04)
    assert np.array_equal(moment.depth, same.depth) and wrong.true_camera == exact.camera
    assert wrong.camera.fx == wrong.camera.fy == pytest.approx(0.96 * exact.camera.fx)
    assert wrong.with_device("kinect2").camera.fx == pytest.approx(0.96 * 365)


def test_joints_off_their_places_move_the_truth_and_not_the_description(xarm7):
    (exact, moment), (built, other) = first(xarm7), first(xarm7, joint_error=0.002)
    assert built.robot is xarm7 and np.array_equal(moment.scene.positions, other.scene.positions)
    gaps = np.linalg.norm(built.world.keypoints(other.scene) - exact.world.keypoints(moment.scene), axis=1)
    assert 0.002 < gaps.max() < 0.02 and not np.array_equal(moment.clean.depth, other.clean.depth)


@pytest.mark.parametrize("option", ["hose", "gripper"])
def test_a_hose_or_a_gripper_adds_to_the_robot_and_is_absent_without_it(xarm7, option):
    (_, bare), (simulator, dressed) = first(xarm7), first(xarm7, **{option: True})
    assert (dressed.clean.depth != bare.clean.depth).sum() > 100
    empty = replace(bare.scene, links=bare.scene.links[:0])
    expected = simulator.world.render(empty, simulator.camera).depth
    assert np.array_equal(simulator.shoot(0, empty, simulator.sensor()).clean.depth, expected)


def test_a_hose_runs_from_base_to_tool_in_any_pose(xarm7):
    motion, rng = Simulator(xarm7).world.motion, np.random.default_rng(0)
    (arm,) = motion.arms
    hose = random_hose(rng, motion, arm, motion.working_pose(rng))
    for _ in range(5):
        poses = motion.link_poses(motion.any_pose(rng))
        line = hose.props(poses).placed()[1][:, :3, 3]
        assert np.linalg.norm(line[0]) < 0.3 and np.linalg.norm(line[-1] - poses[arm.tip, :3, 3]) < 0.15
        assert np.linalg.norm(line[:, None] - apply(poses[motion.links], motion.points), axis=2).min(1).max() < 0.15


@pytest.mark.parametrize("name", ["xarm7", "panda", "ur5"])
def test_a_partial_view_shows_the_moving_hand_and_not_the_base(name):
    robot = load_robot(name)
    robot = replace(robot, keypoints=find_arm(robot.kinematics, robot.surface).keypoints)
    for seed in range(3):
        simulator = Simulator(robot, "zed", seed, fps=1)
        points = np.array([simulator.world.keypoints(moment.scene) for moment in simulator.film("partial", 8)])
        assert not simulator.camera.sees(points[:, 0]).any() and simulator.camera.sees(points[:, -1]).mean() > 0.7
        assert np.ptp(points[:, -1], axis=0).max() > 0.1


def test_a_cut_view_keeps_the_keypoints_whose_pixels_it_keeps():
    rng = np.random.default_rng(0)
    pixels = np.array([[50, 90], [50, 70], [60, 40], [80, 30], [90, 40]])
    kept = []
    for _ in range(200):
        depth = np.ones((100, 120), np.float32)
        kept.append(augment.cut_view(depth, pixels.astype(float), rng))
        assert np.array_equal(kept[-1], depth[pixels[:, 1], pixels[:, 0]] > 0) and kept[-1].any()
    assert np.mean(kept, axis=0)[0] < 0.4 < np.mean(kept, axis=0)[-1]


def test_desk_arms_are_small_serial_arms():
    rng = np.random.default_rng(0)
    robots = [invent_desk_arm(rng) for _ in range(200)]
    lengths = [find_arm(robot.kinematics, robot.surface).length for robot in robots]
    assert 0.25 < min(lengths) < 0.4 and max(lengths) < 1
    assert {len(robot.kinematics.variables) for robot in robots} == {5, 6}


def test_the_command_line_offers_the_faults_for_one_robot(tmp_path, capsys):
    command = ["simulate", "ur5", "--frames", 2, "--sheet", tmp_path / "s.png"]
    assert dspdh(*command, "--focal-error", -100) == 2 and "-50 to 50" in capsys.readouterr().err
    assert dspdh(*command, "--joint-error", "nan") == 2 and "0 to 50 mm" in capsys.readouterr().err
    assert dspdh(*command, "--hose", "--cell", ROOT / "config/cells/two_by_two.yaml") == 2
    faults = ["--hose", "--gripper", "--focal-error", -4, "--joint-error", 2]
    assert dspdh(*command, *faults, "--sensor", "realsense_matched", "--protocol", "partial") == 0
