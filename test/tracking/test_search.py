"""The modes of one image, and what they do to the bounds."""

from dataclasses import replace

import numpy as np
import pytest
from support import all_errors, track

from dspdh_ros.estimation.depth_term import MATCHED, SEEN_THROUGH
from dspdh_ros.estimation.fit import Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.noise import Noise
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimation.state import BIASES, Prior, State
from dspdh_ros.geometry import look_at
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.tracking.evidence import CERTAIN, SURE
from dspdh_ros.tracking.modes import are_distinct, gain
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.step import start_track

CAMERA = Camera(512, 424, 365, 365, 255.5, 211.5)
NOTHING = Supplied(np.full(7, np.nan))
SIDE = State(
    look_at(np.array([0.3, -1.2, 0.6]), np.array([0.2, 0, 0.4])), np.array([0, 0.2, 0, 1.3, 0, 1, 0]), np.zeros(BIASES)
)


@pytest.fixture
def finder(xarm_estimator):
    return xarm_estimator.finder


def problem_of(finder, state):
    """A clean image of the robot before a wall, with keypoints that are exact."""
    robot, poses = finder.fitter.robot, finder.fitter.space.poses(state)
    depth = render(robot.surface, poses, CAMERA).depth
    image = DepthImage.of(np.where(depth > 0, depth, np.float32(3)), CAMERA)
    return Problem(image, Keypoints(robot.locate(poses), np.full(6, 0.01), np.full(6, 0.9)))


def search_of(finder, problem):
    return finder.search(Observation(problem.image, 0.0, NOTHING), problem)


def unmoved(finder, problem, state):
    """A state as a fit, without a step of the solver."""
    return finder.fitter.refine(problem, Prior(state, np.eye(finder.fitter.space.size)), state, np.empty(0))


def bent(state, joint, angle):
    return state._replace(positions=state.positions + angle * (np.arange(7) == joint))


def test_states_are_distinct_if_they_differ_by_more_than_the_bounds(finder):
    assert are_distinct(finder.fitter, SIDE, bent(SIDE, 1, 0.2))
    assert not are_distinct(finder.fitter, SIDE, bent(SIDE, 1, 0.03))
    assert not are_distinct(finder.fitter, SIDE, bent(SIDE, 1, 0.2), bounds=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_a_faint_peak_in_the_wrong_place_does_not_decide_the_wrist(xarm_estimator, finder, xarm7, seed):
    simulator = Simulator(xarm7, seed=seed)
    (moment,) = simulator.film("stills", 1)
    truth, base = moment.scene.positions, moment.scene.camera_from_base
    wrong = truth + np.radians([0, 0, 0, 0, 90, 100 if truth[5] < 0.7 else -100, 0])
    points, true_points = (xarm7.locate(xarm7.kinematics.forward(q, base)) for q in (wrong, truth))
    heights = np.where(np.linalg.norm(points - true_points, axis=1) > 0.001, 0.4, 0.95)
    found = Keypoints(points, xarm_estimator.model.errors.spreads(heights), heights)
    fit = search_of(finder, Problem(DepthImage.of(moment.depth, simulator.camera), found)).find(scan_from=SURE).fit
    tip = len(xarm7.names) - 1
    assert np.linalg.norm(points[tip] - true_points[tip]) > 0.1
    assert np.linalg.norm(fit.keypoints[tip] - true_points[tip]) < 0.02


def test_a_noisy_camera_says_less_against_a_wrong_shape(finder):
    problem, gains = problem_of(finder, SIDE)._replace(keypoints=None), []
    for noise in (Noise(0.002, 0.001, 0.003), Noise(0.012, 0.012, 0.012)):
        wrong, right = (unmoved(finder, problem._replace(noise=noise), state) for state in (bent(SIDE, 3, 0.7), SIDE))
        gains.append(gain(wrong, right, finder.proposer.limbs[0]))
    assert 0 < gains[1] < 0.6 * gains[0]


def test_a_challenge_brings_a_limb_back_from_free_space(finder):
    problem = problem_of(finder, SIDE)
    search, limb = search_of(finder, problem), finder.proposer.limbs[0]
    astray = unmoved(finder, problem, bent(SIDE, 3, 1.0))
    search.lead_with(search.weighed(astray, search.fitted(SIDE, True).posterior.levels))
    search.try_all(
        finder.proposer.plausible(finder.proposer.shapes(problem.keypoints, NOTHING), astray.state, limb), limb
    )
    assert search.modes.was_upset and abs(search.modes.leader.fit.keypoints - problem.keypoints.points).max() < 0.01


def test_a_rival_widens_the_bounds_of_what_it_moves_unless_it_is_negligible(finder):
    problem = problem_of(finder, SIDE)
    search = search_of(finder, problem)
    followed = start_track(search.find(scan_from=SURE), Observation(problem.image, 0.0, NOTHING))
    other = search.weighed(unmoved(finder, problem, bent(followed.fit.state, 5, 1.5)), followed.posterior.levels)
    search.modes.challenge(
        other, finder.proposer.limbs[0], handicap=gain(followed.fit, other.fit, finder.proposer.limbs[0])
    )
    rival = replace(search.modes.rivals[-1], prior=0.0, evidence=0.0)
    seen = replace(followed, rivals=(rival,)).assessment
    assert seen.keypoints.tolist() == [True] * 5 + [False] and not seen.known[seen.results.origins][-1]
    assert replace(followed, rivals=(replace(rival, evidence=-SURE - 0.1),)).assessment.keypoints.all()


@pytest.mark.parametrize(("side", "known"), [(3, [True] * 4 + [False] * 2), (7 + 3, [False] * 3 + [True] * 3)])
def test_either_side_of_a_joint_can_be_lost_while_the_other_is_reported(finder, side, known):
    problem = problem_of(finder, SIDE)
    followed = start_track(search_of(finder, problem).find(scan_from=SURE), Observation(problem.image, 0.0, NOTHING))
    support = followed.support._replace(sides_now=np.where(np.arange(14) == side, 0.0, CERTAIN + 1))
    assert replace(followed, support=support, rivals=()).assessment.keypoints.tolist() == known


@pytest.mark.slow
def test_an_arm_that_hides_its_own_base_is_reported_from_above(xarm_estimator, xarm7):
    found = []
    for seed in range(4):
        simulator = Simulator(xarm7, seed=seed)
        scenes, sensor = simulator.at_work(view=look_at(np.array([0.3, 0.05, 1.8]), np.zeros(3))), simulator.sensor()
        moments = [simulator.shoot(frame / 30, next(scenes), sensor) for frame in range(30)]
        found += list(all_errors(track(xarm_estimator.fork(), simulator, moments), simulator, moments))
    assert np.isfinite(found).mean() > 0.7 and np.nanmax(found) < 0.05


@pytest.mark.parametrize(("distance", "seen_through", "poor"), [(1.0, 0.02, True), (3.5, 0.02, False)])
def test_a_distant_robot_may_lose_more_of_its_rim_before_its_fit_is_poor(finder, distance, seen_through, poor):
    state = SIDE._replace(base=look_at(np.array([0.3, -distance, 0.6]), np.array([0.2, 0, 0.4])))
    fit = unmoved(finder, problem_of(finder, state), state)
    fit.total[SEEN_THROUGH] = seen_through * fit.total[MATCHED]
    assert fit.is_poor == poor


@pytest.mark.parametrize("end", ["tip", "base"])
def test_a_lost_end_is_grown_back_over_the_readings_that_are_left(finder, end):
    problem = problem_of(finder, SIDE)._replace(keypoints=None)
    wrong = bent(bent(SIDE, 4, 1.5), 5, 1.4) if end == "tip" else finder.fitter.space.turned_above(SIDE, 1, 1.2)
    search = search_of(finder, problem)
    search.lead_with(search.fitted(wrong, trusting=True, slacks=np.empty(0)))
    truth = finder.fitter.robot.locate(finder.fitter.space.poses(SIDE))
    assert abs(search.modes.leader.fit.keypoints - truth).max() > 0.08
    search.grow(finder.proposer.limbs[0])
    assert abs(search.modes.leader.fit.keypoints - truth).max() < 0.01


def test_arms_that_the_network_has_confused_are_exchanged(estimator, baxter):
    simulator = Simulator(baxter, seed=3)
    (moment,) = simulator.film("stills", 1)
    truth, finder = simulator.world.keypoints(moment.scene), estimator.finder
    confused = finder.proposer.exchanged(Keypoints(truth, np.full(len(truth), 0.015), np.full(len(truth), 0.8)))
    observation = Observation(DepthImage.of(moment.depth, simulator.camera), 0.0, Supplied(np.full(17, np.nan)))
    (found,) = finder.find(observation, confused)
    assert np.median(np.linalg.norm(found.fit.keypoints - truth, axis=1)) < 0.01
