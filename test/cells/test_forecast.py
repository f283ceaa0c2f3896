"""Velocities, forecasts, tool axes and reasons, for one robot."""

from dataclasses import replace

import numpy as np
import pytest

from dspdh_ros import Cell, DspdhError, Reason
from dspdh_ros.geometry import rigid
from dspdh_ros.simulation.cell import CellSimulator


@pytest.fixture(scope="module")
def solo(xarm7):
    simulator = CellSimulator([xarm7], ["kinect2"], [30], seed=1)
    return simulator, list(simulator.film(60))


def test_a_forecast_beats_holding_the_pose_and_its_bounds_hold(solo, xarm_estimator):
    (simulator, moments), held, ahead, inside, speed_errors, speeds = solo, [], [], [], [], []
    assert xarm_estimator.predict(0.0).reason == "no_images"
    for number, moment in enumerate(moments):
        pose = xarm_estimator.estimate(moment.depth, simulator.cameras[0], moment.seconds)
        later, truth = xarm_estimator.predict(moment.seconds + 0.1), simulator.keypoints(moment.seconds + 0.1)[0]
        assert later.stamp == moment.seconds + 0.1 and (later.known == pose.known).all()
        assert np.isnan(pose.joint_velocities).all() == (number == 0)
        held.append(np.linalg.norm(pose.keypoints - truth, axis=1))
        ahead.append(np.linalg.norm(later.keypoints - truth, axis=1))
        inside += list((ahead[-1] < later.uncertainty)[later.known])
        speeds.append((simulator.positions(moment.seconds + 1e-3)[0] - moment.positions[0]) / 1e-3)
        speed_errors.append(abs(pose.joint_velocities - speeds[-1]))
    assert np.nanmean(ahead) < 0.5 * np.nanmean(held) and np.mean(inside) > 0.9
    assert np.nanmean(speed_errors) < 0.5 * np.mean(np.abs(speeds))
    with pytest.raises(DspdhError, match="a forecast reaches 1 s"):
        xarm_estimator.predict(moments[-1].seconds + 5)


def test_a_repeated_image_gives_a_forecast_and_is_filtered_with_the_pose_that_it_shows(solo, xarm_estimator):
    (simulator, moments), cell = solo, Cell.of(xarm_estimator)
    name, camera, last = cell.camera_names[0], simulator.cameras[0], moments[20]
    for moment in moments[:21]:
        (fresh,) = cell.estimate(name, moment.depth, camera, moment.seconds).values()
    for moment in moments[21:26]:
        (pose,) = cell.estimate(name, last.depth, camera, moment.seconds).values()
        truth = simulator.keypoints(moment.seconds)[0]
        errors, bounds = np.linalg.norm(pose.keypoints - truth, axis=1)[pose.known], pose.uncertainty[pose.known]
        assert pose.known.any() and (errors < bounds).all() and (bounds < 0.05).all()
        (shown,), _ = cell.seen_by(0, cell.stamps[0])
        assert shown.stamp == moment.seconds
        np.testing.assert_allclose(shown.keypoints, fresh.keypoints, atol=1e-6)
    assert (np.linalg.norm(fresh.keypoints - truth, axis=1) > 3 * fresh.uncertainty).any()  # the arm has moved on


def test_the_tools_axis_is_known_without_its_roll(solo, xarm_estimator, xarm7):
    simulator, moments = solo
    pose = xarm_estimator.estimate(moments[40].depth, simulator.cameras[0])
    flange = pose.link_names.index("link7")
    truth = xarm7.kinematics.forward(moments[40].positions[0], simulator.camera_from_base(0, 0))[flange]
    assert pose.tool_names == ("link7",) and np.isnan(pose.link_poses[flange, 0, 0])
    np.testing.assert_allclose(pose.tool_poses[0, :3, 2], truth[:3, 2], atol=0.05)
    np.testing.assert_allclose(pose.tool_poses[0, :3, 3], truth[:3, 3], atol=0.01)
    assert pose.missing["joint7"] == "not_observable" and pose.reason is None


def test_a_pose_moves_to_another_frame_with_what_is_not_known(solo, xarm_estimator):
    simulator, moments = solo
    pose, move = xarm_estimator.estimate(moments[0].depth, simulator.cameras[0]), rigid((0.3, 1, 0), (1, 2, 3))
    moved = pose.seen_from(move)
    assert (np.isnan(moved.link_poses) == np.isnan(pose.link_poses)).all()
    np.testing.assert_allclose(moved.fitted_poses, move @ pose.fitted_poses, atol=1e-12)
    np.testing.assert_allclose(moved.seen_from(np.linalg.inv(move)).base_covariance, pose.base_covariance, atol=1e-12)


@pytest.mark.slow
def test_every_missing_result_has_its_reason(solo, xarm_estimator):
    (simulator, moments), estimator = solo, xarm_estimator
    camera, depth, tip = simulator.cameras[0], moments[0].depth, simulator.keypoints(0)[0][-1:]
    assert estimator.estimate(depth * 0, camera).reason is Reason.NO_READINGS
    assert estimator.estimate(depth * 10, camera).reason is Reason.OUT_OF_RANGE
    assert estimator.estimate(np.full_like(depth, 2000), camera).reason is Reason.NOT_FOUND
    assert estimator.estimate(depth, replace(camera, fx=camera.fx * 0.7)).reason is Reason.REFUSED
    estimator.estimate(depth, camera, 0.0)
    (u, v), hidden = camera.project(tip)[0].astype(int), depth.copy()
    hidden[v - 35 : v + 35, u - 35 : u + 35] = 600
    for frame in range(1, 15):
        pose = estimator.estimate(hidden, camera, frame / 30)
    assert pose.missing["link7"] is Reason.HIDDEN
    assert set(pose.missing) >= {name for name, known in zip(pose.names, pose.known, strict=True) if not known}
    assert estimator.estimate(np.full_like(depth, 600), camera, 0.5).reason is Reason.LOST
    assert all("xarm7" in reason.about("xarm7") for reason in Reason)
