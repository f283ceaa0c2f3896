"""The words and colours in which the overlay and the 3D view describe a robot."""

import math
from typing import NamedTuple

from dspdh_ros.pose import Pose
from dspdh_ros.safety.clearance import Clearance

Colour = tuple[int, int, int]
"""RGB"""
TEXT: Colour = (235, 238, 242)
WARNING: Colour = (255, 150, 130)
ALARM: Colour = (255, 70, 70)
OUTLINES: dict[str, Colour] = {"attachment": (90, 225, 235), "tool": (90, 225, 235), "zone": (175, 150, 255)}
"""By the kinds of `MonitorResult.outlines`."""
_ROBOTS: tuple[Colour, ...] = ((255, 190, 40), (90, 170, 255), (255, 130, 210), (190, 230, 80))
_LIMITS = {
    "seen": "something seen",
    "hidden": "hidden space",
    "no_readings": "a patch without readings",
    "view_edge": "the edge of the view",
}


class Caption(NamedTuple):
    """One line, which may need wrapping."""

    text: str
    colour: Colour


def robot_colour(index: int) -> Colour:
    """By the robot's place in the cell file."""
    return _ROBOTS[index % len(_ROBOTS)]


def distance_label(clearance: Clearance) -> str:
    """A finite clearance, rounded down because it is a lower bound."""
    return f"{math.floor(100 * clearance.distance + 1e-6) / 100:.2f} m"


def captions(
    index: int, name: str, pose: Pose, clearance: Clearance | None, most_names: int | None = None
) -> list[Caption]:
    """What is known of one robot, and why the rest is not. A list of names is cut short after `most_names`."""
    if pose.reason or not pose.known.any():
        why = pose.reason.about(name) if pose.reason else "no keypoint is known"
        return [Caption(f"{name}: no pose", robot_colour(index)), Caption(why, WARNING)]
    lines = [Caption(f"{name}: {pose.known.sum()}/{len(pose.names)} keypoints", robot_colour(index))]
    if clearance is not None:
        lines.append(_clearance(clearance))
    for reason in dict.fromkeys(pose.missing.values()):
        names = [part for part, why in pose.missing.items() if why is reason]
        more = len(names[most_names:]) if most_names else 0
        listed = ", ".join(names[:most_names]) + f" and {more} more" * bool(more)
        lines.append(Caption(f"not known ({reason}): {listed}", TEXT))
    return lines


def _clearance(clearance: Clearance) -> Caption:
    if math.isnan(clearance.distance):
        return Caption(f"no clearance ({clearance.reason or 'not measured'})", WARNING)
    if math.isinf(clearance.distance):
        return Caption("clearance: nothing in range", TEXT)
    limit = _LIMITS.get(clearance.limit, "something")
    return Caption(f"clearance {distance_label(clearance)}, from {clearance.link} to {limit}", TEXT)
