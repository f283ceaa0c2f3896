"""Testing each supplied measurement, and the predicted base, against all else that is known of one image.

A measurement is tested by leaving it out. With the covariance P and the weight w of a solution that includes it,
its residual r becomes r / (1 - w P) and the variance of the rest's estimate becomes P / (1 - w P).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.caution import signs
from dspdh_ros.estimation.error_model import ANGLE_BOUND
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.priors import CAMERA_POSE_SPREAD, Prior, Supplied
from dspdh_ros.estimation.scale import ScaleEstimate
from dspdh_ros.estimation.solver import inverse
from dspdh_ros.estimation.state import difference
from dspdh_ros.estimation.uncertainty import observable_joints
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.verification import Check

ENCODER_SLACK = np.radians(2.0), 0.005
"""By how much more than its 95% bound a revolute joint, or a slide, may be seen away from its encoder."""
MANY_FAULTS = 3
"""So many wrong encoders have a common cause, such as their unit or their stamps."""
_POSE_GATE = 22.5
"""Chi-squared, of six degrees of freedom, that a true pose exceeds once in a thousand."""
_RESTLESS = np.repeat([np.radians(0.15), 0.001], 3)
"""How far a resting base seems to shift as arms and people change what is seen of it: radians and metres."""
_READMIT = 0.5
"""The share of its gate within which a measurement that was left out is taken back."""
SCALE_IS_WRONG, _SCALE_IS_RIGHT = 0.95, 0.3
"""The probabilities of a wrong depth scale above which it is corrected, and below which a correction is dropped."""


class _EncoderTests(NamedTuple):
    """By joint. An encoder that the image cannot test is neither refuted nor confirmed."""

    refuted: Array
    confirmed: Array
    chi_squared: Array


def revised(fit: Fit, offered: Supplied, check: Check, scale: ScaleEstimate) -> Supplied | None:
    """What to trust instead, if the image refutes a measurement that the fit used or confirms one that it did not.

    One thing is changed at a time, the worst first, since a wrong measurement also makes the right ones look wrong.
    """
    used = fit.problem.supplied
    if used.nominal_scale != (scale.probability < (SCALE_IS_WRONG if used.nominal_scale else _SCALE_IS_RIGHT)):
        return replace(used, nominal_scale=not used.nominal_scale)
    if not offered.count:
        return None
    covariance, state = _solution(fit, fit.supplied, 0.0)
    tests, camera = _test_encoders(fit, offered, check, covariance, state), np.inf
    if offered.camera_from_base is not None:
        camera = _camera_square(fit, offered.camera_from_base, covariance, state)
    refuted = tests.chi_squared * tests.refuted * used.has_encoder
    # Six free numbers always explain more than one, so the camera is blamed only if it explains far more.
    if used.camera_from_base is not None and camera > max(_POSE_GATE, 2 * refuted.max()):
        return used.without_camera_pose()
    if refuted.any():
        return used.without_encoders(int(refuted.argmax()))
    many_wrong = (offered.has_encoder & ~used.has_encoder).sum() >= MANY_FAULTS
    if many_wrong and used.has_encoder.any() and not tests.confirmed.any():
        return used.without_encoders(used.has_encoder)  # Those that cannot be tested share the fault.
    if (taken_back := tests.confirmed & ~used.has_encoder).any():
        return replace(used, encoders=np.where(taken_back, offered.encoders, used.encoders))
    if used.camera_from_base is None and camera < _READMIT * _POSE_GATE:
        return replace(used, camera_from_base=offered.camera_from_base)
    return None


def base_has_moved(fit: Fit) -> bool:
    """Whether this image puts the base away from its predicted place."""
    prediction, joints = fit.problem.prediction, fit.fitter.space.joints
    assert prediction
    weights = np.zeros(len(prediction.information))
    weights[joints] = 0.5 * np.diag(prediction.information)[joints]
    covariance, step = _solution(fit, fit.supplied, np.diag(weights))
    shift = step[:6] - difference(fit.state, prediction.mean)[:6]
    return bool(shift @ inverse(covariance[:6, :6] + np.diag(_RESTLESS**2)) @ shift > _POSE_GATE)


def _solution(fit: Fit, supplied: Prior, more: Array | float) -> tuple[Array, Array]:
    """The covariance, and the increment from the fit, that this image and the supplied measurements give."""
    hessian, gradient = fit.equations
    covariance = inverse(hessian + supplied.information + more + np.eye(len(gradient)))
    return covariance, covariance @ (gradient + supplied.information @ difference(fit.state, supplied.mean))


def _test_encoders(fit: Fit, offered: Supplied, check: Check, covariance: Array, step: Array) -> _EncoderTests:
    space, skeleton = fit.fitter.space, check.skeleton(fit)
    kinematics, weights = space.kinematics, np.diag(fit.supplied.information)[space.joints]
    variances, size = np.diag(covariance)[space.joints], len(skeleton)
    rough = inverse(skeleton + fit.supplied.information[:size, :size])
    residuals = kinematics.wrapped(offered.encoders - fit.state.positions - step[space.joints]) / (
        1 - weights * variances
    )
    spreads = np.sqrt(variances / (1 - weights * variances))
    spreads *= np.exp(signs(fit, check.heights)[1][kinematics.variable_link] @ fit.fitter.errors.angle_caution)
    testable = observable_joints(fit, np.diag(rough)[6:] / (1 - weights * np.diag(rough)[6:]))
    slack = np.where(kinematics.revolute, *ENCODER_SLACK)
    gates = ANGLE_BOUND * spreads + slack
    # A poor view widens the gate until any reading passes it, so only a close reading confirms an encoder.
    refuted, confirmed = abs(residuals) > gates, abs(residuals) < np.minimum(_READMIT * gates, slack)
    squares = residuals**2 / (variances / (1 - weights * variances) + 1 / np.where(weights > 0, weights, np.inf))
    return _EncoderTests(testable & refuted, testable & confirmed, np.nan_to_num(squares))


def _camera_square(fit: Fit, camera_from_base: Array, covariance: Array, step: Array) -> float:
    residual = difference(fit.state, fit.state._replace(base=camera_from_base))[:6] - step[:6]
    # A solution that includes the pose has been drawn towards it, which leaves a smaller residual.
    sign = 1 if fit.problem.supplied.camera_from_base is None else -1
    return float(residual @ np.linalg.solve(np.diag(CAMERA_POSE_SPREAD**2) + sign * covariance[:6, :6], residual))
