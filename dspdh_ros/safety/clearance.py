"""The clearance: the distance from a robot to the nearest place where somebody could be."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.envelope import PlacedEnvelope
from dspdh_ros.safety.occupancy import Occupancy
from dspdh_ros.safety.segments import FreeSpace, Limit, Nearest, Segments, carved, nearest
from dspdh_ros.safety.shadows import SPEED
from dspdh_ros.sensing.camera import Camera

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

    camera: Camera
    seen: Segments
    possible: Segments
    """Where somebody could be, by this image alone."""
    unseen: Segments
    edges: Segments
    """What is left of that once the other cameras have looked: inside this view, and at its edge."""
    free_age: float
    """Seconds by which the oldest of their images was older."""


class Other(NamedTuple):
    """Another camera's latest image."""

    evidence: Evidence
    free: FreeSpace
    other_from_camera: Array
    age: float
    """Seconds between the two images."""


class _View(NamedTuple):
    """A robot and an image, both in the frame of that image's camera."""

    robot: PlacedEnvelope
    evidence: Evidence
    camera_from_view: Array
    age: float

    def nearest(self, segments: Segments, within: float) -> Nearest | None:
        """In the frame of the camera that is being measured in."""
        found = nearest(self.robot, segments, within)
        return found and found._replace(
            robot_point=apply(self.camera_from_view, found.robot_point), point=apply(self.camera_from_view, found.point)
        )


def gather(occupancy: Occupancy, others: Sequence[Other]) -> Evidence:
    """Set an image against the other cameras' latest."""
    unseen = edges = possible = occupancy.possible(1)
    if others:
        left = occupancy.possible(_CARVED_BLOCK)
        for other in others:
            left = carved(left, other.free, other.other_from_camera)
        at_edge = left.rows[:, 4] == list(Limit).index(Limit.VIEW_EDGE)
        unseen, edges = left.chosen(~at_edge), left.chosen(at_edge)
    age = max((other.age for other in others), default=0.0)
    return Evidence(occupancy.grid.camera, occupancy.seen, possible, unseen, edges, age)


def measure(
    robot: PlacedEnvelope, links: Sequence[str], own: Evidence, others: Sequence[Other], allowance: float, limit: float
) -> Clearance:
    """The clearance of one robot, less an `allowance` in metres for the error of its pose.

    Beyond `limit` it is infinite. A part of the robot that is in no camera's view makes it 0.
    """
    within, seen = limit + allowance, None
    views = [_View(robot, own, np.eye(4), 0.0)]
    views += [
        _View(robot.moved(o.other_from_camera), o.evidence, np.linalg.inv(o.other_from_camera), o.age) for o in others
    ]
    sightings = []
    for view in views:
        found = view.nearest(view.evidence.seen, _distance(seen, within) + SPEED * view.age)
        seen = _nearer(seen, found := found and found._replace(limit=Limit.SEEN))
        sightings.append(_aged(found, view.age))
    seen_distance = max(seen.distance, 0.0) if seen and seen.distance <= limit else math.inf
    in_view = np.array([view.evidence.camera.contains(view.robot.pixels(view.evidence.camera)) for view in views])
    if not in_view.any(0).all():
        cluster = int(in_view.any(0).argmin())
        link, point = robot.clusters.links[robot.clusters.starts[cluster]], robot.spheres[cluster, :3].astype(float)
        return Clearance(0.0, "", links[link], point, point, seen_distance, Limit.VIEW_EDGE)
    if others:
        best = _together(views, np.asarray(in_view.all(1)), seen, reduce(_nearer, sightings), within)
    else:
        best = nearest(robot, own.possible, within)
    if seen and seen.distance < max(_distance(best, within), 0) + _SAME_PLACE:
        best = seen._replace(distance=min(seen.distance, _distance(best, within)))
    if best is None or best.distance >= within:
        return Clearance(math.inf, seen=seen_distance)
    distance = max(best.distance - allowance, 0.0)
    return Clearance(distance, "", links[best.link], best.robot_point, best.point, seen_distance, best.limit)


def _together(
    views: Sequence[_View], sees_all: Array, seen: Nearest | None, aged_seen: Nearest | None, within: float
) -> Nearest | None:
    """The larger of two bounds.

    One is the distance to what no camera shows to be empty, less the way that a hand has moved since the older images.
    The other is that of a single camera with the whole robot in view, which needs no such allowance. It holds only as
    far as no camera has found a place that it missed.
    """
    joint, suspect = aged_seen, seen
    for view in views:
        age = max(view.age, view.evidence.free_age)
        found = view.nearest(view.evidence.unseen, _distance(suspect, within) + SPEED * age)
        edge = view.nearest(view.evidence.edges, _distance(joint, within) + SPEED * age)
        joint = reduce(_nearer, (joint, _aged(found, age), _aged(edge, age)))
        if found:  # its block's width was taken off, and the single camera resolves it more finely
            suspect = _nearer(
                suspect, found._replace(distance=found.distance + view.evidence.unseen.spread * found.point[2])
            )
    for view, whole in zip(views, sees_all, strict=True):
        if whole and joint and (not view.age or joint.limit is Limit.VIEW_EDGE):
            found = view.nearest(view.evidence.possible, _distance(suspect, within) + SPEED * view.age)
            alone = _nearer(_aged(found, view.age), suspect)
            joint = alone if alone is None or alone.distance > joint.distance else joint
    return joint


def _distance(found: Nearest | None, otherwise: float) -> float:
    return found.distance if found else otherwise


def _nearer(first: Nearest | None, second: Nearest | None) -> Nearest | None:
    return second if second and (first is None or second.distance < first.distance) else first


def _aged(found: Nearest | None, seconds: float) -> Nearest | None:
    return found and found._replace(distance=found.distance - SPEED * seconds)
