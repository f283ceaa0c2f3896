from dataclasses import replace

import numpy as np
import pytest
from support import all_errors, follow, readings

from dspdh_ros.detection.motion import Shot, find_by_motion
from dspdh_ros.geometry import apply, look_at
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.simulator import Simulator

BENT = np.array([0, 0.2, 0, 1.6, 0, 1.0, 0])


def forearm_film(simulator, count, reach=1.0):
    """A camera that sees neither the base nor the shoulder, while the arm sways."""
    hand = simulator.robot.locate(simulator.robot.kinematics.forward(BENT))[-1]
    scene = next(simulator.at_work(view=look_at(hand + [0.2, -0.7, 0.1], hand + [0.3, 0, 0])))
    sway, sensor = reach * np.array([0.25, 0.2, 0.2, 0.2, 0.6, 0.5, 0]), simulator.sensor()
    shapes = [BENT + sway * np.sin(0.25 * n * (1 + np.arange(7) / 5)) for n in range(count)]
    moments = [simulator.shoot(n / 10, replace(scene, positions=shape), sensor) for n, shape in enumerate(shapes)]
    assert not simulator.camera.sees(simulator.world.keypoints(moments[0].scene))[:2].any()
    return moments


def shots_of(simulator, moments):
    return [Shot(DepthImage.of(moment.depth, simulator.camera), moment.scene.positions) for moment in moments]


@pytest.mark.parametrize("device", ["kinect2", "realsense", "realsense_matched"])
def test_a_forearm_is_found_by_its_motion(xarm7, device):
    simulator = Simulator(xarm7, device, seed=2)
    moments = forearm_film(simulator, 16)[::2]
    best, *_ = find_by_motion(xarm7, shots_of(simulator, moments), 3)
    points = xarm7.locate(xarm7.kinematics.forward(BENT))[-3:]
    assert abs(apply(best.camera_from_base, points) - apply(moments[0].scene.camera_from_base, points)).max() < 0.03


def test_a_robot_that_stands_still_gives_no_candidate(xarm7):
    simulator = Simulator(xarm7, seed=2)
    assert not find_by_motion(xarm7, shots_of(simulator, forearm_film(simulator, 4, reach=0)), 3)


def test_with_joint_states_a_forearm_is_tracked_in_matched_stereo(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, "realsense_matched", seed=3)
    moments = forearm_film(simulator, 24)
    poses, _ = follow(xarm_estimator, simulator, moments, lambda moment: readings(simulator, moment))
    errors = all_errors(poses, simulator, moments)[:, -2:]
    assert np.isfinite(errors[12:]).mean() > 0.9 and np.nanmax(errors) < 0.025
