"""What a bag's TF and joint states say of one robot."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.camera_mounts import root_from_camera
from dspdh_ros.errors import DspdhError, RecordingError
from dspdh_ros.geometry import Array
from dspdh_ros.recordings.bag import Bag
from dspdh_ros.recordings.recording import ReadOptions, Truth
from dspdh_ros.recordings.topics import joint_topics
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.robot_state import Identity, OptionNames, RobotState
from dspdh_ros.sensing.timeline import Timeline

_log = logging.getLogger(__name__)

_AHEAD, _BEHIND = 1.5, 3.0
"""Seconds of recording time around an image in which its truth is looked for."""
_SURVEYED = 200
"""Messages at the start of each topic from which the names of the joints and frames are learnt in advance."""
_THINNED = 40_000_000
"""With `joints_only`, the nanoseconds in which one message of each publisher is decoded."""
_OPTIONS = OptionNames("--joint-states", "--prefix", "--time-offset")


class TruthReader:
    """A second cursor in the bag, which runs a little ahead of the images. They may come from any camera.

    `name` is the robot's name in a cell, and `others` are the cell's other robots. Raises `RecordingError` if
    `options.prefix` matches nothing, or if `options.tf_pose` is set and TF does not join a camera to the robot.

    With `joints_only` it is quick, silent and never raises. It then gives only the joint positions, from a thinned
    stream, which is enough to tell robots apart.
    """

    def __init__(
        self,
        bag: Bag,
        robot: Robot,
        options: ReadOptions,
        name: str = "",
        others: Sequence[Robot] = (),
        joints_only: bool = False,
    ) -> None:
        self._bag, self._robot, self._options, self._name = bag, robot, options, name
        self._joints_only = joints_only
        self._ahead = _AHEAD + min(abs(options.time_offset), 10)  # A larger offset is between clocks, not a delay.
        timeline = Timeline(2 * self._ahead + _BEHIND, hold=0.002)
        mechanisms, own_topic = [other.kinematics for other in others], bool(options.joint_states)
        identity = Identity(options.prefix, options.base_frame, name, mechanisms, own_topic, options.renamed_root)
        self.state = RobotState(robot.kinematics, timeline, identity, options.time_offset, _OPTIONS)
        transforms = bag.of_type("TFMessage", "tfMessage")
        static = [topic for topic in transforms if topic.endswith("tf_static")]
        for _, _, message in bag.messages(static):
            timeline.add_transforms(message, 0, static=True)
        self._joint_topics: list[str] = []
        if joints_only:
            with suppress(RecordingError):
                self._joint_topics = joint_topics(bag, options.joint_states)
            self._messages = self._thinned()
        else:
            self._joint_topics = joint_topics(bag, options.joint_states)
            self._topics = [*sorted(set(transforms) - set(static)), *self._joint_topics]
            self._survey(_SURVEYED)
            if self.state.wrong_name:
                self._survey(None)
                self._refuse(self.state.wrong_name)
            self._messages = bag.messages(self._topics)
        self._next = next(self._messages, None)
        self._links = [0, *robot.keypoint_links[: len(robot.names)].tolist()]
        self._logged_remarks: set[str] = set()
        self._joined_frames: set[str] = set()

    def _thinned(self) -> Iterator[tuple[str, int, Any]]:
        period, seen = 0, set[tuple[str, bytes]]()
        for topic, time, data in self._bag.raw(self._joint_topics):
            if time // _THINNED != period:
                period, seen = time // _THINNED, set()
            # The bytes after the stamp hold the first joint's name, which tells the publishers of a topic apart.
            if (publisher := (topic, bytes(data[12:56]))) not in seen:
                seen.add(publisher)
                if (message := self._bag.decode(topic, data)) is not None:
                    yield topic, time, message

    def _survey(self, limit: int | None) -> None:
        """Learn the names of the joints and frames from the first `limit` messages of each topic, or from all."""
        for topic in self._topics:
            for _, _, message in islice(self._bag.messages([topic]), limit):
                if topic in self._joint_topics:
                    self.state.note_joints(topic, message.name)
                else:
                    self.state.timeline.note_frames(message)

    def _refuse(self, cause: str) -> None:
        if cause:
            raise RecordingError(f"{self._bag.path}: {self._name + ': ' if self._name else ''}{cause}")

    def at(self, origin: Origin, recorded: float) -> Truth:
        """The truth for an image that was recorded at a time in seconds. Those times must not go back by over 3 s."""
        self._read_until(recorded + self._ahead)
        if self._joints_only:
            points, base = np.full((len(self._robot.names), 3), np.nan), np.full((4, 4), np.nan)
            return Truth(points, self.state.positions(origin, recorded), base)
        if self._options.tf_pose:
            self._require_joined(origin)
        truth = self._look_up(origin, recorded)
        self._log_new_remarks()
        return truth

    def _read_until(self, seconds: float) -> None:
        """Take in the joint states and the transforms that were recorded before this time."""
        while self._next and self._next[1] / 1e9 < seconds:
            topic, time, message = self._next
            self._next = next(self._messages, None)
            if topic in self._joint_topics:
                self.state.add_joints(topic, message, time / 1e9)
            else:
                self.state.timeline.add_transforms(message, time / 1e9, static=False)

    def _require_joined(self, origin: Origin) -> None:
        """Raise `RecordingError` unless TF joins the image's frame to the robot. Each frame is checked once."""
        if origin.frame_id in self._joined_frames or (not origin.frame_id and self._joined_frames):
            return
        if self.state.why_not_joined(origin):
            self._survey(None)
            self._refuse(self.state.why_not_joined(origin))
        self._joined_frames.add(origin.frame_id)

    def _look_up(self, origin: Origin, recorded: float) -> Truth:
        """The keypoints come from TF, and those that TF lacks come from the joint states."""
        state, robot = self.state, self._robot
        positions = state.positions(origin, recorded)
        count = len(robot.names)
        if self._options.calibration is None:
            base, *links = state.camera_from(self._links, origin, recorded)
            poses = np.array(links)
            points = (poses[:, :3, :3] @ robot.keypoint_offsets[:count, :, None])[..., 0] + poses[:, :3, 3]
        else:
            base = self.calibrated_base(self._options.calibration, origin, positions, recorded)
            points = np.full((count, 3), np.nan)
        if np.isnan(points).any() and np.isfinite(base).all():
            derived = robot.locate(robot.kinematics.forward(np.nan_to_num(positions), base))
            derived[robot.keypoints_moved_by(np.isnan(positions))] = np.nan
            points = np.where(np.isnan(points), derived[:count], points)
        return Truth(points, positions, base)

    def calibrated_base(self, calibration: Calibration, origin: Origin, positions: Array, recorded: float) -> Array:
        """`camera_from_base` for the image last given to `at`, by a calibration. It may be NaN."""
        try:
            return np.linalg.inv(root_from_camera(calibration, self.state, origin, positions, recorded))
        except DspdhError as error:
            raise RecordingError(f"{self._bag.path}: {error}") from error

    def _log_new_remarks(self) -> None:
        for key, remark in self.state.remarks.items():
            if key not in self._logged_remarks:
                self._logged_remarks.add(key)
                _log.warning("In %s%s, %s.", self._bag.path, f", for {self._name}" if self._name else "", remark)
