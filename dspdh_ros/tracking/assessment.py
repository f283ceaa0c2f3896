"""What is known of a track at one image, and how well."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation import uncertainty
from dspdh_ros.estimation.error_model import POINT_BOUND
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.support import MATCHED
from dspdh_ros.estimation.uncertainty import Bounds, Observable
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.track import CameraMemory, Track

MAX_BOUND, MAX_ANGLE_BOUND = 0.05, np.radians(12)
"""A position or an angle whose 95% bound is larger, in metres or radians, is not known."""
MAX_FIT_BOUND = 0.028
"""Metres. What is bounded more tightly than this, without the camera's bias, counts as closely followed."""
_MAX_INFERRED_BOUND = 0.02
"""The limit, in place of the error model's, for a keypoint whose body the image does not show. Its errors have
longer tails, since it rests on the turn of a nearly round link or on the network's guess."""
_MAIN_PART = 0.75
"""The share of the matched surface with which a part of the robot stands by itself, whatever the links above it do."""


class Assessment(NamedTuple):
    """Masks and bounds for the keypoints, the links and the joints."""

    memory: CameraMemory
    covariance: Array
    bounds: Bounds
    sound: Array
    """See `sound_links`."""
    keypoints: Array
    origins: Array
    """The published keypoints, and the links' origins, that are known."""
    observable: Observable
    anchored: Array
    """The joints that have an encoder; or that sit on a body whose place is roughly known, and move a known keypoint
    or none."""
    lost: Array
    """The keypoints whose place has been unknown, until the network confirms them or their body is seen beyond doubt.
    A weaker match may be anything that is near: a person, or another part of the robot."""

    @property
    def fit(self) -> Fit:
        return self.memory.fit


def assess(track: Track, camera: int, earlier: Assessment | None = None) -> Assessment:
    """What was observable in the `earlier` image stays so for as long as it is followed closely."""
    memory = track.cameras[camera]
    fit, robot = memory.fit, memory.fit.fitter.robot
    covariance = uncertainty.given_scale(track.belief.state_covariance(), fit.fitter.space.bias(camera))
    bounds = uncertainty.bounds(fit, covariance, memory.check.heights)
    observable = uncertainty.observable(fit, memory.check.skeleton(fit))
    if earlier:
        observable.keypoints[earlier.observable.keypoints & (bounds.keypoints < MAX_FIT_BOUND) & fit.in_view] = True
        observable.orientations[earlier.observable.orientations & (bounds.orientations < MAX_ANGLE_BOUND / 2)] = True
        observable.joints[earlier.observable.joints & (bounds.joints < MAX_ANGLE_BOUND / 2)] = True
    lost = _lost(memory, covariance, earlier)
    bounds = reduce(Bounds.widened, (rival.doubt for rival in track.rivals), bounds)
    sound, keypoint_links, count = sound_links(fit), robot.keypoint_links, len(robot.names)
    supplied, given = fit.problem.supplied, fit.given
    # A supplied camera pose fixes the distance, whatever the depth's scale.
    scale_error = (
        memory.scale.error(not supplied.nominal_scale, wary=True) if supplied.camera_from_base is None else 0.0
    )
    bias = fit.fitter.errors.bias_bound(fit.distance, fit.noise.patch, scale_error)
    limit = min(fit.fitter.errors.fit_limit, np.sqrt(max(MAX_BOUND**2 - bias**2, 0)))
    origins = sound & (given | (bounds.origins < limit))
    # A keypoint on a joint's axis is in place if the link beyond that joint is.
    placed = (sound[keypoint_links] | sound[fit.fitter.outermost_tied]) & observable.keypoints & ~lost
    shown = fit.seen_keypoints | fit.supported[fit.fitter.keypoint_carriers] | fit.measured[keypoint_links]
    limits = np.where(shown, limit, min(limit, _MAX_INFERRED_BOUND))
    known = (placed & (given[keypoint_links] | (bounds.keypoints < limits)))[:count]
    origins[keypoint_links[:count][~known & (keypoint_links[:count] > 0)]] = False
    bounds = bounds._replace(keypoints=np.hypot(bounds.keypoints, bias), origins=np.hypot(bounds.origins, bias))
    parents = fit.fitter.before[robot.kinematics.variable_link]
    on_placed_body = (bounds.origins[parents] < 2 * MAX_BOUND) & sound[parents] & ~fit.contradicted[parents]
    anchored = supplied.has_encoder | (on_placed_body & ((robot.shifts @ known) | ~robot.shaping))
    return Assessment(memory, covariance, bounds, sound, known, origins, observable, anchored, lost)


def sound_links(fit: Fit) -> Array:
    """The links that no contradiction puts in doubt.

    The moving links through which the camera sees cut the robot into parts, and only one of those is believed. It is
    the base's part, unless another one holds most of the matched surface, as it does where an arm hides its own base.
    """
    kinematics = fit.fitter.robot.kinematics
    cuts = fit.contradicted & (kinematics.carrier > 0)
    if not cuts.any():
        return ~cuts
    parts, intact = (kinematics.below * cuts * np.arange(len(cuts))).max(1), ~cuts[kinematics.carrier]
    areas = np.bincount(parts, fit.tally[:, MATCHED] * intact)
    main = areas.argmax() if areas.max() > _MAIN_PART * fit.total[MATCHED] else 0
    return np.asarray(intact & (parts == main))


def _lost(memory: CameraMemory, covariance: Array, earlier: Assessment | None) -> Array:
    """See `Assessment.lost`. A keypoint that the network does not give goes with the nearest one that it does."""
    fit, fitter = memory.fit, memory.fit.fitter
    unknown = POINT_BOUND * uncertainty.spread(fit.jacobians.keypoints, covariance) > MAX_BOUND
    if earlier is None or not earlier.lost.any():
        return unknown
    confirmed = memory.check.confirms(fit)[fitter.nearest_judged[: len(unknown)]]
    return np.asarray(unknown | (earlier.lost & ~confirmed & ~fit.beyond_doubt[fitter.keypoint_carriers]))
