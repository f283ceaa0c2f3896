"""Whether a fit is the robot, and whether each of its links is where it belongs."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.support import MATCHED, SEEN_THROUGH
from dspdh_ros.geometry import Array

TO_FIND, CERTAIN = 1.5, 5.0
"""The log-odds that are needed to accept a robot out of nowhere, and those at which nothing else is tried."""
_SEEN_KEYPOINT = 0.02
"""The spread, in metres, with which the image fixes a published keypoint on a link that it supports."""
SURE, _ELSEWHERE = 0.6, (0.7, 1.6)
"""The peak height above which the network is sure of a keypoint, and the losses above which that is not where the fit
has it: if the image shows nothing there, and if it does."""
_CONFIRMS = 0.4, 0.05
"""The height that a peak needs to confirm a keypoint, and the metres within which it must lie."""
_STRAY = 0.01, 4.0
"""The share of a robot's surface that the camera may see through, at its rim, although the shape is right: the least,
and that per metre of the camera's noise or of a pixel's width. Time of flight mixes the outermost pixel of a link
with what lies behind it."""


class Check(NamedTuple):
    """What the network last said of a fit. It stands until the network runs again."""

    stamp: float
    agreement: float
    points: Array
    heights: Array
    weights: Array
    """The inverse variance with which each keypoint confirmed the fit."""
    seen: Array
    """The keypoints that the depth image showed."""
    matched_shares: Array
    contradicted: Array
    """Of each link, at that time."""

    @classmethod
    def of(cls, fit: Fit, stamp: float) -> "Check":
        found = fit.problem.keypoints
        assert found
        keypoints = found.points, found.heights, np.exp(-fit.losses) / found.spreads**2, fit.seen_keypoints
        return cls(stamp, fit.agreement, *keypoints, fit.matched_shares, fit.contradicted)

    def confirms(self, fit: Fit) -> Array:
        """The keypoints that the network found where this fit, or a later one, has them."""
        height, reach = _CONFIRMS
        return np.asarray((self.heights > height) & (np.linalg.norm(self.points - fit.keypoints, axis=1) < reach))

    def skeleton(self, fit: Fit) -> Array:
        """What the keypoints alone say of the base and the joints of this fit or a later one, as an information matrix.

        The depth image vouches for the keypoints on the links that it supports.
        """
        published = np.arange(len(self.weights)) < len(fit.fitter.robot.names)
        seen = published & fit.seen_keypoints
        weights, jacobians = np.maximum(self.weights, seen / _SEEN_KEYPOINT**2), fit.jacobians.keypoints
        rows = (jacobians * np.sqrt(weights)[:, None, None]).reshape(-1, jacobians.shape[-1])
        return rows.T @ rows + np.eye(rows.shape[1])

    def is_outdated_by(self, fit: Fit) -> bool:
        """Whether a link has since lost its support: it is contradicted, or far less of it is matched. Or whether
        a keypoint that the network was not sure of has come into sight."""
        faded = (fit.matched_shares < 0.5 * self.matched_shares) & ~fit.given
        appeared = (fit.seen_keypoints & ~self.seen & (self.heights < SURE))[fit.fitter.judged]
        return bool((faded | (fit.contradicted & ~self.contradicted)).any() or appeared.any())


def evidence(fit: Fit, agreement: float) -> float:
    """The log-odds that a fit is the robot, given the network's latest `agreement` with it.

    A look-alike seldom has the shape that the encoders dictate, so with them the depth image can vouch by itself.
    """
    robot, errors, features = fit.fitter.robot, fit.fitter.errors, fit.features(agreement)
    log_odds, unmeasured = errors.log_odds(features), (robot.shaping & ~fit.problem.supplied.has_encoder).sum()
    if unmeasured <= robot.shaping.sum() // 4:
        log_odds = max(log_odds, errors.log_odds(features, posed=True))
    if not unmeasured and fit.problem.supplied.camera_from_base is not None and not fit.refuted:
        return max(log_odds, CERTAIN - 1)  # the pose needs no image, so it stands unless the image refutes it
    return log_odds


def is_poor(fit: Fit) -> bool:
    """Whether the image shows another shape: the camera sees through more of it than its own noise accounts for."""
    least, per_metre = _STRAY
    share = fit.total[SEEN_THROUGH] / (fit.total[MATCHED] + 1)
    return bool(share > least and share > per_metre * max(min(fit.noise.patch, fit.sensor_noise), fit.pixel_size))


def misplaced_links(fit: Fit) -> Array:
    """Those that the camera sees through, or whose keypoint the network is sure of elsewhere.

    A peak elsewhere is the network's mistake where the image shows the link or the next one beyond doubt, and so is
    one for a hidden base, which all the other links hold in place.
    """
    misplaced, found = fit.contradicted.copy(), fit.problem.keypoints
    if found:
        beyond_doubt = fit.beyond_doubt.copy()
        beyond_doubt[fit.fitter.before[beyond_doubt]] = True
        elsewhere = (found.heights > SURE) & (fit.losses > np.take(_ELSEWHERE, fit.seen_keypoints * 1))
        carriers = fit.fitter.keypoint_carriers[fit.fitter.judged][elsewhere[fit.fitter.judged]]
        misplaced[carriers] |= ~beyond_doubt[carriers] & (carriers > 0)
    return misplaced
