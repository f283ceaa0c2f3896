import numpy as np
import pytest
from support import all_errors, errors

from dspdh_ros import Monitor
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
def test_where_a_wrong_scale_is_less_clear_the_bounds_still_hold(xarm_estimator, xarm7):
    simulator, held = Simulator(xarm7, "realsense", seed=21), []
    for moment in simulator.film("stills", 20):
        pose = xarm_estimator.estimate(moment.depth * 0.001025, simulator.camera)
        held += list((errors(pose, simulator, moment) < pose.uncertainty)[pose.known])
    assert len(held) > 40 and np.mean(held) > 0.85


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
