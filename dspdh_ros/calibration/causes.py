"""Which of a camera's faults explain the robot's shape.

The estimate is a Gaussian over twelve numbers: the corrections of log fx, log fy, cx / fx and cy / fy, of the depth's
scale and of its offset, and the turn and the move that they give the base. It was made as if all might be wrong. An
explanation takes some of them to be sound, and its probability follows by the Savage-Dickey ratio.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from dspdh_ros.estimation.faults import LENS
from dspdh_ros.estimation.state import FOCAL, OFFSET, SCALE
from dspdh_ros.geometry import Array

_ROWS = np.eye(6, 12)
_ROWS[:2, :2] = [[0.5, 0.5], [1.0, -1.0]]
"""The focal length, the aspect ratio, the principal point, the scale and the offset."""
_FAULTS, _FAULT_OF_ROW = np.array([LENS[FOCAL], LENS[FOCAL], LENS[SCALE], LENS[OFFSET]]), [0, 1, 1, 1, 2, 3]
"""The aspect ratio and the principal point are sound or wrong together."""


class Explanation(NamedTuple):
    """One choice of the faults that a camera has."""

    probability: float
    focal: float
    offset: float
    """What would correct the focal length's logarithm, and the depth in metres. Each is 0 if it is sound."""
    shift: Array
    shift_spreads: Array
    """The turn and the move that would correct the base's pose, and their standard deviations."""


def explanations(mean: Array, covariance: Array, prior_spreads: Array, noise: float) -> list[Explanation]:
    """All of them, the likeliest first. `noise` is the camera's, in metres over a patch."""
    least, per_noise, chances = _FAULTS.T
    variances = (least**2 + (per_noise * noise) ** 2)[_FAULT_OF_ROW]
    prior, cases = np.diag(np.r_[prior_spreads, np.zeros(6)] ** 2), []
    for wrong in map(np.array, product([False, True], repeat=len(_FAULTS))):
        sound = ~wrong[_FAULT_OF_ROW]
        values, spread, density = conditioned(mean, covariance, _ROWS[sound], variances[sound])
        log_odds = density - conditioned(0 * mean, prior, _ROWS[sound], variances[sound])[2] + np.log(chances) @ wrong
        focal, offset = (_ROWS @ values * ~sound)[[0, 5]].tolist()
        cases.append((log_odds, focal, offset, values[6:], np.sqrt(spread.diagonal()[6:])))
    cases.sort(key=lambda case: -case[0])
    return [Explanation(p, *case[1:]) for p, case in zip(softmax([case[0] for case in cases]), cases, strict=True)]


def conditioned(mean: Array, covariance: Array, rows: Array, variances: Array) -> tuple[Array, Array, float]:
    """A Gaussian after `rows @ x` is measured as 0 with these variances, and that measurement's log-likelihood."""
    errors, spread = rows @ mean, rows @ covariance @ rows.T + np.diag(variances)
    gain = np.linalg.solve(spread, rows @ covariance).T
    density = -0.5 * (errors @ np.linalg.solve(spread, errors) + np.linalg.slogdet(spread)[1])
    return mean - gain @ errors, covariance - gain @ rows @ covariance, float(density)
