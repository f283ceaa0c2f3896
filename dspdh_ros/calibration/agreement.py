"""Which frames agree with a calibration, and what is wrong with those that do not."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.bundle import View
from dspdh_ros.estimation.keypoint_term import as_read
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array
from dspdh_ros.reasons import Reason

NEAR = 0.02
"""Metres within which most keypoints of a frame must lie, unless their bounds are wider."""
_OUTLIER = 3.0
"""A frame is an outlier if its error is this many times that of the median frame, and also beyond its own bounds."""
_EXPLAINED = 0.85
"""The share of a frame's squared error that one joint must account for to be named."""


class LeftOut(NamedTuple):
    """A frame that a calibration did not use."""

    number: int
    """Counted from 1."""
    stamp: float | None
    reason: Reason
    detail: str = ""


def disagreeing(views: list[View], states: list[State]) -> dict[View, LeftOut]:
    """The frames whose own keypoints are not where `states`, from the shared pose and the encoders, puts them."""
    states = [state for view, state in zip(views, states, strict=True) if view.alone.keypoints.any()]
    views = [view for view in views if view.alone.keypoints.any()]
    if not views:
        return {}
    errors = [_errors(view, state) for view, state in zip(views, states, strict=True)]
    lengths = [np.linalg.norm(error, axis=1) for error in errors]
    bounds = [view.alone.bounds[np.flatnonzero(view.alone.keypoints)] for view in views]
    in_bounds = [np.sqrt(np.mean(np.square(length / bound))) for length, bound in zip(lengths, bounds, strict=True)]
    limit = max(_OUTLIER * float(np.median(in_bounds)), 1.0)
    return {
        view: LeftOut(view.number, view.stamp, Reason.FRAMES_DISAGREE, _cause(view, state, error))
        for view, state, error, length, bound, size in zip(
            views, states, errors, lengths, bounds, in_bounds, strict=True
        )
        if size > limit or np.median(length / np.maximum(bound, NEAR)) >= 1
    }


def _errors(view: View, state: State) -> Array:
    """(K, 3): from a state's keypoints to those that are known in the frame by itself."""
    fitter = view.alone.fit.fitter
    points = as_read(fitter.robot.locate(fitter.space.poses(state)), state.biases)
    return (view.keypoints - points[: len(view.keypoints)])[view.alone.keypoints]


def _cause(view: View, state: State, errors: Array) -> str:
    """The size of the error, and the one joint that would explain it if there is one."""
    kinematics, words = view.alone.fit.fitter.robot.kinematics, []
    for joint in np.flatnonzero(np.isfinite(view.encoders)).tolist():
        axis, change, rest = np.eye(len(state.positions))[joint], 0.0, errors
        for _ in range(3):
            nudged = _errors(view, state._replace(positions=state.positions + (change + 1e-3) * axis))
            slope = (rest - nudged).ravel() / 1e-3
            change += slope @ rest.ravel() / (slope @ slope + 1e-6)
            rest = _errors(view, state._replace(positions=state.positions + change * axis))
        if (left := np.square(rest).sum()) < (1 - _EXPLAINED) * np.square(errors).sum():
            words.append(
                (
                    left,
                    f", as if {kinematics.variables[joint]} were {kinematics.amount(joint, change)} from its reading",
                )
            )
    return f"up to {1000 * np.linalg.norm(errors, axis=1).max():.0f} mm off{min(words)[1] if words else ''}"
