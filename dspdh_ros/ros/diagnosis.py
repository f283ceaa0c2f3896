"""What `/diagnostics` says of each robot and each camera."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.pipeline import Outcome, Reported
from dspdh_ros.ros.camera_feed import CameraFeed
from dspdh_ros.safety.clearance import Clearance


class Part(NamedTuple):
    """The diagnostic status of one robot or one camera."""

    name: str
    state: str
    warnings: dict[str, str]
    """The text of each warning, under a key that stays the same while the text changes."""
    values: dict[str, str]


def of_robots(cell: Cell, outcome: Outcome, reports: Sequence[Reported], with_clearance: bool) -> list[Part]:
    """The status of each robot after a good image."""
    parts = []
    for index, (robot, entry, pose) in enumerate(zip(cell.robots, cell.file.robots, outcome.poses, strict=True)):
        positions, base = reports[index]
        warnings = outcome.warnings[index]
        values = {"encoders_checked": str((np.isfinite(positions + pose.joint_positions) & ~pose.encoders_used).sum())}
        if cell.settings.encoders:
            values["encoders_used"] = str(pose.encoders_used.sum())
        if base is not None:
            from_tf = np.isfinite(base).all() and (index > 0 or cell.calibrations[outcome.camera] is None)
            values["camera_pose"] = "from TF" if from_tf else "not from TF"
        if pose.reason:
            values["reason"] = str(pose.reason)
            warnings = {pose.reason.value: pose.reason.about(robot.name)} | warnings
        if pose.missing:
            values["missing"] = "; ".join(f"{name}: {reason}" for name, reason in pose.missing.items())
        if with_clearance and outcome.look:
            values |= _of_clearance(outcome.look.clearances[index], robot.name)
        parts.append(Part(entry.name, str(pose.status), warnings, values))
    return parts


def _of_clearance(clearance: Clearance, model: str) -> dict[str, str]:
    if clearance.reason:
        return {"clearance": clearance.reason.about(model)}
    if not clearance.link:
        return {"clearance": "clear"}
    return {"clearance": f"{clearance.distance:.3f} m from {clearance.link}", "clearance_limit": str(clearance.limit)}


def of_camera(name: str, state: CameraState, fault: str | None, feed: CameraFeed, silent: bool) -> Part:
    """The status of one camera. `fault` says why it is left out of the estimate, if it is."""
    if silent and name:
        state, fault = CameraState.SILENT, f"camera {name} is silent: {feed.silence}"
    return Part(name, str(state), ({str(state): fault} if fault else {}) | feed.warnings, {})
