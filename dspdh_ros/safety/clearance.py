"""The clearance: the distance from a robot to the nearest place where somebody could be."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.envelope import Placed
from dspdh_ros.safety.occupancy import Occupancy
from dspdh_ros.safety.segments import FreeSpace, Limit, Nearest, Segments, carved, nearest
from dspdh_ros.safety.shadows import SPEED

__all__ = ["Clearance", "Evidence", "Limit", "Other", "gather", "measure"]

_CARVED_BLOCK = 4
"""Cells along the side of a block of the space that is looked up in the other cameras."""
_SAME_PLACE = 0.015
"""Metres. Hidden space that is less than this much nearer than what is seen is that thing's own far side."""


class Clearance(NamedTuple):
    """In metres, and in the optical frame of the camera whose image it was measured in."""

    distance: float
    """A lower bound. +Inf if nobody can be within `max_clearance`, and NaN if it is not known."""
    reason: Reason | Literal[""] = ""
    """Why it is not known."""
    link: str = ""
    robot_point: Array | None = None
    point: Array | None = None
    """The nearest place where somebody could be."""
    seen: float = math.nan
    """The distance to the nearest thing that is seen and does not belong. It is no bound; +Inf if there is none."""
    limit: Limit | Literal[""] = ""
    """What kind of place `point` is."""


class Evidence(NamedTuple):
    """What one image contributes, in its camera's frame."""

    seen: Segments
    possible: Segments
    """Where somebody could be, by this image alone."""
    left: Segments
    """The same without what the other cameras saw through."""
    free_age: float
    """Seconds by which the oldest of their images was older."""


class Other(NamedTuple):
    """Another camera's latest image."""

    evidence: Evidence
    free: FreeSpace
    other_from_camera: Array
    age: float
    """Seconds between the two images."""


def gather(occupancy: Occupancy, others: Sequence[Other]) -> Evidence:
    """Set an image against the other cameras' latest."""
    left = possible = occupancy.possible(1)
    if others:
        left = occupancy.possible(_CARVED_BLOCK)
    for other in others:
        left = carved(left, other.free, other.other_from_camera)
    return Evidence(occupancy.seen, possible, left, max((other.age for other in others), default=0.0))


def measure(
    robot: Placed, links: Sequence[str], own: Evidence, others: Sequence[Other], allowance: float, limit: float
) -> Clearance:
    """The clearance of one robot, less an `allowance` in metres for the error of its pose. Beyond `limit` it is clear.

    By one image alone the distance is a lower bound. So is that to what no camera shows to be empty, if somebody is
    allowed to have moved since the older images. The larger of the two is given, unless another camera sees
    something nearer than the first, which this camera has then missed.
    """
    within = limit + allowance
    views = [(robot, np.eye(4), own, 0.0)]
    views += [(robot.moved(o.other_from_camera), np.linalg.inv(o.other_from_camera), o.evidence, o.age) for o in others]
    seen = joint = None
    for placed, camera_from_view, evidence, age in views:
        found = nearest(placed, evidence.seen, (seen.distance if seen else within) + SPEED * age)
        found = _in_frame(found, camera_from_view)
        seen = _nearer(seen, found)
        joint = _nearer(joint, _aged(found and found._replace(limit=Limit.SEEN), age))
        if others:
            oldest = max(age, evidence.free_age)
            found = nearest(placed, evidence.left, (joint.distance if joint else within) + SPEED * oldest)
            joint = _nearer(joint, _aged(_in_frame(found, camera_from_view), oldest))
    best = nearest(robot, own.possible, within)
    alone = best.distance if best else within
    if others and (joint is None or joint.distance > alone or (seen and seen.distance < alone - _SAME_PLACE)):
        best = joint
    seen_distance = max(seen.distance, 0.0) if seen and seen.distance <= limit else math.inf
    if best is None:
        return Clearance(math.inf, seen=seen_distance)
    if seen and seen.distance < max(best.distance, 0) + _SAME_PLACE:
        best = seen._replace(distance=min(seen.distance, best.distance), limit=Limit.SEEN)
    distance = max(best.distance - allowance, 0.0)
    return Clearance(distance, "", links[best.link], best.robot_point, best.point, seen_distance, best.limit)


def _nearer(first: Nearest | None, second: Nearest | None) -> Nearest | None:
    return second if second and (first is None or second.distance < first.distance) else first


def _aged(found: Nearest | None, seconds: float) -> Nearest | None:
    return found and found._replace(distance=found.distance - SPEED * seconds)


def _in_frame(found: Nearest | None, new_from_old: Array) -> Nearest | None:
    return found and found._replace(
        robot_point=apply(new_from_old, found.robot_point), point=apply(new_from_old, found.point)
    )
