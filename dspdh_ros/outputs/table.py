"""Poses as CSV rows."""

import csv
import math
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.geometry import quaternions
from dspdh_ros.pipeline import Outcome
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance

_CLEARANCE = ("clearance", "clearance_link"), ("clearance_seen", "clearance_limit")


def _text(cell: str) -> str:
    """A name from a URDF, which a spreadsheet must not take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6f}"


class Table:
    """A row for every image and robot; an empty cell is "not known". Robots of several kinds share the columns."""

    def __init__(self, file: TextIO, cell: Cell, clearance: bool) -> None:
        self._cell, self._fitted = cell, not cell.settings.keypoints_only
        self._numbers = [self._pose_columns(robot) + self._velocity_columns(robot) for robot in cell.robots]
        self._columns = dict.fromkeys(
            ["stamp", *("camera", "robot") * cell.file.is_named, "status"]
            + [column for robot in cell.robots for column in self._pose_columns(robot)]
            + [*_CLEARANCE[0] * clearance, "warnings"]
            + [column for robot in cell.robots for column in self._velocity_columns(robot)]
            + [*_CLEARANCE[1] * clearance, "reason", "missing"],
            "",
        )
        self._writer = csv.writer(file)
        self._writer.writerow(map(_text, self._columns))

    def _pose_columns(self, robot: Robot) -> list[str]:
        fields = ("x", "y", "z", "confidence", "uncertainty") + ("qx", "qy", "qz", "qw") * self._fitted
        columns = [f"{name}.{field}" for name in robot.names for field in fields]
        if self._fitted:
            joints = robot.kinematics.variables
            columns += [f"{name}.{field}" for name in joints for field in ("position", "position_uncertainty")]
            columns += [f"base_pose.{field}" for field in ("tx", "ty", "tz", "rx", "ry", "rz", "rw")] + ["residual"]
        return columns

    def _velocity_columns(self, robot: Robot) -> list[str]:
        return [f"{name}.velocity" for name in robot.kinematics.variables * self._fitted]

    def write(self, outcome: Outcome, clearances: Sequence[Clearance] | None) -> None:
        """One image."""
        cell, nanoseconds = self._cell, outcome.frame.origin.nanoseconds
        seconds, fraction = divmod(abs(nanoseconds), 10**9)
        for index, (robot, pose) in enumerate(zip(cell.robots, outcome.poses, strict=True)):
            row, clearance = dict(self._columns), clearances[index] if clearances else None
            row.update(zip(self._numbers[index], map(_number, self._values(robot, pose)), strict=True))
            row["stamp"], row["status"] = f"{'-' * (nanoseconds < 0)}{seconds}.{fraction:09d}", str(pose.status)
            if cell.file.is_named:
                row["camera"], row["robot"] = cell.camera_names[outcome.camera], cell.robot_names[index]
            if clearance:
                row["clearance"], row["clearance_seen"] = _number(clearance.distance), _number(clearance.seen)
                row["clearance_link"], row["clearance_limit"] = _text(clearance.link), str(clearance.limit)
            if reason := pose.reason or (clearance and clearance.reason):
                row["reason"] = reason.about(robot.name)
            row["warnings"] = _text("; ".join(outcome.warnings[index].values()))
            row["missing"] = _text("; ".join(f"{name}: {why}" for name, why in pose.missing.items()))
            self._writer.writerow(row.values())

    def _values(self, robot: Robot, pose: Pose) -> list[float]:
        blocks = [pose.keypoints, pose.confidence[:, None], pose.uncertainty[:, None]]
        if not self._fitted:
            return np.hstack(blocks).ravel().tolist()
        poses = pose.link_poses[[0, *robot.keypoint_links[: len(robot.names)]]]
        turns, turned = np.full((len(poses), 4), np.nan), np.isfinite(poses[:, 0, 0]) & np.append(True, pose.known)
        if turned.any():
            turns[turned] = quaternions(poses[turned])
        joints = np.column_stack([pose.joint_positions, pose.joint_uncertainty]).ravel()
        rest = joints, poses[0, :3, 3], turns[0], [pose.residual], pose.joint_velocities
        return np.concatenate([np.hstack([*blocks, turns[1:]]).ravel(), *rest]).tolist()
