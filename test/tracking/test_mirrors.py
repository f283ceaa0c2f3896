from dataclasses import replace

import numpy as np
import pytest
from support import track

from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.robot.description import Keypoint
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.tracking.limbs import find_mirrors
from dspdh_ros.tracking.proposals import Proposer


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("xarm7", [("joint1", "joint2"), ("joint5", "joint6")]),
        ("baxter", [("right_w0", "right_w1"), ("left_w0", "left_w1")]),
    ],
)
def test_mirrors_follow_from_the_axes_and_leave_every_keypoint_in_place(estimators, name, pairs):
    robot = estimators[name].robot
    kinematics, mirrors = robot.kinematics, find_mirrors(robot, np.arange(len(robot.names)))
    assert [(kinematics.variables[mirror.roll], kinematics.variables[mirror.bend]) for mirror in mirrors] == pairs
    positions = kinematics.random_positions(np.random.default_rng(5))
    for mirror in mirrors:
        before, after = (robot.locate(kinematics.forward(q)) for q in (positions, mirror.of(positions, positions * 0)))
        assert np.linalg.norm(after - before, axis=1)[: len(robot.names)].max() < 0.025


def test_a_keypoint_that_the_network_does_not_find_cannot_rule_a_mirror_out(xarm7):
    beside_the_wrist = Keypoint("cover", "link5", (0.0, 0.08, 0.0))
    robot = replace(xarm7, keypoints=(beside_the_wrist, *xarm7.keypoints))
    count = len(robot.names)

    def rolls(judged):
        return [mirror.roll for mirror in Proposer(Fitter(robot, judged)).limbs[0].mirrors]

    assert rolls(np.arange(count)) == [0] and rolls(np.arange(1, count)) == [0, 4]


def test_a_track_that_follows_the_mirror_image_is_put_right(xarm_estimator, xarm7):
    simulator = Simulator(xarm7, seed=2)
    moments = list(simulator.film("moving", 50))
    track(xarm_estimator, simulator, moments[:2])
    tracker, mirror = xarm_estimator.tracker, xarm_estimator.tracker.finder.proposer.limbs[0].mirrors[0]
    posterior = tracker.track.posterior
    at, mean = posterior.belief.variables, posterior.belief.mean.copy()
    mean[at.positions], mean[at.velocities] = mirror.of(mean[at.positions], np.zeros(7)), 0
    tracker.track = replace(tracker.track, posterior=posterior.with_belief(posterior.belief._replace(mean=mean)))
    pose = track(xarm_estimator, simulator, moments[2:])[-1]
    assert pose.joint_positions[1] == pytest.approx(moments[-1].scene.positions[1], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_no_reported_angle_is_a_mirror_image(estimator, baxter, seed):
    simulator = Simulator(baxter, seed=seed)
    moments = list(simulator.film("moving", 40))
    angles = [pose.joint_positions for pose in track(estimator, simulator, moments)]
    off = abs(baxter.kinematics.wrapped(np.subtract(angles, [moment.scene.positions for moment in moments])))
    assert np.nanmax(off) < np.radians(25) and np.isfinite(off).mean() > 0.5
