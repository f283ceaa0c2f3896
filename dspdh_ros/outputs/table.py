"""Poses as CSV rows."""

import csv
import math
from typing import TextIO

import numpy as np

from dspdh_ros.geometry import quaternions
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.frames import Origin


def _text(cell: str) -> str:
    """A name from a URDF, which a spreadsheet must not take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6f}"


class Table:
    """A row for every frame; an empty cell is "not known"."""

    def __init__(self, file: TextIO, robot: Robot, fitted: bool, clearance: bool, encoders: bool) -> None:
        self._writer, self._fitted, self._encoders = csv.writer(file), fitted, encoders
        self._links = robot.keypoint_links[: len(robot.names)]
        fields = ("x", "y", "z", "confidence", "uncertainty") + ("qx", "qy", "qz", "qw") * fitted
        columns = ["stamp", "status", *(f"{name}.{field}" for name in robot.names for field in fields)]
        if fitted:
            columns += [
                f"{name}.{field}"
                for name in robot.kinematics.variables
                for field in ("position", "position_uncertainty")
            ]
            columns += [f"base_pose.{field}" for field in ("tx", "ty", "tz", "rx", "ry", "rz", "rw")] + ["residual"]
        columns += ["clearance", "clearance_link"] * clearance + ["warnings"] * encoders
        self._writer.writerow(map(_text, columns))

    def write(self, origin: Origin, pose: Pose, clearance: Clearance | None, warnings: dict[str, str]) -> None:
        """One frame."""
        blocks = [pose.keypoints, pose.confidence[:, None], pose.uncertainty[:, None]]
        rest: list[float] = []
        if self._fitted:
            poses = pose.link_poses[[0, *self._links]]
            turns, turned = np.full((len(poses), 4), np.nan), np.isfinite(poses[:, 0, 0]) & np.append(True, pose.known)
            if turned.any():
                turns[turned] = quaternions(poses[turned])
            blocks.append(turns[1:])
            rest = np.column_stack([pose.joint_positions, pose.joint_uncertainty]).ravel().tolist()
            rest += [*poses[0, :3, 3], *turns[0], pose.residual]
        seconds, fraction = divmod(abs(origin.nanoseconds), 10**9)
        row = [f"{'-' * (origin.nanoseconds < 0)}{seconds}.{fraction:09d}", str(pose.status)]
        row += map(_number, np.hstack(blocks).ravel().tolist() + rest)
        row += [_number(clearance.distance), _text(clearance.link)] if clearance else []
        self._writer.writerow(row + [_text("; ".join(warnings.values()))] * self._encoders)
