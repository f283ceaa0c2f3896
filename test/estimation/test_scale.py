import numpy as np
import pytest
from support import all_errors, errors

from dspdh_ros import Cell, Monitor
from dspdh_ros.robot_check import RobotCheck
from dspdh_ros.simulation.simulator import Simulator


@pytest.mark.parametrize("factor", [1.025, 0.975])
def test_a_wrong_depth_scale_is_corrected_and_the_self_filter_follows(estimator, film, factor):
    simulator, moments = film
    images = [moment.depth * np.float32(0.001 * factor) for moment in moments[:15]]
    poses = [estimator.estimate(image, simulator.camera, number / 30) for number, image in enumerate(images)]
    found = all_errors(poses, simulator, moments[:15])
    assert [pose.depth_scale for pose in poses] == pytest.approx([1 / factor] * 15, abs=0.004)
    assert np.nanmean(found) < 0.008 and np.isfinite(found).mean() > 0.9
    assert (found < [pose.uncertainty for pose in poses])[np.isfinite(found)].mean() > 0.95
    clean = moments[14].clean
    robot = (images[-1] > 0) & (clean.instance >= 0) & (clean.instance < len(moments[14].scene.links))
    assert (Monitor(estimator).look(images[-1], simulator.camera, poses[-1]).mask[robot] > 0).mean() > 0.98


@pytest.mark.slow
def test_where_a_wrong_scale_is_less_clear_most_keypoints_are_within_their_bounds_or_left_out(xarm_estimator, xarm7):
    """One stereo image measures the scale to about 1%, so an error of 2.5% sometimes passes for none."""
    simulator, held = Simulator(xarm7, "realsense", seed=21), []
    for moment in simulator.film("stills", 20):
        pose = xarm_estimator.estimate(moment.depth * 0.001025, simulator.camera)
        held += list((errors(pose, simulator, moment) < pose.uncertainty)[pose.known])
    assert held.count(True) > 40 and held.count(False) < 0.15 * 20 * len(xarm7.names)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["baxter", "xarm7"])
def test_the_swelling_of_stereo_does_not_pass_for_scale(estimators, name):
    simulator, estimator, poses = Simulator(estimators[name].robot, "realsense", seed=22), estimators[name].fork(), []
    for _ in range(12):
        moment = simulator.shoot(
            0, simulator.world.random_scene(simulator.rng, False), simulator.sensor()._replace(swell=0.012)
        )
        poses.append(estimator.estimate(moment.depth, simulator.camera))
    assert sum(pose.status == "tracking" for pose in poses) >= 9 and {pose.depth_scale for pose in poses} == {1}


def test_a_scale_that_is_too_unsure_to_correct_is_announced_but_a_true_one_is_not(xarm7):
    simulator = Simulator(xarm7, "realsense", seed=4)
    moments, no_readings = list(simulator.film("moving", 20)), np.full(7, np.nan)
    for factor in (1, 1.02):
        cell = Cell({"cameras": {"front": {"depth_topic": "depth"}}, "robots": {"arm": {"model": "xarm7"}}})
        check = RobotCheck(xarm7, False)
        for moment in moments:
            pose = cell.estimate("front", moment.depth * (0.001 * factor), simulator.camera, moment.seconds)["arm"]
            warnings = check.update(pose, no_readings, cell.tracker.results[0])
        assert ("too far; that is too unsure to correct" in warnings.get("depth_scale", "")) == (factor > 1)
