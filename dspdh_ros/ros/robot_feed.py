"""The node's subscriptions to TF and to the robots' joint states."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.camera_mounts import root_from_camera
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.ros.inbox import Inbox
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.joint_states import Mechanism
from dspdh_ros.sensing.names import is_own_output
from dspdh_ros.sensing.robot_state import Identity, OptionNames, RobotState
from dspdh_ros.sensing.timeline import Timeline

DEFAULT_TOPIC = "joint_states"
WRONG_NAME = "wrong_name"
"""The key of the warning that `base_frame` or `prefix` matches nothing, which is an error of the configuration."""
_JOINT_STATE = "sensor_msgs/msg/JointState"
_PATIENCE = 2.0
"""Seconds for which joint states or the camera's pose may be unusable before that is reported."""
_OPTIONS = OptionNames("joint_states_topic", "prefix", "time_offset")


class TransformFeed:
    """The TF tree, which all robots share. `/tf` is busy, so it is subscribed to only while something needs it."""

    def __init__(self, node: Any) -> None:
        self._node, self.timeline = node, Timeline(keep=2.0, hold=0.05)
        self._static = Inbox(node, "/tf_static", "tf2_msgs/TFMessage", 100, always_latched=True)
        self._moving: Inbox | None = None

    def read(self, moving: bool) -> None:
        """Take in what has arrived. Call it once for each image."""
        if moving and not self._moving:
            self._moving = Inbox(self._node, "/tf", "tf2_msgs/TFMessage", 200)
        elif not moving and self._moving:
            self._moving.close()
            self._moving = None
        now = time.monotonic()
        for inbox in filter(None, (self._static, self._moving)):
            for message in inbox.take():
                self.timeline.add_transforms(message, now, static=inbox is self._static)

    def match(self) -> None:
        """Follow changes of the publishers."""
        for inbox in filter(None, (self._static, self._moving)):
            inbox.match()

    def close(self) -> None:
        """Unsubscribe."""
        for inbox in filter(None, (self._static, self._moving)):
            inbox.close()


class RobotStateFeed:
    """One robot's joint states, and its base in the shared TF tree.

    An empty `topic` reads no joint states. While the default topic does not carry this robot's joints, the other
    `joint_states` topics within the node's namespace are read too.
    """

    def __init__(
        self,
        node: Any,
        transforms: TransformFeed,
        mechanism: Mechanism,
        topic: str,
        identity: Identity,
        time_offset: float = 0.0,
    ) -> None:
        self._node = node
        self._inboxes = [Inbox(node, topic, _JOINT_STATE, 200)] if topic else []
        self._namespace = node.get_namespace().rstrip("/") + "/"
        self._may_search = topic == DEFAULT_TOPIC and self._inboxes[0].topic == self._namespace + DEFAULT_TOPIC
        identity = replace(identity, own_topic=not self._may_search)
        self.state = RobotState(mechanism, transforms.timeline, identity, time_offset, _OPTIONS)
        self._started, self._heard = time.monotonic(), -np.inf
        self._failing_since: dict[str, float] = {}

    def at(self, origin: Origin, calibration: Calibration | None = None) -> tuple[Array, Array | None, dict[str, str]]:
        """For an image that has just arrived: the joint positions, `camera_from_base`, and warnings by a fixed key.

        Both are NaN where they are not known. The second is from the `calibration`, else from TF if there is a
        `base_frame`, and else None.
        """
        state, now, camera_from_base = self.state, time.monotonic(), None
        for inbox in self._inboxes:
            for message in inbox.take():
                self._heard = now
                state.add_joints(inbox.topic, message, now)
        positions, warnings = state.positions(origin, now), {}
        if self._persists("joints", np.isnan(positions).all() and now - self._heard < _PATIENCE, now):
            warnings["unmatched"] = f"the joint states are not checked: {state.why_no_joints}"
        if self._persists("name", bool(state.wrong_name), now):
            warnings[WRONG_NAME] = state.wrong_name
        if calibration:
            camera_from_base, cause = self._calibrated(calibration, origin, positions, now)
            if self._persists(f"calibration {origin.frame_id}", cause, now):
                warnings["no_camera_pose"] = f"the camera's pose is not known: {cause}"
        elif state.identity.base_frame:
            (camera_from_base,) = state.camera_from([0], origin, now)
            if self._persists("tf", np.isnan(camera_from_base).any(), now) and WRONG_NAME not in warnings:
                warnings["no_camera_pose"] = f"the camera's pose is not known: {state.why_no_camera_pose(origin)}"
        return positions, camera_from_base, warnings | state.remarks

    def _calibrated(self, calibration: Calibration, origin: Origin, positions: Array, now: float) -> tuple[Array, str]:
        """`camera_from_base` by a calibration that needs TF or the joint states, and the cause if it is NaN."""
        try:
            pose = np.linalg.inv(root_from_camera(calibration, self.state, origin, positions, now))
        except DspdhError as error:
            return np.full((4, 4), np.nan), str(error)
        return pose, f"it rides on {calibration.link}, and {self.state.why_no_joints}" if np.isnan(pose).any() else ""

    def _persists(self, key: str, failing: Any, now: float) -> bool:
        if not failing:
            self._failing_since.pop(key, None)
        return bool(failing) and now - self._failing_since.setdefault(key, now) > _PATIENCE

    def match(self) -> None:
        """Follow changes of the publishers, and look for the robot's joints on other topics if need be."""
        on_default = self._may_search and any(s.topic == self._inboxes[0].topic for s in self.state.sources)
        if self._may_search and not on_default and time.monotonic() - self._started > _PATIENCE / 2:
            topics, known = dict(self._node.get_topic_names_and_types()), {inbox.topic for inbox in self._inboxes}
            self._inboxes += [
                Inbox(self._node, topic, _JOINT_STATE, 200)
                for topic in sorted(topics.keys() - known)
                if topic.startswith(self._namespace) and topic.endswith(DEFAULT_TOPIC)
                if _JOINT_STATE in topics[topic] and not is_own_output(topic, topics) and not self._is_relay(topic)
            ]
        for inbox in [inbox for inbox in self._inboxes[1:] if self._is_relay(inbox.topic)]:
            inbox.close()
            self._inboxes.remove(inbox)
            self.state.forget_joints(inbox.topic)
        for inbox in self._inboxes:
            inbox.match()

    def _is_relay(self, topic: str) -> bool:
        """Whether every publisher of a topic listens to this node's estimate, and so may only be passing it on."""
        node = self._node
        estimates = [
            publisher.topic_name for publisher in node.publishers if publisher.topic_name.endswith(DEFAULT_TOPIC)
        ]
        listeners = {_owner(info) for own in estimates for info in node.get_subscriptions_info_by_topic(own)}
        publishers = set(map(_owner, node.get_publishers_info_by_topic(topic)))
        return bool(publishers) and publishers <= listeners

    def close(self) -> None:
        """Unsubscribe."""
        for inbox in self._inboxes:
            inbox.close()


def _owner(endpoint: Any) -> tuple[str, str]:
    return endpoint.node_namespace, endpoint.node_name
