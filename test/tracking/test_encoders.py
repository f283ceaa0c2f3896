"""Encoders and a supplied camera pose as measurements, right and wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import dspdh, errors, read_csv, readings

from dspdh_ros import EncoderCheck, Estimator
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.geometry import rigid
from dspdh_ros.simulation.simulator import Simulator


def rejected(pose):
    return [name for name, left_out in zip(pose.joint_names, pose.encoders_rejected, strict=True) if left_out]


@pytest.fixture(scope="module")
def xarm_film(xarm7):
    simulator = Simulator(xarm7, seed=2)
    return simulator, list(simulator.film("moving", 40))


def test_encoders_give_the_angles_that_the_image_does_not(estimator, film):
    simulator, moments = film
    for moment in moments[:15]:
        pose = estimator.estimate(moment.depth, simulator.camera, moment.seconds, readings(simulator, moment))
        assert pose.encoders_used.all() and pose.known.all() and np.nanmean(errors(pose, simulator, moment)) < 0.003
        np.testing.assert_allclose(pose.joint_positions, moment.scene.positions, atol=0.01)


@pytest.mark.parametrize("with_pose", [False, True])
@pytest.mark.parametrize(("joint", "degrees"), [("left_s0", 30), ("right_e1", -30), ("left_w1", 30), ("right_s1", 6)])
def test_one_wrong_encoder_is_named_and_left_out_and_the_camera_is_not_blamed(
    estimator, film, joint, degrees, with_pose
):
    simulator, (moment, *_) = film
    estimator.base_from_camera = np.linalg.inv(moment.scene.camera_from_base) if with_pose else None
    pose = estimator.estimate(moment.depth, simulator.camera, None, readings(simulator, moment, **{joint: degrees}))
    index = pose.joint_names.index(joint)
    assert rejected(pose) == [joint] and not pose.camera_moved and pose.encoders_used.sum() == 16
    assert pose.known.all() and errors(pose, simulator, moment).max() < 0.01
    assert pose.joint_positions[index] == pytest.approx(moment.scene.positions[index], abs=0.04)


@pytest.mark.parametrize("joint", ["joint1", "joint2", "joint4"])
def test_an_encoder_that_slips_while_tracking_is_corrected_and_taken_back(xarm_estimator, xarm_film, xarm7, joint):
    simulator, moments = xarm_film
    xarm_estimator.base_from_camera, check = np.linalg.inv(moments[0].scene.camera_from_base), EncoderCheck(xarm7)
    for number, moment in enumerate(moments[:24]):
        slipped = 8 <= number < 16
        encoders = readings(simulator, moment, **{joint: 30 * slipped})
        pose = xarm_estimator.estimate(moment.depth, simulator.camera, moment.seconds, encoders)
        warnings = check.update(pose, np.array(list(encoders.values())))
        assert (
            rejected(pose) == list(warnings) == [joint] * slipped and np.nanmax(errors(pose, simulator, moment)) < 0.01
        )
        assert not slipped or warnings[joint].endswith("deg from its encoder, which is corrected")


def test_encoders_in_degrees_are_all_left_out(xarm_estimator, xarm_film):
    simulator, (moment, *_) = xarm_film
    degrees = {name: np.degrees(value) for name, value in readings(simulator, moment).items()}
    pose = xarm_estimator.estimate(moment.depth, simulator.camera, None, degrees)
    assert not pose.encoders_used.any() and pose.known.sum() >= 5 and np.nanmax(errors(pose, simulator, moment)) < 0.01


def test_a_wrong_camera_pose_is_refuted_and_the_encoders_are_not_blamed(xarm_estimator, xarm_film):
    simulator, moments = xarm_film
    for turn in (0.02, 0.15):
        xarm_estimator.base_from_camera = np.linalg.inv(
            rigid((0, turn, 0), (0.02, 0, 0)) @ moments[0].scene.camera_from_base
        )
        for moment in moments[:3]:
            pose = xarm_estimator.estimate(moment.depth, simulator.camera, moment.seconds, readings(simulator, moment))
            assert pose.camera_moved and not rejected(pose) and errors(pose, simulator, moment).max() < 0.01


def test_with_a_camera_pose_too_a_hidden_robot_has_a_full_pose_but_an_absent_one_has_none(xarm_estimator, xarm_film):
    simulator, moments = xarm_film
    xarm_estimator.base_from_camera = np.linalg.inv(moments[0].scene.camera_from_base)
    for number, moment in enumerate(moments[:15]):
        depth = moment.depth if 5 <= number < 8 else np.full_like(moment.depth, 400)
        pose = xarm_estimator.estimate(depth, simulator.camera, moment.seconds, readings(simulator, moment))
        assert errors(pose, simulator, moment).max() < 0.005 and np.isfinite(pose.link_poses).all()
    assert pose.hidden_share > 0.99 and pose.uncertainty.min() > 0.003
    empty = simulator.shoot(0, replace(moment.scene, links=moment.scene.links[:0]), simulator.sensor())
    assert (
        xarm_estimator.estimate(empty.depth, simulator.camera, None, readings(simulator, moment)).status == "no_robot"
    )


def test_the_command_line_uses_encoders_only_on_request_and_never_scores_them(bag, tmp_path):
    assert dspdh("run", bag, "--encoders", "--tf-pose", "--csv", tmp_path / "a.csv") == 0
    assert all(row["left_w2.position"] and not row["warnings"] for row in read_csv(tmp_path / "a.csv"))
    assert dspdh("eval", bag, "--encoders", "--json", tmp_path / "a.json") == 0
    figures = json.loads((tmp_path / "a.json").read_text())
    assert figures["angle_error_deg"] is None and figures["per_joint"]["left_wrist"]["add_cm"] is None
    assert figures["base_error_cm"] < 0.3


def test_a_refuted_calibration_is_reported_on_the_command_line(bag, film, tmp_path, caplog):
    wrong = np.linalg.inv(rigid((0, 0.05, 0)) @ film[1][0].scene.camera_from_base)
    Calibration(wrong).save(tmp_path / "camera.json")
    assert dspdh("run", bag, "--calibration", tmp_path / "camera.json") == 0
    assert f"refuted the camera pose of {tmp_path / 'camera.json'} in 30 of 30 frames" in caplog.text


@pytest.mark.parametrize("joint", ["joint3", "joint5"])
def test_a_wrong_roll_that_hardly_moves_a_keypoint_is_named(xarm_estimator, xarm_film, joint):
    simulator, (first, *_) = xarm_film
    positions = np.array([0.3, 0.1, -0.3, 1.0, 0.1, 0.7, 0])
    moment = simulator.shoot(0, replace(first.scene, positions=positions), simulator.sensor())
    pose = xarm_estimator.estimate(moment.depth, simulator.camera, None, readings(simulator, moment, **{joint: 30}))
    assert rejected(pose) == [joint] and np.nanmax(errors(pose, simulator, moment)) < 0.01


def test_a_faulty_encoder_stays_out_while_the_image_cannot_test_it(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=2)
    for number, moment in enumerate(simulator.film("moving", 50)):
        depth = moment.depth.copy()
        if number >= 5:  # A board hides the base and the shoulder.
            shoulder = xarm7.kinematics.forward(moment.scene.positions, moment.scene.camera_from_base)[2, :3, 3]
            depth[int(simulator.camera.project(shoulder[None])[0, 1]) - 8 :] = 500
        pose = xarm_estimator.estimate(depth, simulator.camera, moment.seconds, readings(simulator, moment, joint2=-30))
        assert rejected(pose) == ["joint2"] and np.nanmax(errors(pose, simulator, moment)) < 0.03


@pytest.mark.parametrize(("joint", "degrees"), [("shoulder_pan_joint", -30), ("shoulder_pan_joint", 10)])
def test_over_a_round_base_the_first_encoder_is_blamed_before_the_camera(joint, degrees):
    estimator = Estimator("ur5")
    simulator = Simulator(estimator.robot, "realsense", seed=3)
    for moment in simulator.film("moving", 4):
        estimator.base_from_camera = np.linalg.inv(moment.scene.camera_from_base)
        encoders = readings(simulator, moment, **{joint: degrees})
        pose = estimator.estimate(moment.depth, simulator.camera, moment.seconds, encoders)
        assert rejected(pose) == [joint] and not pose.camera_moved
