import numpy as np
import pytest
from support import all_errors, errors, follow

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


def test_a_clear_error_of_scale_is_named_and_one_that_is_not_clear_is_within_the_bounds(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, "realsense", seed=4)
    moments = list(simulator.film("moving", 20))
    for factor in (1, 1.02, 1.05):
        scaled = [moment._replace(depth=moment.depth * (0.001 * factor)) for moment in moments]
        poses, warnings = follow(xarm_estimator.fork(), simulator, scaled)
        assert poses[-1].known.all() and (errors(poses[-1], simulator, moments[-1]) < poses[-1].uncertainty).all()
        assert factor == 1.02 or ("too far" in " ".join(warnings.values())) == (factor > 1)


@pytest.mark.parametrize("error", [-0.04, 0.04])
def test_a_wrong_focal_length_is_corrected_and_named_with_its_size(estimator, baxter, error):
    simulator = Simulator(baxter, seed=10, focal_error=error)
    moments = list(simulator.film("moving", 15))
    poses, warnings = follow(estimator, simulator, moments)
    found = all_errors(poses, simulator, moments)
    assert np.isfinite(found).mean() > 0.95 and np.nanmean(found) < 0.008
    assert (found < [pose.uncertainty for pose in poses])[np.isfinite(found)].mean() > 0.95
    assert poses[-1].corrected_camera(simulator.camera).fx == pytest.approx(simulator.true_camera.fx, rel=0.005)
    assert list(warnings) == ["intrinsics"] and f"is {simulator.camera.fx:.0f} but about" in warnings["intrinsics"]


def test_a_hose_is_not_blamed_on_the_camera(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, "realsense", seed=5, hose=True, joint_error=0.002)
    poses, warnings = follow(xarm_estimator, simulator, list(simulator.film("moving", 30)))
    assert poses[-1].status == "tracking" and not {"intrinsics", "depth_scale"} & set(warnings)
