"""Gauss-Newton on the log-posterior of one image: the depth term, the keypoint term and a Gaussian prior.

Each term has residuals r (measured less predicted), their Jacobian J with respect to an increment of the state, and
robust weights W. The solver sums H = J' W J and g = J' W r over the terms, and takes the step H^-1 g.
"""

import numpy as np
from numba import njit

from dspdh_ros.estimation.depth_term import DepthTerm, add_depth, pairs_at, tally
from dspdh_ros.estimation.keypoint_term import KeypointTerm, add_keypoints, locate
from dspdh_ros.estimation.linear import inverse, solve_in_place
from dspdh_ros.estimation.noise import measure_noise
from dspdh_ros.estimation.state import Prior, State, advance, difference
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Tree, link_poses, link_twists

_LONGEST_STEP = 0.7
"""Radians or metres. Beyond this the linearisation means nothing."""
_CONVERGED = 0.7
"""The chi-squared of a step, g' H^-1 g, below which the next would be within the noise."""


@njit(cache=True, nogil=True)
def solve(
    tree: Tree,
    start: State,
    prior: Prior,
    points: KeypointTerm,
    depth: DepthTerm,
    thinned: Samples,
    slacks: Array,
    limits: Array,
) -> tuple[Array, Array, Array]:
    """The fields of the state after a step for each of `slacks`, the metres by which the inliers are widened.

    Narrowing them step by step lets a distant start converge. A slack's repeats are skipped once its steps have
    become small. The joints stay within `limits` (2, J).
    """
    state, settled = advance(start, np.zeros(len(prior.information))), -1.0
    for slack in slacks:
        if slack == settled:
            continue
        poses = link_poses(tree, state.positions, state.base)
        twists = link_twists(tree, poses, len(state.positions))
        hessian, residual = prior.information.copy(), difference(state, prior.mean)
        gradient = (hessian * residual).sum(1)
        add_keypoints(points, poses, twists, state.biases, slack, hessian, gradient)
        if len(depth.samples.links):
            term = DepthTerm(depth.image, thinned if slack else depth.samples, depth.noise, depth.patch)
            add_depth(term, pairs_at(term, poses, state.biases, slack), twists, slack, hessian, gradient)
        # The damping keeps what nothing determines where it is. A joint that presses against its limit is held.
        for i in range(len(gradient)):
            hessian[i, i] += 1.0 + 200 * slack
        for joint, at in enumerate(state.positions):
            if at <= limits[0, joint] if gradient[6 + joint] < 0 else at >= limits[1, joint]:
                hessian[6 + joint, 6 + joint] += 1e9
        settled = slack if solve_in_place(hessian, gradient) < _CONVERGED else -1.0
        state = advance(state, gradient * (_LONGEST_STEP / max(np.abs(gradient).max(), _LONGEST_STEP)))
        state.positions[:] = np.minimum(np.maximum(state.positions, limits[0]), limits[1])
    return state.base, state.positions, state.biases


@njit(cache=True, nogil=True)
def evaluate(
    tree: Tree, state: State, points: KeypointTerm, depth: DepthTerm
) -> tuple[Array, Array, Array, Array, Array, tuple[float, float, float, float]]:
    """What the image says of a state: the links' poses, the keypoints, H, g, the depth's tally, and the noise."""
    poses, size = link_poses(tree, state.positions, state.base), 6 + len(state.positions) + len(state.biases)
    twists, pairs = link_twists(tree, poses, len(state.positions)), pairs_at(depth, poses, state.biases, 0.0)
    hessian, gradient = np.zeros((size, size)), np.zeros(size)
    add_keypoints(points, poses, twists, state.biases, 0.0, hessian, gradient)
    add_depth(depth, pairs, twists, 0.0, hessian, gradient)
    table = tally(depth, pairs, len(poses))
    return poses, locate(points, poses), hessian, gradient, table, measure_noise(depth.samples, pairs)


@njit(cache=True)
def gain_of_release(state: State, hessian: Array, gradient: Array, prior: Prior, still: Array, free: Array) -> float:
    """The chi-squared that a fit would gain if its prior on the base were widened by the spreads `free`, and not only
    by `still`. `hessian` and `gradient` are the image's, at `state`."""
    covariance, residual, gain = inverse(prior.information), difference(state, prior.mean), 0.0
    for spreads, sign in ((still, 1), (free, -1)):
        widened = covariance.copy()
        for i in range(6):
            widened[i, i] += spreads[i] ** 2
        information = inverse(widened)
        pull = (information * residual).sum(1)
        gain += sign * ((pull * residual).sum() - solve_in_place(information + hessian, pull + gradient))
    return gain
