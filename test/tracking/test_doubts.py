"""What is withheld when a link is contradicted, lost or challenged, and what is still reported."""

from dataclasses import replace

import numpy as np
import pytest
from dspdh_ros.estimation.caution import SIGNS, signs
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimation.support import MATCHED, SEEN_THROUGH
from dspdh_ros.tracking.alternatives import search_nearby
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.hypotheses import are_distinct
from dspdh_ros.tracking.verification import Check, is_poor
from support import all_errors, track

from dspdh_ros.estimation.fit import Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import look_at
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.simulation.simulator import Simulator
from dspdh_ros.tracking.assessment import assess, sound_links
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.track import Observation, start_track

CAMERA = Camera(512, 424, 365, 365, 255.5, 211.5)
NOTHING = Supplied(np.full(7, np.nan))
SIDE = State(
    look_at(np.array([0.3, -1.2, 0.6]), np.array([0.2, 0, 0.4])), np.array([0, 0.2, 0, 1.3, 0, 1, 0]), np.zeros(3)
)


@pytest.fixture
def fitter(xarm_estimator):
    return xarm_estimator.finder.fitter


def problem_of(fitter, state, heights=0.9):
    """A clean image of the robot before a wall, with keypoints that are exact."""
    poses, heights = fitter.space.poses(state), np.broadcast_to(heights, 6).astype(float)
    depth = render(fitter.robot.surface, poses, CAMERA).depth
    image = DepthImage.of(np.where(depth > 0, depth, np.float32(3)), CAMERA)
    return Problem(image, 0, NOTHING, Keypoints(fitter.robot.locate(poses), fitter.errors.spreads(heights), heights))


def track_of(estimator, fit):
    found = estimator.finder.explainer.judged(Finding(fit, []), NOTHING, 0.0)
    observation = Observation(fit.problem.image, 0.0, NOTHING)
    return start_track(Explanation(Finding(fit, []), Check.of(fit, 0.0), found.scale, 5.0), observation), observation


def bent(state, joint, angle):
    return state._replace(positions=state.positions + angle * (np.arange(7) == joint))


def test_states_are_distinct_if_a_keypoint_moves_although_no_link_turns_far(fitter):
    assert are_distinct(fitter, SIDE, bent(SIDE, 1, 0.2))
    assert not are_distinct(fitter, SIDE, bent(SIDE, 1, 0.03))
    assert not are_distinct(fitter, SIDE, bent(SIDE, 3, 0.4), np.arange(9) < 4)


def test_a_contradicted_link_puts_the_smaller_part_of_the_robot_in_doubt(fitter):
    fit = fitter.refine(problem_of(fitter, SIDE), SIDE)
    assert sound_links(fit).all()
    fit.contradicted = np.arange(9) == 5
    assert np.flatnonzero(sound_links(fit)).tolist() == [0, 1, 2, 3, 4]
    fit.contradicted = np.arange(9) == 1
    assert np.flatnonzero(sound_links(fit)).tolist() == [0]
    fit.tally[:2] = 0
    fit.total = fit.tally.sum(0)
    assert np.flatnonzero(sound_links(fit)).tolist() == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("height", [0.9, 0.1])
def test_a_lost_keypoint_with_a_weak_match_comes_back_only_if_the_network_confirms_it(xarm_estimator, fitter, height):
    fit = fitter.refine(problem_of(fitter, SIDE, [0.9] * 5 + [height]), SIDE)
    fit.beyond_doubt = np.zeros(9, bool)
    followed, _ = track_of(xarm_estimator, fit)
    earlier = assess(followed, 0)
    assert not earlier.lost.any()
    now = assess(followed, 0, earlier._replace(lost=np.arange(6) == 5))
    assert now.keypoints.tolist() == [True] * 5 + [height > 0.5] and now.lost[5] == (height < 0.5)


def test_a_faint_peak_is_no_sign_of_trouble_where_the_encoders_place_the_keypoint(fitter):
    problem, faint = problem_of(fitter, SIDE, 0.3), SIGNS.index("faint")
    alone, held = (fitter.refine(replace(problem, supplied=s), SIDE) for s in (NOTHING, Supplied(SIDE.positions)))
    assert signs(alone, problem.keypoints.heights)[0][:, faint] == pytest.approx(0.7)
    assert not signs(held, problem.keypoints.heights)[0][:, faint].any()


def test_a_challenge_brings_a_limb_back_from_free_space_and_leaves_its_mirror_images_open(xarm_estimator, fitter):
    problem = problem_of(fitter, SIDE)
    astray = fitter.refine(problem, bent(SIDE, 3, 1.0), slacks=())
    assert astray.contradicted.any()
    followed, observation = track_of(xarm_estimator, astray)
    after = search_nearby(followed, xarm_estimator.finder.explainer.search, observation)
    assert abs(after.cameras[0].fit.keypoints - problem.keypoints.points).max() < 0.01
    assert any(rival.doubt.joints.max() > 2 for rival in after.rivals)
    assert all(rival.doubt.keypoints.max() < 0.05 for rival in after.rivals)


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
def test_a_distant_robot_may_lose_more_of_its_rim_before_its_fit_is_poor(fitter, distance, seen_through, poor):
    state = SIDE._replace(base=look_at(np.array([0.3, -distance, 0.6]), np.array([0.2, 0, 0.4])))
    fit = fitter.refine(problem_of(fitter, state), state)
    fit.total[SEEN_THROUGH] = seen_through * fit.total[MATCHED]
    assert is_poor(fit) == poor
