"""What the terminal says at the end of a run."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.geometry import quaternions
from dspdh_ros.pipeline import Outcome
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance

_WORTH_SAYING = 0.1
"""The share of the poses in which a keypoint or a joint must be missing to be listed."""


class Summary:
    """Counts, for each robot, what was tracked and why the rest was not."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self.tallies = [Tally(robot) for robot in cell.robots]

    def add(self, outcome: Outcome, clearances: Sequence[Clearance] | None = None) -> None:
        """Count one image's outcome."""
        for index, (tally, pose) in enumerate(zip(self.tallies, outcome.poses, strict=True)):
            tally.add(pose, clearances[index] if clearances else None, outcome.frame.origin.seconds)

    def __str__(self) -> str:
        lines = []
        for name, tally in zip(self._cell.robot_names, self.tallies, strict=True):
            text = "\n  ".join(tally.lines())
            lines.append(f"{name}: {text}" if name else text)
        for name, pose in list(self._cell.camera_poses.items())[1:]:
            first = self._cell.camera_names[0]
            if pose is None:
                lines.append(f"The pose of {name} in {first}'s optical frame is not known.")
            else:
                place, turn = (" ".join(f"{x:.4f}" for x in values) for values in (pose[:3, 3], quaternions(pose)))
                lines.append(f"{name} in {first}'s optical frame: x y z {place}, qx qy qz qw {turn}")
        return "\n".join(lines)


class Tally:
    """The counts for one robot."""

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._latest = Pose.unknown(robot, Status.NO_ROBOT)
        self.statuses: Counter[str] = Counter()
        self.reasons: Counter[Reason] = Counter()
        self._no_clearance: Counter[Reason] = Counter()
        self._missing: Counter[tuple[str, Reason]] = Counter()
        self._least: tuple[Clearance, float] | None = None

    def add(self, pose: Pose, clearance: Clearance | None, stamp: float) -> None:
        """One pose, with the clearance if that is measured."""
        self.statuses[pose.status] += 1
        self._latest = pose
        self._missing.update(pose.missing.items())
        if pose.reason:
            self.reasons[pose.reason] += 1
        elif clearance and clearance.reason:
            self._no_clearance[clearance.reason] += 1
        if clearance and clearance.distance <= (self._least[0].distance if self._least else math.inf):
            self._least = clearance, stamp

    def lines(self) -> list[str]:
        """The counts, and then a line for each thing that a user would ask about."""
        model = self._robot.name
        total, tracked = self.statuses.total(), self.statuses[Status.TRACKING]
        counts = ", ".join(f"{count} {status}" for status, count in self.statuses.most_common())
        lines = [f"{total} frames: {counts}", f"Tracked in {tracked / max(total, 1):.0%} of them."]
        lines += [f"No pose in {count}, {reason.about(model)}." for reason, count in self.reasons.most_common()]
        often = [(*key, count) for key, count in self._missing.most_common() if count >= _WORTH_SAYING * tracked]
        for reason in dict.fromkeys(reason for _, reason, _ in often):
            names = ", ".join(f"{name} ({count / tracked:.0%})" for name, why, count in often if why is reason)
            lines.append(f"Not known: {names}, {reason.about(model)}.")
        lines += [f"No clearance in {n}, {reason.about(model)}." for reason, n in self._no_clearance.most_common()]
        if self._least:
            least, stamp = self._least
            where = f"{least.distance:.3f} m, from {least.link} at {stamp:.3f} s ({least.limit})"
            lines.append(f"Least clearance: {where if math.isfinite(least.distance) else 'clear throughout'}.")
        return lines + (_pose_lines(self._latest, self._robot) if total == tracked == 1 else [])


def _pose_lines(pose: Pose, robot: Robot) -> list[str]:
    """One image's pose, with its 95% bounds."""
    width = max(map(len, pose.names + pose.joint_names))
    lines = ["Keypoints, in metres in the optical frame:"]
    for name, (x, y, z), bound in zip(pose.names, pose.keypoints, pose.uncertainty, strict=True):
        value = "not known" if np.isnan(x) else f"{x:7.3f} {y:7.3f} {z:7.3f}  within {bound:.3f}"
        lines.append(f"  {name:{width}} {value}")
    known_joints = np.flatnonzero(np.isfinite(pose.joint_positions)).tolist()
    if known_joints:
        lines.append("Joints:")
    for index in known_joints:
        position = robot.kinematics.amount(index, pose.joint_positions[index])
        bound = robot.kinematics.amount(index, pose.joint_uncertainty[index])
        lines.append(f"  {pose.joint_names[index]:{width}} {position:>11}  within {bound.lstrip('+')}")
    return lines
