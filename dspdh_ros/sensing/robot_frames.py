"""Which TF frames are a robot's links, and where other frames lie relative to its root link."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.joint_states import Mechanism
from dspdh_ros.sensing.timeline import NEWEST, Timeline


class RobotFrames(NamedTuple):
    """The TF frames of one robot."""

    mechanism: Mechanism
    timeline: Timeline
    names: Sequence[str]
    """The frame of each link, whether or not TF has it."""

    def link(self, frame: str) -> int | None:
        """The index of the link with this frame, or None if it is no link of the robot."""
        if frame in self.names:
            return self.names.index(frame)
        # While TF does not have the robot, the description's own names count too.
        if self.names[0] not in self.timeline.frames and frame in self.mechanism.links:
            return self.mechanism.links.index(frame)
        return None

    def carrier(self, frame: str) -> int | None:
        """The moving link that a frame is, or hangs from in TF. None if the robot's joints do not move the frame."""
        links = (self.link(name) for name in self.timeline.ancestry(frame))
        return next((link for link in links if link is not None and self.mechanism.moves[link].any()), None)

    def root_from(self, frame: str, stamp: int = NEWEST) -> Array:
        """The pose in the root link of a frame that no joint moves: from TF, else from the description, else NaN."""
        pose, link = self.timeline.lasting(self.names[0], frame, stamp), self.link(frame)
        if np.isnan(pose).any() and link is not None:
            return self.mechanism.forward(np.zeros(len(self.mechanism.variables)))[link]
        return pose
