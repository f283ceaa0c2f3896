"""What is believed before a frame is seen: from earlier frames, a calibration or the encoders."""

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.tracking.certainty import Certainty
from dspdh_ros.tracking.fitter import Fitter
from dspdh_ros.tracking.solver import Prior, State, advance, difference

_RESTLESS = np.repeat([np.radians(0.15), 0.001], 3)
"""How far a resting base seems to shift as arms and people change what is seen of it."""
_SUPPLIED = np.repeat([np.radians(0.7), 0.007], 3)
"""The spread assumed of a supplied camera pose."""
_ENCODER = np.radians(0.2)


def given_base(covariance: Array) -> Array:
    """Each joint's variance if the base were known."""
    cross = covariance[:6, 6:]
    return np.asarray(np.diag(covariance)[6:] - (cross * np.linalg.solve(covariance[:6, :6], cross)).sum(0)).clip(1e-12)


def base_information(certainty: Certainty) -> Array:
    """This frame's information about the base, with a little added so that a round base does not spin."""
    covariance = np.linalg.inv(certainty.information + np.eye(len(certainty.gradient)))
    return np.linalg.inv(covariance[:6, :6]) + 100 * np.eye(6)


def base_pull(certainty: Certainty, remembered: Array) -> float:
    """Chi-squared of the step that the base would take if nothing held it."""
    covariance = np.linalg.inv(certainty.information + remembered + np.eye(len(remembered)))
    step = (covariance @ certainty.gradient)[:6]
    return float(step @ np.linalg.solve(covariance[:6, :6] + np.diag(_RESTLESS**2), step))


def strain(state: State, known: Prior) -> float:
    """Chi-squared between the base and the supplied one."""
    step = difference(known.state, state)[:6]
    return float(step @ known.information[:6, :6] @ step)


def combined(fitter: Fitter, a: Prior, b: Prior) -> Prior:
    if b is fitter.nothing:
        return a
    information = a.information + b.information
    step = np.linalg.solve(information + 1e-6 * np.eye(fitter.size), b.information @ difference(a.state, b.state))
    return Prior(advance(fitter.body, a.state, step), information)


def supplied_prior(fitter: Fitter, view_from_base: Array | None, positions: Array | None) -> Prior | None:
    """A calibration, which the image can still refine or refute, and encoder readings (NaN for none)."""
    if view_from_base is None and positions is None:
        return None
    (base, middle), weights = fitter.nothing.state, np.zeros(fitter.size)
    if view_from_base is not None:
        base, weights[:6] = np.ascontiguousarray(view_from_base), _SUPPLIED**-2
    if positions is not None:
        middle, weights[6:] = np.where(np.isfinite(positions), positions, middle), np.isfinite(positions) * _ENCODER**-2
    return Prior(State(base, middle), np.diag(weights))
