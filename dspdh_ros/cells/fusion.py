"""A robot's pose at any stamp, in any camera's frame, from all that the cameras know of it."""

from dataclasses import replace
from functools import reduce

import numpy as np

from dspdh_ros.cells.tracker import CellTracker
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimation.error_model import POINT_BOUND
from dspdh_ros.estimation.uncertainty import Bounds
from dspdh_ros.geometry import Array, apply
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.settings import MAX_FORECAST
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.knowledge import KnownParts, joint_error_bounds
from dspdh_ros.tracking.report import tracked_pose
from dspdh_ros.tracking.track import Track

_CAUTION = 1.5
"""The factor on the filter's bounds on a camera's pose, since a camera repeats its errors from image to image."""
_NEGLIGIBLE_DELAY = 0.004
"""Seconds by which a camera's stamps may be off without a correction of the pose in its image."""
_INDIRECT_POSE_BOUNDS = np.radians(0.5), 0.012
"""The 95% bounds, in radians and metres, on a camera's pose that TF, a calibration or other robots gave."""


def fused_pose(cell: CellTracker, robot: int, time: float, stamp: float | None, frame: int = 0) -> Pose:
    """The pose at a `time` of the cell's clock, in the optical frame of the camera `frame`.

    Up to the time of the newest image, a part that has become too uncertain is reported as unknown. A forecast beyond
    that time keeps every part that was known then, with wider bounds.
    """
    tracker = cell.trackers[robot]
    track, description = tracker.track, tracker.finder.fitter.robot
    now = min(time, cell.clock.now)
    reason = cell.why_not_reported(robot)
    blank = Pose.unknown(description, Status.NO_ROBOT, stamp, reason)
    if reason or not track:
        return blank
    witnesses = tracker.witnesses(cell.clock.now)
    knowledge = reduce(
        KnownParts.joined, (_transferred(cell, robot, track, seen, now, frame) for seen in witnesses.values())
    )
    main = max(witnesses.values(), key=lambda witness: (witness.keypoints.sum(), witness.memory.stamp))
    if len(witnesses) > 1:
        knowledge = knowledge.only_on(description, np.all([witness.sound for witness in witnesses.values()], axis=0))
    if time > now:
        knowledge = knowledge.widened(joint_error_bounds(main.fit, track.belief.drift(time - now)))
    in_doubt = cell.rig.is_in_doubt(frame) or frame in tracker.missed_move
    frame_from_cell = None if in_doubt else _frame_from_cell(cell, track, main.fit.problem.camera, frame)
    pose = tracked_pose(blank, track, knowledge, main, np.eye(4) if frame_from_cell is None else frame_from_cell, time)
    if pose.status is not Status.TRACKING:
        return pose
    result, other = cell.results[robot], cell.other_robot_searches[robot].other
    pose_rejected = any(witness.memory.rejected_camera_pose for witness in witnesses.values())
    knocked = result is not None and result.knocked and result.assessment.memory.offered.camera_from_base is None
    camera_moved = bool(pose_rejected or knocked)
    if frame_from_cell is None:
        return replace(_joints_only(pose), camera_moved=camera_moved)
    return replace(
        pose,
        camera_moved=camera_moved,
        depth_scale=track.cameras[frame].depth_scale if frame in track.cameras else 1.0,
        other_robot=None if other is None else apply(frame_from_cell, other[0]),
    )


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


def in_own_frame(cell: CellTracker, robot: int, pose: Pose, time: float, camera: int) -> Pose:
    """A robot's `pose` at a time, which is in the first camera's frame, as another camera's image shows it."""
    track = cell.trackers[robot].track
    delay = track.belief.delay(camera) if track else 0.0
    seen_by_both = track and pose.known.any() and {0, camera} <= track.views.keys()
    if not (track and seen_by_both) or abs(delay) > _NEGLIGIBLE_DELAY or cell.rig.is_in_doubt(camera):
        return fused_pose(cell, robot, time - delay, pose.stamp, camera)
    moved = pose.seen_from(track.views[camera] @ np.linalg.inv(track.views[0]))
    return replace(moved, depth_scale=track.cameras[camera].depth_scale)


def _transferred(cell: CellTracker, robot: int, track: Track, seen: Assessment, time: float, frame: int) -> KnownParts:
    """What one camera's latest image showed, as it stands at another time and in another camera's frame."""
    fit, camera = seen.fit, seen.fit.problem.camera
    age = abs(time - seen.memory.stamp + track.belief.delay(camera))
    source, knowledge = cell.knowledge.get((robot, camera, frame), (None, None))
    if source is not seen or knowledge is None:
        knowledge = KnownParts.of(seen)
        if camera != frame:
            knowledge = knowledge.widened(_transfer_bounds(cell, track, seen, frame))
        cell.knowledge[robot, camera, frame] = seen, knowledge
    if age:
        knowledge = knowledge.widened(joint_error_bounds(fit, track.belief.drift(age)))
    return knowledge.where_precise(fit.fitter.robot) if age or camera != frame else knowledge


def _frame_from_cell(cell: CellTracker, track: Track, camera: int, frame: int) -> Array | None:
    """The pose of the camera `frame` as the track knows it, or else from the rig by way of `camera`, which sees it."""
    if frame in track.views:
        return track.views[frame]
    ours, theirs = cell.rig.camera_from_cell(camera), cell.rig.camera_from_cell(frame)
    return None if ours is None or theirs is None else theirs @ np.linalg.solve(ours, track.views[camera])


def _transfer_bounds(cell: CellTracker, track: Track, seen: Assessment, frame: int) -> Bounds:
    """The bounds on the error of moving what one camera sees into another's frame, including that camera's bias."""
    fit, count = seen.fit, len(seen.keypoints)
    base = track.belief.state.base[:3, 3]
    reach = np.linalg.norm(np.vstack([fit.keypoints[:count], fit.at.poses[:, :3, 3]]) - fit.state.base[:3, 3], axis=1)
    if memory := track.cameras.get(frame):
        variances = np.diag(track.belief.covariance_between(fit.problem.camera, frame)).reshape(2, 3).sum(1)
        turn, place = _CAUTION * POINT_BOUND * np.sqrt(variances.clip(0))
        scale_error = memory.scale.error(not memory.fit.problem.supplied.nominal_scale)
        place = np.hypot(place, fit.fitter.errors.bias_bound(memory.fit.distance, memory.fit.noise.patch, scale_error))
    else:
        turn, place = _INDIRECT_POSE_BOUNDS
        pivot = cell.rig.pivot
        reach += fit.distance if pivot is None else np.linalg.norm(base - pivot)
    places = np.hypot(place, turn * reach)
    return Bounds(places[:count], places[count:], np.array(turn), np.array(0.0))


def _joints_only(pose: Pose) -> Pose:
    """Keep only the joint values, for when the pose of the camera whose frame was asked for is not known."""
    nowhere = pose.seen_from(np.full((4, 4), np.nan))
    missing = pose.missing | dict.fromkeys(pose.names, Reason.CAMERA_NOT_PLACED)
    return replace(nowhere, uncertainty=nowhere.keypoints[:, 0], reason=Reason.CAMERA_NOT_PLACED, missing=missing)
