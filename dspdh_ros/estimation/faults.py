"""Which of the things that a user supplies are wrong: intrinsics, depth, encoders, stamps and camera poses.

Each has a heavy-tailed prior, a mixture of three Gaussians: it is sound, mildly wrong or grossly wrong. A hypothesis
gives each one such a level. The filter is linear and holds the widest Gaussian, so a hypothesis only adds information
to it, and its probability follows in closed form.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.belief import Variables
from dspdh_ros.estimation.state import FOCAL, OFFSET, SCALE
from dspdh_ros.geometry import Array

SOUND, MILD, GROSS = range(3)
LENS = {SCALE: (1e-6, 0.7, 0.08), OFFSET: (1e-6, 0.6, 0.02), FOCAL: (0.001, 0.0, 0.15)}
"""The spread of a sound bias, what each metre of the camera's noise adds to it, and the probability of a wrong one.
Drivers' default intrinsics are often some per cent off, and a camera's depth seldom is.

A sound scale or focal length is taken as exact, and its spread only keeps a small misfit from passing for a fault.
Otherwise every error in the robot's apparent size would shift the whole robot."""
_POSE_SPREADS, _POSE_SPREADS_PER_NOISE = np.repeat([np.radians(0.3), 0.003], 3), 0.8
"""The same for a sound camera pose, at the base."""
_MILD_POSE_SPREADS, _WRONG_POSE = np.repeat([np.radians(1), 0.025], 3), (0.06, 0.02)
"""Those of a mildly wrong pose, as a poor hand-eye calibration gives, and the probabilities of that and of worse."""
_ENCODER_SPREADS = np.radians([0.2, 5.0])
"""Of the offset of a sound encoder, and of one that was zeroed by eye."""
_WRONG_ENCODER, _WRONG_ENCODERS = 0.005, 0.02
"""The probability of either fault of one encoder, and of all together: hobby servos, or another unit."""
_DESK_ARM, _HOBBY_SERVOS = 0.6, 0.3
"""The metres of links under which an arm is often built from those, and the probability that they are then off."""
_LAG_SPREAD, _WRONG_LAG = 0.003, 0.05
_MOST_STEPS, _WINDOW = 10, 4.0
"""The search for hypotheses goes on from at most so many, which lie within these log-odds of the best."""


class Suspects(NamedTuple):
    """The filter's variables that are near a known value if all is sound. The tables have a row for every variable."""

    indices: Array
    starts: Array
    """Where in `indices` each group begins that is sound or wrong as a whole, and then the end."""
    spreads: Array
    """(N, 3), by level."""
    per_noise: Array
    """(N, cameras): what each metre of a camera's noise adds to the sound spread."""
    log_odds: Array
    """(N, 3): the prior of each level against `SOUND`, in the row of each group's first variable."""
    is_encoder: Array
    is_exact: Array
    """A mask of the variables that are 0 if they are sound."""
    shared_odds: tuple[float, float, float]
    """The prior of each level that all the encoders may share."""


@lru_cache(maxsize=256)
def suspects_of(at: Variables, cameras: tuple[int, ...], posed: tuple[int, ...], has_encoder: bytes) -> Suspects:
    """For these cameras, those of them that have a supplied pose, and a mask of the joints that have an encoder."""
    spreads, log_odds = np.tile(at.spreads[:, None], 3), np.zeros((at.size, 3))
    per_noise, is_encoder, groups = np.zeros((at.size, len(at.bases))), np.zeros(at.size, bool), []
    is_exact = is_encoder.copy()
    for camera in cameras:
        for bias, (sound, growth, chance) in LENS.items():
            groups.append([index := at.biases[camera].start + bias])
            spreads[index, SOUND], per_noise[index, camera], is_exact[index] = sound, growth, bias != OFFSET
            log_odds[index, MILD:] = -np.inf, np.log(chance)
    for camera in posed:
        groups.append(pose := np.r_[at.bases[camera]].tolist())
        spreads[pose, :GROSS], per_noise[pose, camera] = (
            np.column_stack([_POSE_SPREADS, _MILD_POSE_SPREADS]),
            _POSE_SPREADS_PER_NOISE,
        )
        log_odds[pose[0], MILD:] = np.log(_WRONG_POSE)
    is_encoder[at.offsets] = np.frombuffer(has_encoder, bool)
    spreads[at.offsets, :GROSS] = np.outer(at.space.units, _ENCODER_SPREADS)
    groups += [[index] for index in np.flatnonzero(is_encoder).tolist()] + [[at.lag]] * bool(is_encoder.any())
    spreads[at.lag, SOUND], log_odds[at.lag, MILD:] = _LAG_SPREAD, (-np.inf, np.log(_WRONG_LAG))
    kinematics = at.space.kinematics
    is_small = (kinematics.below @ np.linalg.norm(kinematics.tree.origin[:, :3, 3], axis=1)).max() < _DESK_ARM
    shared = 0.0, math.log(_HOBBY_SERVOS if is_small else _WRONG_ENCODERS), math.log(_WRONG_ENCODERS)
    starts = np.cumsum([0, *map(len, groups)])
    return Suspects(np.concatenate(groups), starts, spreads, per_noise, log_odds, is_encoder, is_exact, shared)


@njit(cache=True)
def precisions_of(suspects: Suspects, noises: Array, steady: Array, weight: float) -> Array:
    """(N, 3): the information that each level adds to a belief, whose own prior is that of `GROSS`."""
    precisions, spreads = np.zeros(suspects.spreads.shape), suspects.spreads
    for n in suspects.indices:
        noise = 0.0
        for camera in range(len(noises)):
            noise += suspects.per_noise[n, camera] * noises[camera]
        for level in (SOUND, MILD):
            added = 1 / (spreads[n, level] ** 2 + (noise**2 if level == SOUND else 0.0)) - spreads[n, GROSS] ** -2
            precisions[n, level] = max(added, 0.0) / (weight if steady[n] else 1.0)
    return precisions


@njit(cache=True)
def weigh(
    suspects: Suspects, errors: Array, covariance: Array, precisions: Array, start: Array
) -> tuple[Array, Array, float]:
    """The likely hypotheses, best first: their levels (H, N) and probabilities, and the best one's cost.

    `errors` and `covariance` are the filter's, with the supplied values taken off. The search changes one group at a
    time. It starts from a sound robot, from the levels `start`, and from each fault of all the encoders. The cost is
    the prior's log-odds against the hypothesis, plus half its chi-squared.
    """
    indices, starts = suspects.indices, suspects.starts
    most, tried = 4 + 2 * _MOST_STEPS * len(starts), 4
    levels, weights, is_open = np.zeros((most, len(errors)), np.int64), np.full(most, -np.inf), np.ones(most, np.bool_)
    for n in indices:
        levels[1, n] = start[n] if suspects.log_odds[n, start[n]] > -np.inf else GROSS
        levels[2, n], levels[3, n] = MILD * suspects.is_encoder[n], GROSS * suspects.is_encoder[n]
    for step in range(_MOST_STEPS + 1):
        now = step
        if step >= 4:
            now, least = -1, weights.max() - _WINDOW
            for other in range(tried):
                if is_open[other] and weights[other] > least:
                    now, least = other, weights[other]
            if now < 0:
                break
        elif _is_among(levels[now], levels[:now], indices):
            continue
        # Of the encoders' common faults, only one that proves likely is searched from.
        is_open[now] = step == 2 or step == 3
        fit, _, mean, spread = _change(
            suspects, indices, errors, covariance, precisions, np.full_like(start, GROSS), levels[now]
        )
        weights[now] = fit + _prior(suspects, levels[now])
        for group in range(0 if is_open[now] else len(starts) - 1):
            members = indices[starts[group] : starts[group + 1]]
            for level in range(3):
                for n in indices:
                    levels[tried, n] = level if members[0] <= n <= members[-1] else levels[now, n]
                if suspects.log_odds[members[0], level] > -np.inf and not _is_among(
                    levels[tried], levels[:tried], indices
                ):
                    change = _change(suspects, members, mean, spread, precisions, levels[now], levels[tried])[0]
                    weights[tried], tried = fit + change + _prior(suspects, levels[tried]), tried + 1
    ranked, probabilities, best = np.empty((tried, len(errors)), np.int64), np.empty(tried), weights.max()
    for rank in range(tried):
        now = int(weights.argmax())
        for n in range(len(errors)):
            ranked[rank, n] = levels[now, n]
        probabilities[rank], weights[now] = math.exp(weights[now] - best), -np.inf
    square = _change(suspects, indices, errors, covariance, precisions, np.full_like(start, GROSS), ranked[0])[1]
    return ranked, probabilities / probabilities.sum(), 0.5 * square - _prior(suspects, ranked[0])


@njit(cache=True)
def _is_among(levels: Array, others: Array, indices: Array) -> bool:
    for other in range(len(others)):
        for n in indices:
            if others[other, n] != levels[n]:
                break
        else:
            return True
    return False


@njit(cache=True)
def _prior(suspects: Suspects, levels: Array) -> float:
    """The log-odds of a hypothesis. The encoders share one level, from which each may stray."""
    total, best = 0.0, -np.inf
    for n in suspects.indices:
        total += suspects.log_odds[n, levels[n]]
    for shared in range(3):
        odds = suspects.shared_odds[shared]
        for n in suspects.indices:
            odds += math.log(_WRONG_ENCODER) if suspects.is_encoder[n] and levels[n] != shared else 0.0
        best = max(best, odds)
    return total + best


@njit(cache=True)
def _change(
    suspects: Suspects, members: Array, errors: Array, covariance: Array, precisions: Array, old: Array, new: Array
) -> tuple[float, float, Array, Array]:
    """Take some variables from one hypothesis to another, one at a time.

    Returns the change in the log-likelihood, the chi-squared in it, and those variables' new errors and covariance.
    """
    mean, spread, column = errors.copy(), np.empty_like(covariance), np.empty(len(errors))
    for a in members:
        for b in members:
            spread[a, b] = covariance[a, b]
    volume = square = 0.0
    for n in members:
        before, after, widest = precisions[n, old[n]], precisions[n, new[n]], suspects.spreads[n, GROSS] ** 2
        factor = max(1 + (after - before) * spread[n, n], 1e-12)
        gain, error = (after - before) / factor, mean[n]
        volume += math.log((1 + after * widest) / (1 + before * widest) / factor)
        square += gain * error * error
        for a in members:
            column[a] = spread[n, a]
        for a in members:
            mean[a] -= gain * column[a] * error
            for b in members:
                spread[a, b] -= gain * column[a] * column[b]
    return 0.5 * (volume - square), square, mean, spread
