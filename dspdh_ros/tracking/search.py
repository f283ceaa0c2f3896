"""Finding the robot's state with none to start from."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.tracking.fit import TO_FIND, Fit
from dspdh_ros.tracking.fitter import Fitter
from dspdh_ros.tracking.skin import MATCH, Depth
from dspdh_ros.tracking.solver import Prior, State, Targets, advance

_STARTS = 14
_CANDIDATES = 4
_PLAUSIBLE = 2.0
"""How much more keypoint loss than the best a state may have and still be tried against the depth image."""
_DISTINCT = np.radians(30)


class _Limb(NamedTuple):
    """A part of the tree that moves independently of the others, as masks."""

    joints: Array
    links: Array
    keypoints: Array

    def score(self, fit: Fit) -> float:
        return fit.score(self.links, self.keypoints)


def margin(fit: Fit, links: Array | slice = slice(None)) -> float:
    """Square metres of score within which another state of these links is about as good."""
    return float(0.0015 + 0.03 * fit.tally[links, MATCH].sum())


class Search:
    """Keypoints leave several states open, such as a wrist rolled half a turn and bent the other way.

    All that can be found are tried against the depth image, limb by limb.
    """

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, robot = fitter, fitter.robot
        kinematics = robot.kinematics
        low, high = kinematics.span
        moved = kinematics.moves[robot.keypoint_links]
        # Joints that move no keypoint, such as fingers, start half-way; the others are spread over their range.
        shares = np.random.default_rng(0).permuted(np.tile(np.linspace(0.1, 0.9, _STARTS), (len(low), 1)), axis=1).T
        shares[0], shares[:, ~moved.any(0)] = 0.5, 0.5
        self._starts = low + (high - low) * shares
        self._steadiness = 1 / (robot.keypoint_paths.var(0).sum(1) + 0.03**2)
        roots = kinematics.moves[kinematics.variable_link].argmax(1)
        self._limbs = [
            _Limb(roots == root, kinematics.moves[:, root], moved[:, root]) for root in np.unique(roots[moved.any(0)])
        ]
        if len(self._limbs) < 2:  # a lone limb shares its first angle with the base, so they go together
            self._limbs = [_Limb(*(np.ones(n, bool) for n in (len(low), len(kinematics.links), len(moved))))]
        self._rolls = robot.shaping & kinematics.revolute & (high - low > 1.5 * np.pi)
        self._mirrors = int(max((limb.joints & self._rolls).sum() for limb in self._limbs))
        """The most roll joints in one limb."""

    def __call__(self, targets: Targets, prior: Prior, depth: Depth) -> tuple[Fit, list[State]]:
        """The best fit, and the different states that the image supports about as well."""
        fitter, fits = self._fitter, list[Fit]()
        for state in self.candidates(targets, prior, depth):
            fits.append(fitter.refine(state, targets, prior, depth))
            if fits[0].evidence < TO_FIND - 13:  # no other shape would make this the robot
                return fits[0], []
        self._add_mirrors(fits, prior, depth)
        best = fitter.refine(self._best(fits), targets, prior, depth, min(fit.residual for fit in fits))
        return best, self._rivals(best, fits)

    def contest(
        self, fit: Fit, rivals: list[State], prior: Prior, depth: Depth, turn: int | None
    ) -> tuple[Fit, list[State]]:
        """The same from a followed fit, its earlier rivals and its mirror images. Far cheaper than a search.

        With `turn`, only the mirror image whose turn it is, which spreads the work over several frames.
        """
        fitter, fits = self._fitter, [fit]
        for rival in rivals[:2]:
            state = fitter.to_keypoints(rival, fit.targets, prior, depth, far=True)[0]
            if all(self.differ(state, other.state) for other in fits):
                fits.append(fitter.refine(state, fit.targets, prior, depth, fit.residual))
        self._add_mirrors(fits, prior, depth, turn)
        state = fit.state
        for limb in self._limbs:
            best = max(fits, key=limb.score)
            if limb.score(best) > limb.score(fit) + margin(fit, limb.links) and self.differ(best.state, state, limb):
                state = self._grafted(state, limb, best.state)
        if state is not fit.state:
            fit = fitter.refine(state, fit.targets, prior, depth, fit.residual)
        return fit, self._rivals(fit, fits)

    def _add_mirrors(self, fits: list[Fit], prior: Prior, depth: Depth, turn: int | None = None) -> None:
        for rank in (rank for rank in range(self._mirrors) if turn is None or turn % self._mirrors == rank):
            flipped = self._flipped(self._best(fits), rank, fits[0].targets, prior, depth)
            if all(self.differ(flipped, fit.state) for fit in fits):
                fits.append(self._fitter.refine(flipped, fits[0].targets, prior, depth))

    def _rivals(self, best: Fit, fits: list[Fit]) -> list[State]:
        rivals = [
            self._grafted(best.state, limb, fit.state)
            for limb in self._limbs
            for fit in fits
            if limb.score(fit) > max(map(limb.score, fits)) - margin(best, limb.links)
        ]
        return [rival for rival in rivals if self.differ(rival, best.state)]

    def candidates(self, targets: Targets, prior: Prior, depth: Depth) -> list[State]:
        """The state that explains the keypoints best, and others of another shape that come near it."""
        held, results = np.diag(prior.information) > 0, []
        for start in self._starts[: 2 if held[6:].any() else None]:
            positions = np.where(held[6:], prior.state.positions, start)
            base = prior.state.base if held[0] else self._align(positions, targets)
            results.append(self._fitter.to_keypoints(State(base, positions), targets, prior, depth, far=True))
        best, options = min(results, key=lambda result: result[1].sum())[0], []
        for limb in self._limbs:
            ranked = sorted(((losses[limb.keypoints].sum(), state) for state, losses in results), key=lambda r: r[0])
            best = self._grafted(best, limb, ranked[0][1])
            options.append([state for loss, state in ranked if loss < ranked[0][0] + _PLAUSIBLE])
        states = [best]
        while len(states) < _CANDIDATES:  # each candidate tries a new shape of every limb at once
            state = best
            for limb, shapes in zip(self._limbs, options, strict=True):
                new = (s for s in shapes if all(self.differ(s, old, limb) for old in states))
                state = self._grafted(state, limb, next(new, best))
            if not all(self.differ(state, old) for old in states):
                break
            states.append(state)
        return [self._fitter.to_keypoints(state, targets, prior, depth, far=False)[0] for state in states]

    def _flipped(self, state: State, rank: int, targets: Targets, prior: Prior, depth: Depth) -> State:
        """Each limb's n-th roll joint turned by half and its next joint mirrored, where the keypoints allow it."""
        fitter, positions = self._fitter, state.positions.copy()
        for limb in self._limbs:
            for roll in np.flatnonzero(limb.joints & self._rolls)[rank : rank + 1]:
                for joint in (roll, roll + 2)[: 1 + int(self._rolls[roll + 2 : roll + 3].any())]:
                    positions[joint] += np.pi if positions[joint] < fitter.nothing.state.positions[joint] else -np.pi
                positions[roll + 1 : roll + 2] *= -1
        # Helpers are left out: the network tends to put them where they usually are.
        published = targets._replace(spreads=targets.spreads.copy())
        published.spreads[fitter.published.stop :] *= 5
        start = advance(fitter.body, State(state.base, positions), np.zeros(fitter.size))
        flipped, losses = fitter.to_keypoints(start, published, prior, depth, far=True)
        before = fitter.to_keypoints(state, published, prior, depth, far=False)[1]
        for limb in self._limbs:
            if (losses - before)[limb.keypoints].sum() < _PLAUSIBLE:
                state = self._grafted(state, limb, flipped)
        return state

    def _best(self, fits: list[Fit]) -> State:
        """Each limb from the fit that suits it."""
        state = max(fits, key=Fit.score).state
        for limb in self._limbs:
            state = self._grafted(state, limb, max(fits, key=limb.score).state)
        return state

    def _grafted(self, state: State, limb: _Limb, source: State) -> State:
        base = source.base if limb.links[0] else state.base
        return State(base, np.where(limb.joints, source.positions, state.positions))

    def differ(self, a: State, b: State, limb: _Limb | None = None) -> bool:
        """Whether a link that shapes the skeleton is turned clearly otherwise."""
        robot = self._fitter.robot
        links = robot.kinematics.variable_link[robot.shaping & (limb.joints if limb else True)]
        traces = (self._fitter.poses(a)[links, :3, :3] * self._fitter.poses(b)[links, :3, :3]).sum((1, 2))
        return bool((traces < 1 + 2 * np.cos(_DISTINCT)).any())

    def _align(self, positions: Array, targets: Targets) -> Array:
        """The base pose that best lays the keypoints, above all those that move little, on the targets."""
        robot = self._fitter.robot
        points, weights = robot.locate(robot.kinematics.forward(positions)), self._steadiness / targets.spreads**2
        source, target = weights @ points / weights.sum(), weights @ targets.points / weights.sum()
        u, _, vt = np.linalg.svd((targets.points - target).T * weights @ (points - source))
        base = np.eye(4)
        base[:3, :3] = u * (1, 1, np.linalg.det(u @ vt)) @ vt
        base[:3, 3] = target - base[:3, :3] @ source
        return base
