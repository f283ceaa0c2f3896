"""One fit of many frames, which share the camera's pose and biases and the encoders' offsets and lag.

Each frame's joints are unknowns of their own, which the encoders measure as `reading(stamp + lag) + offset`. They are
eliminated from that frame's normal equations, and what remains is summed over the frames.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.encoder_history import EncoderHistory
from dspdh_ros.estimation.fit import FROM_AFAR, Fit, Fitter, Problem
from dspdh_ros.estimation.priors import Prior, Supplied
from dspdh_ros.estimation.solver import Linearisation, normal_equations
from dspdh_ros.estimation.state import BIASES, State, difference
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.hypotheses import keypoints_as_read, problem_from_keypoints

_HELD = 1e10
"""The information with which the shared unknowns are held while one frame's joints are fitted."""


@dataclass(eq=False)
class View:
    """One frame in which the robot was verified."""

    alone: Assessment
    """The result of fitting this frame alone."""
    encoders: Array
    stamp: float | None
    number: int


class SharedUnknowns(NamedTuple):
    """The unknowns that all frames share. An increment is (base, biases, offsets, lag)."""

    base: Array
    biases: Array
    offsets: Array
    lag: float


class Equations(NamedTuple):
    """One frame's normal equations in the shared unknowns, and its state."""

    hessian: Array
    gradient: Array
    state: State


class Bundle:
    """Builds the equations. Which unknowns are free is the caller's choice."""

    def __init__(self, fitter: Fitter, history: EncoderHistory) -> None:
        self._fitter, self._history, count = fitter, history, len(fitter.robot.kinematics.variables)
        self.size = 6 + BIASES + count + 1
        self.scale, self.offsets, self.lag = 6, slice(6 + BIASES, self.size - 1), self.size - 1
        """Indices into an increment."""

    def encoders(self, view: View, shared: SharedUnknowns) -> Array:
        """The corrected readings."""
        lagged = shared.lag and view.stamp is not None
        return (self._history.positions(view.stamp + shared.lag) if lagged else view.encoders) + shared.offsets  # type: ignore[operator]

    def advance(self, shared: SharedUnknowns, step: Array) -> SharedUnknowns:
        space = self._fitter.space
        increment = np.zeros(space.size)
        increment[space.steady] = step[: self.offsets.start]
        base, _, biases = space.advance(State(shared.base, space.neutral.positions, shared.biases), increment)
        return SharedUnknowns(base, biases, shared.offsets + step[self.offsets], shared.lag + step[self.lag])

    def from_keypoints(self, view: View, shared: SharedUnknowns, slack: float) -> Equations:
        """From the keypoints that the frame gave by itself. They reach much further than the depth image does."""
        fitter, alone = self._fitter, view.alone.fit
        problem = problem_from_keypoints(fitter, alone.problem, keypoints_as_read(alone))
        assert problem.keypoints
        problem.keypoints.spreads[: len(view.alone.keypoints)][~view.alone.keypoints] *= 100
        problem, start = self._held(problem, view, shared)
        (state,) = fitter.to_keypoints(problem, [start], FROM_AFAR[-7:])
        term = fitter.keypoint_term(problem)
        assert term
        return self._reduced(
            *normal_equations(fitter.space, Linearisation.at(fitter.space, state), [term], slack),
            state,
            problem,
            view,
            shared,
        )

    def from_depth(self, view: View, shared: SharedUnknowns) -> tuple[Equations, Fit]:
        """From the depth image and the network's keypoints."""
        alone = view.alone.fit
        problem, start = self._held(alone.problem, view, shared)
        fit = self._fitter.refine(problem, start, alone)
        return self._reduced(*fit.equations, fit.state, problem, view, shared), fit

    def _held(self, problem: Problem, view: View, shared: SharedUnknowns) -> tuple[Problem, State]:
        supplied, weights = (
            Supplied(self.encoders(view, shared), nominal_scale=False),
            np.zeros(self._fitter.space.size),
        )
        start = supplied.imposed_on(State(shared.base, view.alone.fit.state.positions, shared.biases))
        weights[self._fitter.space.steady] = _HELD
        return replace(problem, supplied=supplied, prediction=Prior(start, np.diag(weights))), start

    def _reduced(
        self, hessian: Array, gradient: Array, state: State, problem: Problem, view: View, shared: SharedUnknowns
    ) -> Equations:
        space, count = self._fitter.space, len(state.positions)
        prior = problem.supplied.prior(space, 0)
        weights, residuals = np.diag(prior.information)[space.joints], difference(state, prior.mean)[space.joints]
        velocities = np.zeros(count) if view.stamp is None else self._history.velocities(view.stamp + shared.lag)
        # The unknowns are the shared ones, and then this frame's joints.
        order = np.r_[:6, self.size : self.size + count, 6 : self.offsets.start]
        rows = np.zeros((count, self.size + count))
        rows[:, self.offsets], rows[:, self.lag], rows[:, self.size :] = -np.eye(count), -velocities, np.eye(count)
        full, pull = rows.T * weights @ rows, rows.T @ (weights * residuals)
        full[np.ix_(order, order)] += hessian
        pull[order] += gradient
        ours, own = slice(self.size), slice(self.size, None)
        carried = np.linalg.solve(full[own, own] + np.eye(count), full[own, ours]).T
        return Equations(full[ours, ours] - carried @ full[own, ours], pull[ours] - carried @ pull[own], state)
