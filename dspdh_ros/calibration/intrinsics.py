"""Checking a camera's intrinsics against the robot's known shape.

A wrong focal length stretches the points along x or y, and a wrong principal point shears them. The fits of some
frames are refined together with four shared corrections (log fx, log fy, cx / fx, cy / fy) by Gauss-Newton on the depth
residuals. The camera's swelling and the depth's scale and offset are free too, so that none passes for a wrong focal
length. An offset changes the robot's size much as a focal length does, so `causes` weighs the one against the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.causes import Explanation, conditioned, explanations
from dspdh_ros.estimation.belief import BIAS_SPREADS
from dspdh_ros.estimation.bounds import NEGLIGIBLE, POINT_BOUND, reach
from dspdh_ros.estimation.depth_term import pairs_at
from dspdh_ros.estimation.fit import Fit, Problem
from dspdh_ros.estimation.pairing import PAIRED
from dspdh_ros.estimation.state import BIASES, FOCAL, OFFSET, SCALE, State, advance, pose_difference
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import link_twists
from dspdh_ros.sensing.image import DepthImage

_NAMES = ("fx", "fy", "cx", "cy")
_MOST_FRAMES, _INDEPENDENT = 8, 4
"""How many frames are fitted, and how many of them count as independent, since a sensor's own bias repeats."""
_SLACKS = (0.03, 0.03, 0.02, 0.02, 0.01, 0.01, 0.005, 0.005, 0.0, 0.0, 0.0)
"""The metres by which the robust loss is widened at each step."""
_INLIER = 2.5
"""Standard deviations at which a residual's weight has fallen to a quarter."""
_SPREAD = 0.1
"""The prior standard deviation of each correction."""
_ENCODER_SPREAD, _OFFSET_SPREAD = np.radians(0.2), np.radians(2.0)
_LEAST, _SIGNIFICANT = 0.02, 4.0
"""A correction is reported only if it is larger than this, and than so many of its standard deviations."""
_CLEAR = 0.95
"""The probability from which a depth offset of that size is reported by itself."""
_NOISE = 2.5
"""The standard deviations up to which a correction is put down to noise."""


class LensEstimate(NamedTuple):
    """What the robot's shape says of a camera's intrinsics."""

    stated: tuple[float, float, float, float]
    """fx, fy, cx, cy"""
    corrections: Array
    spreads: Array
    shift: Array
    """The corrections if the depth has no offset, their standard deviations, and how they turn and move the base."""
    with_offset: list[Explanation]
    """The explanations in which it has one, the likeliest first, as far as they are not negligible."""
    fits: list[Fit]
    """With every correction."""

    @property
    def found(self) -> tuple[float, ...]:
        """The fx, fy, cx and cy that fit best."""
        return _corrected(self.stated, self.corrections)

    @property
    def contradicted(self) -> Array:
        """Which of the four are clearly wrong. It takes more where the fit stays poor, as another robot's would."""
        fits_well = np.mean([not fit.is_poor for fit in self.fits]) > 0.5
        needed = _SIGNIFICANT if fits_well else 2 * _SIGNIFICANT
        return np.asarray(abs(self.corrections) > np.maximum(_LEAST, needed * self.spreads))

    @property
    def credence(self) -> float:
        """From 0 to 1: how much of the corrections is more than their noise."""
        return float(np.interp(abs(self.corrections / self.spreads).max(), (_NOISE, _SIGNIFICANT), (0, 1)))

    @property
    def base_error(self) -> tuple[float, float]:
        """The metres and radians by which the camera's faults may misplace the base."""
        errors = [self.credence * np.linalg.norm(self.shift.reshape(2, 3), axis=1)]
        for case in self.with_offset:
            bounds = reach(
                case.probability, 0.0, POINT_BOUND * np.linalg.norm(case.shift_spreads.reshape(2, 3), axis=1)
            )
            errors.append(np.linalg.norm(case.shift.reshape(2, 3), axis=1) + bounds)
        turn, move = np.max(errors, axis=0)
        return float(move), float(turn)

    @property
    def complaint(self) -> str:
        """Names the wrong values, and a depth offset if that would explain as much. Empty if there are none."""
        values = zip(_NAMES, self.stated, self.found, self.contradicted, strict=True)
        wrong = [
            f"{name} is {stated:.1f} but about {found:.0f} would fit" for name, stated, found, bad in values if bad
        ]
        causes = [f"the camera's intrinsics ({', '.join(wrong)})"] * bool(wrong)
        checks = "that the camera_info or camera file belongs to this image and resolution"
        if self.with_offset and (wrong or self._has_clear_offset):
            _, focal, offset, *_ = self.with_offset[0]
            depth = f"each reading is about {1000 * abs(offset):.0f} mm too {'far' if offset < 0 else 'near'}"
            if focal:
                depth += f", with a focal length of about {self.stated[0] * np.exp(focal):.0f}"
            causes.append(f"the camera's depth offset ({depth})")
            checks = f"the depth of a wall against a tape measure, {checks}"
        return bool(causes) * (
            f"the shape of {self.fits[0].fitter.robot.name} contradicts {' or '.join(causes)}: check {checks}, and "
            "that the model is this very robot"
        )

    @property
    def _has_clear_offset(self) -> bool:
        """A wrong focal length can hide an offset from the robot's size, but not from how that size varies."""
        is_large = abs(self.with_offset[0].offset) > _LEAST * self.fits[0].distance
        return is_large and sum(case.probability for case in self.with_offset) > _CLEAR


def wrong_intrinsics(fits: Sequence[Fit]) -> str:
    """A warning if these fits of one camera's frames contradict its intrinsics, or else an empty string."""
    return estimate_lens(fits).complaint if fits else ""


def estimate_lens(fits: Sequence[Fit], encoders: Sequence[Array] | None = None) -> LensEstimate:
    """From fits of one camera's frames, each at about the right pose.

    With `encoders`, a row for each fit, the frames are taken to share one base pose. The robot's whole workspace then
    serves as the ruler, and not only its links.
    """
    stated = fits[0].problem.image.lens.pinhole
    same = [index for index, fit in enumerate(fits) if fit.problem.image.lens.pinhole == stated]
    chosen = [same[i] for i in np.unique(np.linspace(0, len(same) - 1, _MOST_FRAMES).round().astype(int))]
    fits = [fits[index] for index in chosen]
    images, space, count = [fit.problem.image for fit in fits], fits[0].fitter.space, len(fits[0].state.positions)
    # The unknowns: the corrections, the biases, the encoders' offsets, and then each frame's base and joints.
    shared = np.r_[np.zeros(4), np.median([fit.state.biases[:BIASES] for fit in fits], axis=0), np.zeros(count)]
    priors = np.r_[[_SPREAD] * 4, BIAS_SPREADS, [_OFFSET_SPREAD] * count] ** -2.0
    shared[4 + FOCAL], priors[4 + FOCAL] = 0, 1e12  # The corrections take its place.
    own = len(shared) + np.arange(len(fits) * (6 + count)).reshape(len(fits), -1)
    if encoders is not None:
        own[:, :6] = own[0, :6]
    states, offsets, size = [fit.state for fit in fits], np.arange(4 + BIASES, len(shared)), own.max() + 1
    weight, first_base = min(_INDEPENDENT / len(fits), 1), states[0].base
    for slack in _SLACKS:
        hessian, gradient = np.eye(size) * 20, np.zeros(size)  # the damping holds what nothing determines
        hessian[: len(shared), : len(shared)], gradient[: len(shared)] = np.diag(priors), -priors * shared
        fits = [_judged(*entry, shared) for entry in zip(fits, images, states, strict=True)]
        for index, fit, columns in zip(chosen, fits, own, strict=True):
            rows, residuals, weights = _depth_rows(fit, slack)
            _add(hessian, gradient, np.r_[: 4 + BIASES, columns], rows, residuals, weight * weights)
            if encoders is not None:
                residuals = space.kinematics.wrapped(encoders[index] + shared[offsets] - fit.state.positions)
                rows, weights = np.hstack([-np.eye(count), np.eye(count)]), np.isfinite(residuals) / _ENCODER_SPREAD**2
                _add(hessian, gradient, np.r_[offsets, columns[6:]], rows, np.nan_to_num(residuals), weights)
        covariance = np.linalg.inv(hessian)
        step = covariance @ gradient
        shared += step[: len(shared)]
        shared[:4] = shared[:4].clip(-0.7, 0.7)
        padding = np.zeros(space.size - 6 - count)
        states = [advance(fit.state, np.r_[step[c], padding]) for fit, c in zip(fits, own, strict=True)]
    fits = [_judged(*entry, shared) for entry in zip(fits, images, states, strict=True)]
    faults = np.r_[:4, 4 + SCALE, 4 + OFFSET]
    mean = np.r_[shared[faults], pose_difference(first_base, fits[0].state.base)]
    covariance = covariance[np.ix_(*[np.r_[faults, own[0, :6]]] * 2)]
    cases = explanations(mean, covariance, priors[faults] ** -0.5, float(np.median([fit.noise.patch for fit in fits])))
    with_offset = [case for case in cases if case.offset and case.probability > NEGLIGIBLE]
    mean, covariance, _ = conditioned(mean, covariance, np.eye(len(mean))[[5]], np.zeros(1))
    return LensEstimate(stated, mean[:4], np.sqrt(np.diag(covariance)[:4]), mean[6:], with_offset, fits)


def _corrected(pinhole: Sequence[float], corrections: Array) -> tuple[float, ...]:
    focal, centre = np.reshape(pinhole, (2, 2))
    return tuple(np.r_[focal * np.exp(corrections[:2]), centre + focal * corrections[2:4]].tolist())


def _judged(fit: Fit, image: DepthImage, state: State, shared: Array) -> Fit:
    """A state drawn afresh, and compared with the image as the corrected camera would have it."""
    lens, pinhole = image.lens, _corrected(image.lens.pinhole, shared)
    table = ((lens.table - lens.pinhole[2:]) * np.exp(shared[:2]) + pinhole[2:]).astype(np.float32)
    image = image._replace(lens=lens._replace(pinhole=pinhole, table=table))  # type: ignore[arg-type]
    state = state._replace(biases=shared[4 : 4 + BIASES].copy())
    return fit.fitter.refine(Problem(image, None, fit.noise), fit.prior, state, np.empty(0))


def _depth_rows(fit: Fit, slack: float) -> tuple[Array, Array, Array]:
    """The Jacobian (corrections, biases, base, joints), the residuals and the robust weights of the paired samples."""
    samples, pairs, noise = fit.depth.samples, pairs_at(fit.depth, fit.poses, fit.state.biases, float(slack)), fit.noise
    twists, patch = link_twists(fit.fitter.robot.kinematics.tree, fit.poses, len(fit.state.positions)), fit.depth.patch
    used = np.flatnonzero((pairs.outcomes == PAIRED) & (pairs.facing > 0.2) & (abs(pairs.gaps) < 0.05 + 2 * slack))
    links, rows, residuals = samples.links[used], pairs.rows[used], pairs.residuals[used]
    poses, normals = fit.poses[links], rows[:, 3:5]
    points = np.einsum("nij,nj->ni", poses[:, :3, :3], samples.points[used]) + poses[:, :3, 3]
    motion = np.einsum("naj,nj->na", twists[links], rows[:, :6])
    on_outline = used >= samples.first_outline
    share = np.minimum(samples.extents[used] / np.where(on_outline, patch, patch**2), 1) * pairs.facing[used]
    reach = _INLIER * np.where(on_outline, noise.outline, noise.surface) + slack
    weights = share / (np.where(on_outline, noise.outline, noise.patch) * (1 + (residuals / reach) ** 2)) ** 2
    return np.hstack([normals * points[:, :2], normals * points[:, 2:], rows[:, 6:], motion]), residuals, weights


def _add(hessian: Array, gradient: Array, columns: Array, rows: Array, residuals: Array, weights: Array) -> None:
    hessian[np.ix_(columns, columns)] += rows.T * weights @ rows
    gradient[columns] += rows.T @ (weights * residuals)
