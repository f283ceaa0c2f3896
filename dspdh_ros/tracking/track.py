"""What the tracker carries from one image to the next."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.depth_term import SCORE
from dspdh_ros.estimation.encoders import Encoders
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.noise import Noise
from dspdh_ros.estimation.posterior import Posterior
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.assessment import Assessment, assess
from dspdh_ros.tracking.modes import Rival


class Phase(Enum):
    """Only a confirmed track is reported."""

    TENTATIVE = auto()
    """Found on weak evidence, to which the next images must add."""
    CONFIRMED = auto()
    COASTING = auto()
    """Not seen in the latest image, and kept for a while in case the robot is only occluded."""


class Look(NamedTuple):
    """What one camera last showed of a track."""

    fit: Fit
    stamp: float
    checked: Fit
    checked_at: float
    """The latest fit for which the network ran, and its stamp."""
    noise: Noise
    """What the next fit is to assume."""

    @property
    def scores(self) -> Array:
        """Each body's. The network's word stands until it runs again."""
        return np.asarray(self.fit.tally[:, SCORE] + self.checked.keypoint_scores)

    @property
    def heights(self) -> Array:
        """The network's latest peaks."""
        return (self.checked.problem.keypoints or self.fit.fitter.nothing).heights


class Support(NamedTuple):
    """The log-odds that the images have given a track."""

    presence: float
    """That it is the robot."""
    sides: Array
    """That each of `evidence.Sides` is where the track has it: from the earlier images, and with the latest in full."""
    sides_now: Array
    unscanned: Array
    """A mask of the joints whose other positions have not been tried since they were last unknown."""
    has_moved: bool
    """Whether it was seen to move, before the track began or since."""
    first_seen: tuple[int, DepthImage] | None
    """The first camera and its image, until the robot has been followed to a place that was empty there."""


@dataclass(frozen=True, eq=False)
class Track:
    """One robot."""

    posterior: Posterior
    stamp: float
    """The time of the posterior, which is that of the last image in which the robot was seen."""
    camera: int
    """The camera of that image."""
    base: Array
    """`cell_from_base`, as that image and the pose of its camera give it."""
    looks: dict[int, Look]
    rivals: tuple[Rival, ...]
    support: Support
    encoders: Encoders
    phase: Phase
    at_rest_since: float
    """The stamp since which the base has not moved."""
    was_pulled: bool = False
    """Whether that image pulled the base away from its prediction."""

    @property
    def fit(self) -> Fit:
        return self.looks[self.camera].fit

    @cached_property
    def assessment(self) -> Assessment:
        """What is known of it in the frame of `camera`."""
        return self.assessed(self.posterior, self.camera)

    def assessed(self, posterior: Posterior, camera: int) -> Assessment:
        """The same in the frame of any camera that a posterior has."""
        return assess(self.fit, posterior, camera, self.rivals, self.support.sides_now, self.support.unscanned)

    def drift(self, seen: Assessment, stamp: float) -> Array:
        """What the joints' motion until another stamp adds to an assessment's bounds."""
        drift = self.posterior.belief.drift(abs(stamp - self.stamp))
        covariance = np.zeros((6 + len(drift),) * 2)
        covariance[6:, 6:] = drift
        return seen.results.bounds(seen.jacobians, covariance)

    def without(self, camera: int) -> "Track | None":
        """The track as if a camera had never seen it, or None if no other has."""
        if camera not in self.looks:
            return self
        looks = {index: look for index, look in self.looks.items() if index != camera}
        if not looks:
            return None
        posterior = self.posterior.with_belief(self.posterior.belief.without_camera(camera))
        return replace(self, posterior=posterior, looks=looks, camera=max(looks, key=lambda index: looks[index].stamp))

    def camera_from_base(self, camera: int) -> Array:
        """As one of the cameras in `looks` sees it."""
        return self.posterior.state(camera).base

    def poses(self, camera: int, stamp: float) -> Array:
        """Every link's pose in one of those cameras' frames, at a stamp near the track's."""
        at, state = self.posterior.belief.variables, self.posterior.state(camera)
        positions = state.positions + (stamp - self.stamp) * self.posterior.best[0][at.velocities]
        return at.space.kinematics.forward(positions, state.base)


def fixed_points(fit: Fit) -> Array:
    """(N, 3) in the optical frame: the base's origin, and the origins of the links on the first two joints.

    They hardly move, and tell where a robot stands even if a fit has its base wrong.
    """
    return np.asarray(fit.poses[[0, *fit.fitter.robot.kinematics.variable_link[:2]], :3, 3])
