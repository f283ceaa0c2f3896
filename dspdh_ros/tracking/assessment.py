"""What is known of a robot, and how well: one bound for each result, from all the modes of its posterior."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.bounds import POINT_BOUND, Results, reach, results_of
from dspdh_ros.estimation.depth_term import SCORE
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.posterior import Posterior
from dspdh_ros.estimation.state import OFFSET, SCALE, State
from dspdh_ros.geometry import Array, apply
from dspdh_ros.tracking.evidence import CERTAIN, SCANNED, SURE, sides_of
from dspdh_ros.tracking.modes import Rival, reach_of

POINTING = 0.0012, 1.2
"""The bound on a sound camera's own error of direction and scale, per metre of distance, and what each metre of its
noise adds. No robot can show so small an error."""
ANGLE_FLOOR = np.radians(0.3), 1.5
"""The same for every angle."""
_SLIGHT_BIAS = 0.01
"""Metres of bias that raise no limit, so that a good camera's bounds are all under `MAX_BOUND`."""


class Assessment(NamedTuple):
    """The vectors are laid out as `results` says."""

    results: Results
    fit: Fit
    """That of the latest image."""
    state: State
    covariance: Array
    jacobians: Array
    own: Array
    """The bounds that leave out the rivals and the lost links."""
    bounds: Array
    limits: Array
    """The largest bounds that are reported. A bias that shifts the whole robot raises them by as much as the bounds."""
    lost: Array
    """A mask of the links that are likelier than negligible to be somewhere else."""

    @property
    def known(self) -> Array:
        return np.asarray(self.bounds < self.limits)

    @property
    def keypoints(self) -> Array:
        """A mask of the published keypoints that are known."""
        return self.known[self.results.keypoints]


def assess(
    fit: Fit, posterior: Posterior, camera: int, rivals: Sequence[Rival], sides: Array, unscanned: Array
) -> Assessment:
    """A bound covers every mode that is not negligible: each hypothesis about the faults, each rival, and each side
    of a joint being lost. `sides` are the log-odds against the last."""
    fitter, results = fit.fitter, results_of(fit.fitter)
    state, covariance = posterior.as_seen(camera, posterior.best)
    jacobians, rolls = (
        results.jacobians(state),
        6 + fitter.tool_rolls[~posterior.sources.has_encoder[fitter.tool_rolls]],
    )
    covariance[rolls, rolls] += 1.0
    own = results.bounds(jacobians, covariance)
    along = np.zeros(fitter.space.size)  # How the robot's distance changes with the state.
    along[fitter.space.biases][[SCALE, OFFSET]] = fit.distance, 1
    bias = POINT_BOUND * np.sqrt(along @ covariance @ along)
    for probability, levels in posterior.hypotheses[1:]:
        other, spread = posterior.as_seen(camera, posterior.given(levels))
        shifts = results.shifts(jacobians, state, other)
        own = np.maximum(own, reach(probability, shifts, results.bounds(jacobians, spread)))
        further = abs(along[fitter.space.biases] @ (other.biases - state.biases))
        bias = max(bias, reach(probability, further, POINT_BOUND * np.sqrt(along @ spread @ along)))
    noise = posterior.sources.noises[camera]
    floors = np.full(results.size, np.hypot(ANGLE_FLOOR[0], ANGLE_FLOOR[1] * noise))
    floors[results.joints] *= fitter.space.units
    floors[results.places] = pointing = pointing_bound(fit.distance, noise)
    limits = results.limits.copy()
    limits[results.places] = np.sqrt(limits[0] ** 2 + max(bias**2 + pointing**2 - _SLIGHT_BIAS**2, 0.0))
    bounds = np.maximum(own, reach_of(rivals)) if rivals else own
    bounds, ties = np.hypot(bounds, floors), _ties(fitter)
    pending = unscanned & (posterior.joint_spreads < SCANNED) & ~posterior.trusted_encoders
    pending[fitter.tool_rolls] = False
    # Until a joint's other positions have been tried, both its sides need more support.
    least = np.where(np.concatenate([pending, pending]), CERTAIN, SURE)
    lost = (sides < least) @ sides_of(fitter.robot.kinematics).links
    if fit.tally[0, SCORE] < -CERTAIN and not fitter.space.turns_with_base and not posterior.sources.has_encoder.any():
        lost[:] = True  # Limbs look alike, and only the trunk on which they hang tells which is which.
    if lost.any() or pending.any():
        bounds[~(ties.any_of @ ~lost) | ties.all_of @ lost | ties.scanned @ pending] = np.inf
    return Assessment(results, fit, state, covariance, jacobians, np.hypot(own, floors), bounds, limits, lost)


def pointing_bound(distance: float, noise: float) -> float:
    """Metres that the error of a camera's rays adds to the bound on every place."""
    return float(distance * np.hypot(POINTING[0], POINTING[1] * noise))


class _Ties(NamedTuple):
    """A row for each result."""

    any_of: Array
    """The links of which it needs one. A point on a joint's axis stands still in both of that joint's links."""
    all_of: Array
    """The links that it needs."""
    scanned: Array
    """The joints whose other positions could change it, although the keypoints stay."""


@lru_cache(maxsize=32)
def _ties(fitter: Fitter) -> _Ties:
    robot, results, kinematics = fitter.robot, results_of(fitter), fitter.robot.kinematics
    rng, links = np.random.default_rng(0), np.eye(len(kinematics.links), dtype=bool)
    poses = [kinematics.forward(kinematics.random_positions(rng)) for _ in range(4)]
    origins = [apply(np.linalg.inv(frames), frames[:, None, :3, 3]) for frames in poses]
    any_of, all_of = links[results.links], np.zeros((results.size, len(links)), bool)
    any_of[results.keypoints] = robot.tied[results.keypoints]
    any_of[results.origins] = np.ptp(origins, axis=0).max(2) < 0.002
    children = kinematics.variable_link
    parents = kinematics.parent_body[children]
    all_of[results.joints] = links[parents]
    bodies = kinematics.carrier[results.links, None]
    scanned = (bodies == children) | ((bodies == parents) & (parents == 0) & fitter.space.turns_with_base)
    scanned[results.places] = scanned[results.tools] = False
    return _Ties(any_of, all_of, scanned)
