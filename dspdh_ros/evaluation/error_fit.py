"""Fitting an error model to simulated trials."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from tqdm import tqdm

from dspdh_ros.errors import ModelError
from dspdh_ros.estimation.caution import SIGNS
from dspdh_ros.estimation.error_model import ANGLE_BOUND, POINT_BOUND, ErrorModel
from dspdh_ros.estimation.state import SCALE
from dspdh_ros.estimation.uncertainty import ANGLE_FLOOR, given_scale, spread
from dspdh_ros.evaluation.error_trials import Trials, TrueFit, run_trials
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import ERROR_MODEL, ModelFolder, open_folder
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import Runtime, open_runtime
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.keypoints import Survey, choose_keypoints
from dspdh_ros.simulation.invented import invent_arm
from dspdh_ros.tracking.assessment import MAX_ANGLE_BOUND, MAX_BOUND, MAX_FIT_BOUND
from dspdh_ros.tracking.verification import TO_FIND

_GUESS = ErrorModel(
    keypoint_spread=[0.005, 0.06, 1.0],
    verification={"constant": -5.0, "agreement": 10.0, "seen_through": -10.0, "on_edge": 5.0},
    posed_verification={"constant": -3.0, "seen_through": -10.0, "on_edge": 10.0},
    depth_trust=0.5,
    keypoint_trust=0.5,
    bias=[0.003, 0.01, 1.0],
    point_weights=dict.fromkeys(SIGNS, 0.0),
    angle_weights=dict.fromkeys(SIGNS, 0.0),
    fit_limit=MAX_FIT_BOUND,
    scale_caution=2.0,
    usual_scale=[0.005, 1.0],
    source="",
)
"""Where the fit starts. The trials depend a little on the error model, so a short round comes before the real one."""
_COVERAGE = 0.965
"""The share of errors that the bounds are fitted to hold, so that 95% holds for each kind of camera."""
_FALSE_POSE_COST = 2.0
"""The weight of a wrong fit against a right one. With `TO_FIND`, a fit is accepted at odds of nine to one."""
_TRAINED, _DESCRIBED, _INVENTED = ("baxter", "xarm7"), ("panda", "ur5"), 12
"""The robots that a model must not take for its own, and how many invented arms join them."""
_TRUSTS = (0.125, 0.25, 0.5, 1.0)
_CAUTIONS = [(-2.0, 2.0)] + [(0.0, 8.0)] * (len(SIGNS) - 2) + [(-2.0, 0.0)]
"""The range of each sign's weight. A sign of trouble never narrows a bound, whatever a few trials suggest."""
_LIKE_TRUSTS = ("constant", "faint", "log_outline_noise", "grain")
"""The signs that could stand in for the trusts. They have no weight while those are chosen."""
_GROSS_RISK = 0.03
"""The chance of an error over `MAX_BOUND` that is accepted for the least certain position that is reported."""
_RIDGE = 1.0
_FEWEST = 20
_UPPER_QUARTILE = 2.03
"""Of the length of a vector of three standard normal numbers."""


def write_error_model(name: str, frames: int, seed: int, device: str = "auto", threads: int = 0) -> str:
    """Fit the error model of a model folder, store it there, and say how well it does."""
    folder = open_folder(name)
    errors = fit_error_model(folder, open_runtime(folder, device, threads, int8=False), frames, seed)
    command = f"dspdh fit {folder.folder.resolve().name} --frames {frames} --seed {seed}"
    replace(errors, source=f"`{command}`, on simulated frames. {errors.source}").save(folder.folder / ERROR_MODEL)
    return f"Wrote {folder.folder / ERROR_MODEL}. {errors.source}"


def cast(folder: ModelFolder, seed: int) -> tuple[list[Model], list[Robot]]:
    """The models that are tried, and the robots that are shown in their places."""
    rng = np.random.default_rng([seed, 2**43])
    real = [open_folder(name).robot for name in _TRAINED] + [load_robot(name) for name in _DESCRIBED]
    invented = [invent_arm(rng) for _ in range(_INVENTED)]
    invented = [
        replace(arm, keypoints=tuple(choose_keypoints(Survey(arm.kinematics, arm.surface)))) for arm in invented
    ]
    others = 2 * list(filter(None, real)) + invented
    if folder.robot:
        return [Model.load(folder.folder)], others
    models = {robot: Model.of(robot, folder) for robot in others}
    return [models[robot] for robot in others if models[robot].channels], others


def fit_error_model(folder: ModelFolder, runtime: Runtime, frames: int, seed: int) -> ErrorModel:
    """Raises `ModelError` if the network finds the robot too seldom for there to be anything to fit."""
    errors, (models, others) = _GUESS, cast(folder, seed)
    with tqdm(total=frames + frames // 5, unit="frame", disable=None) as bar:
        for round_, count in enumerate((frames // 5, frames)):
            trials, trust = Trials(), errors.depth_trust
            for _ in islice(run_trials(models, errors, runtime, others, 2 * seed + round_, trials), count):
                bar.update()
            if (
                min(len(trials.fits), len(trials.posed_verdicts), sum(not right for _, right in trials.verdicts))
                >= _FEWEST
            ):
                errors = fitted(trials, errors)
            elif round_:
                raise ModelError(
                    f"{frames} frames gave {len(trials.fits)} right fits of {len(trials.verdicts)}, and {_FEWEST} "
                    "right and wrong ones are needed: use more frames, or train the network for longer"
                )
    # The trials measured the depth scale's spread at the trust that they ran with, and that spread must not change.
    return replace(errors, scale_caution=round(errors.scale_caution * (errors.depth_trust / trust) ** 0.5, 3))


def fitted(trials: Trials, before: ErrorModel) -> ErrorModel:
    """The error model of trials that ran with `before`, with a `source` that says how well it does on them."""
    errors = replace(before, keypoint_spread=_keypoint_spread(trials), verification=_verification(trials.verdicts))
    errors = replace(errors, posed_verification=_verification(trials.posed_verdicts))
    errors = replace(
        errors,
        scale_caution=round(before.scale_caution * _scale_misfit(trials.fits), 3),
        usual_scale=_usual_scale(trials.fits),
    )
    errors, coverage = _bounds(trials.fits, errors)
    accepted, right = np.array([(errors.log_odds(features) > TO_FIND, right) for features, right in trials.verdicts]).T
    summary = (
        f"It accepts {accepted[right].sum()} of {right.sum()} right fits and {accepted[~right].sum()} of "
        f"{(~right).sum()} wrong ones, and its bounds hold {coverage:.1%} of the keypoints' errors."
    )
    return replace(errors, source=summary)


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def _quantile_fit(
    bound: Callable[[Array], Array],
    errors: Array,
    share: float,
    start: list[float],
    limits: Sequence[tuple[float, float]],
) -> tuple[Array, float]:
    """The parameters that put that share of the errors under the bounds, and the pinball loss of the logarithms."""
    logarithms = np.log(errors + 1e-5)

    def loss(parameters: Array) -> float:
        excess = logarithms - np.log(bound(parameters))
        return float(np.mean(0.03 * np.logaddexp(0, excess / 0.03) - (1 - share) * excess))

    result = minimize(loss, start, method="L-BFGS-B", bounds=limits, options={"ftol": 1e-11})
    return result.x, result.fun


def _keypoint_spread(trials: Trials) -> list[float]:
    """By the 75th percentile, since the robust loss deals with the tail beyond it."""
    heights, errors = np.array([peak for peak in trials.peaks if peak[0] > 0.25]).T
    units, limits = np.array([0.01, 0.1, 1.0]), [(0.1, 5.0), (0.0, 5.0), (0.5, 3.0)]

    def bound(x: Array) -> Array:
        return _UPPER_QUARTILE * replace(_GUESS, keypoint_spread=list(x * units)).spreads(heights)

    return _rounded(_quantile_fit(bound, errors, 0.75, [0.5, 0.6, 1.0], limits)[0] * units)


def _verification(verdicts: list[tuple[dict[str, float], bool]]) -> dict[str, float]:
    """Logistic regression with a light ridge, on standardised features."""
    names = list(verdicts[0][0])
    features, right = (
        np.array([list(f.values()) for f, _ in verdicts]),
        np.array([r for _, r in verdicts]),
    )
    middle, sizes = np.append(0, features[:, 1:].mean(0)), np.append(1, features[:, 1:].std(0) + 1e-6)
    rows, weights = (features - middle) / sizes, np.where(right, 1, _FALSE_POSE_COST)

    def loss(x: Array) -> tuple[float, Array]:
        odds = rows @ x
        value = weights @ np.logaddexp(0, np.where(right, -odds, odds)) + 0.5 * _RIDGE * x[1:] @ x[1:]
        return value, (weights * (expit(odds) - right)) @ rows + _RIDGE * np.append(0, x[1:])

    x = minimize(loss, np.zeros(len(names)), jac=True).x / sizes
    x[0] -= x @ middle
    return dict(zip(names, _rounded(x), strict=True))


def _scale_misfit(fits: list[TrueFit]) -> float:
    """By what factor the scale's errors exceed its spread, far out in the tail where a false correction comes from."""
    ratios = [abs(fit.scale.mean - fit.true_scale) / fit.scale.spread for fit in fits if fit.scale.spread < 0.015]
    return round(float(np.quantile(ratios, 0.99) / 2.58), 3) if len(ratios) >= _FEWEST else 1.0


def _usual_scale(fits: list[TrueFit]) -> list[float]:
    """By the 68th percentile, which the few cameras with a wrong scale hardly move."""
    noises, scales, units = (
        np.array([fit.noise for fit in fits]),
        np.abs([fit.true_scale for fit in fits]),
        np.array([0.01, 1]),
    )

    def usual(x: Array) -> Array:
        return replace(_GUESS, usual_scale=list(x * units)).scale_spread(noises)

    return _rounded(_quantile_fit(usual, scales, 0.68, [0.5, 1.0], [(0.05, 1.5), (0.0, 2.0)])[0] * units)


def _bounds(fits: list[TrueFit], errors: ErrorModel) -> tuple[ErrorModel, float]:
    """The trusts by a search on a grid, and for each pair of them the floors and cautions by quantile regression."""
    # Only what may be reported matters, and the selection must not change with the parameters.
    points, angles = _spreads(fits, 0.5, 0.5)
    point_errors, angle_errors = (
        np.concatenate([getattr(f, name) for f in fits]) for name in ("point_errors", "angle_errors")
    )
    shown, turned = (
        (points < MAX_FIT_BOUND) & np.isfinite(point_errors),
        (angles < MAX_ANGLE_BOUND) & np.isfinite(angle_errors),
    )
    point_features, angle_features = (
        np.vstack([f.point_features for f in fits])[shown],
        np.vstack([f.angle_features for f in fits])[turned],
    )
    by_fit = [(f.distance, f.noise, f.scale.error(not f.nominal_scale)) for f in fits]
    distance, noise, scale_error = np.repeat(by_fit, [len(f.point_errors) for f in fits], 0)[shown].T
    units, limits = np.array([0.001, 0.01, 1.0]), [(1.0, 10.0), (0.1, 10.0), (0.5, 3.0)]

    def bound(points: Array, x: Array) -> Array:
        bias = replace(errors, bias=list(x[:3] * units)).bias_bound(distance, noise, scale_error)
        return np.hypot(points * np.exp(point_features @ x[3:]), bias)

    def point_fit(points: Array, cautions: list[tuple[float, float]]) -> tuple[Array, float]:
        start = [3, 1, 1.5, *no_caution]
        return _quantile_fit(partial(bound, points), point_errors[shown], _COVERAGE, start, limits + cautions)

    no_caution = [0.0] * len(SIGNS)
    held = [(0.0, 0.0) if sign in _LIKE_TRUSTS else span for sign, span in zip(SIGNS, _CAUTIONS, strict=True)]
    trusts = min(product(_TRUSTS, _TRUSTS), key=lambda pair: point_fit(_spreads(fits, *pair)[0][shown], held)[1])
    points, angles = _spreads(fits, *trusts)
    x, _ = point_fit(points[shown], _CAUTIONS)
    stated, unbiased = bound(points[shown], x), points[shown] * np.exp(point_features @ x[3:])
    reportable, coverage = stated < MAX_BOUND, float((stated > point_errors[shown]).mean())

    def angle_bound(caution: Array) -> Array:
        return np.hypot(angles[turned] * np.exp(angle_features @ caution), ANGLE_FLOOR)

    caution, _ = _quantile_fit(angle_bound, angle_errors[turned], _COVERAGE, no_caution, _CAUTIONS)
    return replace(
        errors,
        depth_trust=trusts[0],
        keypoint_trust=trusts[1],
        bias=_rounded(x[:3] * units),
        fit_limit=_fit_limit(unbiased[reportable], point_errors[shown][reportable]),
        point_weights=dict(zip(SIGNS, _rounded(x[3:]), strict=True)),
        angle_weights=dict(zip(SIGNS, _rounded(caution), strict=True)),
    ), coverage


def _fit_limit(bounds: Array, errors: Array) -> float:
    """The bound at which a gross error has the chance `_GROSS_RISK`, by logistic regression on its logarithm.

    Gross errors are few and come in clusters, so the result is kept between half and 70% of `MAX_BOUND`.
    """
    logarithms, direction = np.log(bounds / MAX_BOUND + 1e-6), np.where(errors > MAX_BOUND, -1, 1)

    def loss(x: Array) -> float:
        log_limit, slope = x
        return float(np.logaddexp(0, direction * (logit(_GROSS_RISK) + slope * (logarithms - log_limit))).sum())

    log_limit, _ = minimize(loss, [-0.5, 2.0], bounds=[np.log((0.5, 0.7)), (1.0, 6.0)]).x
    return round(float(MAX_BOUND * np.exp(log_limit)), 4)


def _spreads(fits: list[TrueFit], depth_trust: float, keypoint_trust: float) -> tuple[Array, Array]:
    """The covariances' own bounds of all keypoints, and of all joints."""
    points, angles = [], []
    for fit in fits:
        information = depth_trust * fit.depth_information + keypoint_trust * fit.keypoint_information
        covariance = np.linalg.inv(information + fit.supplied_information + np.eye(len(information)))
        covariance = given_scale(covariance, fit.jacobians.shape[-1] + SCALE)
        points.append(POINT_BOUND * spread(fit.jacobians, covariance))
        angles.append(ANGLE_BOUND * np.sqrt(np.diag(covariance)[6 : fit.jacobians.shape[-1]]))
    return np.concatenate(points), np.concatenate(angles)
