"""Scenes that invite a confident wrong answer."""

from dataclasses import replace

import numpy as np
import pytest
from support import all_errors, follow, readings, track

from dspdh_ros.geometry import look_at, rigid
from dspdh_ros.robot.mesh import BOX
from dspdh_ros.simulation.props import Props
from dspdh_ros.simulation.simulator import Simulator

EYE = np.array([0.3, -1.3, 0.6])
BENT = np.array([0, 0.2, 0, 1.6, 0, 1.0, 0])


def worst_excess(poses, simulator, moments):
    """The most metres by which a reported keypoint lies outside its bound."""
    return np.nanmax(all_errors(poses, simulator, moments) - [pose.uncertainty for pose in poses], initial=0)


def bare_scene(simulator, view):
    scene = next(simulator.at_work(view=view))
    floor = slice(1)
    return replace(
        scene, shapes=scene.shapes[floor], placements=scene.placements[floor], carriers=scene.carriers[floor]
    )


@pytest.mark.parametrize("with_encoders", [False, True])
@pytest.mark.parametrize("fault", ["placeholder", "3 cm off"])
def test_a_wrong_camera_pose_is_corrected_and_named(xarm_estimator, xarm7, fault, with_encoders):
    simulator = Simulator(xarm7, "realsense", seed=2)
    moments = list(simulator.film("moving", 12))
    shifted = np.linalg.inv(rigid(translation=(0.03, 0, 0)) @ moments[0].scene.camera_from_base)
    xarm_estimator.base_from_camera = np.eye(4) if fault == "placeholder" else shifted
    poses, warnings = follow(
        xarm_estimator, simulator, moments, lambda m: readings(simulator, m) if with_encoders else None
    )
    assert np.mean([pose.known for pose in poses]) > 0.9 and worst_excess(poses, simulator, moments) < 0.003
    assert list(warnings) == ["camera"] and poses[-1].camera_moved


@pytest.mark.parametrize("turn", [(5, 0, 0), (0, 5, 0), (0, 0, 5)])
def test_with_only_the_hand_in_view_a_pose_that_is_five_degrees_off_gives_no_wrong_keypoint(
    xarm_estimator, xarm7, turn
):
    simulator = Simulator(xarm7, seed=1)
    hand = xarm7.locate(xarm7.kinematics.forward(BENT))[-1]
    scene = bare_scene(simulator, look_at(hand + [0.2, -0.55, 0], hand + [0.25, 0, -0.1]))
    sensor = simulator.sensor()
    moments = [simulator.shoot(n / 15, replace(scene, positions=BENT + 0.01 * n), sensor) for n in range(12)]
    assert not simulator.camera.sees(simulator.world.keypoints(moments[0].scene))[:2].any()
    xarm_estimator.base_from_camera = np.linalg.inv(scene.camera_from_base @ rigid(np.radians(turn)))
    poses, _ = follow(xarm_estimator, simulator, moments, lambda moment: readings(simulator, moment))
    assert worst_excess(poses, simulator, moments) < 0.005 and poses[-1].known[-1]


@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("reach", [(0.3, -0.1, 0.4), (-0.1, -0.1, 0.5), (-0.4, 0, 0.25)])
def test_a_hidden_forearm_is_not_refitted_on_to_an_arm_that_reaches_for_the_elbow(
    xarm_estimator, xarm7, reach, dropout
):
    simulator = Simulator(xarm7, seed=1)
    scene = replace(bare_scene(simulator, look_at(EYE, np.array([0.2, 0, 0.4]))), positions=BENT)
    points, sensor = xarm7.locate(xarm7.kinematics.forward(BENT)), simulator.sensor()
    elbow, board = points[3], Props()
    board.upright(BOX, (0.6, -0.3, 0.15), 0.58, 0.4, 0.01)
    moments = [simulator.shoot(n / 15, scene if n < 5 else scene.with_props(board), sensor) for n in range(20)]
    for n in range(20, 50):
        arm, fingertips = Props(), elbow + np.multiply(reach, 0.12 + 0.6 * max(1 - (n - 20) / 10, 0))
        arm.limb([fingertips + 1.2 * np.array(reach), fingertips], 0.042)
        moments.append(simulator.shoot(n / 15, scene.with_props(board).with_props(arm), sensor))
    if dropout:
        moments[28] = moments[28]._replace(depth=np.full_like(moments[28].depth, 400))
    poses = track(xarm_estimator, simulator, moments)
    assert poses[4].known.all() and not poses[19].known[-1] and poses[-1].known[:3].all()
    assert worst_excess(poses, simulator, moments) < 0.01


def test_a_joint_beyond_its_limit_is_reported_where_it_is_and_named(xarm_estimator, xarm7):
    simulator, elbow = Simulator(xarm7, seed=1), 3
    scene, sensor = bare_scene(simulator, look_at(EYE, np.array([0.2, 0, 0.4]))), simulator.sensor()
    beyond = np.where(np.arange(7) == elbow, xarm7.kinematics.upper + np.radians(20), BENT)
    moments = [simulator.shoot(n / 30, replace(scene, positions=beyond), sensor) for n in range(6)]
    poses, warnings = follow(xarm_estimator, simulator, moments)
    assert poses[-1].known.all() and worst_excess(poses, simulator, moments) < 0.002
    assert "joint4" in warnings["limits"]


@pytest.mark.parametrize("rate", [1.5, 2.5])
def test_ambiguous_joints_resolve_at_a_low_frame_rate(estimator, baxter, rate):
    simulator = Simulator(baxter, seed=10, fps=rate)
    moments = list(simulator.film("moving", 14))
    angles = [pose.joint_positions for pose in track(estimator, simulator, moments)]
    off = abs(baxter.kinematics.wrapped(np.subtract(angles, [moment.scene.positions for moment in moments])))
    assert np.isfinite(off[4:, baxter.shaping]).mean() > 0.85 and np.nanmax(off) < np.radians(12)


@pytest.mark.slow
@pytest.mark.parametrize("with_encoders", [False, True])
def test_a_person_who_walks_past_is_not_taken_for_an_absent_robot(xarm_estimator, xarm7, with_encoders):
    simulator, sensor = Simulator(xarm7, "realsense", seed=6, fps=8), None
    for moment in simulator.film("person", 30):
        sensor = sensor or simulator.sensor()
        empty = simulator.shoot(moment.seconds, replace(moment.scene, links=moment.scene.links[:0]), sensor)
        encoders = readings(simulator, moment) if with_encoders else None
        assert xarm_estimator.estimate(empty.depth, simulator.camera, empty.seconds, encoders).status == "no_robot"


@pytest.mark.slow
def test_from_close_behind_one_arm_is_not_reported_as_the_other(estimator, baxter):
    simulator = Simulator(baxter, seed=104, parallel=False)
    moments = list(simulator.film("anywhere", 32))[25::6]
    assert worst_excess(track(estimator, simulator, moments), simulator, moments) < 0.01
