"""Solving a bundle: a start, the frames that agree, and which of the encoders' faults and the depth scale are real."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.agreement import NEAR, LeftOut, disagreeing
from dspdh_ros.calibration.bundle import Bundle, Equations, SharedUnknowns, View
from dspdh_ros.calibration.encoder_history import EncoderHistory
from dspdh_ros.estimation.belief import BIAS_SPREADS
from dspdh_ros.estimation.bounds import ANGLE_BOUND
from dspdh_ros.estimation.faults import LENS
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.state import SCALE, SURFACE_SWELL
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.reasons import Reason

_LAGS = np.arange(-50, 51) / 100
"""The lags that are tried, in seconds."""
_INDEPENDENT, _DISTINCT = 4, 0.15
"""The most poses that count as independent, and the metres by which a keypoint must differ between two of them.
Frames of one pose share their errors, and a sensor's own bias never averages out."""
_LEAST_OFFSET, _LEAST_LAG = (np.radians(1.0), 0.003), 0.005
"""The smallest offset (of a revolute and of a prismatic joint) and lag (in seconds) that count as faults."""
_CLEAR = 1.5
"""How many times its 95% bound an offset or a lag must be to count as real."""
_SMALL_OFFSET = np.radians(1.0)
"""The spread of the offsets that are too small to be told, which the result's bounds allow for."""


class ScaleEstimate(NamedTuple):
    """What the frames say of the logarithm of the factor that would correct the depth, with no prior."""

    mean: float
    spread: float
    usual: float
    """The spread of a sound camera's scale."""

    @property
    def probability(self) -> float:
        """That the scale is wrong."""
        variances = self.spread**2 + np.square([self.usual, BIAS_SPREADS[SCALE]])
        sound, wrong = -0.5 * (np.log(variances) + self.mean**2 / variances)
        return float(1 / (1 + np.exp(min(sound - wrong, 50)) / LENS[SCALE][2]))

    @property
    def is_wrong(self) -> bool:
        return self.probability > 0.95

    @property
    def error(self) -> float:
        """The root mean square of the relative error that remains."""
        return self.spread if self.is_wrong else float(np.hypot(self.usual, np.sqrt(self.probability) * self.mean))


class Adjusted(NamedTuple):
    """The result of `Adjustment`."""

    shared: SharedUnknowns
    fits: list[Fit]
    encoders: list[Array]
    """The fits of the frames that agree, and their corrected joint readings."""
    left_out: list[LeftOut]
    covariance: Array
    """(6, 6) of the base's turn and move."""
    rough_covariance: Array
    """The same from the keypoints alone."""
    scale: ScaleEstimate


class Adjustment:
    """Fits the frames' keypoints first, and then their depth images."""

    def __init__(self, fitter: Fitter, history: EncoderHistory) -> None:
        self._fitter, self._bundle, robot = fitter, Bundle(fitter, history), fitter.robot
        bundle, self.testable = self._bundle, robot.shaping.copy()
        """The joints whose offsets can be seen. That of a lone limb's first joint looks like a turn of the base."""
        self.testable[0] &= not fitter.space.turns_with_base
        self._least = np.full(bundle.size, np.inf)
        self._least[bundle.offsets] = np.where(
            self.testable, np.where(robot.kinematics.revolute, *_LEAST_OFFSET), np.inf
        )
        self._least[bundle.lag] = _LEAST_LAG
        self._priors = np.ones(bundle.size)
        self._priors[bundle.scale : bundle.offsets.start] = np.power(BIAS_SPREADS, -2)

    def __call__(self, views: list[View]) -> Adjusted:
        bundle, shared = self._bundle, self._start(views)
        uncovered = [v for v in views if np.isfinite(bundle.encoders(v, shared)).sum() < np.isfinite(v.encoders).sum()]
        left_out = [
            LeftOut(v.number, v.stamp, Reason.NO_JOINT_STATES, "once their lag is allowed for") for v in uncovered
        ]
        views = [view for view in views if view not in uncovered]
        free = np.isin(np.arange(bundle.size), range(bundle.scale + 1))
        free[bundle.lag] = shared.lag != 0
        for slack in (0.1, 0.05, 0.02, 0.0, 0.0):
            rough = [bundle.from_keypoints(view, shared, slack) for view in views]
            shared, free, _, _ = self._step(rough, views, shared, free)
        outliers = disagreeing(views, [equations.state for equations in rough])
        agreeing, left_out = [view for view in views if view not in outliers], [*left_out, *outliers.values()]
        if not agreeing:
            return Adjusted(shared, [], [], left_out, np.eye(6), np.eye(6), self._step(rough, views, shared, free)[3])
        for _ in range(2 if outliers else 0):
            rough = [bundle.from_keypoints(view, shared, 0.0) for view in agreeing]
            shared, free, _, _ = self._step(rough, agreeing, shared, free)
        rough_covariance = self._step(rough, agreeing, shared, free)[2]
        free[bundle.scale + SURFACE_SWELL : bundle.offsets.start] = True
        for _ in range(5):
            equations, fits = zip(*(bundle.from_depth(view, shared) for view in agreeing), strict=True)
            shared, free, covariance, scale = self._step(list(equations), agreeing, shared, free)
        encoders = [bundle.encoders(view, shared) for view in agreeing]
        return Adjusted(shared, list(fits), encoders, left_out, covariance, rough_covariance, scale)

    def _start(self, views: list[View]) -> SharedUnknowns:
        """The lag and the base with which the most keypoints agree. Each of some frames proposes a base."""
        robot, neutral = self._fitter.robot, self._fitter.space.neutral
        views, count = views[:: len(views) // 30 + 1], len(robot.names)
        found = np.array([view.keypoints for view in views])
        known, results = np.array([view.alone.keypoints for view in views]), []
        stamped = any(view.stamp is not None and np.isfinite(view.encoders).any() for view in views)
        for lag in _LAGS if stamped else [0.0]:
            shared = SharedUnknowns(neutral.base, neutral.biases, np.zeros(len(neutral.positions)), float(lag))
            readings = np.array([self._bundle.encoders(view, shared) for view in views])
            covered = np.isfinite(readings).sum(1) == [np.isfinite(view.encoders).sum() for view in views]
            if covered.mean() < 0.6:
                continue
            readings = np.where(np.isnan(readings), [view.alone.fit.state.positions for view in views], readings)
            points = np.array([robot.locate(robot.kinematics.forward(positions))[:count] for positions in readings])
            for index in np.flatnonzero(covered)[:: covered.sum() // 6 + 1]:
                base = align(points[index], found[index], known[index] + 1e-3)
                squares = np.square(apply(base, points) - found).sum(2)[known & covered[:, None]]
                results.append(
                    (
                        np.log1p(squares / NEAR**2).mean() * (1 + abs(lag)) + 0.05 * (lag != 0),
                        shared._replace(base=base),
                    )
                )
        return min(results, key=lambda result: result[0])[1]

    def _step(
        self, equations: list[Equations], views: list[View], shared: SharedUnknowns, free: Array
    ) -> tuple[SharedUnknowns, Array, Array, ScaleEstimate]:
        """Free the offset or the lag that is most clearly needed, if any, and take a Gauss-Newton step.

        Also gives the base's covariance and what the frames say of the scale.
        """
        bundle, weight = self._bundle, min(_distinct_poses(views), _INDEPENDENT) / len(views)
        values = np.r_[np.zeros(6), shared.biases, shared.offsets, shared.lag]
        hessian = weight * sum(e.hessian for e in equations) + np.diag(self._priors)
        gradient = weight * sum(e.gradient for e in equations) - self._priors * values

        def solution(chosen: Array, more: Array | float = 0.0) -> tuple[Array, Array]:
            step, covariance, block = np.zeros(bundle.size), np.zeros_like(hessian), np.ix_(chosen, chosen)
            covariance[block] = np.linalg.inv((hessian + more * np.eye(bundle.size))[block])
            step[chosen] = covariance[block] @ gradient[chosen]
            return step, covariance

        def estimate(index: int) -> tuple[float, float]:
            step, covariance = solution(free | (np.arange(bundle.size) == index))
            return values[index] + step[index], np.sqrt(covariance[index, index])

        mean, spread = estimate(bundle.scale)
        usual = LENS[SCALE][1] * float(np.median([view.alone.fit.noise.patch for view in views]))
        information = max(spread**-2 - self._priors[bundle.scale], 10.0)
        scale, needs = ScaleEstimate(mean / spread**2 / information, 2 / np.sqrt(information), usual), {}
        if not scale.is_wrong:
            hessian[bundle.scale, bundle.scale] += (usual / 2) ** -2
            gradient[bundle.scale] -= (usual / 2) ** -2 * values[bundle.scale]
        for index in np.flatnonzero(np.isfinite(self._least) & ~free).tolist():
            mean, spread = estimate(index)
            if abs(mean) > max(_CLEAR * ANGLE_BOUND * spread, self._least[index]):
                needs[index] = abs(mean) / spread
        # What the keypoints seemed to need and the depth images do not is dropped again.
        step = solution(free)[0]
        needless = (
            free
            & np.isfinite(self._least)
            & (abs(values + step) < np.maximum(self._least, ANGLE_BOUND * np.sqrt(np.diag(solution(free)[1]))))
        )
        gradient += hessian @ (values * needless)
        free = free & ~needless
        free = free | (np.arange(bundle.size) == max(needs, key=needs.__getitem__, default=0))
        small = np.isfinite(self._least) & ~free & (np.arange(bundle.size) != bundle.lag)
        unknown = (free | small) & (np.arange(bundle.size) != bundle.scale)
        covariance = solution(unknown, small / _SMALL_OFFSET**2)[1]
        return bundle.advance(shared, solution(free)[0] - values * needless), free, covariance[:6, :6], scale


def _distinct_poses(views: list[View]) -> int:
    shapes: list[Array] = []
    for view in views:
        if all(abs(view.alone.fit.keypoints - shape).max() > _DISTINCT for shape in shapes):
            shapes.append(view.alone.fit.keypoints)
    return len(shapes)
