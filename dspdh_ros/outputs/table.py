"""Poses as CSV rows."""

import csv
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.geometry import quaternions
from dspdh_ros.pipeline import Outcome
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance


def _text(cell: str) -> str:
    """A name from a URDF, which a spreadsheet must not take for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _numbers(*values: float) -> list[str]:
    """A cell for each value, empty for NaN. One format for all is three times as fast as one for each."""
    return (",".join(["%.6f"] * len(values)) % values).replace("nan", "").split(",")


class Table:
    """A row for every image and robot; an empty cell is "not known". Robots of several kinds share the columns."""

    def __init__(self, file: TextIO, cell: Cell, clearance: bool) -> None:
        self._cell = cell
        self._fitted = not cell.settings.keypoints_only
        self._numeric = [self._pose_columns(robot) + self._velocity_columns(robot) for robot in cell.robots]
        self._columns = dict.fromkeys(self._header(clearance), "")
        self._writer = csv.writer(file)
        self._writer.writerow(map(_text, self._columns))

    def _header(self, clearance: bool) -> list[str]:
        """The columns in order. One that several robots share is listed for each."""
        robots = self._cell.robots
        columns = ["stamp", "camera", "robot", "status"] if self._cell.file.is_named else ["stamp", "status"]
        columns += [column for robot in robots for column in self._pose_columns(robot)]
        if clearance:
            columns += ["clearance", "clearance_link"]
        columns.append("warnings")
        columns += [column for robot in robots for column in self._velocity_columns(robot)]
        if clearance:
            columns += ["clearance_seen", "clearance_limit"]
        return [*columns, "reason", "missing"]

    def _pose_columns(self, robot: Robot) -> list[str]:
        fields = ["x", "y", "z", "confidence", "uncertainty"]
        if self._fitted:
            fields += ["qx", "qy", "qz", "qw"]
        columns = [f"{name}.{field}" for name in robot.names for field in fields]
        if self._fitted:
            joints = robot.kinematics.variables
            columns += [f"{name}.{field}" for name in joints for field in ("position", "position_uncertainty")]
            columns += [f"base_pose.{field}" for field in ("tx", "ty", "tz", "rx", "ry", "rz", "rw")] + ["residual"]
        return columns

    def _velocity_columns(self, robot: Robot) -> list[str]:
        return [f"{name}.velocity" for name in robot.kinematics.variables] if self._fitted else []

    def write(self, outcome: Outcome, clearances: Sequence[Clearance] | None) -> None:
        """Write one image's rows."""
        cell = self._cell
        nanoseconds = outcome.frame.origin.nanoseconds
        seconds, fraction = divmod(abs(nanoseconds), 10**9)
        stamp = f"{'-' if nanoseconds < 0 else ''}{seconds}.{fraction:09d}"
        for index, (robot, pose) in enumerate(zip(cell.robots, outcome.poses, strict=True)):
            row = dict(self._columns)
            clearance = clearances[index] if clearances else None
            row.update(zip(self._numeric[index], _numbers(*self._values(robot, pose)), strict=True))
            row["stamp"], row["status"] = stamp, str(pose.status)
            if cell.file.is_named:
                row["camera"], row["robot"] = cell.camera_names[outcome.camera], cell.robot_names[index]
            if clearance:
                row["clearance"], row["clearance_seen"] = _numbers(clearance.distance, clearance.seen)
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
        turns = quaternions(poses)
        turns[1:][~pose.known] = np.nan
        joints = np.column_stack([pose.joint_positions, pose.joint_uncertainty]).ravel()
        rest = joints, poses[0, :3, 3], turns[0], [pose.residual], pose.joint_velocities
        return np.concatenate([np.hstack([*blocks, turns[1:]]).ravel(), *rest]).tolist()
