"""What the tracker is given with each image, and what it carries from one image to the next."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.motion import Belief
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimation.scale import ScaleEstimate
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.gating import MANY_FAULTS
from dspdh_ros.tracking.hypotheses import Rival
from dspdh_ros.tracking.verification import Check, misplaced_links


@dataclass(frozen=True, eq=False)
class Observation:
    """One depth image of one of a cell's cameras."""

    image: DepthImage
    stamp: float
    offered: Supplied
    camera: int = 0
    camera_from_cell: Array = field(default_factory=lambda: np.eye(4))


class Phase(Enum):
    """Only a confirmed track is reported."""

    TENTATIVE = auto()
    """Found on weak evidence. It must be found again before it is confirmed."""
    CONFIRMED = auto()
    COASTING = auto()
    """Not verified in the latest image, and kept for a while in case the robot is only occluded."""


@dataclass(frozen=True, eq=False)
class CameraMemory:
    """What one camera last showed of a track."""

    fit: Fit
    stamp: float
    offered: Supplied
    """The encoders and the camera pose that came with the image. `fit.problem.supplied` is the part that was used."""
    check: Check
    scale: ScaleEstimate
    searched: float
    """The stamp of the last search."""
    tolerated_links: Array
    """A mask of the links that looked misplaced even after a search. A real robot may lack a cover that its
    description has."""
    faulty_encoders: Array
    """A mask of the rejected encoders that were singled out, and not left out along with all the others."""

    @property
    def is_checked(self) -> bool:
        """Whether the network ran on this very image."""
        return self.check.stamp == self.stamp

    @property
    def depth_scale(self) -> float:
        """The factor by which this camera's depth is corrected."""
        if self.fit.problem.supplied.nominal_scale:
            return 1.0
        space = self.fit.fitter.space
        return float(np.exp(self.fit.state.biases[space.bias(self.fit.problem.camera) - space.biases.start]))

    @property
    def rejected_encoders(self) -> Array:
        return self.offered.has_encoder & ~self.fit.problem.supplied.has_encoder

    @property
    def rejected_camera_pose(self) -> bool:
        return self.offered.camera_from_base is not None and self.fit.problem.supplied.camera_from_base is None

    def rejects_more_than(self, before: "CameraMemory | None") -> bool:
        """Whether a measurement has just been rejected."""
        if before is None:
            return False
        pose = self.rejected_camera_pose and not before.rejected_camera_pose
        return bool(pose or (self.rejected_encoders & ~before.rejected_encoders).any())

    def without_faulty(self, offered: Supplied) -> Supplied:
        """A later image's measurements, without the faulty encoders and without a rejected camera pose."""
        supplied = offered.without_encoders(self.faulty_encoders)
        return supplied.without_camera_pose() if self.rejected_camera_pose else supplied

    def believed(self, offered: Supplied) -> Supplied:
        """A later image's measurements, without those that stand rejected, and without a camera pose that is new."""
        supplied = offered.without_encoders(self.rejected_encoders)
        pose = None if self.fit.problem.supplied.camera_from_base is None else offered.camera_from_base
        return Supplied(supplied.encoders, pose, self.fit.problem.supplied.nominal_scale)


def faulty_encoders(fit: Fit, offered: Supplied, before: CameraMemory | None) -> Array:
    """`CameraMemory.faulty_encoders` after this fit."""
    rejected = offered.has_encoder & ~fit.problem.supplied.has_encoder
    new = rejected & ~before.rejected_encoders if before else rejected
    singled_out = new & (new.sum() < MANY_FAULTS)
    return np.asarray(singled_out | (rejected & before.faulty_encoders) if before else singled_out)


@dataclass(frozen=True, eq=False)
class Track:
    """One robot, in the cell's frame."""

    belief: Belief
    stamp: float
    """The time of the belief, which is that of the last image in which the robot was verified."""
    cameras: dict[int, CameraMemory]
    rivals: tuple[Rival, ...]
    evidence: float
    """The log-odds of verification, averaged over the last second or so."""
    phase: Phase
    first_seen: float
    at_rest_since: float
    """The stamp since which the base has not moved."""
    mirror_turn: int = 0
    """The number of routine comparisons with a mirror pose so far."""
    views: dict[int, Array] = field(default_factory=dict)
    """The 4x4 `camera_from_cell` of each camera that has seen this robot, as estimated from this robot alone."""


def with_views_refined(track: Track, observation: Observation) -> Track:
    """The track with its cameras' poses corrected by the errors that the filter's latest correction found."""
    views = {observation.camera: observation.camera_from_cell} | track.views
    belief = track.belief
    if belief.camera_errors is not None and len(belief.camera_errors):
        state, step = belief.state, np.zeros(belief.space.size)
        base_from_cell = np.linalg.inv(state.base)
        for camera, view in views.items():
            step[:6] = belief.camera_errors[camera]
            views[camera] = view @ belief.space.advance(state, step).base @ base_from_cell
    return replace(track, views=views)


def fixed_points(fit: Fit) -> Array:
    """(N, 3) in the optical frame: the base's origin, and the origins of the links on the first two joints.

    They hardly move, and tell where a robot stands even if a fit has its base wrong.
    """
    return np.asarray(fit.at.poses[[0, *fit.fitter.robot.kinematics.variable_link[:2]], :3, 3])


def first_belief(fit: Fit, observation: Observation) -> Belief:
    """The belief, in the cell's frame, that follows from one fit alone."""
    state = fit.state._replace(base=np.linalg.solve(observation.camera_from_cell, fit.state.base))
    return Belief.first(fit.fitter.space, state, fit.information)


def start_track(found: Explanation, observation: Observation, last: Track | None = None) -> Track:
    """Start a tentative track from what a search found. If `last` is given, only its state is replaced."""
    fit, stamp = found.fit, observation.stamp
    faulty = faulty_encoders(fit, observation.offered, None)
    memory = CameraMemory(
        fit, stamp, observation.offered, found.check, found.scale, stamp, misplaced_links(fit), faulty
    )
    belief = first_belief(fit, observation)
    rivals = tuple(Rival.of(fit, *rival, stamp) for rival in found.finding.rivals)
    last = last or Track(belief, stamp, {}, (), found.evidence, Phase.TENTATIVE, stamp, stamp)
    return replace(last, belief=belief, stamp=stamp, rivals=rivals, cameras=last.cameras | {observation.camera: memory})
