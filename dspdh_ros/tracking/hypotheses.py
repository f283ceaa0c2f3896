"""Other states that could explain the images, and the evidence that gathers against them."""

from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from dspdh_ros.estimation.fit import FROM_NEARBY, Fit, Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.estimation.support import MATCHED
from dspdh_ros.estimation.uncertainty import Bounds, distance
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.limbs import Limb, Mirror

_DISTINCT = np.radians(30), 0.04
"""Two states are distinct if a link is turned or a keypoint is moved by this much."""
_UNMOVED = np.radians(5), 0.01
"""A link that is turned and moved by less says nothing about which shape of its limb is right. Its two scores differ
only because each state samples the surface anew, and on a large link that can outweigh a whole wrist."""
_MARGIN = 1.5, 0.06, 0.01
"""The score by which a state must beat another to rule it out: this many patches, plus these shares of the matched area
in which they differ and of the rest."""
_QUIET = 0.003
"""Metres of noise over a patch up to which that margin holds. Beyond it the margin grows with the noise's root, since
stereo smooths and swells a link until a wrong shape can fit it better than the true one."""
_INDEPENDENT, _FORGOTTEN = 0.25, 0.75
"""Seconds after which a comparison counts as new evidence, and the time constant with which evidence is forgotten.
Without that, a small steady error would add up to certainty."""
ANCHOR = 0.012
"""The spread, in metres, with which a hypothesis is held to given keypoints."""
PLAUSIBLE = 2.0
"""How much more keypoint loss than the best a state may have, and still be tried against the depth image."""


def are_distinct(fitter: Fitter, a: State, b: State, links: Array | slice = slice(None)) -> bool:
    """Whether two states differ clearly at any of these links: in a published keypoint, or in the turn of a link that
    shapes the skeleton."""
    robot = fitter.robot
    count, turning = len(robot.names), robot.kinematics.variable_link[robot.shaping]
    keypoints = robot.keypoint_links[:count], robot.keypoint_offsets[:count]
    return bool(_differing_links(fitter.space.poses(a), fitter.space.poses(b), turning, *keypoints)[links].any())


@njit(cache=True)
def _differing_links(a: Array, b: Array, turning: Array, keypoint_links: Array, offsets: Array) -> Array:
    differing = np.zeros(len(a), np.bool_)
    for link in turning:
        trace = 0.0
        for i in range(3):
            for j in range(3):
                trace += a[link, i, j] * b[link, i, j]
        differing[link] = trace < 1 + 2 * np.cos(_DISTINCT[0])
    for k, link in enumerate(keypoint_links):
        square = 0.0
        for i in range(3):
            shift = a[link, i, 3] - b[link, i, 3]
            for j in range(3):
                shift += (a[link, i, j] - b[link, i, j]) * offsets[k, j]
            square += shift * shift
        differing[link] |= square > _DISTINCT[1] ** 2
    return differing


def lead(fit: Fit, other: Fit, limb: Limb | None = None) -> float:
    """By how many margins one fit beats another, in a limb or as a whole."""
    links, keypoints = (limb.links, limb.keypoints) if limb else (slice(None), slice(None))
    apart = distance(fit, other.state)
    differing = (apart.orientations > _DISTINCT[0]) | (apart.origins > _DISTINCT[1])
    matched = np.maximum(fit.tally[:, MATCHED], other.tally[:, MATCHED])
    margin = _MARGIN[0] + matched[links] @ np.where(differing, *_MARGIN[1:])[links]
    margin *= max(min(fit.noise.patch, other.noise.patch) / _QUIET, 1.0) ** 0.5
    if limb:
        links = limb.links & ((apart.orientations > _UNMOVED[0]) | (apart.origins > _UNMOVED[1]))
    return float((fit.score(links, keypoints) - other.score(links, keypoints)) / margin)


def problem_from_keypoints(fitter: Fitter, problem: Problem, points: Array, held: Array | None = None) -> Problem:
    """A problem whose only measurements, besides the supplied ones, are these places of the keypoints with the indices
    `held`, by default the published ones."""
    spreads = np.full(len(points), 100.0)
    spreads[slice(len(fitter.robot.names)) if held is None else held] = ANCHOR
    return replace(problem, keypoints=Keypoints(points, spreads, np.ones(len(points))), prediction=None)


def keypoints_as_read(fit: Fit) -> Array:
    """A fit's keypoints without the correction of the depth scale, as the network would give them."""
    space = fit.fitter.space
    return fit.keypoints * np.exp(-fit.state.biases[space.bias(fit.problem.camera) - space.biases.start])


def mirrored(fitter: Fitter, problem: Problem, state: State, mirrors: list[tuple[Limb, Mirror]]) -> State:
    """A state with each limb mirrored, unless the joint limits or offsets keep it from reaching its landmarks."""
    space, positions = fitter.space, state.positions
    scale = np.exp(state.biases[space.bias(problem.camera) - space.biases.start])
    held = problem_from_keypoints(fitter, problem, fitter.robot.locate(space.poses(state)) / scale, fitter.landmarks)
    for _, mirror in mirrors:
        positions = mirror.of(positions, space.neutral.positions)
    start = space.advance(state._replace(positions=positions), np.zeros(space.size))
    (result,) = fitter.to_keypoints(held, [start], (0.1, 0.1, *FROM_NEARBY))
    losses = fitter.keypoint_losses(held, result)
    for limb, _ in mirrors:
        if losses[limb.keypoints].sum() < PLAUSIBLE:
            state = limb.grafted(state, result)
    return state


@dataclass(frozen=True, eq=False)
class Rival:
    """Another state of one limb. It is stored relative to the followed state, so that it can move along with it."""

    limb: Limb
    positions: Array
    base_offset: Array
    keypoint_offsets: Array
    """In the base's frame."""
    doubt: Bounds
    """How far it was from the followed state at the last comparison."""
    lead: float
    """The followed state's, in margins. At 1 the rival is ruled out."""
    since: float
    compared: float
    """The stamps of the first comparison and of the last."""

    @classmethod
    def of(cls, fit: Fit, limb: Limb, other: State, lead: float, stamp: float, since: float | None = None) -> "Rival":
        state = limb.grafted(fit.state, other)
        offsets = (fit.fitter.robot.locate(fit.fitter.space.poses(state)) - fit.keypoints) @ fit.state.base[:3, :3]
        base_offset, since = np.linalg.solve(fit.state.base, state.base), stamp if since is None else since
        return cls(limb, state.positions, base_offset, offsets, distance(fit, state), lead, since, stamp)

    @classmethod
    def untried(cls, fit: Fit, limb: Limb, other: State, stamp: float) -> "Rival":
        """One that is due at once, and whose first comparison counts in full."""
        return cls.of(fit, limb, other, 0.0, stamp - _INDEPENDENT)

    def is_due(self, stamp: float) -> bool:
        """The longer a comparison has been undecided, the less often it is repeated."""
        return stamp - self.compared >= min(0.05 + 0.25 * (self.compared - self.since), 2 * _INDEPENDENT)

    def state_beside(self, fit: Fit) -> State:
        """Where it would be now."""
        start = self.limb.grafted(fit.state, State(fit.state.base @ self.base_offset, self.positions, fit.state.biases))
        points = keypoints_as_read(fit) + self.keypoint_offsets @ fit.state.base[:3, :3].T
        return fit.fitter.to_keypoints(problem_from_keypoints(fit.fitter, fit.problem, points), [start], FROM_NEARBY)[0]

    def lead_after(self, latest: float, stamp: float) -> float:
        """The gathered lead after one more comparison."""
        seconds = stamp - self.compared
        return float(self.lead * np.exp(-seconds / _FORGOTTEN) + latest * min(seconds / _INDEPENDENT, 1))
