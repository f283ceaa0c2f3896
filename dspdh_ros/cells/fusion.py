"""A robot's pose at any stamp, in any camera's frame, from all that the cameras know of it."""

from dataclasses import replace

import numpy as np

from dspdh_ros.cells.tracker import CellTracker
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import apply
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.settings import MAX_FORECAST
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.report import tracked_pose
from dspdh_ros.tracking.track import Track

_INDIRECT_TURN, _INDIRECT_SHIFT = np.radians(0.15), 0.0035
"""The standard deviations, in radians and metres, of a camera's pose that TF, a calibration or other robots gave."""


def fused_pose(cell: CellTracker, robot: int, time: float, stamp: float | None, frame: int = 0) -> Pose:
    """The pose at a time of the cell's clock, in the optical frame of the camera `frame` and as its image shows it.

    A forecast beyond the newest image knows the same parts as that image, with wider bounds.
    """
    tracker, reason = cell.trackers[robot], cell.why_not_reported(robot)
    track = tracker.track
    if reason or not track:
        return Pose.unknown(tracker.finder.fitter.robot, Status.NO_ROBOT, stamp, reason)
    seen = None if cell.rig.is_in_doubt(frame) or frame in tracker.missed_move else _assessed(cell, track, frame)
    camera = frame if seen else track.camera
    pose = tracked_pose(track, seen or track.assessment, camera, stamp, time, min(time, cell.clock.now))
    if pose.status is not Status.TRACKING:
        return pose
    posterior, result, other = track.posterior, cell.results[robot], cell.other_robot_searches[robot].other
    supplied = posterior.sources.poses
    knocked = result is not None and result.knocked and track.camera not in supplied
    if knocked or not all(map(posterior.trusts_pose, supplied)):
        pose = replace(pose, camera_moved=True)
    if not seen:
        return _joints_only(pose)
    if other is not None:
        pose = replace(pose, other_robot=apply(seen.state.base @ np.linalg.inv(track.base), other[0]))
    return pose


def forecast(cell: CellTracker, robot: int, stamp: float) -> Pose:
    """The pose at a stamp near that of the newest image. Raises `DspdhError` for any other."""
    if cell.clock.newest is None:
        return Pose.unknown(cell.finders[robot].fitter.robot, Status.NO_ROBOT, stamp, Reason.NO_IMAGES)
    if not abs(stamp - cell.clock.newest) <= MAX_FORECAST + 1e-6:
        raise DspdhError(
            f"a forecast reaches {MAX_FORECAST:g} s from the newest image's stamp, {cell.clock.newest:.3f}, "
            f"and not to {stamp:.3f}"
        )
    return fused_pose(cell, robot, cell.clock.time(stamp), stamp)


def _assessed(cell: CellTracker, track: Track, frame: int) -> Assessment | None:
    """A track in one camera's frame: as that camera has seen it, or else by way of the rig's poses."""
    if frame == track.camera:
        return track.assessment
    if frame in track.looks:
        return track.assessed(track.posterior, frame)
    ours, theirs = cell.rig.camera_from_cell(track.camera), cell.rig.camera_from_cell(frame)
    if ours is None or theirs is None:
        return None
    lever = track.fit.distance if cell.rig.pivot is None else np.linalg.norm(track.base[:3, 3] - cell.rig.pivot)
    spreads = np.repeat([_INDIRECT_TURN, np.hypot(_INDIRECT_SHIFT, _INDIRECT_TURN * lever)], 3)
    belief = track.posterior.belief
    base = theirs @ np.linalg.solve(ours, belief.bases[track.camera])
    return track.assessed(track.posterior.with_belief(belief.with_camera(frame, track.camera, base, spreads)), frame)


def _joints_only(pose: Pose) -> Pose:
    """Keep only the joint values, for when the pose of the camera whose frame was asked for is not known."""
    nowhere = pose.seen_from(np.full((4, 4), np.nan))
    missing = pose.missing | dict.fromkeys(pose.names, Reason.CAMERA_NOT_PLACED)
    return replace(nowhere, uncertainty=nowhere.keypoints[:, 0], reason=Reason.CAMERA_NOT_PLACED, missing=missing)
