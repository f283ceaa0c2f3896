"""What is known of a track at one image, and how well."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation import uncertainty
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.uncertainty import Bounds, Observable
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.track import CameraMemory, Track

MAX_BOUND, MAX_ANGLE_BOUND = 0.05, np.radians(12)
"""A position or an angle whose 95% bound is larger, in metres or radians, is not known."""
MAX_FIT_BOUND = 0.028
"""Nor is a position whose bound is larger than this without the camera's bias. Such a fit is often far off."""


class Assessment(NamedTuple):
    """Masks and bounds for the keypoints, the links and the joints."""

    memory: CameraMemory
    covariance: Array
    bounds: Bounds
    sound: Array
    """The links that do not hang from one through which the camera sees."""
    keypoints: Array
    origins: Array
    """The published keypoints, and the links' origins, that are known."""
    observable: Observable
    anchored: Array
    """The joints that have an encoder; or that sit on a body whose place is roughly known, and move a known keypoint
    or none."""

    @property
    def fit(self) -> Fit:
        return self.memory.fit


def assess(track: Track, camera: int, earlier: Assessment | None = None) -> Assessment:
    """What was observable in the `earlier` image stays so for as long as it is followed closely."""
    memory = track.cameras[camera]
    fit, robot = memory.fit, memory.fit.fitter.robot
    covariance = uncertainty.given_scale(track.belief.state_covariance(), fit.fitter.space.bias(camera))
    bounds = uncertainty.bounds(fit, covariance)
    observable = uncertainty.observable(fit, memory.check.skeleton(fit))
    if earlier:
        observable.keypoints[earlier.observable.keypoints & (bounds.keypoints < MAX_FIT_BOUND) & fit.in_view] = True
        observable.orientations[earlier.observable.orientations & (bounds.orientations < MAX_ANGLE_BOUND / 2)] = True
        observable.joints[earlier.observable.joints & (bounds.joints < MAX_ANGLE_BOUND / 2)] = True
    bounds = reduce(Bounds.widened, (rival.doubt for rival in track.rivals), bounds)
    sound = ~(robot.kinematics.below @ (fit.contradicted & robot.kinematics.moves.any(1)))
    keypoint_links, count = robot.keypoint_links, len(robot.names)
    supplied, given = fit.problem.supplied, uncertainty.given_links(fit)
    # A supplied camera pose fixes the distance, whatever the depth's scale.
    scale_error = memory.scale.error(not supplied.nominal_scale) if supplied.camera_from_base is None else 0.0
    bias = fit.fitter.errors.bias_bound(fit.distance, fit.noise.patch, scale_error)
    limit = min(MAX_FIT_BOUND, np.sqrt(max(MAX_BOUND**2 - bias**2, 0)))
    origins = sound & (given | (bounds.origins < limit))
    known = (sound[keypoint_links] & observable.keypoints & (given[keypoint_links] | (bounds.keypoints < limit)))[
        :count
    ]
    origins[keypoint_links[:count][~known & (keypoint_links[:count] > 0)]] = False
    bounds = bounds._replace(keypoints=np.hypot(bounds.keypoints, bias), origins=np.hypot(bounds.origins, bias))
    placed = bounds.origins[fit.fitter.before[robot.kinematics.variable_link]] < 2 * MAX_BOUND
    anchored = supplied.has_encoder | (placed & ((robot.shifts @ known) | ~robot.shaping))
    return Assessment(memory, covariance, bounds, sound, known, origins, observable, anchored)
