"""Each term's normal equations against finite differences of its own residuals."""

import numpy as np
import pytest
from dspdh_ros.estimation.priors import Supplied

from dspdh_ros import Camera
from dspdh_ros.estimation.depth_term import DepthTerm, Noise
from dspdh_ros.estimation.keypoint_term import Keypoints, KeypointTerm
from dspdh_ros.estimation.pairing import PAIRED
from dspdh_ros.estimation.solver import Linearisation, inverse, normal_equations, solve
from dspdh_ros.estimation.state import State, StateSpace, difference
from dspdh_ros.estimation.surface import Sampler
from dspdh_ros.geometry import apply, look_at
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.image import DepthImage

CAMERA = Camera(960, 720, 800, 800, 479.5, 359.5)


@pytest.fixture(scope="module")
def space(xarm7):
    return StateSpace(xarm7.kinematics, cameras=2)


@pytest.fixture(scope="module")
def state():
    base = look_at(np.array([0.9, -0.9, 0.8]), np.array([0.2, 0, 0.3]))
    return State(base, np.array([0.2, 0.3, -0.4, 1.0, 0.5, 1.1, 0.0]), np.zeros(6))


@pytest.fixture(scope="module")
def depth(xarm7, space, state):
    image = DepthImage.of(render(xarm7.surface, space.poses(state), CAMERA).depth, CAMERA)
    return DepthTerm(space, 1, image, Sampler(xarm7).visible(space.poses(state), image.lens), Noise())


def slopes(space, state, function, size=1e-6):
    """d function / d increment, with the increment's index last."""
    pairs = [[function(space.advance(state, sign * step)) for sign in (1, -1)] for step in size * np.eye(space.size)]
    return np.moveaxis([(ahead - behind) / (2 * size) for ahead, behind in pairs], 0, -1)


def test_the_keypoint_terms_gradient_is_that_of_its_robust_loss(xarm7, space, state):
    rng = np.random.default_rng(0)
    found = Keypoints(xarm7.locate(space.poses(state)) + rng.normal(0, 0.003, (6, 3)), np.full(6, 0.002), np.ones(6))
    term = KeypointTerm(xarm7, space, 1, found)
    _, gradient = normal_equations(space, Linearisation.at(space, state), [term])
    wanted = -(2.5**2) / 2 * slopes(space, state, lambda s: term.losses(space.poses(s), s.biases).sum())
    np.testing.assert_allclose(gradient, wanted, rtol=0.02, atol=0.01 * abs(wanted).max())
    assert gradient[space.bias(1)] and not gradient[space.bias(0)]


def test_the_depth_terms_rows_are_the_motion_of_its_samples_along_their_normals(space, state, depth):
    at, samples = Linearisation.at(space, state), depth.samples
    pairs = depth.pairs(at)
    paired = pairs.outcomes == PAIRED
    moves = slopes(space, state, lambda s: apply(space.poses(s)[samples.links], samples.points))[paired, :, :13]
    rows = np.einsum("ni,nsi->ns", pairs.rows[paired, :6], at.twists[samples.links[paired]])
    np.testing.assert_allclose(rows, np.einsum("ni,nis->ns", pairs.rows[paired, 3:6], moves), atol=1e-6)
    assert paired[: samples.first_outline].mean() > 0.95 and paired[samples.first_outline :].mean() > 0.8


def test_the_depth_terms_hessian_is_the_slope_of_its_gradient(space, state, depth):
    """The pairs are found anew at each state, so this holds only roughly, and along directions that are well seen."""
    hessian, _ = normal_equations(space, Linearisation.at(space, state), [depth])
    for index in (3, 4, 5, 7, 9, space.bias(1), space.bias(1, 1), space.bias(1, 2)):
        step = np.eye(space.size)[index] * 0.002
        ahead, behind = (
            normal_equations(space, Linearisation.at(space, space.advance(state, s)), [depth])[1] for s in (step, -step)
        )
        assert (behind - ahead)[index] / 0.004 == pytest.approx(hessian[index, index], rel=0.3)


def test_depth_alone_converges_from_a_few_centimetres(xarm7, space, state, depth):
    step = np.zeros(space.size)
    step[3:11] = 0.01, -0.01, 0.01, 0, 0.04, -0.04, 0.04, 0.04
    nothing = Supplied(np.full(7, np.nan)).prior(space, 1)
    found = solve(space, space.advance(state, step), [depth, nothing], [0.02] * 3 + [0.005] * 2 + [0.0] * 4)
    assert abs(xarm7.locate(space.poses(found)) - xarm7.locate(space.poses(state))).max() < 0.001


def test_supplied_measurements_alone_give_their_own_values(space, state):
    encoders = state.positions + np.array([0.1, np.nan, 0, 0, -0.2, 0, 0])
    start = space.advance(state, np.full(space.size, 0.05))
    found = solve(space, start, [Supplied(encoders, state.base).prior(space, 0)], [0.0] * 5)
    np.testing.assert_allclose(difference(state, found)[:13], [0] * 6 + [0.1, 0.05, 0, 0, -0.2, 0, 0], atol=1e-4)


@pytest.mark.parametrize("size", [1, 6, 31])
def test_the_inverse_is_numpys_even_where_the_coordinates_differ_widely_in_certainty(size):
    rng = np.random.default_rng(size)
    rows = rng.normal(size=(2 * size, size)) * np.logspace(0, 4, size)
    matrix = rows.T @ rows + np.eye(size)
    np.testing.assert_allclose(inverse(matrix), np.linalg.inv(matrix), rtol=1e-7)
