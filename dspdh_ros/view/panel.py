"""The page's text, as HTML. Every piece of text goes through `_element`, which escapes it."""

from collections.abc import Sequence
from html import escape

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.outputs.captions import TEXT, WARNING, Caption, captions
from dspdh_ros.pose import Pose
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.view.snapshots import Snapshot

_STYLE = "padding: 2px 12px 8px; font-size: 13px; overflow-wrap: break-word; font-variant-numeric: tabular-nums"
_ADVICE = (165, 172, 182)


def _element(tag: str, text: str, style: str, attributes: str = "") -> str:
    return f'<{tag} style="{style}" {attributes}>{escape(text)}</{tag}>'


def _block(lines: list[Caption], least_lines: int = 0) -> str:
    content = "".join(_element("div", text, f"color: rgb{colour}") for text, colour in lines)
    return f'<div style="{_STYLE}; min-height: {least_lines}lh">{content}</div>'


def notice(lines: Sequence[str]) -> str:
    """Why there is nothing to show."""
    return _block([Caption(line, WARNING) for line in lines])


def status(cell: Cell, snapshot: Snapshot, numbered: bool) -> str:
    """Each robot's state, clearance and warnings, the cameras' faults, and the advice for each reason."""
    lines = [Caption(f"Stamp {snapshot.stamp:.3f} s" + f", image {snapshot.number}" * numbered, TEXT)]
    reasons: list[Reason] = []
    for index, (name, robot, pose) in enumerate(zip(cell.robot_names, cell.robots, snapshot.poses, strict=True)):
        clearance = snapshot.clearances[index] if snapshot.clearances else None
        lines += captions(index, name or robot.name, pose, clearance)
        if pose.known.any():
            lines.append(Caption(f"largest 95% bound: {100 * pose.uncertainty[pose.known].max():.1f} cm", TEXT))
            reasons += [clearance.reason] if clearance and clearance.reason else []
        if not pose.reason:  # whose advice is in the captions
            reasons += pose.missing.values()
        lines += [Caption(text, WARNING) for text in snapshot.warnings[index].values()]
    lines += [Caption(text, WARNING) for text in snapshot.faults]
    advice = [Caption(reason.about("the robot"), _ADVICE) for reason in dict.fromkeys(reasons)]
    # The least heights keep what is below from jumping as lines come and go.
    return _block(lines, 1 + 5 * len(cell.robots)) + _block(advice, 6)


def joints(robot: Robot, pose: Pose | None) -> str:
    """A table of each joint's position and 95% bound, or of why it is not known."""
    rows, right = [], "text-align: right; padding-left: 6px"
    for index, name in enumerate(pose.joint_names if pose else ()):
        assert pose
        cells = _element("td", str(pose.missing.get(name) or pose.reason or "not known"), right, 'colspan="2"')
        if np.isfinite(pose.joint_positions[index]):
            position, bound = (
                robot.kinematics.amount(index, values[index])
                for values in (pose.joint_positions, pose.joint_uncertainty)
            )
            cells = _element("td", position, right) + _element("td", bound.replace("+", "± "), right)
        rows.append(f"<tr>{_element('td', name, 'text-align: left')}{cells}</tr>")
    style = "width: 100%; white-space: nowrap; border-spacing: 0 2px; font-size: 12px"
    return f'<div style="{_STYLE}; overflow-x: auto"><table style="{style}">{"".join(rows)}</table></div>'
