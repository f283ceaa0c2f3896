"""One fit of many frames, which share the camera's pose and biases and the encoders' offsets and lag.

Each frame's joints are unknowns of their own, which the encoders measure as `reading(stamp + lag) + offset`. They are
eliminated from that frame's normal equations, and what remains is summed over the frames.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.encoder_history import EncoderHistory
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.keypoint_term import Keypoints, add_keypoints, as_read
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimation.state import BIASES, Prior, State, advance_pose
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import link_twists
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.modes import ANCHOR

_ENCODER_SPREAD = np.radians(0.2)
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

    @property
    def keypoints(self) -> Array:
        """The published keypoints of that fit, as the camera reads them."""
        fit = self.alone.fit
        return as_read(fit.keypoints[: len(self.alone.keypoints)], fit.state.biases)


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
        base, biases = advance_pose(shared.base, step), shared.biases + step[6 : self.offsets.start]
        return SharedUnknowns(base, biases, shared.offsets + step[self.offsets], shared.lag + step[self.lag])

    def from_keypoints(self, view: View, shared: SharedUnknowns, slack: float) -> Equations:
        """From the keypoints that the frame gave by itself. They reach much further than the depth image does."""
        fitter, count, supplied = self._fitter, len(view.keypoints), Supplied(self.encoders(view, shared))
        found = Keypoints(*map(np.copy, fitter.nothing))
        found.points[:count], found.heights[:count] = view.keypoints, 1.0
        found.spreads[:count] = np.where(view.alone.keypoints, ANCHOR, 100 * ANCHOR) / 2
        start = supplied.imposed_on(State(shared.base, view.alone.fit.state.positions, shared.biases))
        state = fitter.to_keypoints(found, start, np.append([True] * 6, supplied.has_encoder))
        poses, hessian, gradient = (
            fitter.space.poses(state),
            np.zeros((fitter.space.size,) * 2),
            np.zeros(fitter.space.size),
        )
        twists = link_twists(fitter.robot.kinematics.tree, poses, len(state.positions))
        add_keypoints(fitter.keypoint_term(found), poses, twists, state.biases, slack + 1e-3, hessian, gradient)
        return self._reduced(hessian, gradient, state, supplied, view, shared)

    def from_depth(self, view: View, shared: SharedUnknowns) -> tuple[Equations, Fit]:
        """From the depth image and the network's keypoints."""
        alone, supplied = view.alone.fit, Supplied(self.encoders(view, shared))
        start = supplied.imposed_on(State(shared.base, alone.state.positions, shared.biases))
        weights = np.full(self._fitter.space.size, _HELD)
        weights[self._fitter.space.joints] = self._weights(supplied)
        fit = self._fitter.refine(alone.problem, Prior(start, np.diag(weights)), start, earlier=alone)
        return self._reduced(fit.hessian, fit.gradient, fit.state, supplied, view, shared), fit

    def _weights(self, supplied: Supplied) -> Array:
        return np.asarray(supplied.has_encoder / (_ENCODER_SPREAD * self._fitter.space.units) ** 2)

    def _reduced(
        self, hessian: Array, gradient: Array, state: State, supplied: Supplied, view: View, shared: SharedUnknowns
    ) -> Equations:
        count, weights = len(state.positions), self._weights(supplied)
        residuals = supplied.imposed_on(state).positions - state.positions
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
