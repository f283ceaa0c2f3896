"""Finding the robot's state in one image, with no earlier state to start from."""

from dataclasses import replace
from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.depth_term import Noise
from dspdh_ros.estimation.fit import FROM_AFAR, FROM_NEARBY, OUT_OF_FREE_SPACE, Fit, Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array, align
from dspdh_ros.tracking.hypotheses import PLAUSIBLE, are_distinct, lead, mirrored
from dspdh_ros.tracking.limbs import Limb, find_limbs
from dspdh_ros.tracking.verification import SURE, evidence

_STARTS, _CANDIDATES = 14, 4
"""How many starts are fitted to the keypoints, and how many of the results are tried against the depth image.
As many again are tried if the camera sees through a link of the best, or if the keypoints are vague."""
_FEW_STARTS = 5
"""The same for one limb of a robot that is being followed."""
_WRIST_GRID = np.array(list(product(np.linspace(0.1, 0.9, 5), repeat=2)))
"""The shares of their ranges at which a limb's last two joints are tried."""
_VAGUE = 0.02
"""The typical spread of keypoints, in metres, beyond which a fit to them may lie outside the depth term's reach."""
_HOPELESS = -12.0
"""The log-odds of a first fit below which no other shape would make it the robot."""
_REFUTED = 0.5
"""The loss above which a keypoint disagrees with a fit that was made without it."""


class Finding(NamedTuple):
    """The best fit, and the distinct states of each limb that it does not rule out, each with its lead over them."""

    fit: Fit
    rivals: list[tuple[Limb, State, float]]


class Search:
    """Keypoints leave several states open, such as a wrist that is rolled half a turn and bent the other way.

    All that can be found are tried against the depth image. Each try changes every limb at once, and the best
    shape of each limb is taken from whichever try had it.
    """

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, robot = fitter, fitter.robot
        self.limbs = find_limbs(robot, fitter.landmarks)
        low, high = robot.kinematics.span
        # Joints that move no keypoint, such as fingers, start half-way; the others are spread over their range.
        shares = np.random.default_rng(0).permuted(np.tile(np.linspace(0.1, 0.9, _STARTS), (len(low), 1)), axis=1).T
        shares[0], shares[:, ~robot.kinematics.moves[robot.keypoint_links].any(0)] = 0.5, 0.5
        self._starts = low + (high - low) * shares
        self._steadiness = 1 / (robot.keypoint_samples.var(0).sum(1) + 0.03**2)

    def __call__(self, problem: Problem) -> Finding:
        """Search from the keypoints and the supplied measurements."""
        fitter, (first, *others) = self._fitter, self.candidates(problem)
        assert problem.keypoints
        vague = np.median(problem.keypoints.spreads[fitter.judged]) > _VAGUE if len(fitter.judged) else True
        refine = fitter.refine_from_afar if vague else fitter.refine
        fit = refine(problem, first)
        problem = replace(problem, noise=fit.noise)
        fits = [fitter.refine(problem, fit.state, fit)]
        if evidence(fits[0], fits[0].agreement) < _HOPELESS * (1 + vague):
            return Finding(fits[0], [])
        fits += [refine(problem, state) for state in others[: _CANDIDATES - 1]]
        if vague or self._is_contradicted(fits):
            fits += [refine(problem, state) for state in others[_CANDIDATES - 1 :]]
        if (
            fitter.space.turns_with_base
            and problem.supplied.camera_from_base is None
            and not problem.supplied.has_encoder[0]
        ):
            leader = self._best(fits)
            fits += [fitter.refine(problem, fitter.space.base_turned(leader, turns * np.pi / 2)) for turns in (1, 2, 3)]
        if self._is_contradicted(fits):
            problem, fits = self._repaired(problem, fits)
        for limb, fit in zip(self.limbs, self._leaders(fits), strict=True):
            fits += self._with_wrist_swept(problem, self._best(fits), limb, fit)
        self._try_mirrors(problem, fits)
        noise = Noise(*np.min([fit.noise for fit in fits], axis=0))
        best = fitter.refine(replace(problem, noise=noise), self._best(fits))
        return Finding(best, self._rivals(best, fits))

    def _with_wrist_swept(self, problem: Problem, best: State, limb: Limb, leader: Fit) -> list[Fit]:
        """The best fits from a grid over a limb's last two joints, unless the network is sure of the `leader`'s tip.

        A faint peak may be anywhere, and a tip is small enough to find some support in a wrong place.
        """
        fitter, robot, found = self._fitter, self._fitter.robot, problem.keypoints
        assert found
        wrist = np.flatnonzero(limb.joints & robot.shaping)[-2:]
        if len(wrist) < 2 or problem.supplied.has_encoder[wrist].any():
            return []
        tip = robot.kinematics.moves[:, wrist[-1]]
        is_sure = (found.heights > SURE) & (leader.losses < _REFUTED)
        if (is_sure & tip[robot.keypoint_links])[fitter.judged].any():
            return []
        (low, high), trials = np.array(robot.kinematics.span)[:, wrist], []
        for shares in _WRIST_GRID:
            positions = best.positions.copy()
            positions[wrist] = low + (high - low) * shares
            trials.append(fitter.refine(problem, best._replace(positions=positions), slacks=OUT_OF_FREE_SPACE[-3:]))
        trials.sort(key=lambda fit: -fit.score(limb.links, limb.keypoints))
        return [fitter.refine_from_afar(problem, fit.state) for fit in trials[:_CANDIDATES]]

    def _try_mirrors(self, problem: Problem, fits: list[Fit]) -> None:
        """Add each mirror image of the leader. A second round covers a leader that changed during the first."""
        fitter, tried = self._fitter, [self._best(fits)]
        free = [[(limb, m) for m in limb.mirrors if not problem.supplied.has_encoder[m.roll]] for limb in self.limbs]
        for mirrors in 2 * list(zip_longest(*free)):
            state = mirrored(fitter, problem, self._best(fits), list(filter(None, mirrors)))
            if all(are_distinct(fitter, state, earlier) for earlier in tried):
                fits.append(fitter.refine(problem, state))
                tried += [state, fits[-1].state]

    def _is_contradicted(self, fits: list[Fit]) -> bool:
        return any(
            (fit.contradicted & limb.links).any() for limb, fit in zip(self.limbs, self._leaders(fits), strict=True)
        )

    def _repaired(self, problem: Problem, fits: list[Fit]) -> tuple[Problem, list[Fit]]:
        """A wrong keypoint can hold a link where the camera sees through it. Without it, the outline draws the link
        back. If that explains the image better, the keypoint stays left out, or it would pull the link out again."""
        fitter, found, leaders = self._fitter, problem.keypoints, zip(self.limbs, self._leaders(fits), strict=True)
        assert found
        doubted = np.any([limb.keypoints & ~fit.supported[fitter.keypoint_carriers] for limb, fit in leaders], 0)
        freed = replace(problem, keypoints=found.without(doubted))
        repaired = fitter.refine(freed, fitter.refine_from_afar(freed, self._best(fits), 2).state)
        repaired = repaired.under(keypoints=found)
        refuted = doubted & (repaired.losses > _REFUTED)
        if not refuted.any() or repaired.score() < max(map(Fit.score, fits)):
            return problem, [*fits, fitter.refine(problem, repaired.state)]
        found = found.without(refuted)
        return replace(problem, keypoints=found), [fit.under(keypoints=found) for fit in (*fits, repaired)]

    def candidates(self, problem: Problem) -> list[State]:
        """The state that explains the keypoints best, and others of another shape that come near it."""
        assert problem.keypoints
        fitter, supplied = self._fitter, problem.supplied
        starts = [supplied.imposed_on(fitter.space.neutral._replace(positions=start)) for start in self._starts]
        starts = starts[: 1 if supplied.has_encoder[fitter.robot.shaping].all() else None]
        if supplied.camera_from_base is None:
            found = problem.keypoints
            given = None if found.heights.any() else problem.start
            starts = [s._replace(base=self.base_for(s.positions, found) if given is None else given) for s in starts]
        results = [(fitter.keypoint_losses(problem, s), s) for s in fitter.to_keypoints(problem, starts, FROM_AFAR)]
        best, options = min(results, key=lambda result: result[0].sum())[1], []
        for limb in self.limbs:
            ranked = sorted(((losses[limb.keypoints].sum(), state) for losses, state in results), key=lambda r: r[0])
            best = limb.grafted(best, ranked[0][1])
            options.append([state for loss, state in ranked if loss < ranked[0][0] + PLAUSIBLE])
        states = [best]
        while len(states) < 2 * _CANDIDATES:
            state = best
            for limb, shapes in zip(self.limbs, options, strict=True):
                shapes[:] = [shape for shape in shapes if are_distinct(fitter, shape, states[-1], limb.links)]
                state = limb.grafted(state, shapes[0] if shapes else best)
            if not all(are_distinct(fitter, state, old) for old in states):
                break
            states.append(state)
        return fitter.to_keypoints(problem, states, FROM_NEARBY)

    def alternatives(self, fit: Fit, limb: Limb, turn: int) -> list[State]:
        """Other shapes of one limb of a followed fit that explain the keypoints, best first.

        Only a few starts are fitted, and `turn` chooses which, so that repeated calls try them all.
        """
        fitter, problem = self._fitter, replace(fit.problem, prediction=None)
        shapes = np.roll(self._starts, -turn * _FEW_STARTS, axis=0)[:_FEW_STARTS]
        starts = [fit.state._replace(positions=np.where(limb.joints, shape, fit.state.positions)) for shape in shapes]
        results = fitter.to_keypoints(problem, [fit.state, *starts], FROM_AFAR)
        losses = [fitter.keypoint_losses(problem, state)[limb.keypoints].sum() for state in results]
        states = [fit.state]
        for index in np.argsort(losses):
            state = limb.grafted(fit.state, results[index])
            if losses[index] < min(losses) + PLAUSIBLE and all(are_distinct(fitter, state, old) for old in states):
                states.append(state)
        return states[1:]

    def base_for(self, positions: Array, found: Keypoints) -> Array:
        """The base pose that best lays the keypoints, above all those that move little, on the ones that were found."""
        robot = self._fitter.robot
        return align(
            robot.locate(robot.kinematics.forward(positions)), found.points, self._steadiness / found.spreads**2
        )

    def _leaders(self, fits: list[Fit]) -> list[Fit]:
        return [max(fits, key=lambda fit: fit.score(limb.links, limb.keypoints)) for limb in self.limbs]

    def _best(self, fits: list[Fit]) -> State:
        state = max(fits, key=Fit.score).state
        for limb, leader in zip(self.limbs, self._leaders(fits), strict=True):
            state = limb.grafted(state, leader.state)
        return state

    def _rivals(self, best: Fit, fits: list[Fit]) -> list[tuple[Limb, State, float]]:
        rivals = []
        for limb, leader in zip(self.limbs, self._leaders(fits), strict=True):
            kept = [best.state]
            for fit in sorted(fits, key=lambda fit: -fit.score(limb.links, limb.keypoints)):
                if all(are_distinct(self._fitter, fit.state, state, limb.links) for state in kept):
                    kept.append(fit.state)
                    rivals.append((limb, fit.state, lead(leader, fit, limb)))
        return [rival for rival in rivals if rival[2] < 1]
