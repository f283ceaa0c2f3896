"""The page's text, as HTML. Every piece of text goes through `_element`, which escapes it."""

from html import escape

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.outputs.captions import TEXT, WARNING, Caption, captions
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.view.snapshots import Snapshot

_STYLE = "padding: 2px 12px 8px; font-size: 13px; overflow-wrap: anywhere; font-variant-numeric: tabular-nums"


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} style="{style}">{escape(text)}</{tag}>'


def _block(content: str, least_lines: int = 0) -> str:
    return f'<div style="{_STYLE}; min-height: {least_lines}lh">{content}</div>'


def status(cell: Cell, snapshot: Snapshot | None) -> str:
    """Each robot's state, clearance and warnings, and the cameras that are left out."""
    lines = [Caption("Waiting for images.", WARNING)]
    if snapshot:
        lines = [Caption(f"Stamp {snapshot.stamp:.3f} s", TEXT)]
        for index, (name, robot, pose) in enumerate(zip(cell.robot_names, cell.robots, snapshot.poses, strict=True)):
            clearance = snapshot.clearances[index] if snapshot.clearances else None
            lines += captions(index, name or robot.name, pose, clearance)
            if pose.known.any():
                lines.append(Caption(f"largest 95% bound: {100 * pose.uncertainty[pose.known].max():.1f} cm", TEXT))
            lines += [Caption(text, WARNING) for text in snapshot.warnings[index].values()]
        cameras = zip(cell.camera_names, snapshot.camera_states, strict=True)
        lines += [Caption(f"{name}: {state}", WARNING) for name, state in cameras if name and state != CameraState.OK]
    content = "".join(_element("div", text, f"color: rgb{colour}") for text, colour in lines)
    return _block(content, 1 + 6 * len(cell.robots))  # so that the controls below do not jump as lines come and go


def joints(robot: Robot, pose: Pose | None) -> str:
    """A table of each joint's position and 95% bound, or of why it is not known."""
    rows = []
    for index, name in enumerate(pose.joint_names if pose else ()):
        assert pose
        cells = [name, str(pose.missing.get(name) or pose.reason or "not known"), ""]
        if np.isfinite(pose.joint_positions[index]):
            position, bound = (
                robot.kinematics.amount(index, values[index])
                for values in (pose.joint_positions, pose.joint_uncertainty)
            )
            cells = [name, position, bound.replace("+", "± ")]
        aligned = zip(cells, ("left", "right", "right"), strict=True)
        rows.append("".join(_element("td", text, f"text-align: {side}") for text, side in aligned))
    return _block('<table style="width: 100%">' + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>")
