from dataclasses import replace

import numpy as np
import pytest
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.tracking.hypotheses import lead

from dspdh_ros.estimation.fit import Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.simulator import Simulator


def shot(estimator, seed):
    """A problem without keypoints, and the true state."""
    simulator = Simulator(estimator.robot, seed=seed)
    (moment,) = simulator.film("stills", 1)
    scene, nothing = moment.scene, Supplied(np.full(len(moment.scene.positions), np.nan))
    problem = Problem(DepthImage.of(moment.depth, simulator.camera), 0, nothing)
    return problem, State(scene.camera_from_base, scene.positions, np.zeros(3))


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_peak_in_the_wrong_place_does_not_decide_the_wrist(xarm_estimator, xarm7, seed):
    finder, (problem, truth) = xarm_estimator.tracker.finder, shot(xarm_estimator, seed)
    wrong = truth.positions + np.radians([0, 0, 0, 0, 90, 100 if truth.positions[5] < 0.7 else -100, 0])
    points, true_points = (xarm7.locate(xarm7.kinematics.forward(q, truth.base)) for q in (wrong, truth.positions))
    heights = np.where(np.linalg.norm(points - true_points, axis=1) > 0.001, 0.4, 0.95)
    found = Keypoints(points, finder.fitter.errors.spreads(heights), heights)
    fit = finder.explainer.search(replace(problem, keypoints=found)).fit
    tip = len(xarm7.names) - 1
    assert np.linalg.norm(points[tip] - true_points[tip]) > 0.1
    assert np.linalg.norm(fit.keypoints[tip] - true_points[tip]) < 0.02


def test_a_noisy_camera_needs_a_larger_lead_to_rule_a_shape_out(xarm_estimator):
    fitter, (problem, truth) = xarm_estimator.tracker.finder.fitter, shot(xarm_estimator, 0)
    bent = truth._replace(positions=truth.positions + np.radians([0, 0, 0, 40, 0, 0, 0]))
    right, wrong = (fitter.refine(problem, state, slacks=()) for state in (truth, bent))
    quiet = lead(right, wrong)
    for fit in (right, wrong):
        fit.noise = fit.noise._replace(patch=0.012)
    assert 0 < lead(right, wrong) < 0.6 * quiet
