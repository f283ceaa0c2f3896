"""The signs in one image that a fit is less exact than its covariance says. The error model gives their weights."""

import numpy as np
from numba import njit

from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.support import CLOSE, HIDDEN, MATCHED, ON_EDGE, OUTLINE, SEEN_THROUGH, SLIVER, UNSEEN
from dspdh_ros.geometry import Array

SIGNS = (
    "constant",
    "seen_through",
    "unmatched",
    "loose",
    "off_edge",
    "small",
    "faint",
    "log_outline_noise",
    "grain",
)
"""After the constant come four shares of the nearby surface and outline, how small the matched part is, and how far
the network's nearest peak falls short of 1. The last two describe the camera: how ragged its edges are, and the share
of its noise that averages out over a patch."""
_USUAL_OUTLINE_NOISE = 0.005


def signs(fit: Fit, heights: Array) -> tuple[Array, Array]:
    """A row of `SIGNS` for each keypoint, and one for each link, given the network's latest peak heights."""
    fitter, noise, supplied = fit.fitter, fit.noise, fit.problem.supplied
    faint = np.zeros(len(fitter.neighbourhoods))
    if heights.any():
        faint = 1 - heights[fitter.nearest_judged]
    if supplied.has_encoder.any():
        # The network has no part in placing what the encoders place.
        faint *= np.append(~fit.measured[fitter.robot.keypoint_links], ~fit.measured)
    of_camera = np.log(noise.outline / _USUAL_OUTLINE_NOISE), 1 - min(noise.patch / noise.surface, 1.0)
    rows = _rows(fitter.neighbourhoods @ fit.tally, faint, *of_camera)
    return rows[: len(heights)], rows[len(heights) :]


@njit(cache=True)
def _rows(tallies: Array, faint: Array, log_outline_noise: float, grain: float) -> Array:
    rows = np.empty((len(tallies), len(SIGNS)))
    for n, tally in enumerate(tallies):
        matched, seen_through = tally[MATCHED], tally[SEEN_THROUGH]
        rows[n, 0] = 1.0
        rows[n, 1] = seen_through / (matched + seen_through + SLIVER)
        rows[n, 2] = 1 - matched / (matched + tally[HIDDEN] + seen_through + tally[UNSEEN] + SLIVER)
        rows[n, 3] = 1 - tally[CLOSE] / (matched + SLIVER)
        rows[n, 4] = (tally[OUTLINE] - tally[ON_EDGE]) / (tally[OUTLINE] + SLIVER)
        rows[n, 5] = 1 / np.sqrt(matched + 1)
        rows[n, 6], rows[n, 7], rows[n, 8] = faint[n], log_outline_noise, grain
    return rows
