"""The stated bounds over many scenes, and the range of distances and rolls."""

import numpy as np
import pytest
from support import all_errors, track

from dspdh_ros.simulation.simulator import Simulator


@pytest.mark.slow
@pytest.mark.parametrize("name", ["baxter", "xarm7"])
@pytest.mark.parametrize("device", ["kinect2", "realsense", "realsense_aligned"])
def test_the_bounds_hold_over_many_seeds(estimators, name, device):
    robot, found, bounds, angles, angle_bounds = estimators[name].robot, [], [], [], []
    for seed in range(500, 516):
        simulator = Simulator(robot, device, seed, fps=10)
        moments = list(simulator.film("moving", 3))
        poses = track(estimators[name].fork(), simulator, moments)
        found += list(all_errors(poses, simulator, moments))
        angles += [
            robot.kinematics.wrapped(p.joint_positions - m.scene.positions) for p, m in zip(poses, moments, strict=True)
        ]
        bounds, angle_bounds = (
            bounds + [p.uncertainty for p in poses],
            angle_bounds + [p.joint_uncertainty for p in poses],
        )
    known, turned = np.isfinite(found), np.isfinite(angles)
    assert np.less(found, bounds)[known].mean() > 0.9 and np.less(np.abs(angles), angle_bounds)[turned].mean() > 0.88
    assert known.mean() > (0.6 if device == "realsense_aligned" else 0.9)
    assert turned.mean() > (0.25 if device == "realsense_aligned" else 0.55)
    assert device != "kinect2" or np.nanmedian(bounds) < 0.012


@pytest.mark.slow
@pytest.mark.parametrize("name", ["baxter", "xarm7"])
def test_the_robot_is_found_from_any_distance_and_at_any_roll(estimators, name):
    simulator = Simulator(estimators[name].robot, seed=7)
    moments = list(simulator.film("anywhere", 16))
    found = all_errors(track(estimators[name].fork(), simulator, moments), simulator, moments)
    assert max(moment.scene.camera_from_base[2, 3] for moment in moments) > 4
    assert np.isfinite(found).mean() > 0.7 and np.nanmean(found) < 0.006 and np.nanmax(found) < 0.05
