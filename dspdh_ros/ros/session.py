"""The active node: frames in, messages out."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.clock import Clock, ClockType

from dspdh_ros.errors import DeviceError, FrameError
from dspdh_ros.estimator import Estimator
from dspdh_ros.outputs.messages import CLEARANCE, SELF_FILTER, TOPICS, Outputs
from dspdh_ros.pose import Pose, Status
from dspdh_ros.ros.conversion import BUILD, message_type
from dspdh_ros.ros.health import Health
from dspdh_ros.ros.inbox import ImageInbox, Inbox
from dspdh_ros.ros.services import Services
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.safety.monitor import Look, Monitor
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin, Stream
from dspdh_ros.sensing.timeline import Timeline
from dspdh_ros.settings import NodeSettings, StreamSettings

_TICK = 0.1
_QUEUE = 8
"""Images that may wait. Only the newest is used; the others are counted as dropped."""
_SILENT = 3.0
"""Seconds without a message after which the log names the silent topic."""
_PER_FRAME = ("~/keypoints", "~/clearance")
"""Answered for a bad frame too. The markers stay, so that one bad frame does not make RViz flicker."""


class Session:
    """Lives from activation to deactivation."""

    def __init__(
        self, node: Any, settings: NodeSettings, stream: StreamSettings, estimator: Estimator, monitor: Monitor
    ) -> None:
        self._node, self._settings, self._estimator, self._monitor = node, settings, estimator, monitor
        fitted = not estimator.settings.keypoints_only
        prefix = (settings.tf_prefix or node.get_fully_qualified_name()).strip("/") + "/"
        self._outputs = Outputs(
            BUILD, estimator.robot, prefix, fitted, monitor.settings.max_clearance, settings.upright_frame
        )
        topics = [topic for topic in TOPICS if fitted or topic in ("~/keypoints", "/tf", "~/skeleton", "~/overlay")]
        self._publishers = {topic: node.create_publisher(message_type(TOPICS[topic]), topic, 10) for topic in topics}
        self._health, self._encoders = Health(node, estimator.device), EncoderCheck(estimator.robot)
        self._images = ImageInbox(node, settings.depth_topic, "sensor_msgs/Image", _QUEUE, self._on_image)
        self._infos = Inbox(node, settings.info_topic, "sensor_msgs/CameraInfo", 1)
        self._static = Inbox(node, "/tf_static", "tf2_msgs/TFMessage", 100)
        self._moving = Inbox(node, "/tf", "tf2_msgs/TFMessage", 200) if settings.base_frame else None
        joints = settings.joint_states_topic
        self._joints = Inbox(node, joints, "sensor_msgs/JointState", 200) if joints and fitted else None
        self._inboxes = [box for box in (self._images, self._infos, self._static, self._moving, self._joints) if box]
        self._stream, self._timeline = Stream(self._images.topic, stream), Timeline(keep=2.0, hold=0.05)
        self._services = Services(node, settings, estimator, monitor, self._timeline)
        self._envelope: Future[Any] | None = None
        self._shown: Origin | None = None
        """Of the last good frame, while its outputs stand."""
        self._heard = self._good = time.monotonic()
        self._ticks = 0
        self._timer = node.create_timer(_TICK, self._tick, clock=Clock(clock_type=ClockType.STEADY_TIME))
        estimator.reset()

    def _on_image(self, image: Any) -> None:
        self._heard = began = time.monotonic()
        *skipped, image = image, *self._images.take()
        self._health.counts["dropped"] += len(skipped)
        self._stream.info = [self._stream.info, *self._infos.take()][-1]
        frame = self._stream.frame(image)
        try:
            if isinstance(frame, BadFrame):
                raise frame.error
            self._health.frame(self._process(frame), time.monotonic() - began)
            return
        except FrameError as error:
            self._health.fault(
                error.kind, f"nothing has arrived on {self._infos.topic}" if error.kind == "no_info" else str(error)
            )
        except DeviceError as error:
            self._health.fault("device", str(error), "error")
        except Exception as error:  # no message may end the node
            self._estimator.reset()
            self._health.fault("internal", f"a frame failed unexpectedly, please report it: {error!r}", "error")
        self._publish(frame.origin, Pose.unknown(self._estimator.robot, Status.BAD_FRAME), None, _PER_FRAME)

    def _process(self, frame: Frame) -> str:
        origin, estimator = frame.origin, self._estimator
        self._read_robot()
        if self._moving and not estimator.settings.calibration:
            camera_from_base = self._timeline.camera_from([self._settings.base_frame.lstrip("/")], origin)[0]
            estimator.take_camera_pose(camera_from_base)
            self._health.notes["camera_pose"] = "from TF" if np.isfinite(camera_from_base).all() else "not on TF"
        pose = estimator.estimate(frame.depth, frame.camera, origin.seconds)
        look = self._monitor.look(frame.depth, frame.camera, pose)
        self._publish(origin, pose, look, tuple(self._publishers))
        self._shown, self._good = origin, time.monotonic()
        encoders = self._timeline.joints(pose.joint_names, origin.nanoseconds)
        self._health.warnings = self._encoders.update(pose, encoders)
        self._services.frame(origin, look, encoders)
        return str(pose.status)

    def _read_robot(self) -> None:
        now = time.monotonic()
        for inbox in filter(None, (self._static, self._moving)):
            for message in inbox.take():
                self._timeline.add_transforms(message, now, static=inbox is self._static)
        for message in self._joints.take() if self._joints else ():
            self._timeline.add_joints(message, now)

    def _publish(self, origin: Origin, pose: Pose, look: Look | None, topics: tuple[str, ...]) -> None:
        wanted = {
            t for t in topics if t in self._publishers and (t == "/tf" or self._publishers[t].get_subscription_count())
        }
        needy = wanted & {*SELF_FILTER, *CLEARANCE}
        if look and needy and not self._has_envelope():
            wanted -= needy
        if origin.nanoseconds <= 0:  # tf2 would keep only the first of a driver's unstamped frames
            origin = replace(origin, nanoseconds=self._node.get_clock().now().nanoseconds)
        for topic, message in self._outputs.messages(origin, pose, look, wanted.__contains__):
            self._publishers[topic].publish(message)
        if look and wanted & {*CLEARANCE}:
            found = look.clearance
            self._health.notes["clearance"] = found.reason or (
                f"{found.distance:.3f} m from {found.link}" if found.link else "clear"
            )
        else:
            self._health.notes.pop("clearance", None)

    def _has_envelope(self) -> bool:
        """It is built beside the frames when somebody first listens, so that they do not wait for it."""
        self._envelope = self._envelope or ThreadPoolExecutor(1).submit(lambda: self._monitor.envelope)
        return self._envelope.done()

    def _tick(self) -> None:
        now, health, self._ticks = time.monotonic(), self._health, self._ticks + 1
        if self._ticks % (3 if self._shown is None else 10) == 0:
            for inbox in self._inboxes:
                inbox.match()
        if self._shown and now - self._good > self._settings.stale_after:
            self._clear()
        if now - self._heard > self._settings.stale_after:
            cause = "its publisher is silent" if self._images.publishers else "nothing publishes it"
            health.state = "waiting" if health.state == "waiting" else "stale"
            health.detail = f"no images on {self._images.topic}: {cause}"
            if now - self._heard > _SILENT:
                health.log("silent", health.detail)
        self._services.tick()
        health.tick()

    def _clear(self) -> None:
        if self._shown:
            self._publish(
                self._shown, Pose.unknown(self._estimator.robot, Status.NO_ROBOT), None, tuple(self._publishers)
            )
        self._shown, self._health.warnings = None, {}

    def close(self) -> None:
        """Clear the outputs, and leave the graph."""
        self._clear()
        self._node.destroy_timer(self._timer)
        self._services.close()
        self._health.close()
        for inbox in self._inboxes:
            inbox.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)
