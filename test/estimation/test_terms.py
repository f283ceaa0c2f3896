"""Each term's normal equations against finite differences of its own residuals."""

import numpy as np
import pytest

from dspdh_ros import Camera
from dspdh_ros.estimation.depth_term import pairs_at
from dspdh_ros.estimation.fit import Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints, add_keypoints
from dspdh_ros.estimation.linear import inverse
from dspdh_ros.estimation.pairing import PAIRED
from dspdh_ros.estimation.solver import evaluate
from dspdh_ros.estimation.state import BIASES, Prior, State, advance, difference
from dspdh_ros.geometry import apply, look_at
from dspdh_ros.robot.kinematics import link_twists
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.image import DepthImage

CAMERA = Camera(960, 720, 800, 800, 479.5, 359.5)
STATE = State(
    look_at(np.array([0.9, -0.9, 0.8]), np.array([0.2, 0, 0.3])),
    np.array([0.2, 0.3, -0.4, 1.0, 0.5, 1.1, 0.0]),
    np.zeros(BIASES),
)
SIZE = 6 + 7 + BIASES
EXACT_CAMERA = Prior(STATE, np.diag([0.0] * 13 + [1e9] * BIASES))


@pytest.fixture(scope="module")
def fitter(xarm7):
    return Fitter(xarm7, np.arange(6))


@pytest.fixture(scope="module")
def fit(fitter):
    """The true state in a clean image, without a step of the solver."""
    image = DepthImage.of(render(fitter.robot.surface, fitter.space.poses(STATE), CAMERA).depth, CAMERA)
    return fitter.refine(Problem(image), EXACT_CAMERA, STATE, np.empty(0))


def slopes(function, size=1e-6):
    """d function / d increment, with the increment's index last."""
    pairs = [[function(advance(STATE, sign * step)) for sign in (1, -1)] for step in size * np.eye(SIZE)]
    return np.moveaxis([(ahead - behind) / (2 * size) for ahead, behind in pairs], 0, -1)


def test_the_keypoint_terms_gradient_is_that_of_its_score(fitter, fit):
    points = fit.keypoints + np.random.default_rng(0).normal(0, 0.003, (6, 3))
    found, hessian, gradient = Keypoints(points, np.full(6, 0.002), np.ones(6)), np.zeros((SIZE, SIZE)), np.zeros(SIZE)
    twists = link_twists(fitter.robot.kinematics.tree, fit.poses, 7)
    add_keypoints(fitter.keypoint_term(found), fit.poses, twists, STATE.biases, 0.0, hessian, gradient)
    wanted = slopes(lambda state: fitter.keypoint_scores(found, state).sum())
    np.testing.assert_allclose(gradient, wanted, rtol=0.02, atol=0.01 * abs(wanted).max())


def test_the_depth_terms_rows_are_the_motion_of_its_samples_along_their_normals(fitter, fit):
    samples, pairs = fit.depth.samples, pairs_at(fit.depth, fit.poses, STATE.biases, 0.0)
    paired, twists = pairs.outcomes == PAIRED, link_twists(fitter.robot.kinematics.tree, fit.poses, 7)
    moves = slopes(lambda state: apply(fitter.space.poses(state)[samples.links], samples.points))[paired, :, :13]
    rows = np.einsum("ni,nsi->ns", pairs.rows[paired, :6], twists[samples.links[paired]])
    np.testing.assert_allclose(rows, np.einsum("ni,nis->ns", pairs.rows[paired, 3:6], moves), atol=1e-6)
    assert paired[: samples.first_outline].mean() > 0.95 and paired[samples.first_outline :].mean() > 0.8


def test_the_depth_terms_hessian_is_the_slope_of_its_gradient(fitter, fit):
    """The pairs are found anew at each state, so this holds only roughly, and along directions that are well seen."""
    tree, no_points = fitter.robot.kinematics.tree, fitter.keypoint_term(None)
    for index in (3, 4, 5, 7, 9, *range(13, SIZE)):
        step = np.eye(SIZE)[index] * 0.002
        ahead, behind = (evaluate(tree, advance(STATE, s), no_points, fit.depth)[3] for s in (step, -step))
        assert (behind - ahead)[index] / 0.004 == pytest.approx(fit.hessian[index, index], rel=0.3)


def test_the_facets_of_a_round_base_do_not_seem_to_show_how_it_is_turned(fit):
    spreads = np.degrees(np.sqrt(inverse(fit.hessian + EXACT_CAMERA.information + np.eye(SIZE)).diagonal()))
    assert spreads[6] > 8 and spreads[7] < 2


def test_depth_alone_converges_from_a_few_centimetres(fitter, fit):
    step = np.zeros(SIZE)
    step[3:11] = 0.01, -0.01, 0.01, 0, 0.04, -0.04, 0.04, 0.04
    slacks = np.repeat([0.02, 0.005, 0.0], [3, 2, 4])
    found = fitter.refine(fit.problem, EXACT_CAMERA, advance(STATE, step), slacks, fit)
    assert abs(found.keypoints - fit.keypoints).max() < 0.001


def test_the_prior_alone_gives_its_own_values(fitter):
    blank = Problem(DepthImage.of(np.zeros((720, 960), np.uint16), CAMERA))
    found = fitter.refine(blank, Prior(STATE, 1e6 * np.eye(SIZE)), advance(STATE, np.full(SIZE, 0.05)))
    np.testing.assert_allclose(difference(STATE, found.state), 0, atol=1e-4)


@pytest.mark.parametrize("size", [1, 6, 31])
def test_the_inverse_is_numpys_even_where_the_coordinates_differ_widely_in_certainty(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(2 * size, size)) * np.logspace(0, 4, size)
    matrix = rows.T @ rows + np.eye(size)
    np.testing.assert_allclose(inverse(matrix), np.linalg.inv(matrix), rtol=1e-7)
