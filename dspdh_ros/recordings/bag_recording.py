"""A bag's depth frames, with the ground truth on its `/tf` and `/joint_states`."""

import logging
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dspdh_ros.errors import FrameError
from dspdh_ros.recordings import topics
from dspdh_ros.recordings.bag import Bag
from dspdh_ros.recordings.recording import Item, ReadOptions, Recording
from dspdh_ros.recordings.truth import TruthReader
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin, Stream, nanoseconds

_log = logging.getLogger(__name__)


class BagRecording(Recording):
    """Streams the bag; memory does not grow with its length."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.bag = Bag(path)
        self.depth_topic = topics.depth_topic(self.bag, options.depth_topic)
        self.info_topic = None if options.camera else topics.info_topic(self.bag, self.depth_topic, options.info_topic)
        self.count = self.bag.counts[self.depth_topic]

    @property
    def damage(self) -> str | None:
        return self.bag.damage

    def close(self) -> None:
        self.bag.close()

    def _stream(self) -> Stream:
        stream = Stream(self.depth_topic, self.options.stream)
        if self.info_topic:
            # The first camera_info of each frame id may have been recorded after the first image.
            early = [info for _, _, info in islice(self.bag.messages([self.info_topic]), 8)]
            for info in reversed(early):
                stream.add_info(info, -math.inf)
        elif self.options.camera:
            image = self.bag.first(self.depth_topic)
            rectified = stream.is_rectified(stream.origin(image).frame_id if image else "")
            stream.camera = Camera.from_file(self.options.camera, rectified)
        return stream

    def timed_frames(self) -> Iterator[tuple[Frame | BadFrame, float]]:
        """Every image with the time at which it was recorded, in seconds. That time replaces stamps of zero."""
        stream = self._stream()
        warned = False
        unstamped = not any(nanoseconds(m.header.stamp) for _, _, m in islice(self.bag.messages([self.depth_topic]), 2))
        for topic, time, data in self.bag.raw([self.depth_topic, self.info_topic or ""]):
            message = self.bag.decode(topic, data)
            if topic != self.depth_topic:
                if message is not None:
                    stream.add_info(message, time / 1e9)
            elif message is None:
                error = FrameError("truncated", "the image message is cut short or damaged")
                yield BadFrame(Origin(time), error), time / 1e9
            else:
                if unstamped:
                    message.header.stamp.sec, message.header.stamp.nanosec = divmod(time, 10**9)
                frame = stream.frame(message, time / 1e9)
                if (warning := stream.warnings.get("other_info")) and not warned:
                    warned = True
                    _log.warning("In %s, %s.", self.path, warning)
                yield frame, time / 1e9

    def items(self, robot: Robot | None = None) -> Iterator[Item]:
        truth = TruthReader(self.bag, robot, self.options) if robot else None
        self.state = truth.state if truth else None
        for frame, recorded in self.timed_frames():
            yield Item(frame, truth.at(frame.origin, recorded) if truth else None)
