"""A bag's depth frames, with the ground truth on its `/tf` and `/joint_states`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.recordings import topics
from dspdh_ros.recordings.bag import Bag
from dspdh_ros.recordings.recording import Item, ReadOptions, Recording, Truth
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import BadFrame, Origin, Stream
from dspdh_ros.sensing.timeline import Timeline

_AHEAD, _BEHIND = 1.5, 3.0
"""Seconds of recording time around an image in which its truth is looked for."""


class BagRecording(Recording):
    """Streams the bag; memory does not grow with its length."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self._options, self.bag = path, options, Bag(path)
        self.depth_topic = topics.depth_topic(self.bag, options.depth_topic)
        self.info_topic = None if options.camera else topics.info_topic(self.bag, self.depth_topic, options.info_topic)
        self.count = self.bag.counts[self.depth_topic]

    @property
    def damage(self) -> str | None:
        return self.bag.damage

    def close(self) -> None:
        self.bag.close()

    def _stream(self) -> Stream:
        stream = Stream(self.depth_topic, self._options.stream)
        if self.info_topic:
            stream.info = self.bag.first(self.info_topic)  # it may have been recorded after the first image
        elif self._options.camera:
            image = self.bag.first(self.depth_topic)
            rectified = stream.is_rectified(stream.origin(image).frame_id if image else "")
            stream.camera = Camera.from_file(self._options.camera, rectified)
        return stream

    def items(self, robot: Robot | None = None) -> Iterator[Item]:
        stream, truth = self._stream(), _TruthReader(self.bag, robot, self._options) if robot else None
        self.timeline = truth.timeline if truth else None
        for topic, time, data in self.bag.raw([self.depth_topic, self.info_topic or ""]):
            message = self.bag.decode(topic, data)
            if topic != self.depth_topic:
                stream.info = message or stream.info
            elif message is None:
                yield Item(BadFrame(Origin(time), FrameError("truncated", "the image message is cut short or damaged")))
            else:
                frame = stream.frame(message)
                yield Item(frame, truth.at(frame.origin, time / 1e9) if truth else None)


class _TruthReader:
    """A second cursor that runs a little ahead of the images."""

    def __init__(self, bag: Bag, robot: Robot, options: ReadOptions) -> None:
        self._robot, self._options = robot, options
        self._ahead = _AHEAD + min(abs(options.time_offset), 10)  # a larger one is between clocks, and no delay
        self.timeline = Timeline(2 * self._ahead + _BEHIND, hold=0.002)
        transforms = bag.of_type("TFMessage", "tfMessage")
        static = [topic for topic in transforms if topic.endswith("tf_static")]
        for _, _, message in bag.messages(static):
            self.timeline.add_transforms(message, 0, static=True)
        self._joint_topic = topics.joint_topic(bag, options.joint_states)
        self._messages = bag.messages([*set(transforms) - set(static), self._joint_topic or ""])
        self._next = next(self._messages, None)
        kinematics, self._published = robot.kinematics, slice(len(robot.names))
        self._joints = [options.prefix + name for name in kinematics.variables]
        self._links = [options.prefix + kinematics.links[link] for link in (0, *robot.keypoint_links[self._published])]

    def at(self, origin: Origin, recorded: float) -> Truth:
        while self._next and self._next[1] / 1e9 < recorded + self._ahead:
            (topic, time, message), self._next = self._next, next(self._messages, None)
            if topic == self._joint_topic:
                self.timeline.add_joints(message, time / 1e9)
            else:
                self.timeline.add_transforms(message, time / 1e9, static=False)
        robot, offset = self._robot, round(self._options.time_offset * 1e9)
        positions = self.timeline.joints(self._joints, origin.nanoseconds + offset)
        if self._options.base_from_camera is None:
            base, *links = self.timeline.camera_from(self._links, origin, offset)
            poses = np.array(links)
            points = (poses[:, :3, :3] @ robot.keypoint_offsets[self._published, :, None])[..., 0] + poses[:, :3, 3]
        else:
            base, points = np.linalg.inv(self._options.base_from_camera), np.full((len(robot.names), 3), np.nan)
        if np.isnan(points).any() and np.isfinite(base).all():
            derived = robot.locate(robot.kinematics.forward(np.nan_to_num(positions), base))
            derived[robot.shifted_by(np.isnan(positions))] = np.nan
            points = np.where(np.isnan(points), derived[self._published], points)
        return Truth(points, positions, base)
